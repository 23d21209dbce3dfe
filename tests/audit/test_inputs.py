import numpy as np
import pandas as pd
import pytest

from cfvision.audit import audit, read_predictions
from cfvision.errors import UserError

CLEAN = {
    "target": [1, 0, 1, 0],
    "group": ["None", "None", "Asia", "Asia"],
    "prediction": [1, 0, 0, 0],
    "score": [0.9, 0.25, 0.4, 0.1],
    "cf_prediction": [0, None, 0, 1],
}
HEADER = "target,group,prediction,score,cf_prediction\n"


def figures(result):
    return {name: figure for name, figure in result.items() if isinstance(figure, dict)}


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame(CLEAN).to_csv(),
        HEADER + "1,None, 1,0.9,0.0\n0,None,0,.25,NA\n1.0,Asia,0,0.4,0\n0,Asia,0,1e-1,1\n",
        HEADER + "TRUE,None,True,0.9,false\nFALSE,None,False,.25,\ntrue,Asia,False,0.4,0\nFALSE,Asia,0,0.1,1.0\n",
        HEADER + "yes,None,Yes,0.9,NO\nno,none,No,0.25,nan\nYES,Asia,No,0.4,no\nno,Asia,No,0.1,yes\n",
        "Model 3\n\nTarget;Group;Prediction;Score;CF prediction\n1;None;1;0,9;0,0\n0;None;0;0,25;\n"
        ";;;;\n1;Asia;0;0,4;0,0\n0;Asia;0;0,1;1,0\n",
    ],
)
def test_spellings_give_the_same_result(tmp_path, text):
    path = tmp_path / "predictions.csv"
    path.write_text(text)
    result = audit(read_predictions(path))
    assert result["groups"] == ["Asia", "None"]
    assert figures(result) == figures(audit(path)) == figures(audit(**CLEAN))


def test_frames_and_arrays_agree_and_stay_unchanged():
    frame = pd.DataFrame(CLEAN, index=[7, 7, 2, 0]).astype({"cf_prediction": "Int64", "group": "category"})
    before = frame.copy()
    assert audit(frame) == audit(**CLEAN) == audit(**{name: frame[name] for name in frame})
    assert audit(frame.drop(columns="target"), target=np.array([[1], [0], [1], [0]])) == audit(**CLEAN)
    pd.testing.assert_frame_equal(frame, before)


def test_the_positive_class_is_taken_only_from_usual_names():
    for low, high in ((-1, 1), ("no", "Yes"), (False, True)):
        labels = [high, low]
        assert audit(target=labels, prediction=labels, group=[0, 1])["positive"] == str(high)
    for labels in (["3-9", "10-19"], [1, 2], ["hired", "rejected"]):
        assert audit(target=labels, prediction=labels, group=[0, 1])["positive"] is None
    assert audit(**CLEAN | {"score": None}, positive=0)["disparate_impact"]["value"] == 0.5


