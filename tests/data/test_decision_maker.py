import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from cfvision import audit
from cfvision.data.decisions import DecisionMaker, attach_decisions
from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.manifest import Manifest, Schema
from cfvision.errors import UserError


def portraits(samples=10, **decision_maker):
    return load_manifest(data_preset("portraits") | {"samples": samples, "decision_maker": decision_maker}, None)


def rows(count=600):
    random = np.random.default_rng(0)
    x, z, group = random.normal(size=count), random.normal(size=count), random.integers(2, size=count)
    target = (x + z + group + random.logistic(size=count) > 0.5).astype(int)
    split = np.resize(["train", "train", "val", "test"], count)
    return pd.DataFrame({"id": np.arange(count), "split": split, "x": x, "z": z, "g": group, "y": target})


def table(tmp_path, frame, **decision_maker):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    settings = data_preset("csv") | {"target": "y", "group": "g", "decision_maker": decision_maker}
    return load_manifest(settings, tmp_path / "rows.csv")


def recorded(tmp_path, text):
    (tmp_path / "decisions.csv").write_text(text.replace("#", "portrait-00000"))
    return portraits(file=tmp_path / "decisions.csv")


def test_the_accurate_simulation_is_a_logistic_regression_on_the_training_rows(tmp_path):
    frame = rows()
    manifest, train = table(tmp_path, frame, side="z"), frame["split"] == "train"
    seen = frame[["x", "z"]]
    seen = np.column_stack([(seen - seen[train].mean()) / seen[train].std(ddof=0), np.eye(2)[frame["g"]]])
    # Two columns of weights under a ridge of 1 are one column under half of it.
    oracle = LogisticRegression(C=2, fit_intercept=False).fit(seen[train], frame["y"][train])
    found = manifest.extras["decision_probabilities"]
    assert found[~train] == pytest.approx(oracle.predict_proba(seen[~train]), abs=2e-3)
    changed = oracle.predict(seen[:, [0, 1, 3, 2]])
    assert (manifest.extras["cf_decision"][frame.index, 1 - frame["g"]] == changed)[~train].mean() > 0.99


@pytest.mark.parametrize("kind", ["accurate", "biased", "inconsistent"])
def test_no_decision_is_fitted_to_its_own_label_or_to_a_test_row(tmp_path, kind):
    def decisions(frame):
        return table(tmp_path, frame, simulate=kind, side="z").extras["decision_probabilities"]

    frame = rows()
    before, test = decisions(frame), frame["split"] == "test"
    assert (decisions(frame.assign(y=frame["y"] ^ (frame["split"] != "train"))) == before).all()
    assert (decisions(frame.assign(z=frame["z"] + 9 * test)) == before)[~test].all()
    after = decisions(frame.assign(y=frame["y"] ^ (frame.index == 0)))
    assert (after[0] == before[0]).all()
    assert (after != before).any()


@pytest.mark.parametrize("settings", [{"side": "Z"}, {"column": "Z"}])
def test_what_the_decision_maker_holds_is_no_input(tmp_path, settings):
    frame = rows(40).assign(z=lambda frame: frame["y"])
    with_it, without = table(tmp_path, frame, **settings), table(tmp_path, frame.drop(columns="z"), clue=1)
    assert np.array_equal(with_it.inputs.array, without.inputs.array)


