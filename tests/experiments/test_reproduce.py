"""`reproduce`, `demo`, `status` and `fetch` in this process."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from cfvision.cli import main
from cfvision.data.loading import data_preset, load_manifest
from cfvision.errors import UserError
from cfvision.experiments.launch import launch, slurm
from cfvision.experiments.launch.cluster import Local, Slurm
from cfvision.experiments.launch.ledger import Ledger, queued
from cfvision.experiments.launch.local import find_slots, take_slots
from cfvision.experiments.launch.worker import perform
from cfvision.experiments.plan import Plan
from cfvision.experiments.spec import load_table
from cfvision.training import inputs
from cfvision.training import run as training
from cfvision.utils.files import write_text
from cfvision.utils.guard import write_guarded
from cfvision.utils.terminal import log

pytestmark = pytest.mark.slow

CUSTOM = {"data.target": "smiling", "data.group": "sex", "backbone": "small-cnn", "batch_size": 4, "epochs": 1}


@pytest.fixture
def trained(monkeypatch):
    """The method of each run whose training begins."""
    methods, fit = [], training.fit
    monkeypatch.setattr(
        training, "fit", lambda module, *rest: methods.append(module.config.method) or fit(module, *rest)
    )
    return methods


@pytest.fixture
def faces(tmp_path):
    """Sixteen noise images with labels: eight to train on, four to validate and four to test."""
    (root := tmp_path / "faces").mkdir()
    names = [f"{number}.png" for number in range(16)]
    for number, name in enumerate(names):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8)).save(root / name)
    labels = {"split": ["train"] * 8 + ["val"] * 4 + ["test"] * 4, "sex": ["female", "male"] * 8}
    pd.DataFrame({"image": names, "smiling": [0, 0, 1, 1] * 4, **labels}).to_csv(root / "labels.csv", index=False)
    return root


@pytest.fixture
def face_table(write_table):
    def write(**fields):
        path = write_table(CUSTOM, **{"data": ["custom"]} | fields)
        table = yaml.safe_load(path.read_text())
        del table["settings"]["data.samples"]
        path.write_text(yaml.safe_dump(table, sort_keys=False))
        return path

    return write


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    from cfvision.editing.untrained import save_untrained

    return save_untrained(tmp_path_factory.mktemp("editor"))


def plan_of(table, runs, **overrides):
    return Plan.of(load_table(str(table), "small"), overrides, runs)


def test_demo_writes_its_table_sheet_and_page(tmp_path, command, trained):
    tiny = "--data.samples", 200, "--epochs", 1, "--image_size", 16, "--fit.steps", 2, "--fit.width", 4
    printed = command("demo", "--out", tmp_path, "--seeds", 1, *tiny)
    table = pd.read_csv(tmp_path / "table.csv").set_index("method")
    assert trained == list(table.index) == ["erm", "cp", "ckd"]
    assert len(list(tmp_path.glob("runs/editors/*/generator.pt"))) == 1
    predictions = pd.read_csv(next(tmp_path.glob("runs/portraits-cp-*/predictions.csv")))
    assert table.loc["cp", "cd"] == pytest.approx((predictions["prediction"] != predictions["cf_prediction"]).mean())
    assert "drawn portraits" in printed
    assert all((tmp_path / name).stat().st_size for name in ("pairs.png", "report.html", "cd-vs-deo.pdf"))


def test_tables_share_runs_and_a_moved_folder_still_reports(write_table, tmp_path, command, trained, status):
    first = write_table(methods=["ckd"], published="paper.csv")
    first.with_name("paper.csv").write_text("data,method,deo,source\nportraits,ckd,0.123,Table 1\n")
    command("reproduce", first, "--out", tmp_path / "first")
    shutil.rmtree(first.parent)
    assert trained == ["erm", "ckd"]
    second = write_table(methods={"plain": {"method": "erm"}, "kd": None, "ckd": None})
    command("reproduce", second, "--out", tmp_path / "second", "--runs", tmp_path / "first" / "runs")
    assert trained == ["erm", "ckd", "kd"]
    moved = shutil.move(tmp_path / "first", tmp_path / "moved")
    assert "missing" not in command("report", moved)
    assert pd.read_csv(moved / "table.csv")["published_deo"].tolist() == [0.123]
    assert [row["state"] for row in status(moved).values()] == ["done", "done"]


def test_a_new_plan_clears_the_old_report_and_spares_a_users_files(write_table, tmp_path, command):
    old = plan_of(write_table(figures=[{"class_path": "cfvision.experiments.figures.Tradeoff"}]), tmp_path / "runs")
    (tmp_path / "report.tex").write_text("my paper")
    assert "report.tex" in command.error("reproduce", write_table(), "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my paper"]

    old.save(out := tmp_path / "out")
    names = {"cd-vs-deo.pdf", "pairs.png", "table.csv", "mine.png"}
    for name in names - {"mine.png"}:
        write_guarded(out / name, "")
    (out / "mine.png").touch()
    old.save(out)
    assert {path.name for path in out.glob("[!.]*")} == names | {"plan.json"}
    plan_of(write_table(), tmp_path / "runs").save(out)
    assert {path.name for path in out.glob("[!.]*")} == {"mine.png", "plan.json"}


def test_one_failure_stops_only_its_students(write_table, tmp_path, command, trained, status, monkeypatch, capsys):
    words = "reproduce", write_table(methods=["erm", "ckd", "cp"]), "--out", tmp_path
    fit = training.fit
    with monkeypatch.context() as patch:
        patch.setattr(training, "fit", lambda module, *rest: fit(module, *rest) if module.method.pairs else 1 / 0)
        assert main(list(map(str, words))) == 1
    printed = capsys.readouterr()
    assert "2 of 3 runs failed" in printed.err
    assert "Traceback" not in printed.err
    assert [line.split().count("failed") for line in printed.out.splitlines()[2:5]] == [5, 5, 0]  # With the flag.
    erm, ckd, cp = status(tmp_path).values()
    assert (erm["detail"], ckd["state"], cp["state"]) == ("ZeroDivisionError: division by zero", "failed", "done")
    assert "Traceback" in command("status", tmp_path, "--log", "erm")
    assert erm["log"] in command("status", tmp_path)
    command(*words)
    assert trained == ["cp", "erm", "ckd"]


def test_a_dry_run_lists_runs_and_all_that_is_missing_and_writes_nothing(face_table, faces, tmp_path, command, capsys):
    table = face_table(
        data={"custom": None, "gone": {"data": "custom", "data.target": "absent"}},
        methods={"erm": None, "cp": {"grid": {"terms.cp.weight": [1, 2]}}},
        select={"metric": "cd"},
    )
    words = "reproduce", table, "--root", faces, "--out", tmp_path / "out"
    listed = command(*words, "--list")
    assert listed.count("to do    custom-") == 3
    assert "3 more cannot be listed" in listed
    assert main(list(map(str, words))) == 1
    for text in listed, capsys.readouterr().err:
        for problem in "pairs to train cp on", "no validation pairs to select by cd", "gone: ", "absent":
            assert problem in " ".join(text.split())
    assert not (tmp_path / "out").exists()


def test_names_follow_settings_and_content_but_not_places(face_table, faces, tmp_path):
    def names(root, **overrides):
        return list(plan_of(face_table(methods=["erm"]), tmp_path, root=str(root), **overrides).jobs)

    copy = shutil.copytree(faces, tmp_path / "copy")
    assert names(faces) == names(copy, machine={"devices": 2}) != names(faces, epochs=3)
    Image.new("RGB", (32, 32)).save(copy / "3.png")
    assert names(faces) != names(copy)


def test_a_student_is_renamed_when_the_file_of_its_teacher_changes(write_table, tmp_path):
    table = write_table(methods={"kd": {"teacher.method": str(tmp_path / "mine.yaml")}})
    names = []
    for text in "aug: true", "aug: false":
        (tmp_path / "mine.yaml").write_text(text)
        names += plan_of(table, tmp_path).jobs
    assert len(set(names)) == 4


def test_a_queued_run_refuses_data_that_has_changed(face_table, faces, tmp_path):
    [task] = plan_of(face_table(methods=["erm"]), tmp_path, root=str(faces)).tasks(None)
    ledger = Ledger(tmp_path / "jobs")
    submission = ledger.add("local", tmp_path, [[task]])
    Image.new("RGB", (32, 32)).save(faces / "3.png")
    assert not perform(task, ledger, submission)
    assert "inputs have changed" in ledger.states([task])[task.name].detail


def test_a_queued_run_refuses_edits_whose_review_has_moved_on(face_table, faces, editor, tmp_path, monkeypatch):
    table = face_table(methods=["erm"], edits={"custom": [{"editor": str(editor)}]})
    shard, task = plan_of(table, tmp_path, root=str(faces)).tasks(None)
    write_text(Path(shard.folder) / "pairs.csv", "id,edited,status\n")
    monkeypatch.setattr(
        "cfvision.data.pairs.quality.review_states", lambda folders: {str(folders[0]): "some pairs kept"}
    )
    ledger = Ledger(tmp_path / "jobs")
    assert not perform(task, ledger, ledger.add("local", tmp_path, [[task]]))
    assert "The review of" in ledger.states([task])[task.name].detail


def test_planning_reads_data_once_for_each_seed(face_table, faces, tmp_path, monkeypatch):
    calls, read = Counter(), inputs.run_manifest
    monkeypatch.setattr(inputs, "run_manifest", lambda config: (calls.update(["labels"]), read(config))[1])
    table = face_table(methods={"kd": {"grid": {"terms.kd.weight": [1, 2, 3]}}}, seeds=list(range(10)))
    assert len(plan_of(table, tmp_path, root=str(faces)).jobs) == 40
    assert calls == {"labels": 10}


def test_planning_remarks_on_the_data_once(face_table, faces, tmp_path, monkeypatch, caplog):
    read = inputs.run_manifest
    monkeypatch.setattr(inputs, "run_manifest", lambda config: (log.warning("A remark."), read(config))[1])
    plan_of(face_table(methods=["erm"], seeds=[0, 1, 2]), tmp_path, root=str(faces))
    assert caplog.messages.count("A remark.") == 1


def test_edits_come_first_and_only_where_pairs_are_lacking(
    face_table, faces, editor, tmp_path, command, trained, status
):
    small = {"size": 32, "steps": 1}
    table = face_table(edits={"custom": [{"recipe": "training-pairs", **small}, {"split": "test", **small}]})
    words = "reproduce", table, "--root", faces, "--editor", editor, "--out", tmp_path / "out"
    planned = command(*words, "--list")
    assert "2 runs, 2 shards of 12 edits: 4 to do" in planned
    assert "editing" in (estimate := command(*words, "--dry-run"))
    assert "?" not in estimate
    training_pairs, _ = command(*words, "--edits-only").split()
    assert not trained
    command(*words)
    assert all(row["name"] in planned for row in status(tmp_path / "out").values())
    assert trained == ["erm", "ckd"]
    assert pd.read_csv(tmp_path / "out" / "table.csv")["cd"].notna().all()
    assert "1 shard of 4 edits" in command(*words, "--pairs", training_pairs, "--list")


def test_edit_shards_go_through_the_local_launcher(faces, editor, tmp_path, command, status):
    (tmp_path / "cluster.yaml").write_text("launcher: local\njobs: 1\ncores: 1\ngpus: []\nedit_shards: 2")
    data = "--data", "custom", "--root", faces, "--target", "smiling", "--group", "sex", "--split", "test"
    words = "edit", *data, "--editor", editor, "--size", 32, "--steps", 1, "--device", "cpu", "--json", "--out"
    launched = *words, tmp_path / "shards", "--cluster", tmp_path / "cluster.yaml"
    assert json.loads(command(*launched))["made"] == 4
    assert [row["state"] for row in status(tmp_path / "shards").values()] == ["done", "done"]
    command(*words, tmp_path / "whole")
    shards, whole = (pd.read_csv(tmp_path / name / "pairs.csv").drop(columns="hash") for name in ("shards", "whole"))
    pd.testing.assert_frame_equal(shards, whole)
    for name in whole["edited"]:  # Another number of threads may round a pixel the other way.
        pixels = (np.asarray(Image.open(tmp_path / folder / name), int) for folder in ("shards", "whole"))
        np.testing.assert_allclose(*pixels, atol=1)
    assert "other settings" in command.error(*launched, "--seed", 1)


def test_slurm_arrays_follow_the_stages(face_table, faces, editor, tmp_path):
    methods = {"erm": None, "cp": None, "ckd": {"grid": {"terms.cp.weight": [1, 2, 3, 4, 5]}}}
    table = face_table(methods=methods, edits={"custom": [{"editor": str(editor)}]})
    cluster = Slurm(launcher="slurm", edit_shards=3, runs_per_job=2, array_size=2, edit_options={"gres": "gpu:big:1"})
    tasks = plan_of(table, tmp_path, root=str(faces)).tasks(cluster)
    arrays = list(slurm.arrays(tasks, cluster))
    shapes = [(jobs[0][0].name.split("-")[1], [len(job) for job in jobs]) for jobs in arrays]
    assert shapes == [("cf", [1, 1]), ("cf", [1]), ("erm", [1]), ("cp", [1]), ("ckd", [2, 2]), ("ckd", [1])]
    edit, run = (slurm.parameters(task, {"7_1", "7_0"}, cluster) for task in (tasks[0], tasks[-1]))
    assert edit["additional_parameters"] == {"requeue": True, "gres": "gpu:big:1"}
    assert (run["additional_parameters"]["gpus_per_node"], run["dependency"]) == ("1", "afterany:7_0:7_1")
    many = {f"8_{index}" for index in range(900)}
    assert slurm.parameters(tasks[-1], many, cluster)["dependency"] == "afterany:8"


def test_shards_keep_their_number_while_any_is_under_way(face_table, faces, editor, tmp_path):
    plan = plan_of(face_table(methods=["erm"], edits={"custom": [{"editor": str(editor)}]}), tmp_path, root=str(faces))
    three, five = (Slurm(launcher="slurm", edit_shards=count) for count in (3, 5))
    *shards, _ = plan.tasks(three)
    planned_meanwhile = plan.tasks(five)
    with plan.ledger.add("local", tmp_path, [shards[1:2]]).life():
        for cluster in five, None:
            *again, run = plan.tasks(cluster)
            assert [task.settings["shard"] for task in again] == [[0, 3], [1, 3], [2, 3]]
            assert run.needs == [task.name for task in shards]
        with pytest.raises(UserError, match="has just launched"):
            launch(planned_meanwhile, plan.ledger, tmp_path, None)
    assert len(plan.ledger.submissions()) == 1
    assert len(plan.tasks(five)) == 5 + 1


def test_nothing_starts_while_the_queue_cannot_be_read(write_table, tmp_path, command, trained, monkeypatch):
    table = write_table(methods=["erm"])
    Ledger(tmp_path / "runs" / "jobs").add("slurm", tmp_path, [plan_of(table, tmp_path / "runs").tasks(None)])
    (tmp_path / "squeue").write_text("#!/bin/sh\necho controller is down >&2\nexit 1")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "controller is down" in command.error("reproduce", table, "--out", tmp_path)
    assert not trained


def test_a_users_slurm_variables_hide_no_job(tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text('#!/bin/sh\n[ "$SQUEUE_PARTITION" ] || echo "ours|3|7_3|RUNNING|None"')
    (tmp_path / "squeue").chmod(0o755)
    for name, value in {"PATH": tmp_path, "SQUEUE_PARTITION": "a", "SBATCH_JOB_NAME": "b", "SBATCH_QOS": "c"}.items():
        monkeypatch.setenv(name, str(value))
    assert queued(["ours"]) == {("ours", 3): ("7_3", "RUNNING", "None")}
    with slurm._outside_any_job():
        assert (os.environ.get("SBATCH_JOB_NAME"), os.environ["SBATCH_QOS"]) == (None, "c")


def test_small_jobs_share_each_gpu_and_the_cores(monkeypatch):
    monkeypatch.setattr("cfvision.experiments.launch.local.count_cores", lambda: 12)
    assert find_slots(Local(launcher="local", gpus=["3", "5"], jobs_per_gpu=3)) == (["3", "5"] * 3, 2)


def test_a_task_gets_different_gpus_and_the_least_busy():
    assert take_slots(Counter({"0": 1, "1": 2, "2": 2}), 2, 6) == {"1": 1, "2": 1}
    assert not take_slots(Counter({"1": 2}), 2, 6)
    assert not take_slots(Counter({"": 1}), 2, 4)
    assert take_slots(Counter({"": 2}), 8, 2) == {"": 2}


def test_fetch_asks_for_the_teachers_weights_too(write_table, command, monkeypatch):
    from cfvision.experiments import weights
    from cfvision.models.backbones import Timm

    fetched = []
    monkeypatch.setattr(weights, "_cached", lambda *_: False)
    monkeypatch.setattr(Timm, "setup", lambda self, task, fetch_weights: fetched.append((self.model, fetch_weights)))
    printed = command("fetch", write_table(methods={"ckd": {"teacher.backbone": "resnet18"}}))
    assert fetched == [(printed.strip(), True)] == [("resnet18.a1_in1k", True)]


def test_faulty_pairs_are_in_training_only_and_of_both_kinds(tmp_path):
    from cfvision.data.datasets.cifar import CLASSES

    for number, name in enumerate(CLASSES):
        for split, count in ("train", 5), ("test", 1):
            (tmp_path / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = np.full((4, 4, 3), 60 if number < 5 else 190, np.uint8)
                pixels[0] = 100 + 5 * number + index
                pixels[0, 0] += count  # No test image is a copy of a training image.
                Image.fromarray(pixels).save(tmp_path / split / name / f"{index}.png")
    plain = data_preset("cifar10b") | {"download": False}
    exact = load_manifest(plain, tmp_path)
    faulty = load_manifest(plain | {"class_path": "cfvision.data.FaultyCifar10B", "faulty": 0.5}, tmp_path)
    sources = faulty.inputs, exact.twins["cf"].edited, faulty.twins["cf"].edited
    original, right, found = (source.reader(4)(np.arange(60)).reshape(60, -1) for source in sources)
    wrong = (found != right).any(axis=1)
    assert list(exact.frame["split"][wrong]) == ["train"] * 20
    assert (found == original).all(axis=1).sum() == 10
    assert ((found.mean(axis=1) > 125) != exact.frame["target"]).sum() == 10


def test_targets_share_their_editors_and_the_unseen_one_has_its_own_column(write_table, tmp_path, command):
    fit = {"steps": 2, "width": 4, "keep": ["smiling", "glasses"]}
    edits = [{"fit": fit, "limit": 40}, {"fit": fit | {"seed": 1}, "role": "unseen", "split": "test"}]
    targets = {name: {"data": "portraits", "data.target": name} for name in fit["keep"]}
    table = write_table(data=targets, methods=["cp"], edits=dict.fromkeys(targets, edits), columns=["cd", "cd_unseen"])
    assert "editors" in (estimate := command("reproduce", table, "--out", tmp_path, "--dry-run")).split()
    assert "?" not in estimate
    command("reproduce", table, "--out", tmp_path)
    assert [len(list(tmp_path.glob(f"runs/{kind}/*"))) for kind in ("editors", "pairs")] == [2, 4]
    flips = [
        pd.read_csv(path).eval("prediction != unseen_prediction").mean()
        for path in tmp_path.glob("runs/*/predictions.csv")
    ]
    assert sorted(pd.read_csv(tmp_path / "table.csv")["cd_unseen"]) == pytest.approx(sorted(flips))
    assert "to do" not in command("reproduce", table, "--out", tmp_path, "--dry-run")
    fitted = "--editor", next(tmp_path.glob("runs/editors/*")), "--data.samples", 100, "--dry-run"
    assert "?" not in command("reproduce", table, "--out", tmp_path, *fitted)
    assert "has a `screen`" in command.error("reproduce", table, "--out", tmp_path, "--screen.limit", 5)
