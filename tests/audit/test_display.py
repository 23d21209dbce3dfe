"""What the terminal shows, the flags of one audit, and the further kinds of pairs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from cfvision import audit
from cfvision.audit.display import print_achieved, print_audit
from cfvision.audit.flags import audit_flags


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    target = random.integers(2, size=400)
    groups = [f"gender=Female & race=Southeast Asian {number % 14}" for number in range(400)]
    return pd.DataFrame({"target": target, "group": groups, "prediction": target ^ (random.random(400) < 0.2)})


def test_the_few_metrics_that_matter_come_first_and_the_rest_on_request(frame, tmp_path, command):
    frame.to_csv(tmp_path / "p.csv", index=False)
    shown, everything = command("audit", tmp_path / "p.csv"), command("audit", tmp_path / "p.csv", "--all")
    names = [line.split("  ")[0] for line in shown.partition("\nMetric ")[2].splitlines()[1:5]]
    assert names == ["Accuracy ↑", "Worst-group accuracy ↑", "CD ↓", "DEO ↓"]
    assert "28 cells have under 30 samples" in shown and "`cfvision edit`" in shown
    assert max(map(len, shown.splitlines())) < 130
    for words in "Separation", "Balanced accuracy", "Cells":
        assert words in everything and words not in shown


def test_an_unseen_editors_cd_is_computed_as_cd_is(frame):
    twins = (frame["prediction"] ^ (frame.index % 5 == 0)).where(frame.index % 3 > 0)
    usual, unseen = audit(frame, cf_prediction=twins), audit(frame, unseen_prediction=twins)
    assert unseen["cd_unseen"]["value"] == pytest.approx((twins != frame["prediction"])[twins.notna()].mean())
    assert (unseen["cd_unseen"], unseen["cd_unseen_balanced"]) == (usual["cd"], usual["cd_balanced"])
    assert (unseen["unseen_pairs"], unseen["cd"]["value"], usual["cd_unseen"]["value"]) == (266, None, None)


def test_a_twins_score_is_not_taken_for_a_misspelt_column(frame):
    result = audit(frame.assign(group_only_deferral_score=0.5, unseen_predicton=1))
    assert result["unused_columns"] == ["unseen_predicton"]


@pytest.mark.parametrize(
    ("sizes", "right", "flagged"),
    [
        ([50, 50], [24, 24], True),
        ([50, 50], [25, 25], False),
        ([90, 10], [72, 1], True),  # 73% right, but a mean recall of 45%.
        ([50, 50, 50], [20, 20, 20], False),
    ],
)
def test_worse_than_chance(sizes, right, flagged):
    target = np.repeat(range(len(sizes)), sizes)
    wrong = np.concatenate([np.arange(size) >= hits for size, hits in zip(sizes, right, strict=True)])
    result = audit(target=target, group=np.arange(len(target)) % 2, prediction=(target + wrong) % len(sizes))
    assert result["worse_than_chance"] is flagged


@pytest.mark.parametrize("prediction", [[1, 2, 4, 3], [4, 3, 1, 2]])
def test_a_regressor_is_worse_than_chance_if_the_mean_does_better(prediction):
    result = audit(target=[1, 2, 3, 4], group=list("abab"), prediction=prediction, regression=True)
    assert result["worse_than_chance"] == (r2_score([1, 2, 3, 4], prediction) < 0)


def test_a_bound_stands_only_under_the_split_where_it_holds(capsys):
    bounds = {"layer.val_pooled_gap_bound": 0.01, "odds.bound": 0.05}
    gap = {"layer.pooled_gap": 0.55, "layer.pooled_gap_low": 0.1, "layer.pooled_gap_high": 0.9}
    print_achieved({"train": bounds, "val": bounds, "test": bounds | gap})
    header, layer, odds, achieved, _ = (line.rstrip() for line in capsys.readouterr().out.strip().splitlines())
    assert layer.endswith("0.01") and len(layer) == header.index(" val ") + len(" val")
    assert odds.endswith("0.05") and len(odds) == header.index("train") + len("train")
    assert achieved.endswith("0.55 (0.1 to 0.9)")


def test_few_pairs_of_the_unseen_editor_are_a_small_cell(capsys):
    target = [0, 1] * 60
    unseen = [1 - own for own in target[:10]] + [None] * 110
    columns = {"target": target, "prediction": target, "cf_prediction": target, "unseen_prediction": unseen}
    result = audit(group=["a"] * 60 + ["b"] * 60, **columns)
    assert [result[name]["value"] for name in ("cd", "cd_unseen", "cd_unseen_balanced")] == [0, 1, 1]
    assert audit_flags(result)["small_cells"]
    print_audit(result)
    assert "2 cells have under 30 pairs of the unseen editor" in capsys.readouterr().out