def test_decisions_are_no_input_when_their_file_is_the_table_itself(tmp_path):
    frame = rows(40).assign(decision=np.arange(40) // 4 % 2)
    assert table(tmp_path, frame, file=tmp_path / "rows.csv").inputs.array.shape == (40, 2)


def test_one_fraction_does_not_turn_the_classes_into_probabilities(tmp_path):
    frame = rows(40).assign(y=lambda frame: frame["y"] + 1)
    with pytest.raises(UserError, match=r"said is '2.*1, 2 throughout"):
        table(tmp_path, frame.assign(said=[0.5, *frame["y"][1:]]), column="said")


@pytest.mark.parametrize(("shift", "reverse", "doubted"), [(0, 0, False), (1, 0, True), (0, 1, True)])
def test_decisions_for_other_rows_or_the_other_class_are_doubted(tmp_path, shift, reverse, doubted):
    frame = rows()
    said = np.roll(frame["x"] > 0, shift) ^ reverse
    assert ("than chance" in table(tmp_path, frame.assign(said=said), column="said").notes[-1]) == doubted


def test_the_three_kinds_differ_as_named():
    settings = {"accurate": {}, "biased": {}, "inconsistent": {"unreliable": "glasses=1"}}
    kinds = {kind: portraits(3000, simulate=kind, **options) for kind, options in settings.items()}
    frame, glasses = kinds["accurate"].frame, kinds["accurate"].attributes["glasses"] == "1"
    decided = {kind: manifest.extras["decision"] for kind, manifest in kinds.items()}
    deo = {kind: audit(frame, prediction=decided[kind])["deo"]["value"] for kind in kinds}
    assert deo["biased"] > deo["accurate"] + 0.05
    flipped = decided["accurate"] != decided["inconsistent"]
    assert flipped[glasses].mean() == pytest.approx(0.3, abs=0.05)
    assert not flipped[~glasses].any()
    assert (kinds["inconsistent"].extras["decision_reliable"] == ~glasses).all()
    assert "a clue drawn from the label" in kinds["accurate"].notes[-1]


def test_hard_decisions_are_trusted_as_far_as_they_are_right_outside_the_test_split(tmp_path):
    truth = portraits().frame["target"]
    lines = [f"#{row},{truth[row] if row in (0, 1, 6) else 1 - truth[row]}" for row in (6, 0, 1, 2, 9)]
    manifest = recorded(tmp_path, "\n".join(["id,decision", *lines, "#3,NA", "other,1"]))
    of_truth = manifest.extras["decision_probabilities"][np.arange(10), truth]
    assert of_truth == pytest.approx([4 / 6, 4 / 6, 2 / 6, *[np.nan] * 3, 4 / 6, np.nan, np.nan, 2 / 6], nan_ok=True)
    assert "on 5 of 10 samples; 1 ids" in manifest.notes[-1]


def test_no_column_of_recorded_decisions_is_an_input(tmp_path):
    names = ["said", "cf_said", "unseen_said", "g_said", "noop_said"]
    frame = rows().assign(**dict.fromkeys(names, np.resize([0, 1, 1], 600)))
    assert [code["name"] for code in table(tmp_path, frame, column="said").schema.inputs] == ["x", "z"]


def test_soft_decisions_from_a_spreadsheet(tmp_path):
    extras = recorded(tmp_path, "Survey\n\nID;Decision;CF Decision\n./#1;0,25;1\n#0;1;\n").extras
    assert extras["decision_probabilities"][:2].tolist() == [[0, 1], [0.75, 0.25]]
    assert extras["decision"][:3] == pytest.approx([1, 0, np.nan], nan_ok=True)
    assert extras["cf_decision"][:2] == pytest.approx([np.nan, 1], nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#0,maybe", "'maybe' for the sample portrait-000000"),
        ("#0,0.5\n#1,70", "'70'"),
        ("#0,1\n#0,0", "several decisions"),
        ("7,1", "No id"),
        ("#0,", "holds no decision"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        recorded(tmp_path, f"id,decision\n{text}")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"side": "smiling"}, "cannot be the target"),
        ({"column": "smiling"}, "cannot be the target"),
        ({"column": "glasses", "simulate": "biased"}, "either recorded"),
        ({"simulate": "inconsistent", "unreliable": "hair"}, "hair=VALUE"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        portraits(**settings)


def test_nobody_is_simulated_unasked_on_a_users_data():
    manifest = Manifest("mine", pd.DataFrame(), pd.DataFrame(), None, Schema("y", ["0", "1"], ["g"], []))
    with pytest.raises(UserError, match=r"--data\.decision_maker\.column"):
        attach_decisions(manifest, DecisionMaker(), None, 0)
