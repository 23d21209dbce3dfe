"""Two models on the same samples, and a run by other columns of its data."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cfvision import audit, compare
from cfvision.errors import UserError

ROOT = Path(__file__).parents[2]
SIMULATION = runpy.run_path(str(ROOT / "scripts" / "benchmark_coverage.py"))


def models(size=600, classes=2, shift=0.0):
    random = np.random.default_rng(0)
    target, group = random.integers(classes, size=size), random.choice(["a", "b"], size)
    shared = pd.DataFrame({"id": [f"{row}.jpg" for row in range(size)], "target": target, "group": group})
    shared = shared.assign(w=random.uniform(1, 4, size), home=np.arange(size) // 3)
    noise, frames = random.normal(0, 0.4, size), []
    for lean in shift, 0:
        raw = target + noise + lean * (group == "a") + random.normal(0, 0.1, size)
        prediction, edited = (
            own.round().clip(0, classes - 1).astype(int) for own in (raw, raw + random.normal(0, 0.2, size))
        )
        frames.append(shared.assign(prediction=prediction, cf_prediction=edited, score=expit(raw - 0.5)))
    return frames


def differences(result):
    return {name: own for name, own in result.items() if isinstance(own, dict) and own.get("value") is not None}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("options", [{}, {"weight": "w", "identity": "home"}, {"regression": True, "weight": "w"}])
def test_values_are_the_audits_in_any_row_order_and_exchange_with_the_models(classes, options):
    first, second = models(classes=classes, shift=0.3)
    first.loc[:20, "group"] = second.loc[:20, "group"] = ""
    result, back = compare(first, second.sample(frac=1, random_state=0), **options), compare(second, first, **options)
    audits = audit(first, **options), audit(second, **options)
    assert len(differences(result)) >= 4
    for name, figure in differences(result).items():
        ours, theirs = (own[name]["value"] for own in audits)
        assert [figure[key] for key in ("first", "second", "value")] == pytest.approx([ours, theirs, theirs - ours])
        assert figure["low"] < figure["value"] < figure["high"]
        assert (figure["low"], figure["high"]) == pytest.approx((-back[name]["high"], -back[name]["low"]))


def test_pairing_narrows_the_interval_and_a_closed_gap_is_seen():
    first, second = models(4000)
    result, alone = compare(first, second), audit(first)
    changes = (second["prediction"] == second["target"]).astype(int) - (first["prediction"] == first["target"])
    assert result["accuracy"]["high"] - changes.mean() == pytest.approx(1.96 * changes.sem(), rel=0.03)
    assert result["deo"]["high"] - result["deo"]["low"] < 2 * (alone["deo"]["high"] - alone["deo"]["low"])
    assert compare(*models(shift=0.6))["deo"]["high"] < -0.2
    same = compare(first, first)
    assert same["changed"] == [] and all(
        own["low"] < 0 == own["value"] < own["high"] for own in differences(same).values()
    )


def test_cd_is_compared_on_the_shared_pairs_and_an_empty_cell_leaves_deo_open():
    first, second = models()
    result = compare(first, second.assign(cf_prediction=second["cf_prediction"].where(second.index < 100)))
    assert result["pairs"] == 100 and result["cd"]["first"] == pytest.approx(audit(first[:100])["cd"]["value"])
    kept = (first["group"] == "a") | (first["target"] == 0)
    deo = compare(first[kept], second[kept])["deo"]
    assert deo["low"] < -0.9 and deo["high"] > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], r"1 only in the first \(0.jpg\)"),
        (lambda rows: rows.assign(target=1 - rows["target"]), "another target for the id '0.jpg'"),
        (lambda rows: rows.assign(group=rows["group"].replace("b", "c")), "another group"),
        (lambda rows: rows.assign(w=rows["w"] + 1), "another weight"),
        (lambda rows: rows.assign(home=rows["home"] // 2), "another person"),
        (lambda rows: rows.assign(id=""), "the id is empty"),
        (lambda rows: rows.drop(columns="id")[1:], "600 rows and the second 599"),
        (lambda rows: rows.drop(columns="id")[::-1], "only the order differs"),
    ],
)
def test_other_samples_are_refused(change, message):
    first, second = models()
    with pytest.raises(UserError, match=message):
        compare(first, change(second), weight="w", identity="home")


def test_the_command_lists_the_samples_that_changed_and_replaces_no_file(tmp_path, command):
    first, second, out = (tmp_path / name for name in ("first.csv", "second.csv", "changed.csv"))
    first.write_text("name,y,sex,prediction\n=1+1,1,f,1\nb,0,f,1\nc,1,m,1\nd,0,m,0\n")
    second.write_text("name,y,sex,prediction\nd,0,m,0\nc,1,m,1\nb,0,f,0\n=1+1,1,f,0\n")
    words = "compare", first, second, "--target", "y", "--group", "sex", "--id", "name"
    assert "2 (1 now wrong, 1 now right)" in command(*words, "--out", out)
    assert out.read_text() == "id,group,target,first,second,change\n'=1+1,f,1,1,0,now wrong\nb,f,0,1,0,now right\n"
    assert [row["id"] for row in command.json(*words)["changed"]] == ["=1+1", "b"]
    out.write_text("my own notes")
    assert "--overwrite" in command.error(*words, "--out", out)
    assert "overwrite the input" in command.error(*words, "--out", first, "--overwrite")


@pytest.mark.slow
def test_the_differences_are_covered_in_small_cells_of_few_people():
    scenario = SIMULATION["Scenario"](60, gaps=(0.5, 0))
    shares = SIMULATION["coverage"](scenario, "classes", compared=True, repeats=120)
    assert min(shares.values()) >= 0.93, shares


@pytest.mark.slow
def test_a_run_is_audited_and_compared_by_another_column_of_its_data(tmp_path, command):
    data = models(200)[0][["id", "target", "group", "w", "home"]]
    data = data.assign(target=data["target"].map({0: "rejected", 1: "hired"}), old=np.arange(200) % 3 // 2)
    data.assign(x=(data["target"] == "hired") + np.random.default_rng(1).normal(size=200)).to_csv(
        tmp_path / "d.csv", index=False
    )
    run = tmp_path / "run"
    command(
        "train",
        "--data",
        "csv",
        "--root",
        tmp_path / "d.csv",
        "--target",
        "target",
        "--group",
        "group",
        "--epochs",
        1,
        "--out",
        run,
    )
    saved = pd.read_csv(run / "predictions.csv")[::-1]
    saved.to_csv(run / "predictions.csv", index=False)
    joined = saved.merge(data[["id", "old", "w", "home"]])
    expected = audit(joined, group="old", weight="w", identity="home", positive="hired", score_of="rejected")
    words = "--group", "old", "--weight", "w", "--identity", "home", "--positive", "hired"
    result = command.json("audit", run, *words)
    for name in "deo", "disparate_impact", "average_precision":
        assert result[name] == pytest.approx(expected[name])
    assert "old=" in command("audit", run, *words) and "group × old" in command("audit", run, "--group", "group,old")
    assert command.json("audit", run)["disparate_impact"]["value"] is None
    assert "for a predictions file" in command.error("audit", run, "--target", "old")
    other = shutil.copytree(run, tmp_path / "other")
    saved.assign(prediction=saved["target"]).to_csv(other / "predictions.csv", index=False)
    assert command.json("compare", run, other, *words)["deo"]["value"] == pytest.approx(-expected["deo"]["value"])
