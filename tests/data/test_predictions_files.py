"""What an audit's reader asks about, and that it reads whatever cfvision writes."""

import pandas as pd
import pytest

from cfvision import audit
from cfvision.errors import UserError

ROWS = pd.DataFrame({"shape": [0, 1] * 60, "tone": ["dark", "dark", "light", "light"] * 30, "guess": [0, 1, 1] * 40})
COLUMNS = {"target": "shape", "prediction": "guess"}


@pytest.mark.parametrize("group", ["shape", "tone,Shape", "guess", ["tone", "word"], ROWS["shape"].to_numpy()], ids=str)
def test_the_target_is_no_group(group):
    with pytest.raises(UserError, match="group cannot include"):
        audit(ROWS.assign(word=ROWS["shape"].map({0: "round", 1: "square"})), group=group, **COLUMNS)


def test_a_group_named_unknown_needs_the_setting():
    rows = ROWS.assign(tone=ROWS["tone"].mask(ROWS.index < 20, "Unknown"))
    with pytest.raises(UserError, match="missing=Unknown"):
        audit(rows, group="tone", **COLUMNS)
    assert audit(rows, group="tone", missing="Unknown", **COLUMNS)["unknown_groups"] == 20
    assert len(audit(rows, group="tone", missing="", **COLUMNS)["groups"]) == 3


def test_a_target_of_minus_one_that_is_never_predicted_needs_the_classes():
    rows = ROWS.assign(shape=ROWS["shape"].mask(ROWS.index % 5 == 4, -1))
    with pytest.raises(UserError, match=r"row 4: .*classes="):
        audit(rows, group="tone", **COLUMNS)
    assert audit(rows, group="tone", classes=[-1, 0, 1], **COLUMNS)["n"] == 120


def test_the_predictions_of_runs_and_audits_are_audited_again(tmp_path, command):
    run, small = tmp_path / "run", ("--data.samples", 60, "--backbone.widths", "[4]", "--image-size", 16, "--epochs", 1)
    command("train", "--data", "portraits", "--group", "sex,hair,glasses", *small, "--out", run)

    def figures(*words):
        found = command.json("audit", *words)
        return [found[name] and found[name]["value"] for name in ("accuracy", "deo", "dp", "cd", "cd_balanced", "rfp")]

    assert figures(run / "val_predictions.csv") == figures(run, "--split", "val")  # Twins show groups that it lacks.
    assert figures(run / "predictions.csv") == figures(run)
    expected = figures(run, "--group", "sex,hair")
    assert figures(run / "predictions.csv", "--group", "sex,hair", "--out", tmp_path / "audit") == expected
    for options in (), ("--group", "sex,hair"):
        assert figures(tmp_path / "audit" / "predictions.csv", *options) == expected


@pytest.mark.parametrize(
    "words",
    ["--target a --target b", "--group a --group=b", "--data.missing a --data.missing b", "--group a --data.group b"],
)
def test_an_option_that_is_given_twice_loses_no_name(command, words):
    assert "once" in command.error("data", "portraits", *words.split())