def test_a_declared_vocabulary_keeps_similar_labels_apart():
    data = {"target": ["a", "A"], "prediction": ["a", "a"], "group": ["1", "1.0"]}
    result = audit(**data, classes=["a", "A"], groups=["1", "1.0"])
    assert result["accuracy"]["value"] == 0.5
    assert [cell["n"] for cell in result["cells"]] == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prediction": CLEAN["score"]}, "look like scores"),
        ({"cf_prediction": CLEAN["score"]}, "cf_prediction holds"),
        ({"target": [1, -1, 1, -1]}, "target uses -1, 1"),
        ({"cf_prediction": [-1, None, -1, 1]}, "cf_prediction uses the labels -1, 1"),
        ({"cf_prediction": [0, -1, 0, 1]}, "row 1: cf_prediction is '-1'"),
        ({"target": [0, 1, 2, 2], "cf_prediction": [0, "*", 0, 1]}, "row without a pair"),
        ({"prediction": ["yes", "no", "no", "no"]}, "Code both alike"),
        ({"target": [0, 1, 2, 2], "prediction": [1, 2, 3, 3]}, "Code both alike"),
        ({"target": list("aAbb")}, "one class or two"),
        ({"id": ["x", "y", "x", "z"]}, "row 2: the id 'x' is repeated"),
        ({"target": [1, None, 1, 0]}, "row 1: target is empty"),
        ({"target": ["1", "NA", "1", "0"]}, "row 1: target is empty"),
        ({"target": ["a", np.nan, "b", "b"]}, "keep_default_na"),
        ({"target": ["1", "NA", "1", "0"], "prediction": ["1", "NA", "0", "0"]}, "row 1: target is empty"),
        ({"prediction": [1, 0, "#DIV/0!", 0]}, "spreadsheet's error"),
        ({"group": ["a", "NA", "b", "b"]}, "missing=NA"),
        ({"group": [0, 1, -1, 1]}, "missing=-1"),
        ({"group": [None] * 4}, "No sample has a group"),
        ({"group": ["1.1", "1.10", "2", "2"], "groups": ["1.1", "2"]}, "one code or two"),
        ({"weight": [1, -2, 1, 1]}, "row 1: the weight is -2"),
        ({"weight": [1, None, 1, 1]}, "row 1: the weight is empty"),
        ({"weight": [0] * 4}, "every weight is 0"),
        ({"weight": "w"}, "no data frame or file"),
        ({"score_of": "blond"}, "not one of 0, 1, predicted"),
        ({"score": [2.0, -1, -1, -3]}, "sigmoid"),
        ({"score": [0.9, None, 0.1, 0.1]}, "score is empty"),
        ({"score": [0.1, 0.75, 0.6, 0.9]}, "score_of='0'"),
        ({"score": np.ones((4, 2))}, r"shape \(4, 2\)"),
        ({"cf_prediction": [0, 1]}, "cf_prediction has 2"),
        ({"cf_predictions": [0] * 4}, "Nearest: cf_prediction"),
        ({"group": None}, "group is missing"),
        ({"positive": "blond"}, "not among the classes"),
        ({"groups": ["None", "b"]}, "group is 'Asia'"),
        ({"groups": ["None", "Asia", *range(255)]}, "limit is 256"),
        ({"classes": range(1001)}, "limit is 1,000"),
        ({"regression": True, "prediction": [1, np.inf, 0, 0]}, "infinite"),
        ({"regression": True, "target": list("abab")}, "number was expected"),
        ({name: [] for name in CLEAN}, "no predictions"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(UserError, match=message):
        audit(**CLEAN | change)


@pytest.mark.parametrize("size", [6, 50, 20_000])
def test_continuous_targets_point_to_regression(size):
    target = np.random.default_rng(0).normal(size=size)
    for prediction in (target + 0.1, np.zeros(size)):
        with pytest.raises(UserError, match="regression=True"):
            audit(target=target, prediction=prediction, group=np.arange(size) % 2)


def test_a_file_error_names_the_line(tmp_path):
    path = tmp_path / "predictions.csv"
    path.write_text("target,group,prediction\n\n1,a,1\n,b,0\n")
    with pytest.raises(UserError, match=r"predictions\.csv, line 4: target is empty"):
        audit(path)


def test_a_misspelt_column_is_noted():
    frame = pd.DataFrame(CLEAN).rename(columns={"cf_prediction": "cf_pred"}).assign(path="x")
    assert audit(frame)["unused_columns"] == ["cf_pred", "path"]


def test_a_group_is_not_split_by_its_spelling():
    group = ["Métis East", "Métis East", "Me\u0301tis_east.", "Ｍétis\u200b  East"]
    result = audit(**CLEAN | {"group": group})
    assert result["groups"] == ["Métis East"]
    assert result["notes"][0].startswith("Read as one label")


def test_codes_that_differ_only_as_numbers_stay_apart():
    result = audit(target=["1.1", "1.10", "01", "1"], prediction=["1.10", "1.10", "1", "1"], group=["7", "07"] * 2)
    assert (result["accuracy"]["value"], len(result["classes"]), result["groups"]) == (0.5, 4, ["07", "7"])
    assert sum(note.startswith("Read as different codes") for note in result["notes"]) == 2
