import io

import numpy as np
import pandas as pd
import pytest
import yaml

from cfvision.data.loading import data_preset, load_manifest
from cfvision.experiments.figures.fronts import DeferralFronts
from cfvision.experiments.results import Results
from cfvision.experiments.spec import load_table, trials
from cfvision.training.resolve import resolve

pytestmark = pytest.mark.slow

TINY = "--data portraits --data.samples 200 --image-size 16 --epochs 1 --backbone.widths [4]".split()  # noqa: SIM905
EAGER = "--method reject --method cp --rules.defer.budget 0.7 --optimizer.lr 0.05 --batch-size 16".split()  # noqa: SIM905


def test_a_simulated_decision_maker_sees_the_changed_group(command, tmp_path):
    command("train", *TINY, *EAGER, "--data.decision_maker.simulate", "biased", "--out", tmp_path / "run")
    rows, result = pd.read_csv(tmp_path / "run/predictions.csv"), command.json("audit", tmp_path / "run")
    assert 0 < rows["deferred"].mean() < 1
    for edit in "", "cf_", "g_":
        expected = rows[f"{edit}decision"].where(rows[f"{edit}deferred"] == 1, rows[f"{edit}model_prediction"])
        assert rows[f"{edit}prediction"].equals(expected)
    moved = (rows["cf_decision"] - rows["decision"]).groupby(rows["group"]).mean()
    assert moved["female"] < 0 < moved["male"]
    assert result["cd"]["value"] == (rows["prediction"] != rows["cf_prediction"]).mean()
    assert not [note for note in result["notes"] if "not used" in note]

    manifest = load_manifest(data_preset("portraits") | {"samples": 10}, None)
    manifest.inputs.image(0).save(tmp_path / "new.png")
    marked = pd.read_csv(io.StringIO(command("predict", tmp_path / "run", tmp_path / "new.png")))
    assert marked["deferred"].tolist() == (marked["deferral_score"] > 0).astype(int).tolist()


def test_recorded_decisions_say_nothing_about_edits(command, tmp_path):
    ids = [f"portrait-{number:06d}" for number in range(0, 200, 2)]
    pd.DataFrame({"id": ids, "decision": 1}).to_csv(tmp_path / "people.csv", index=False)
    command("train", *TINY, *EAGER, "--data.decision_maker.file", tmp_path / "people.csv", "--out", tmp_path / "run")
    rows, result = pd.read_csv(tmp_path / "run/predictions.csv"), command.json("audit", tmp_path / "run")
    assert rows["decision"].notna().equals(rows["id"].isin(ids))
    assert result["deferral"]["unanswered"] == (rows["deferred"] & ~rows["id"].isin(ids)).sum() > 0
    assert result["cd"]["value"] is None
    assert result["model_cd"]["value"] == (rows["model_prediction"] != rows["cf_model_prediction"]).mean()


def test_gates_find_where_the_decision_maker_is_right_and_the_fronts_are_drawn(command, tmp_path):
    random = np.random.default_rng(0)
    x, place, noise = random.normal(size=(3, 1500))
    target = x + noise > 0
    frame = pd.DataFrame({"x": x, "place": place, "g": np.arange(1500) % 2, "y": target.astype(int)})
    frame.assign(said=(target ^ (place < -0.5)).astype(int)).to_csv(tmp_path / "rows.csv", index=False)
    budget = {"rules.defer.budget": 0.6}
    table = {
        "data": {"csv": {"data.target": "y", "data.group": "g", "data.decision_maker.column": "said"}},
        "settings": {"epochs": 4, "batch_size": 64, "optimizer.lr": 0.03, "backbone.widths": []},
        "methods": {"erm": {}, "reject": budget, "defer": budget, "defer-consistent": {}, "defer-thresholds": {}},
        "figures": [{"class_path": "cfvision.experiments.figures.fronts.DeferralFronts", "x": "deferral_rate"}],
    }
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(table))
    command("reproduce", tmp_path / "table.yaml", "--root", tmp_path / "rows.csv", "--out", tmp_path / "out")
    assert (tmp_path / "out/accuracy-vs-deferral-rate.png").exists()
    points = DeferralFronts("deferral_rate").points(Results.open(tmp_path / "out")).set_index("method")
    accuracy, rate = points["accuracy"], points["deferral_rate"]
    assert min(accuracy[["defer", "defer-consistent"]]) > max(accuracy[["erm", "reject"]]) + 0.05
    assert rate["erm"] == 0
    assert rate[["reject", "defer"]].between(0.35, 0.6).all()


@pytest.mark.parametrize("name", ["defer-compas", "defer-faces"])
@pytest.mark.parametrize("scale", ["small", "paper"])
def test_every_row_of_the_shipped_tables_resolves(name, scale):
    for trial in {(trial.data, trial.method): trial for trial in trials(load_table(name, scale, [0]), {})}.values():
        assert resolve(*trial.layers).data["decision_maker"]["simulate"] == trial.data


def test_deferral_stacks_with_a_constrained_solver(command, tmp_path):
    command("train", *TINY, "--method", "defer+ssl-alm", "--bound.odds", 0.05, "--out", tmp_path)
    assert {"train/fairness", "train/loss"} <= set(pd.read_csv(tmp_path / "history.csv"))
    assert any(name.startswith("odds.") for name in command.json("audit", tmp_path)["achieved"]["test"])
