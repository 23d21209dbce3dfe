import numpy as np
import pandas as pd
import pytest

from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.new_inputs import NewRows
from cfvision.errors import UserError


def inputs(manifest):
    return {code["name"] for code in manifest.schema.inputs}


def test_target_and_group_are_no_inputs_unless_asked(people, load):
    assert inputs(load(people)) == {"skill", "age", "city", "pay"}
    assert inputs(load(people, group_input=True, exclude="pay, City")) == {"skill", "age", "sex"}
    assert inputs(load(people, target="pay>50000", group="age>=40")) == {"skill", "city", "sex", "hired"}


def test_only_the_training_rows_in_use_are_fitted_on(people, load):
    manifest = load(people, subsample={"train": 50}, inputs="skill,city")
    train = manifest.frame["id"].iloc[manifest.rows("train")].astype(int) - 1
    assert len(train) == 50
    used = people["skill"][train]
    expected = (people["skill"][manifest.frame["id"].astype(int) - 1] - used.mean()) / used.std(ddof=0)
    np.testing.assert_allclose(manifest.inputs.array[:, 0], expected, atol=1e-5)
    people.loc[~people.index.isin(train), ["skill", "city"]] = 1e6, "Bern"
    assert load(people, subsample={"train": 50}, inputs="skill,city").schema == manifest.schema


def test_columns_that_reveal_the_target_or_name_the_row_are_left_out(people, load):
    hired = people["hired"] == "yes"
    people = people.assign(
        outcome=np.where(hired, "in", "out"),
        bonus=np.where(hired, people["age"] * 7, 0),
        desk=np.where(hired, [f"desk {row}" for row in people.index], ""),
        name=[f"person {row}" for row in people.index],
        counter=people.index,
        day=["2020-01-01", "2020-01-02"] * 100,
        pay_in_cents=people["pay"] * 100,
    )
    manifest = load(people)
    assert inputs(manifest) == {"skill", "age", "city", "pay", "pay_in_cents"}
    assert any("giving away" in note and "bonus" in note and "outcome" in note for note in manifest.notes)
    assert "bonus" in inputs(load(people, include="bonus"))
    assert {"outcome", "pay_in_cents"} & inputs(load(people, target="pay")) == {"outcome"}


def test_a_number_as_the_target(people, load):
    manifest = load(people, target="pay")
    train = people["pay"][manifest.rows("train")]
    assert manifest.schema.classes == [] and list(manifest.frame["target"]) == list(people["pay"])
    assert manifest.schema.target_scale == pytest.approx([train.mean(), train.std(ddof=0)])
    assert len(load(people, target="age", regression=False).schema.classes) == people["age"].nunique()


def test_splits(people, load):
    first = load(people)
    assert first.frame["split"].value_counts().to_dict() == pytest.approx({"train": 140, "val": 20, "test": 40}, abs=2)
    assert load(people, run_seed=1).frame.equals(first.frame)
    assert not load(people, run_seed=1, resplit=True).frame.equals(first.frame)
    visits = load(people.assign(id=people.index // 4))
    assert visits.frame.groupby(people.index // 4)["split"].nunique().max() == 1
    given = load(people.assign(Split=["Training"] * 150 + ["TEST"] * 50))
    assert list(given.rows("test")) == list(range(150, 200))


def test_a_file_as_people_save_it(people, load):
    clean = load(people).fingerprint
    saved = [
        people.to_csv(index=False, sep=";", decimal=",", quoting=1),
        "Hiring in 2020\n\n" + people.iloc[:, ::-1].rename(columns=str.upper).to_csv(),
        people.to_csv(index=False, sep=" "),
    ]
    for text in saved:
        assert load(text).fingerprint == clean
    assert load(people.to_csv(index=False, header=False, sep=" "), columns=list(people)).fingerprint == clean


def test_bank_marketing_loses_its_duration(people, load):
    bank = people.rename(columns={"skill": "duration", "hired": "y", "city": "poutcome", "pay": "pdays"})
    text = bank.assign(campaign=[1, 2] * 100).to_csv(index=False, sep=";", quoting=2)
    assert inputs(load(text, target="y", group="age>=25")) == {"poutcome", "pdays", "campaign", "sex"}


def test_german_credit_needs_no_header(people, load):
    row = "A11 {} A34 A43 900 A65 A75 4 A9{} A101 4 A121 {} A143 A152 2 A173 1 A192 A201 {}\n"
    rows = people.itertuples()
    text = "".join(row.format(int(p.skill), 2 + (p.sex == "M"), p.age, 1 + (p.hired == "no")) for p in rows)
    manifest = load(text, target="credit=1", group="personal_status=A92")
    assert inputs(manifest) == {"duration", "age"}
    assert list(manifest.frame["target"]) == list(people["hired"] == "yes")
    assert list(manifest.frame["group"]) == list(people["sex"] == "F")


def test_rows_without_a_target(people, load):
    people.loc[3, "hired"] = "NA"
    with pytest.raises(UserError, match=r"line 5\b.*skip_missing"):
        load(people)
    assert len(load(people, skip_missing=True)) == 199


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "hire"}, "lacks 'hire'. It has: .*hired"),
        ({"group": "city=Olso"}, "Nearest: oslo"),
        ({"group": "age>old"}, "needs a number"),
        ({"target": "age>40", "group": "age>30"}, "gives away the target"),
        ({"target": "pay>50000", "include": "pay"}, "gives away the target"),
        ({"exclude": "skil"}, "Nearest: skill"),
        ({"exclude": "skill,age,city,pay"}, "No column"),
        ({"target": "city", "regression": True}, "number was expected"),
    ],
)
def test_bad_settings(people, load, settings, message):
    with pytest.raises(UserError, match=message):
        load(people, **settings)


