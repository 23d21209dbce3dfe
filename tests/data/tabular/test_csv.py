import numpy as np
import pytest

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
    with pytest.raises(UserError, match="the split is 'holdout'"):
        load(people.assign(set=["train"] * 140 + ["val"] * 20 + ["holdout"] * 40))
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


def test_plus_and_minus_are_classes(people, load):
    manifest = load(people.assign(hired=people["hired"].map({"yes": "+", "no": "-"})))
    assert [manifest.schema.classes[code] == "+" for code in manifest.frame["target"]] == list(people["hired"] == "yes")
