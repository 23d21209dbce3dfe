import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cfvision.data.loading import load_manifest
from cfvision.training.resolve import resolve
from cfvision.training.run import train

SMALL = {"backbone": "small-cnn", "backbone.widths": [8, 16], "image_size": 16, "epochs": 2, "batch_size": 32}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(resolve(SMALL, {"data": "portraits", "data.samples": 1500}), tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def files(run, tmp_path_factory):
    """A user's data set of portraits, a run on it, and a folder of test pairs with the hair changed."""
    root, drawn = tmp_path_factory.mktemp("files"), load_manifest(run.settings()["data"] | {"samples": 80}, None)
    table = pd.concat([drawn.frame[["id", "split"]], drawn.attributes], axis=1).assign(image=drawn.frame["id"] + ".png")
    (root / "hair").mkdir()
    for row, name in enumerate(table["image"]):
        for folder, source in (root, drawn.inputs), (root / "hair", drawn.twins["g"].edited):
            Image.fromarray(source.pixels(row, 16)).save(folder / name)
    table.to_csv(root / "labels.csv", index=False)
    table[table["split"] == "test"].assign(edited=table["image"], status="ok").to_csv(root / "hair" / "pairs.csv")
    (root / "hair" / "pairs.json").write_text(json.dumps({"format": 1, "role": "g", "attribute": "hair"}))
    data = {"data": "custom", "root": root, "data.target": "smiling", "data.group": "sex", "backbone.frozen": True}
    train(resolve(SMALL, data), root / "run")
    return root


@pytest.mark.slow
def test_the_figures_are_the_audits(run, command):
    before = sorted(run.path.rglob("*"))
    result, audit = command.json("diagnose", run.path), run.audit()
    assert result["bound"]["attribute"] == "hair"
    assert result["gap"]["value"] == pytest.approx(run.audit("val")["deo_mean"]["value"])
    assert all(result[name] == audit[name] for name in ("deo", "cd", "rfp"))
    saved = pd.read_csv(run.predictions("test"))
    flips = (saved["prediction"] != saved["g_prediction"]).groupby(saved["target"]).mean()
    assert result["bound"]["theorem"]["value"] == pytest.approx(flips.max())
    assert sorted(run.path.rglob("*")) == before
    printed = command("diagnose", run.path)
    assert "hair" in printed and "FAILS   CD is 0" in printed and "drawn portraits" in printed


@pytest.mark.slow
def test_g_pairs_are_given_later(files, command):
    assert "Pass a folder of them as --pairs" in command("diagnose", files / "run")
    result = command.json("diagnose", files / "run", "--pairs", files / "hair")
    assert result["g_pairs"] == 24
    assert result["rfp"] == command.json("audit", files / "run", "--pairs", files / "hair")["rfp"]
    assert result["bound"]["with_skew"]["value"] is not None and result["bound"]["with_cd"]["value"] is None
    assert [row["holds"] for row in result["bound"]["conditions"]] == [None, True, None, None, None]


def test_moved_data_is_found_and_other_data_refused(files, command, tmp_path):
    moved = shutil.copytree(files, tmp_path / "moved")
    assert command.json("diagnose", files / "run", "--root", moved) == command.json("diagnose", files / "run")
    shutil.copy(moved / "portrait-000001.png", moved / "portrait-000000.png")
    assert "are not those of the run" in command.error("diagnose", files / "run", "--root", moved)
    assert "not a run folder" in command.error("diagnose", moved)


def test_unreviewed_pairs_are_labelled_so(files, command):
    assert "pairs with G changed are not reviewed" in command("diagnose", files / "run", "--pairs", files / "hair")


def people(folder, **settings):
    """A run on three races and three grades. `job` follows race and raises the grade, and C never has the top one."""
    random = np.random.default_rng(0)
    race, skill = random.choice(list("ABC"), 3000), random.normal(size=3000)
    job = (race == "A") ^ (random.random(3000) < 0.2)
    grade = np.minimum(np.digitize(skill + 2 * job + 2 * random.normal(size=3000), [0, 2]), 2 - (race == "C"))
    table = {"race": race, "age": random.uniform(18, 60, 3000), "skill": skill, "job": job, "grade": grade}
    pd.DataFrame(table).to_csv(folder / "people.csv", index=False)
    data = {"data": "csv", "root": folder / "people.csv", "data.target": "grade", "data.group": "race", "epochs": 2}
    settings = {f"data.{name}": value for name, value in ({"val_share": 0.4} | settings).items()}
    return train(resolve(data | {"optimizer.lr": 0.01} | settings), folder / "run").path


def test_a_table_with_three_groups_three_classes_and_an_empty_cell(command, tmp_path):
    result = command.json("diagnose", people(tmp_path))
    assert result["suspect"] == "job" and result["empty_cells"] == [{"group": "C", "target": "2"}]
    assert "C × target=2" in command("diagnose", tmp_path / "run")


def test_a_skewed_column_that_the_model_ignores_is_no_suspect(command, tmp_path):
    result = command.json("diagnose", people(tmp_path, inputs="skill,age"))
    assert result["suspect"] is None and "job" in [entry["attribute"] for entry in result["attributes"]]


def test_a_suspect_that_the_model_never_saw_is_marked(command, tmp_path):
    run = people(tmp_path)
    table = pd.read_csv(tmp_path / "people.csv")
    table.insert(0, "desk", table["job"])
    table.to_csv(tmp_path / "people.csv", index=False)
    assert "desk is not among the model's inputs" in command("diagnose", run)


@pytest.mark.parametrize("group", ["race=A", "age>=30"])
@pytest.mark.slow
def test_the_column_behind_a_condition_is_no_suspect(command, tmp_path, group):
    result = command.json("diagnose", people(tmp_path, group=group))
    assert result["skipped"] == {group.split("=")[0].rstrip(">"): "it restates the group"}


def test_regression_and_unfinished_runs_are_refused(command, tmp_path):
    assert "needs classes" in command.error("diagnose", people(tmp_path, target="skill"))
    (tmp_path / "run" / "done").unlink()
    assert "has not finished" in command.error("diagnose", tmp_path / "run")