def test_splits_under_another_heading_are_kept_and_are_no_input(people, load):
    splits = ["Train"] * 150 + ["test"] * 50
    manifest = load(people.assign(set=splits))
    assert list(manifest.rows("test")) == list(range(150, 200))
    assert manifest.fingerprint == load(people.assign(split=splits)).fingerprint
    with pytest.raises(UserError, match="the split is 'later'"):
        load(people.assign(set=["train"] * 140 + ["val"] * 20 + ["later"] * 40))
    teams = load(people.assign(team=["Training", "Testing", "Sales", "Law", "Press"] * 40))
    assert "team" in inputs(teams) and teams.frame.equals(load(people).frame)


def test_spellings_of_a_person_stay_in_one_split(people, load):
    names = [f"{'Ann' if row % 2 else 'ANN'} {row // 4}" for row in people.index]
    split = load(people.assign(name=names), identity="name").frame["split"]
    assert (split.groupby(people.index // 4).nunique() == 1).all() and split.nunique() == 3
    with pytest.raises(UserError, match="values of name in two splits: ANN 0"):
        load(people.assign(name=names, split=["test"] + ["train"] * 199), identity="name")


def test_labels_are_merged_as_the_audit_merges_them(people, load):
    clean = people.assign(city=people["city"].replace("Oslo", "New York"), hired=(people["hired"] == "yes") * 1)
    typed = clean.astype(object)
    typed.loc[clean.index[clean["city"] == "New York"][:3], "city"] = ["new_york", "New  York", "New York\u200b"]
    typed.loc[clean.index[clean["hired"] == 1][:2], "hired"] = ["TRUE", "1.0"]
    manifest = load(typed, group="city", categorical="hired")
    assert (manifest.schema.groups, manifest.schema.classes) == (["Lima", "New York", "Pune"], ["0", "1"])
    assert manifest.fingerprint == load(clean, group="city").fingerprint


def test_a_target_named_as_categorical_in_another_spelling_has_classes(people, load):
    people = people.assign(**{"Job Code": np.resize(np.arange(100, 125), len(people))})
    assert load(people, target="Job Code").schema.classes == []
    assert len(load(people, target="Job Code", categorical="job_code").schema.classes) == 25


def test_plus_and_minus_are_classes(people, load):
    manifest = load(people.assign(hired=people["hired"].map({"yes": "+", "no": "-"})))
    assert [manifest.schema.classes[code] == "+" for code in manifest.frame["target"]] == list(people["hired"] == "yes")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("partition", [0, 1, 2]),
        ("split", [0.0, 1.0, 2.0]),
        ("subset", ["train", "train", "eval"]),
        ("set", ["Training set", "val", "hold-out"]),
        ("part", ["tr", "va", "te"]),
        ("is_test", [False, False, True]),
        ("is_training_image", [1, 1, 0]),
    ],
)
def test_marked_test_rows_are_the_test_split_and_their_mark_is_no_input(people, load, name, cells):
    manifest = load(people.assign(**{name: np.repeat(cells, [130, 20, 50])}))
    assert list(manifest.rows("test")) == list(range(150, 200)) and name not in inputs(manifest)


