import pytest

from cfvision.errors import UserError

LINES = [
    "image,label,region,split,edited,edited_group",
    "a.png,cat,NA,train,a2.png,EU",
    "b.png,dog,None,train,,",
    "c.png,cat,EU,val,c2.png,",
    "d.png,dog,NA,test,d2.png,None",
]


@pytest.fixture
def custom(tmp_path, paint, load):
    for level, name in enumerate(["a", "b", "c", "d", "a2", "c2", "d2"]):
        paint(tmp_path / f"{name}.png", level)

    def read(lines, **settings):
        (tmp_path / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
        return load("custom", tmp_path, target="label", group="region", **settings)

    return read


def test_splits_twins_and_groups_named_like_blanks(custom, levels):
    manifest = custom(LINES)
    assert manifest.schema.groups == ["EU", "NA", "None"]
    assert manifest.frame["split"].tolist() == ["train", "train", "val", "test"]
    twins = manifest.twins["cf"]
    assert (twins.rows.tolist(), levels(twins.edited), twins.group.tolist()) == ([0, 2, 3], [4, 5, 6], [0, -1, 2])


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [line.replace(",", ";") for line in lines],
        lambda lines: [line.replace(",", "\t") + "\r" for line in lines],
        lambda lines: ["\ufeff" + lines[0].upper(), *lines[1:]],
        lambda lines: ["My study", "", *lines[:3], ",,,,,", *lines[3:], ""],
        lambda lines: [line.replace(",val,", ", Validation ,").replace(",test,", ",TEST,") for line in lines],
    ],
)
def test_a_spreadsheets_habits_change_nothing(custom, change):
    assert custom(change(LINES)).fingerprint == custom(LINES).fingerprint


def test_spellings_of_a_label_are_one_label(custom):
    lines = [*LINES[:4], "d.png,Dog.,na,test,,"]
    assert custom(lines).frame.equals(custom(LINES).frame)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("./a.png,cat,EU,test,,", "more than once"),
        ("e.png,,EU,test,,", "1 rows have no label, the first on line 6: e.png"),
        ("e.png,cat,EU,later,,", "line 6: the split is 'later'"),
        (",cat,EU,test,,", "line 6: the image is empty"),
    ],
)
def test_bad_rows_are_named(custom, line, message):
    with pytest.raises(UserError, match=message):
        custom([*LINES, line])


def many(count):
    return [f"{number}.png,{number % 2},{'xy'[number // 2 % 2]},p{number // 8}" for number in range(count)]


def test_missing_splits_are_stratified_and_ignore_the_files_order(custom):
    frames = [custom(["image,label,region,person", *rows]).frame for rows in (many(160), many(160)[::-1])]
    assert frames[0].groupby(["split", "group", "target"]).size().tolist() == [8] * 4 + [28] * 4 + [4] * 4
    assert frames[0].equals(frames[1][::-1].reset_index(drop=True))


def test_an_identity_stays_in_one_split(custom):
    manifest = custom(["image,label,region,person", *many(160)], identity="person")
    assert (manifest.frame.groupby(manifest.attributes["person"])["split"].nunique() == 1).all()
    assert manifest.frame["split"].nunique() == 3


def test_too_many_groups_are_refused(custom):
    with pytest.raises(UserError, match="257 values; it needs 2 to 256"):
        custom(["image,label,region", *(f"{number}.png,{number % 2},g{number}" for number in range(257))])


def test_a_twin_that_is_also_a_row_stays_in_its_originals_split(custom):
    rows = [f"{number}.png,{number // 2 % 2},{'xy'[number % 2]},./{number ^ 1}.png" for number in range(200)]
    split = custom(["image,label,region,edited", *rows]).frame["split"]
    assert split[::2].tolist() == split[1::2].tolist()
    assert split.value_counts().to_dict() == {"train": 140, "test": 40, "val": 20}
    with pytest.raises(UserError, match=r"images or twins in another split: e\.png"):
        custom([*LINES, "e.png,dog,EU,train,d.png,NA"])


