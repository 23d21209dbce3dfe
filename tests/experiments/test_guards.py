"""A user's files, the authors' pairs, and what qualifies a table's runs."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cfvision.errors import UserError
from cfvision.experiments import edits
from cfvision.experiments.cells import differences_table, groups_table, intervals_table, main_table
from cfvision.experiments.figures.pooled_gap import pooled_gaps
from cfvision.experiments.launch.ledger import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.results import Results
from cfvision.experiments.spec import load_table, trials
from cfvision.training.folder import FORMAT, RunFolder
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve

TRADEOFF = [{"class_path": "cfvision.experiments.figures.Tradeoff"}]


def plan_of(table, out):
    return Plan.of(load_table(str(table), "small"), {}, out / "runs")


@pytest.mark.parametrize(
    ("name", "planned_before"),
    [
        ("jobs.json", False),
        ("jobs.json", True),
        ("plan.json", False),
        ("cd-vs-deo.png", True),
        ("plan-published.csv", True),
    ],
)
def test_a_users_file_is_never_replaced(write_table, tmp_path, name, planned_before):
    if planned_before:
        plan_of(write_table(methods=["erm"]), tmp_path).save(tmp_path)
    (tmp_path / name).write_text('{"format": 1, "mine": true}')
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    table = write_table(methods=["erm"], figures=TRADEOFF, published="paper.csv")
    table.with_name("paper.csv").write_text("data,method,deo,source\nportraits,erm,0.1,Table 1\n")
    with pytest.raises(UserError, match=name):
        plan_of(table, tmp_path).save(tmp_path)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_users_table_beside_a_plan_is_not_taken_for_an_earlier_releases(write_table, tmp_path, command):
    plan_of(write_table(methods=["erm"]), tmp_path).save(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "table.csv").write_text("mine")
    assert "table.csv" in command.error("report", tmp_path)
    assert (tmp_path / "table.csv").read_text() == "mine"


def test_a_grid_of_ten_billion_points_is_refused_before_it_is_built(write_table):
    grid = {f"setting{number}": list(range(100)) for number in range(5)}
    with pytest.raises(UserError, match="limit of 100,000"):
        trials(load_table(str(write_table(methods={"cp": {"grid": grid}})), "small"), {})


def test_the_authors_pairs_are_kept_wherever_the_data_set_finds_them(tmp_path):
    folder, names = tmp_path / "celeba-dataset", [f"{number:06}.jpg" for number in range(12)]
    for images, files in ("img_align_celeba", names), ("img_align_celeba_edited_Male", names[8:]):
        (folder / images).mkdir(parents=True)
        for name in files:
            pixels = np.random.default_rng([int(name[:6]), len(files)]).integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / images / name)
    labels = pd.DataFrame({"image_id": names, "Male": [1, -1] * 6, "Blond_Hair": [1, 1, -1, -1] * 3})
    labels.to_csv(folder / "list_attr_celeba.csv", index=False)
    splits = labels[["image_id"]].assign(partition=np.repeat([0, 1, 2], 4))
    splits.to_csv(folder / "list_eval_partition.csv", index=False)
    config = resolve({"data": "celeba", "root": tmp_path})
    entries = [edits.EditEntry.read(name, None) for name in ("training-pairs", "celeba-cf")]
    jobs, given = edits.lacking_edits(config, entries, tmp_path / "runs")
    assert [job.recipe.split for job in jobs] == ["train"]
    assert list(run_manifest(config.model_copy(update={"pairs": given})).twins["cf"].rows) == [8, 9, 10, 11]


@pytest.mark.parametrize(("subsample", "readings"), [(None, 1), (100, 2)])
def test_editors_share_one_reading_of_the_whole_data(tmp_path, monkeypatch, subsample, readings):
    read, load = [], edits.load_manifest
    monkeypatch.setattr(edits, "load_manifest", lambda *args: read.append(args) or load(*args))
    entries = [edits.EditEntry.read({"fit": {}, "split": split}, None) for split in ("train", "val", "test")]
    config = resolve({"data": "portraits", "data.samples": 200, "data.subsample": subsample})
    assert (len(edits.lacking_edits(config, entries, tmp_path)[0]), len(read)) == (3, readings)


@pytest.fixture
def results(tmp_path):
    """Two rows of two seeds, with no positive class. The last run has a note and a precision of its own."""
    cells = []
    for method, seed in ("erm", 0), ("erm", 1), ("cp", 0), ("cp", 1):
        (folder := tmp_path / "runs" / f"{method}-{seed}").mkdir(parents=True)
        cells.append(
            {"data": "toy", "backbone": "cnn", "method": method, "point": {}, "seed": seed, "run": folder.name}
        )
        frame = pd.DataFrame({"group": ["a", "b"] * 40, "target": ["hired"] * 40 + ["rejected"] * 40})
        frame = frame.assign(
            prediction=frame["target"].where(frame.index > seed, "rejected"), identity=frame.index // 2
        )
        for name in "val_predictions.csv", "predictions.csv":
            frame.to_csv(folder / name, index=False)
        schema = {
            "target": "y",
            "classes": ["hired", "rejected"],
            "group_columns": ["g"],
            "group_values": [["a"], ["b"]],
        }
        odd = folder.name == "cp-1"
        info = {"notes": ["Its results have been corrected."] * odd, "precision": "bfloat16" if odd else "float32"}
        (folder / "run.json").write_text(
            json.dumps({"format": FORMAT, "task": {"schema": schema}, "fingerprint": {}} | info)
        )
        (folder / "metrics.json").write_text(
            json.dumps({"format": FORMAT, "val": {"n": 80}, "test": {"n": 80}, "achieved": {"val": {}, "test": {}}})
        )
        (folder / "config.yaml").write_text("format: 2\npairs: []\ndata: {name: toy}")
        (folder / "done").touch()
    table = {"data": ["toy"], "methods": ["erm", "cp"], "seeds": [0, 1], "columns": ["accuracy", "disparate_impact"]}
    (tmp_path / "plan.json").write_text(json.dumps({"format": 1, "table": table, "runs": "runs", "cells": cells}))
    return Results.open(tmp_path)


def test_a_plan_that_names_the_published_file_of_an_earlier_release_opens(results, tmp_path):
    plan = json.loads((tmp_path / "plan.json").read_text())
    plan["table"]["published"] = "ckd-faces.csv"
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert Results.open(tmp_path).beside_published.equals(results.table)


@pytest.mark.parametrize(("number", "limit", "done"), [(2, 5, True), (2, 6, False), (1, 5, False)])
def test_a_screening_is_done_only_with_todays_format_and_the_settings_asked_for(tmp_path, number, limit, done):
    (tmp_path / "screening.json").write_text(json.dumps({"format": number, "encoder": "a", "limit": limit}))
    assert WorkItem("", "screen", "", str(tmp_path), settings={"encoder": "a", "limit": 5}).done == done


def test_one_runs_note_reaches_every_table_and_names_its_row(results):
    note = "Its results have been corrected (cp)"
    for table in main_table, differences_table, intervals_table, groups_table:
        assert note in " ".join(table(results).notes)
    for frame in results.table, results.each_run, results.differences, results.intervals, results.groups:
        assert frame["notes"].str.contains(note, regex=False).all()


def test_a_row_that_averages_precisions_is_marked(results):
    erm, cp = main_table(results).lines()
    assert (cp[0].count("¶"), erm[-1], cp[-1]) == (1, "", "averages seeds trained in bfloat16 and float32")


@pytest.mark.slow
@pytest.mark.parametrize("null", [None, {"value": None, "low": None, "high": None}])
def test_a_figure_that_needs_a_positive_class_gives_way_to_a_note(results, tmp_path, command, monkeypatch, null):
    audit = RunFolder.audit
    monkeypatch.setattr(RunFolder, "audit", lambda *args: audit(*args) | {"disparate_impact": null})
    assert "is not shown: it is undefined for these runs" in command("report", tmp_path)


def test_a_sample_of_unknown_group_is_served_and_in_no_mean():
    groups = np.array([[None], [None], [0], [1], [None], [0]])
    assert pooled_gaps(np.array([9.0, 9, 1, 4, 9, 3]), groups, 2).to_dict() == {2: 0, 4: 3, 6: 2}
