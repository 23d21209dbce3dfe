"""Made-up files in the layouts in which data sets are published."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from cfvision.data.pairs.attach import attach_pairs
from cfvision.errors import UserError

COUNT = 40
NUMBERS = np.arange(COUNT)
SPLITS = np.repeat(["train", "val", "test"], [24, 8, 8])


def totals(found):
    return pd.DataFrame(found["counts"]).groupby("split")["n"].sum().to_dict()


def test_waterbirds(tmp_path, photo, command):
    names = [f"00{number % 3}.Albatross/bird_{number}.jpg" for number in NUMBERS]
    for number, name in enumerate(names):
        photo(number, tmp_path / name)
    table = {"img_id": NUMBERS + 1, "img_filename": names, "y": NUMBERS % 2, "split": np.repeat([0, 1, 2], [24, 8, 8])}
    places = {"place": NUMBERS // 2 % 2, "place_filename": [f"/o/ocean/{number:08}.jpg" for number in NUMBERS]}
    pd.DataFrame(table | places).to_csv(tmp_path / "metadata.csv", index=False)
    found = command.json("data", "custom", "--root", tmp_path, "--target", "y", "--group", "place")
    assert totals(found) == {"train": 24, "val": 8, "test": 8} and found["images"]["missing"] == []
    assert found["reading"]["splits"] == "the column split, where 0 is train, 1 is val, 2 is test"


def test_ham10000(tmp_path, photo, load):
    for number in NUMBERS:
        photo(number, tmp_path / f"HAM10000_images_part_{1 + number // 20}" / f"ISIC_{number:07}.jpg")
    ids = {"lesion_id": [f"HAM_{number // 2:07}" for number in NUMBERS], "image_id": [f"ISIC_{n:07}" for n in NUMBERS]}
    labels = {
        "dx": np.resize(["nv", "nv", "mel", "mel"], COUNT),
        "sex": np.resize(["male", "female", "unknown"], COUNT),
    }
    pd.DataFrame(ids | labels).to_csv(tmp_path / "HAM10000_metadata.csv", index=False)
    manifest = load("custom", tmp_path / "HAM10000_metadata.csv", target="dx", group="sex", missing="unknown")
    assert manifest.inputs.paths[25].endswith("part_2/ISIC_0000025.jpg") and manifest.schema.groups == [
        "female",
        "male",
    ]
    assert manifest.frame["split"][::2].tolist() == manifest.frame["split"][1::2].tolist()
    photo(0, tmp_path / "small" / "ISIC_0000000.jpg")
    with pytest.raises(UserError, match=r"ISIC_0000000 .* could be .*--data\.folder"):
        load("custom", tmp_path, target="dx", group="sex")
    folders = "HAM10000_images_part_1,HAM10000_images_part_2"
    again = load("custom", tmp_path, target="dx", group="sex", missing="unknown", folder=folders)
    assert again.inputs.digest == manifest.inputs.digest


def test_fitzpatrick17k(tmp_path, photo, command):
    for number in NUMBERS[1:]:
        photo(number, tmp_path / "images" / f"{number:032x}.jpg")
    table = {"md5hash": [f"{number:032x}" for number in NUMBERS], "fitzpatrick_scale": np.resize([-1, 1, 5], COUNT)}
    table |= {
        "three_partition_label": np.resize(["benign", "malignant"], COUNT),
        "url": [f"x/{n}.jpg" for n in NUMBERS],
    }
    table |= {"nine_partition_label": np.resize(["benign dermal", "inflammatory", "genodermatoses"], COUNT)}
    pd.DataFrame(table).to_csv(tmp_path / "fitzpatrick17k.csv")
    words = "--target", "three_partition_label", "--group", "fitzpatrick_scale", "--data.skip_missing", "true"
    where = "--data.image", "md5hash", "--data.folder", "images", "--data.suffix", ".jpg"
    for options in (), where:
        found = command.json("data", "custom", "--root", tmp_path, *words, "--data.missing=-1", *options)
        assert sum(totals(found).values()) == 39 and {cell["group"] for cell in found["counts"]} == {1, 5, None}


def test_chexpert(tmp_path, photo, load):
    root = tmp_path / "CheXpert-v1.0-small"
    for name, numbers in ("train", NUMBERS[:32]), ("valid", NUMBERS[32:]):
        paths = [f"{root.name}/{name}/patient{n // 2:05}/study{n % 2}/view1_frontal.jpg" for n in numbers]
        for number, path in zip(numbers, paths, strict=True):
            photo(number, tmp_path / path)
        labels = {"Sex": np.resize(["Male", "Female"], len(paths)), "No Finding": np.where(numbers % 3, np.nan, 1.0)}
        pd.DataFrame({"Path": paths, "Age": numbers + 40} | labels).to_csv(root / f"{name}.csv", index=False)
    manifest = load("custom", root, target="No Finding", group="Sex,Age>=60", blank_target=0)
    assert manifest.frame["target"].tolist() == (NUMBERS % 3 == 0).tolist() and len(manifest.inputs.present()) == COUNT
    assert manifest.rows("val").tolist() == list(range(32, 40)) and len(manifest.rows("test")) == 6
    assert manifest.frame["split"][::2].tolist() == manifest.frame["split"][1::2].tolist()


def test_the_hubs_image_folder_and_a_folder_for_each_class_and_group(tmp_path, photo, load):
    for number, split in enumerate(SPLITS):
        label, group = ["cat", "dog"][number % 2], "xy"[number // 2 % 2]
        photo(number, tmp_path / "folders" / split / label / group / f"{number}.png")
        photo(number, tmp_path / "hub" / split / f"{number % 24}.png")
        with (tmp_path / "hub" / split / "metadata.jsonl").open("a") as file:
            print(json.dumps({"file_name": f"{number % 24}.png", "target": label, "group": group}), file=file)

    def by_content(manifest):
        return manifest.frame.drop(columns="id").set_axis(manifest.inputs.hashes).sort_index()

    folders = load("custom", tmp_path / "folders")
    assert (folders.schema.classes, folders.schema.groups, len(folders.rows("train"))) == (
        ["cat", "dog"],
        ["x", "y"],
        24,
    )
    pd.testing.assert_frame_equal(by_content(folders), by_content(load("custom", tmp_path / "hub")), check_dtype=False)
    assert load("custom", tmp_path / "folders", target="folder2", group="folder1").schema.classes == ["x", "y"]


@pytest.fixture
def shards(photo):
    def write(folder, files, labels, names=(), path="{:06}.jpg"):
        folder.mkdir(parents=True, exist_ok=True)
        features = {name: {"names": list(classes), "_type": "ClassLabel"} for name, classes in dict(names).items()}
        for name, numbers in zip(files, np.array_split(NUMBERS, len(files)), strict=True):
            images = []
            for number in numbers:
                photo(number).save(content := io.BytesIO(), "png")
                images.append({"bytes": content.getvalue(), "path": path and path.format(number)})
            table = pa.table({"image": images} | {column: values[numbers] for column, values in labels.items()})
            table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
            parquet.write_table(table, folder / f"{name}.parquet", row_group_size=4)

    return write


def test_shards_give_their_images_splits_and_class_names(tmp_path, shards, photo, load):
    files = "train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001", "test-00000-of-00001"
    shards(tmp_path / "data", files, {"target": NUMBERS % 2, "group": NUMBERS % 3 - 1}, {"target": "zy", "group": "ab"})
    manifest = load("custom", tmp_path, subsample=30)
    numbers = manifest.frame["id"].str[:6].astype(int).to_numpy()
    assert manifest.frame["split"].tolist() == np.repeat(["train", "val", "test"], [20, 10, 10])[numbers].tolist()
    assert (manifest.frame["target"] == 1 - numbers % 2).all() and (manifest.frame["group"] == numbers % 3 - 1).all()
    assert np.array_equal(manifest.inputs.reader(48)(np.arange(len(numbers))), [np.asarray(photo(n)) for n in numbers])
    assert len(list(tmp_path.rglob("*"))) == 5
    (tmp_path / "data" / f"{files[0]}.parquet").write_bytes(b"PAR1")
    with pytest.raises(UserError, match="is its download complete"):
        load("custom", tmp_path)


def test_the_hubs_celeba(tmp_path, shards, load):
    labels = {"celeb_id": NUMBERS // 2, "Blond_Hair": NUMBERS % 2 == 1, "Male": np.where(NUMBERS % 3, 1, -1)}
    shards(tmp_path / "celeba" / "img_align+identity+attr", ["train-0", "train-1", "valid-0", "test-0"], labels)
    manifest = load("celeba", tmp_path)
    assert manifest.frame.iloc[33].tolist() == ["000033.jpg", "test", 1, 0] and len(set(manifest.people)) == 20


def test_celeba_cf_joins_the_hubs_celeba(tmp_path, shards, photo, load):
    folder, labels = tmp_path / "celeba", {"Blond_Hair": NUMBERS % 2 == 1, "Male": NUMBERS % 3 == 1}
    files = ["train-0", "train-1", "valid-0", "test-0"]
    shards(folder, files, labels)
    for place, numbers in (folder, [1, 35]), (tmp_path / "more", [2]):
        for number in numbers:
            photo(100 + number, place / "img_align_celeba_edited_Male" / f"{number:06}.jpg")
    factual = photo(200, folder / "img_align_celeba_edited_original" / "000035.jpg")
    assert load("celeba", tmp_path).twins["cf"].rows.tolist() == [1, 35]
    twins = attach_pairs(load("celeba", tmp_path), [folder, tmp_path / "more"]).twins["cf"]
    assert twins.rows.tolist() == [1, 2, 35] and len(set(twins.factual.hashes)) == 3
    sides = twins.factual.reader(48)(np.arange(3)).astype(int)
    assert np.array_equal(sides[:2], [photo(1), photo(2)]) and np.abs(sides[2] - np.asarray(factual)).mean() < 10
    shards(folder, files, labels, path=None)
    with pytest.raises(UserError, match="store no names"):
        load("celeba", tmp_path)


def test_the_hubs_fairface_and_its_wide_crop_alone(tmp_path, shards, load):
    names = {"age": ["20-29", "more than 70"], "gender": ["Male", "Female"], "race": ["East Asian", "Indian"]}
    shards(tmp_path / "1.25", ["train-0", "validation-0"], dict.fromkeys(names, NUMBERS % 2), names, path=None)
    with pytest.raises(UserError, match=r"--data\.padding 1\.25"):
        load("fairface", tmp_path)
    manifest = load("fairface", tmp_path, padding=1.25)
    assert manifest.frame["split"].value_counts().to_dict() == {"train": 18, "val": 2, "test": 20}
    assert manifest.attributes.loc[1, ["gender", "age_30_plus"]].tolist() == ["Female", "1"]


def test_images_that_are_not_found_name_the_options(tmp_path, load):
    (tmp_path / "labels.csv").write_text("image,target,group\n0,0,a\n1,1,b")
    with pytest.raises(UserError, match=r"--data\.folder DIR.*--data\.suffix"):
        load("custom", tmp_path)
    with pytest.raises(UserError, match="no such folder"):
        load("custom", tmp_path, folder="fotos")


@pytest.mark.parametrize("pattern", ["{:06d}.jpg", "img_{}.png", "cam2_{:03d}_left.png"])
@pytest.mark.parametrize("cell", ["{}", "{}.jpg"])
def test_the_pattern_of_the_images_names_is_offered_and_followed(tmp_path, photo, command, pattern, cell):
    for number in range(8):
        photo(number, tmp_path / "images" / pattern.format(number))
    rows = pd.DataFrame({"image": map(cell.format, range(8)), "target": [0, 1] * 4, "group": [*"aabb"] * 2})
    rows.to_csv(tmp_path / "labels.csv", index=False)
    words = "data", "custom", "--root", tmp_path, "--quick"
    assert f"--data.pattern '{pattern}'" in command.error(*words)
    assert command.json(*words, "--data.pattern", pattern)["images"]["missing"] == []


@pytest.mark.parametrize("name", ["train-{:05}-of-00003", "{:04}"])
def test_a_missing_shard_is_refused_or_noted(tmp_path, shards, load, name):
    shards(tmp_path, [name.format(0), name.format(2)], {"target": NUMBERS % 2, "group": NUMBERS % 3})
    with pytest.raises(UserError, match=r"1 of the shards.*--data\.skip_missing"):
        load("custom", tmp_path)
    assert "1 of the shards" in load("custom", tmp_path, skip_missing=True).notes[0]
    assert len(load("custom", tmp_path / f"{name.format(0)}.parquet")) == 20


def test_a_missing_shard_of_labels_alone_is_refused(tmp_path, load):
    for number in 0, 2:
        rows = pd.DataFrame({"image": [f"{number}-{row}.png" for row in range(2)], "target": [0, 1], "group": [0, 1]})
        rows.to_parquet(tmp_path / f"train-{number:05}-of-00003.parquet")
    with pytest.raises(UserError, match="1 of the shards"):
        load("custom", tmp_path)


@pytest.fixture
def folders(tmp_path, photo):
    for number in NUMBERS:
        photo(number, tmp_path / "photos" / str(number % 2) / "xy"[number // 2 % 2] / f"{number}.png", 16)
    return tmp_path / "photos"


def test_files_of_unknown_types_among_the_images_are_refused_or_noted(folders, load):
    (folders / "0" / "x" / "Thumbs.db").touch()
    assert len(load("custom", folders)) == COUNT
    (folders / "0" / "x" / "phone.HEIC").touch()
    with pytest.raises(UserError, match=r"phone\.HEIC.*--data\.skip_missing"):
        load("custom", folders)
    assert any("phone.HEIC" in note for note in load("custom", folders, skip_missing=True).notes)


def test_results_inside_the_data_are_no_part_of_it(folders, load, command):
    before, data = load("custom", folders).fingerprint, ("--data", "custom", "--root", folders)
    train = "train", *data, "--backbone", "small-cnn", "--image-size", 16, "--epochs", 1, "--out"
    for out in folders, folders / "0":
        assert "--out" in command.error(*train, out)
    command(*train, folders / "run")
    command("predict", folders / "run", folders, "--out", folders / "answers.csv")
    command("audit", folders / "run", "--out", folders / "audit")
    command("data", *data[1:], "--sheet", folders / "sheet.png")
    assert load("custom", folders).fingerprint == before
