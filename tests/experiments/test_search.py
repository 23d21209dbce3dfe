"""A grid is searched on the first seed, and only the chosen point is repeated."""

import json
import shutil

import pandas as pd
import pytest

from cfvision.cli import main
from cfvision.experiments.launch import slurm
from cfvision.experiments.launch.cluster import Slurm
from cfvision.experiments.launch.ledger import Ledger
from cfvision.experiments.launch.worker import perform
from cfvision.experiments.plan import Plan
from cfvision.experiments.results import Results
from cfvision.experiments.spec import load_table
from cfvision.training import run as training
from cfvision.training.folder import FORMAT
from cfvision.utils.guard import RECORD

SCHEMA = {"target": "y", "classes": ["0", "1"], "group_columns": ["g"], "group_values": [["a"], ["b"]]}
# Weight: the errors among 20 positives of one group on the first seed's validation split, and everywhere else.
ERRORS = {None: (4, 4), 1: (6, 0), 2: (2, 9), 3: (12, 1)}
METHODS = {"erm": None, "ckd": {"grid": {"terms.cp.weight": [1, 2, 3]}}}


@pytest.fixture
def trained(monkeypatch):
    """Write predictions by hand in place of training. Each run's weight and seed is listed, and some can fail."""

    class Trained(list):
        failing = ()

    def train(config, out, *_):
        weight = config.terms.get("cp", {}).get("weight")
        if (out / "done").exists():
            return
        assert (weight, config.seed) not in found.failing
        found.append((weight, config.seed))
        out.mkdir(parents=True)
        for name in "val_predictions.csv", "predictions.csv":
            wrong = ERRORS[weight][config.seed > 0 or name == "predictions.csv"]
            frame = pd.DataFrame({"group": ["a"] * 40 + ["b"] * 40, "target": ([1] * 20 + [0] * 20) * 2})
            frame.assign(prediction=frame["target"].where(frame.index >= wrong, 0)).to_csv(out / name, index=False)
        info = {"task": {"schema": SCHEMA, "images": False}, "fingerprint": {}}
        metrics = {"val": {"n": 80}, "test": {"n": 80}, "achieved": {"val": {}, "test": {}}}
        (out / "run.json").write_text(json.dumps({"format": FORMAT, **info}))
        (out / "metrics.json").write_text(json.dumps({"format": FORMAT, **metrics}))
        (out / "config.yaml").write_text("format: 2\npairs: []\ndata: {name: toy}")
        (out / "done").touch()

    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr("cfvision.experiments.reproduce.draw_pairs", lambda *_: None)
    return (found := Trained())


@pytest.fixture
def table(write_table):
    return lambda **fields: write_table(**{"methods": METHODS, "seeds": [0, 1], "select": {"metric": "deo"}} | fields)


def plan_of(table, out):
    return Plan.of(load_table(str(table), "small"), {}, out / "runs", out=out)


def work(plan, out):
    """Do the plan's tasks, as any launcher would."""
    plan.save(out)
    tasks = [task for task in plan.tasks(None) if not task.done]
    submission = plan.ledger.add("local", out, [[task] for task in tasks])
    return [perform(task, plan.ledger, submission, plan.manifests) for task in tasks]


@pytest.mark.slow
def test_only_the_first_seeds_validation_data_chooses(table, tmp_path, command, trained, status):
    words = "reproduce", table(seeds=[0, 1, 2]), "--out", tmp_path
    printed = command(*words)
    assert sorted(trained, key=str) == [(1, 0), (2, 0), (2, 1), (2, 2), (3, 0), (None, 0), (None, 1), (None, 2)]
    row = pd.read_csv(tmp_path / "table.csv").iloc[1]
    assert (row["point"], row["seeds"], row["unfinished"], row["deo"]) == (
        "terms.cp.weight=2",
        3,
        0,
        pytest.approx(0.45),
    )
    assert "validation split of seed 0 alone, and then repeated on the other seeds: the lowest DEO." in printed
    assert "Provisional" not in printed
    assert [row["state"] for row in status(tmp_path).values()] == ["done"] * 8
    assert "8 runs: 8 done" in command(*words, "--dry-run")

    shutil.rmtree(status(tmp_path)["ckd on portraits, the chosen point, seed 2"]["folder"])
    results = Results.open(tmp_path)
    assert (results.progress, list(results.table["unfinished"])) == ("7 of 8 runs finished", [0, 1])
    assert work(plan_of(words[1], tmp_path), tmp_path) == [True]
    assert trained[8:] == [(2, 2)]