def test_splits_under_another_heading_are_kept(custom):
    assert custom([LINES[0].replace("split", "Partition"), *LINES[1:]]).frame.equals(custom(LINES).frame)
    with pytest.raises(UserError, match="The columns old, new of"):
        custom(["image,label,region,old,new", "a.png,0,x,train,test", "b.png,1,y,test,train"])


def test_spellings_of_a_person_are_one_person_and_blanks_are_none(custom):
    header, rows = "image,label,region,person", many(160)
    shouted = [row.replace(",p", ",P") if number % 2 else row for number, row in enumerate(rows)]
    split = custom([header, *shouted], identity="person").frame["split"]
    assert (split.groupby(split.index // 8).nunique() == 1).all()
    split = custom([header, *(row.rpartition("p")[0] for row in rows)], identity="person").frame["split"]
    assert split.value_counts().to_dict() == {"train": 112, "test": 32, "val": 16}


@pytest.mark.parametrize("mark", ["NA", "nan", "N/A", "#N/A", "#DIV/0!", "?"])
def test_a_missing_target_among_numbers_is_no_class(custom, mark):
    with pytest.raises(UserError, match=r"no label, the first on line 10: odd\.png|a spreadsheet's error"):
        custom(["image,label,region,person", *many(8), f"odd.png,{mark},x,p"])


def test_a_class_may_be_named_none_but_may_not_be_a_measurement(custom):
    assert custom([*LINES, "e.png,None,EU,test,,"]).schema.classes == ["cat", "dog", "None"]
    with pytest.raises(UserError, match="holds measurements"):
        custom(["image,label,region", *(f"{number}.png,{number / 7},{number % 2}" for number in range(50))])


def test_twins_that_are_marked_or_missing_are_left_out(custom, tmp_path, levels):
    assert custom([line.replace("train,,", "train,NA,NA") for line in LINES]).fingerprint == custom(LINES).fingerprint
    (tmp_path / "c2.png").unlink()
    manifest = custom(LINES, skip_missing=True)
    twins = manifest.twins["cf"]
    assert (len(manifest), twins.rows.tolist(), levels(twins.edited)) == (4, [0, 3], [4, 6])
    assert manifest.notes == ("the 2 of 3 cf twins whose image is present",)


def test_mistakes_that_leave_nothing_to_read_are_named(custom, load, tmp_path):
    with pytest.raises(UserError, match="All 8 images of custom are missing"):
        custom(["image,label,region,person", *many(8)], skip_missing=True, subsample=4)
    with pytest.raises(UserError, match="The column image cannot be the target"):
        load("custom", tmp_path, target="image", group="region")
    with pytest.raises(UserError, match=r"lables\.csv does not exist"):
        load("custom", tmp_path / "lables.csv")


def labelled(targets="01", groups="xy"):
    rows = [f"{at}.png,{targets[at % len(targets)]},{groups[at // 4 % len(groups)]}" for at in range(48)]
    return ["image,label,region", *rows]


def test_different_codes_stay_apart_and_merges_are_noted(custom):
    manifest = custom(labelled(["1.1", "1.10", "01", "1"], ["New York", "new_york", "Oslo"]))
    assert (manifest.schema.classes, manifest.schema.groups) == (["01", "1", "1.1", "1.10"], ["New York", "Oslo"])
    assert "region: read as one label each: New York = new_york" in manifest.notes
    with pytest.raises(UserError, match=r"one class or two.*--data.classes"):
        custom(labelled("aAbB"))
    assert custom(labelled("aAbB"), classes="a,A,b,B").frame["target"][:4].tolist() == [0, 1, 2, 3]


def test_the_positive_class_is_named_or_usual_and_comes_second(custom):
    assert custom(labelled(["hired", "rejected"])).schema.positive_class is None
    manifest = custom(labelled(["hired", "rejected"]), positive="Hired")
    assert (manifest.schema.classes, manifest.schema.positive_class) == (["rejected", "hired"], "hired")
    assert manifest.frame["target"][:2].tolist() == [1, 0]
    assert custom(labelled(["Yes", "No"])).schema.positive_class == "Yes"
    assert custom(labelled(["Yes", "No"]), positive=False).schema.classes == ["Yes", "No"]


@pytest.mark.parametrize(
    ("groups", "settings"),
    [(["x", "y", ""], {}), (["0", "1", "NA"], {}), (["x", "y", "?"], {}), (["0", "1", "-1"], {"missing": -1})],
)
def test_unknown_groups_are_counted(custom, groups, settings):
    manifest = custom(labelled(groups=groups), **settings)
    assert manifest.schema.groups == groups[:2] and manifest.frame["group"][:12:4].tolist() == [0, 1, -1]
    assert any(note.startswith("16 of 48 samples have no known group") for note in manifest.notes)
    assert sum(cell["n"] for cell in manifest.counts() if cell["group"] is None) == 16


@pytest.mark.parametrize(
    "groups",
    [["Asia", "Europe", word] for word in ("NA", "Unknown", "not_stated")]
    + [["0", "1", code] for code in ("-1", "-9", "999")],
)
def test_a_group_that_may_mean_unknown_needs_the_setting(custom, groups):
    with pytest.raises(UserError, match=f"--data.missing={groups[2]} for unknown"):
        custom(labelled(groups=groups))
    assert sorted(custom(labelled(groups=groups), missing="").schema.groups) == sorted(groups)


@pytest.mark.parametrize("sizes", [[6] * 24, [1] * 60 + [30, 40, 25, 90, 12, 8]])
def test_people_with_several_labels_are_split_near_the_shares_in_any_order(custom, sizes):
    rows = [f"{p}-{at}.png,c{at % 6},{'xy'[p % 2]},p{p}" for p, size in enumerate(sizes) for at in range(size)]
    one, other = (
        custom(["image,label,region,person", *order]).frame.set_index("id")["split"] for order in (rows, rows[::-1])
    )
    assert one.to_dict() == other.to_dict()
    assert one.value_counts(normalize=True).to_dict() == pytest.approx(
        {"train": 0.7, "val": 0.1, "test": 0.2}, abs=0.05
    )


@pytest.mark.parametrize("mark", ["-1", "-100", "unlabeled"])
def test_a_target_that_may_mean_no_label_needs_the_setting(custom, mark):
    lines = labelled(["0", "1", mark])
    with pytest.raises(UserError, match=f"--data.missing={mark} "):
        custom(lines)
    with pytest.raises(UserError, match="16 rows have no label"):
        custom(lines, missing=mark)
    assert mark in custom(lines, missing="").schema.classes
    assert custom(labelled(["-1", "1"])).schema.classes == ["-1", "1"]


@pytest.mark.parametrize("date", ["2024-10-20", "20-Oct", "Oct-20", "10/20/2024", "20. Okt"])
def test_a_range_that_became_a_date_is_refused(custom, date):
    with pytest.raises(UserError, match=f"the date {date}"):
        custom(labelled(groups=[date, "21-40"]))
    assert len(custom(labelled(groups=[date, "2023-01-01"])).schema.groups) == 2


@pytest.mark.parametrize(
    "ages",
    [("060M", "058Y"), ("5 years", "40 yrs"), ("<40", "90+"), ("30-39", "40–49"), ("100 days", ">89"), ("39", "40 +")],
)
def test_ages_may_have_units_and_spans(custom, tmp_path, load, ages):
    (tmp_path / "ages.csv").write_text("\n".join(labelled(groups=ages)).replace("region", "age"), encoding="utf-8")
    manifest = load("custom", tmp_path / "ages.csv", target="label", group="age>=40")
    assert manifest.frame["group"][:8].tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("cell", "message"), [("35-44", "both sides of 40"), ("30+", "both sides"), ("1.8m", "number")]
)
def test_a_condition_without_an_answer_is_refused(tmp_path, load, custom, cell, message):
    (tmp_path / "sizes.csv").write_text("\n".join(labelled(groups=["50", cell])))
    with pytest.raises(UserError, match=f"line 6: .*{message}") as refusal:
        load("custom", tmp_path / "sizes.csv", target="label", group="region>=40")
    assert "--data.categorical" not in str(refusal.value)