def test_a_doubtful_column_of_splits_needs_the_setting(people, load):
    with pytest.raises(UserError, match=r"column test .* --data.split none"):
        load(people.assign(test=np.repeat([0, 1], [150, 50])))
    people = people.assign(fold=np.repeat([0, 1, 2], [130, 20, 50]))
    with pytest.raises(UserError, match=r"column fold .* --data.split none"):
        load(people)
    assert list(load(people, split="fold").rows("test")) == list(range(150, 200))
    assert any(note.startswith("drawn at random") for note in load(people, split="none").notes)


@pytest.mark.parametrize("name", ["id", "PatientID", "lesion_id"])
def test_a_repeated_person_is_found_and_kept_in_one_split(people, load, name):
    people = people.assign(**{name: [f"{row // 4:04d}" if row % 2 else row // 4 for row in people.index]})
    manifest = load(people)
    assert manifest.frame.groupby(people.index // 4)["split"].nunique().max() == 1
    assert len(set(manifest.people)) == 50 and name not in inputs(manifest)
    parted = people.assign(split=["train", "test"] * 100)
    with pytest.raises(UserError, match=f"values of {name} in two splits"):
        load(parted)
    assert len(load(parted, identity="none").rows("test")) == 100


def test_a_condition_on_a_missing_value_is_unknown(people, load):
    people.loc[:3, "city"] = ["NA", "?", "", "Oslo"]
    assert load(people, group="city=Oslo").frame["group"][:4].tolist() == [-1, -1, -1, 1]
    people.loc[0, "hired"] = "?"
    with pytest.raises(UserError, match="1 rows have no hired=yes, the first on line 2"):
        load(people, target="hired=yes")


@pytest.mark.parametrize(
    "ages",
    [
        ("012Y", "470M", "40 years", "90+"),
        ("Under 40", "39 or younger", "40 to 64", "more than 70"),
        ("[30-40)", "30s", "[40, 50]", "(90, 99]"),
    ],
)
def test_ages_in_units_spans_and_words(people, load, ages):
    people["age"] = ages * 50
    assert load(people, group="age>=40").frame["group"].tolist() == [0, 0, 1, 1] * 50
    with pytest.raises(UserError, match="both sides of 95"):
        load(people, group="age>=95")


def test_thousands_marks_are_read_or_asked_about(people, load):
    german = people.assign(skill=people["skill"].round().astype(int), pay=people["pay"].map("{:_.0f}".format))
    text = german.to_csv(index=False, sep=";").replace("_", ".")
    with pytest.raises(UserError, match=r"line \d+: pay .* --data.decimal comma"):
        load(text)
    manifest = load(text, decimal="comma")
    (code,) = (code for code in manifest.schema.inputs if code["name"] == "pay")
    assert code["fill"] == pytest.approx(people["pay"][manifest.rows("train")].mean())


def test_a_row_alone_is_read_in_the_runs_number_format(people, load, tmp_path):
    text = people.assign(pay=people["pay"].map("{:_.0f}".format)).to_csv(index=False, sep=";", decimal=",")
    manifest = load(text.replace("_", "."))
    (tmp_path / "new.csv").write_text(f"skill;age;city;pay\n50;30;Oslo;{people['pay'][0]:_.0f}".replace("_", "."))
    row = NewRows.read(tmp_path / "new.csv", data_preset("csv"), manifest.schema).features().array[0]
    at = 4  # After the age and three cities.
    assert manifest.schema.inputs[2]["name"] == "pay" and row[at] == manifest.inputs.array[0, at]


def test_numbers_are_inputs_in_any_range_and_order_and_words_among_them_stop(people, load):
    salaries = 33_000 + people.index * 7919 % 16_000
    assert {"salary", "wage"} <= inputs(load(people.assign(salary=salaries, wage=salaries.sort_values())))
    people["age"] = people["age"].astype(object).mask(people.index % 6 == 0, "unknown")
    with pytest.raises(UserError, match=r"age is 'unknown'.*--data.missing"):
        load(people)
    assert load(people, missing="unknown").schema.inputs[0]["flag"]


def test_two_different_columns_of_one_name_are_refused(people, load):
    with pytest.raises(UserError, match="more than one column named age"):
        load(pd.concat([people, people["age"] + 50], axis=1))


@pytest.mark.parametrize(("name", "cells"), [("is_valid", [0, 0, 0, 1]), ("split", ["train"] * 3 + ["val"])])
def test_a_test_file_stays_the_test_split_whatever_a_column_says(people, tmp_path, name, cells):
    people[name] = cells * 50
    people[:160].to_csv(tmp_path / "train.csv", index=False)
    people[160:].to_csv(tmp_path / "test.csv", index=False)
    manifest = load_manifest(data_preset("csv") | {"target": "hired", "group": "sex"}, tmp_path)
    assert manifest.frame["split"].tolist() == ["test"] * 40 + ["train", "train", "train", "val"] * 40
    assert name not in inputs(manifest)


@pytest.mark.parametrize(("name", "usual", "rare"), [("is_valid", 1, 0), ("in_training", "no", "yes"), ("split", 1, 0)])
def test_a_flag_that_would_leave_little_for_training_needs_the_setting(people, load, name, usual, rare):
    people[name] = [rare] * 30 + [usual] * 170
    with pytest.raises(UserError, match=f"column {name} .* leaves 15% for training"):
        load(people)
    assert len(load(people, split=name).rows("train")) <= 30


@pytest.mark.parametrize(("name", "cells"), [("lesion", list("abcde")), ("subject", ["S1", "S2", "S3", "S4"])])
def test_a_few_values_may_be_people_or_kinds(people, load, name, cells):
    people[name] = np.resize(cells, 200)
    with pytest.raises(UserError, match=f"--data.identity {name}"):
        load(people)
    assert name in inputs(load(people, identity="none"))
    assert len(set(load(people, identity=name).people)) == len(cells)


@pytest.mark.parametrize("name", ["patient_nbr", "PatientCode", "MRN", "case_id", "pid"])
def test_other_usual_names_for_people(people, load, name):
    assert len(set(load(people.assign(**{name: people.index // 4})).people)) == 50


def test_a_condition_does_not_make_a_group_of_minus_one(people, load):
    people.loc[:9, "age"] = -1
    with pytest.raises(UserError, match=r"--data.missing=-1"):
        load(people, group="age>=40")
    assert (load(people, group="age>=40", missing="-1").frame["group"] == -1).sum() == 10


@pytest.mark.parametrize(("target", "code"), [("pay", -999), ("pay>50000", -1)])
def test_a_code_for_no_value_is_not_taken_for_a_numeric_target(people, load, target, code):
    people.loc[:9, "pay"] = code
    with pytest.raises(UserError, match=f"--data.missing={code}"):
        load(people, target=target)
    assert len(load(people, target=target, missing=str(code), skip_missing=True)) == 190


def test_new_rows_that_contradict_the_runs_number_format_are_refused(people, load, tmp_path):
    schema = load(people.to_csv(index=False, sep=";", decimal=",")).schema
    (tmp_path / "new.csv").write_text("skill,age,city,pay,version\n50,30,Oslo,950.000,1.2")
    with pytest.raises(UserError, match=r"pay is '950.000'"):
        NewRows.read(tmp_path / "new.csv", data_preset("csv"), schema).features()


@pytest.mark.parametrize("key", [None, "id", "Unnamed: 0", "application"])
def test_repeated_rows_stay_in_one_split_and_count_as_one_case(people, load, key):
    twice = pd.concat([people, people], ignore_index=True)
    twice = twice.assign(**{key: twice.index * 7 % 400}) if key else twice
    manifest = load(twice)
    assert manifest.frame["split"][:200].tolist() == manifest.frame["split"][200:].tolist()
    assert len(set(manifest.people)) == 200 and load(twice, repeats="chance").people is None
    given = load(twice.assign(split=["train"] * 350 + ["test"] * 50))
    assert (len(given.rows("test")), len(given)) == (50, 350)


@pytest.mark.parametrize("stamp", [np.random.default_rng(0).random(400), np.repeat(["old", "new"], 200)])
def test_rows_that_repeat_but_for_one_column_need_the_setting(people, load, stamp):
    twice = pd.concat([people, people], ignore_index=True).assign(stamp=stamp)
    with pytest.raises(UserError, match=r"column stamp.*--data\.repeats"):
        load(twice)
    split = load(twice, repeats="copies").frame["split"]
    assert split[:200].tolist() == split[200:].tolist() and load(twice, repeats="chance").people is None


def test_rows_that_agree_by_chance_are_different_cases(people, load):
    assert load(people.assign(age=people["age"] // 10), inputs="city,age").people is None
    coded = people.assign(**{name: people["city"] + name for name in ("region", "office", "zone")})
    with pytest.raises(UserError, match=r"--data\.repeats chance"):
        load(coded, inputs="city,region,office,zone")