@pytest.mark.slow
def test_a_choice_without_a_failed_point_is_made_again(table, tmp_path, trained, status):
    words, trained.failing = ["reproduce", str(table()), "--out", str(tmp_path)], [(2, 0)]
    assert main(words) == 1
    assert "not final" in status(tmp_path)["ckd on portraits, the chosen point, seed 1"]["detail"]
    assert (trained[-1], list(Results.open(tmp_path).table["unfinished"])) == ((1, 1), [0, 1])
    trained.failing = ()
    assert work(plan_of(words[1], tmp_path), tmp_path) == [True, True]
    assert trained[-2:] == [(2, 0), (2, 1)]
    assert len(Results.open(tmp_path).test) == 6  # The repeat of the earlier choice is in no output.


def test_a_repeat_keeps_its_name_and_follows_the_search_and_its_teacher(table, tmp_path, trained):
    path = table(select={"metric": "deo", "accuracy": 0.9})
    *first, repeat = (plan := plan_of(path, tmp_path)).tasks(None)
    assert set(repeat.needs) == {task.name for task in first}
    arrays = list(slurm.arrays([*first, repeat], Slurm(launcher="slurm")))
    assert [len(jobs) for jobs in arrays] == [2, 3, 1]
    ledger = Ledger(tmp_path / "jobs")
    for task in first:
        assert perform(task, ledger, ledger.add("local", tmp_path, [[task]]), plan.manifests)
    again = plan_of(path, tmp_path).tasks(None)[-1]
    assert (again.name, again.label, again.done) == (repeat.name, "ckd on portraits, terms.cp.weight=2, seed 1", False)


def test_a_teacher_that_differs_by_point_is_repeated_for_the_chosen_one_alone(table, tmp_path, trained):
    methods = {"kd": {"teacher.method": "cp", "grid": {"teacher.settings": [{"terms.cp.weight": w} for w in (3, 1)]}}}
    assert all(work(plan_of(table(methods=methods), tmp_path), tmp_path))
    assert trained == [(3, 0), (None, 0), (1, 0), (None, 0), (3, 1), (None, 1)]


def test_nothing_is_repeated_if_no_point_can_be_chosen(table, tmp_path, trained):
    path = table(select={"metric": "rfp"})
    repeat = (plan := plan_of(path, tmp_path)).tasks(None)[-1]
    assert all(work(plan, tmp_path))
    assert (repeat.done, len(trained), len(plan_of(path, tmp_path).tasks(None))) == (True, 5, 5)
    assert Results.open(tmp_path).progress == ""


@pytest.mark.slow
def test_a_table_of_format_1_keeps_its_choice_if_finished_and_otherwise_trains_less(table, tmp_path, trained):
    work(plan_of(table(search="all_seeds"), tmp_path), tmp_path)
    stored = json.loads((tmp_path / "plan.json").read_text())
    del stored["table"]["search"]
    (tmp_path / RECORD).unlink()
    (tmp_path / "plan.json").write_text(json.dumps(stored | {"format": 1}))
    for _ in range(2):
        results = Results.open(tmp_path)
        assert (len(trained), results.table["point"][1]) == (8, "terms.cp.weight=1")
        assert "by their means over 2 seeds" in results.notes[-1]
        assert work(plan_of(table(), tmp_path), tmp_path) == []
    shutil.rmtree(tmp_path / "runs" / stored["cells"][-1]["run"])
    assert work(plan_of(table(), tmp_path), tmp_path) == []
    assert Results.open(tmp_path).table["point"][1] == "terms.cp.weight=2"


@pytest.mark.slow
def test_a_launchers_record_is_enough_to_repeat_the_point_that_the_report_shows(write_table, tmp_path):
    """Real runs, from the tasks as another process would read them."""
    methods = {"erm": {"grid": {"optimizer.lr": [1e-9, 0.03]}}}
    plan = plan_of(write_table({"epochs": 6, "backbone.widths": [8]}, methods=methods, seeds=[0, 1]), tmp_path)
    plan.save(tmp_path)
    submission = plan.ledger.add("local", tmp_path, [[task] for task in plan.tasks(None)])
    assert all(perform(task, plan.ledger, submission) for (task,) in submission.work()[0])
    assert Results.open(tmp_path).table.loc[0, ["point", "seeds"]].tolist() == ["optimizer.lr=0.03", 2]
    assert len(list(tmp_path.glob("runs/*/done"))) == 3
