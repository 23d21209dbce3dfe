import pytest

from cfvision.errors import UserError

AGES = ["0-2", "3-9", "10-19", "20-29", "30-39", "more than 70"]


def write(folder, ages=AGES):
    for split, repeats in ("train", 10), ("val", 1):
        rows = [("file", "age", "gender", "race", "service_test")]
        for number, age in enumerate(ages * repeats):
            race = ["Latino_Hispanic", "East Asian", "white"][number % 3]
            rows.append((f"{split}/{number}.jpg", age, ["Male", "Female"][number % 2], race, "True"))
        (folder / f"fairface_label_{split}.csv").write_text("\n".join(map(",".join, rows)))
    return folder


def test_val_is_the_test_split_and_a_tenth_of_train_validates(tmp_path, load):
    frame = load("fairface", write(tmp_path), target="age_30_plus").frame
    assert frame["split"].value_counts().to_dict() == {"train": 54, "val": 6, "test": 6}
    assert frame["id"][frame["split"] == "test"].str.startswith("val/").all()
    assert frame["target"][:6].tolist() == [0, 0, 0, 0, 1, 1]
    assert frame.equals(load("fairface", tmp_path, run_seed=5, target="age_30_plus").frame)


def test_labels_follow_the_declared_order(tmp_path, load):
    schema = load("fairface", write(tmp_path), target="age", group="race").schema
    assert (schema.classes, schema.groups) == (AGES, ["East Asian", "Latino_Hispanic", "White"])


@pytest.mark.parametrize("age", ["45360", "9-Mar"])
def test_another_age_is_refused_with_its_line(tmp_path, load, age):
    with pytest.raises(UserError, match=f"line 3: age is '{age}'"):
        load("fairface", write(tmp_path, ["0-2", age]))


def test_real_data_has_fourteen_groups(real_data, load):
    assert len(load("fairface", real_data("fairface"), target="age", group="gender,race").schema.groups) == 14
