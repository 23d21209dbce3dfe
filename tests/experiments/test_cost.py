"""Estimates, against counted passes and against arithmetic on invented rates."""

import os
import re
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from cfvision.experiments import cost, rates
from cfvision.experiments.cost import Estimator
from cfvision.experiments.launch import time_left
from cfvision.experiments.launch.ledger import Ledger, State, WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.rates import Rate, Speeds, load_rates, save_rates
from cfvision.experiments.spec import load_table
from cfvision.experiments.workload import Sizes, workload
from cfvision.models.backbones import SmallCNN
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve
from cfvision.training.run import train

TINY = {"data": "portraits", "data.samples": 200, "image_size": 16, "backbone.widths": [4], "batch_size": 20}
CARD = Rate("cuda: Card", "resnet18", 224, 128, "float32", 100.0, 400.0)


@pytest.fixture(autouse=True)
def _no_saved_rates(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "rates_path", lambda: tmp_path / "saved.json")


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    def refuse(absent):
        raise absent

    monkeypatch.setattr("cfvision.data.datasets.cifar._download", refuse)


def flat(text):
    return " ".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"method": "lbc+ckd"}, {"method": "kd", "augment.crop": 0.8}, {"method": "alm"}, {"method": "fnnc"}],
    ids=lambda settings: settings["method"],
)
def test_the_workload_is_what_a_real_run_puts_through_its_backbones(settings, tmp_path, monkeypatch):
    seen, forward, config = Counter(), SmallCNN.forward, resolve(TINY, {"epochs": 2}, settings)

    def counting(backbone, inputs):
        features = forward(backbone, inputs)
        if len(inputs) > 1:  # Single images only find out shapes.
            share = 1 if features[0].requires_grad else 1 / 3
            seen["trained" if backbone.training else "evaluated"] += len(inputs) * (share if backbone.training else 1)
        return features

    monkeypatch.setattr(SmallCNN, "forward", counting)
    train(config, tmp_path / "run")
    sizes = Sizes.of(run_manifest(config))
    runs = [workload(run, sizes) for run in (config, resolve(TINY, {"epochs": 2}))[: 1 + bool(config.teacher)]]
    assert seen["trained"] == pytest.approx(sum(run.trained for run in runs))
    assert seen["evaluated"] == pytest.approx(sum(run.evaluated + run.taught for run in runs))


def row(printed, *labels):
    """The cells after these labels, in the one line of a printed table that starts with them."""
    lines = (re.split(" {2,}", line.strip()) for line in printed.splitlines())
    (cells,) = (cells[len(labels) :] for cells in lines if tuple(cells[: len(labels)]) == labels)
    return cells


def numbers(text):
    return [float(number.replace(",", "")) for number in re.findall(r"[\d,.]*\d", text)]


@pytest.fixture
def celeba(tmp_path, command, write_table):
    """A dry run of ERM on CelebA, which is not there, at the CKD paper's size."""
    table = {
        "data": ["celeba"],
        "methods": ["erm"],
        "settings": {"epochs": 70, "batch_size": 128, "precision": "float32"},
    }

    def dry_run(*words, cluster=None, **fields):
        (tmp_path / "table.yaml").write_text(yaml.safe_dump(table | fields))
        if cluster is not None:
            (tmp_path / "cluster.yaml").write_text(yaml.safe_dump({"launcher": "slurm"} | cluster))
            words += "--cluster", tmp_path / "cluster.yaml"
        printed = command(
            "reproduce", tmp_path / "table.yaml", "--root", tmp_path, "--out", tmp_path / "out", "--dry-run", *words
        )
        assert not (tmp_path / "out").exists()
        return printed

    return dry_run


TRAINED, EVALUATED = 70 * (162_770 // 128 * 128), 71 * 19_867 + 19_962


def test_missing_data_is_counted_at_its_published_size_on_another_machines_rates(celeba, tmp_path):
    printed = celeba("--rates", save_rates([CARD, replace(CARD, device="cpu: Chip")], tmp_path / "rates.json"))
    assert row(printed, "celeba", "resnet18") == ["pretrained", "224", "70", "128", "float32", "162,770"]
    images, _, hours, _ = row(printed, "celeba", "training")
    assert numbers(images) == [TRAINED + EVALUATED]
    assert numbers(hours) == [pytest.approx((TRAINED / 100 + EVALUATED / 400) / 3600, rel=0.02)]
    assert "cuda: Card" in printed


def test_with_no_gpu_the_hours_are_a_range_that_follows_from_the_operations(celeba):
    printed = celeba(cluster={"options": {"mem": "200G", "partition": "big"}})
    _, flops, hours, _ = row(printed, "celeba", "training")
    assert numbers(flops) == [pytest.approx((3 * TRAINED + EVALUATED) * 2 * 1.814e9 / 1e15, rel=0.01)]
    assert numbers(hours)[1] == pytest.approx(numbers(flops)[0] * 1e15 / cost.GPU_FLOPS[1] / 3600, rel=0.05)
    assert row(printed, "celeba", "image cache")[-1] == f"{202_599 * 256**2 * 3 / 1e9:.0f} GB"
    assert "TFLOP/s" in printed and "--rates" in printed
    assert {"--time=1440", "--mem=200G", "--partition=big", "--gpus-per-node=1"} <= set(printed.split())
    assert "`minutes`" not in printed and "memory" not in printed


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ({"minutes": 60}, "requeued"),
        ({"minutes": 60, "requeues": 1}, "`requeues`"),
        ({"minutes": 3, "requeues": 1000}, "epoch may take"),
        ({"options": {"mem": "2G"}}, "2.0 GB of images"),
        ({"options": {"mem_per_cpu": 100}}, "839 MB"),
    ],
)
def test_a_job_that_outgrows_its_request_is_named(celeba, cluster, expected):
    assert expected in flat(celeba(cluster=cluster).partition("Warnings")[2])


def test_a_full_disk_is_named_and_a_total_shows_what_it_leaves_out(celeba, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=5e6))
    mine = {"data": "custom", "data.target": "y", "data.group": "a"}
    printed = celeba(cluster={}, data={"celeba": None, "mine": mine})
    assert printed.count("5.0 MB") == 2
    assert row(printed, "custom", "training") == ["?"] * 4
    assert all(cell.endswith("+ ?") for cell in row(printed, "all"))


@pytest.mark.slow
def test_a_dry_run_names_its_departures_from_the_papers_scale(celeba):
    scales = {"small": {"settings": {"epochs": 2}, "notes": ["A note."]}, "paper": {"seeds": [0, 1, 2]}}
    printed = flat(celeba("--image_size", 64, cluster={}, scales=scales))
    for words in "size 64 (there 224), epochs 2 (there 70)", "1 of its 3 seeds", "A note.":
        assert words in printed


def test_the_list_of_tables_has_every_scale(command):
    printed = command("reproduce", "--list")
    assert {"demo:", "layer-images:"} <= set(printed.split())
    lines = command("reproduce", "layer-images", "--list").partition("\n\n")[0].splitlines()[1:]
    assert {line.split()[0]: "subsampled" in line for line in lines}.items() >= {("small", True), ("paper", False)}


@pytest.mark.slow
def test_the_constants_are_the_operations_of_the_published_networks():
    import torch
    from diffusers import UNet2DConditionModel
    from transformers import Dinov2Config, Dinov2Model

    from cfvision.editing.untrained import FULL

    with torch.device("meta"):
        unet = UNet2DConditionModel(in_channels=8, cross_attention_dim=768, **FULL["unet"])
        encoder = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6))
        step = rates.count_flops(lambda: unet(torch.zeros(1, 8, 32, 32), torch.zeros(1), torch.zeros(1, 77, 768)))
        embedding = rates.count_flops(lambda: encoder(torch.zeros(1, 3, 112, 112)))
    assert (step / 256**2, embedding / 112**2) == pytest.approx((cost.UNET_PIXEL, cost.ENCODER_PIXEL), rel=0.06)


def test_a_dry_run_leaves_cifar_to_be_downloaded(tmp_path, command, monkeypatch):
    monkeypatch.setenv("CFVISION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("cfvision.data.datasets.cifar._download", lambda absent: pytest.fail("It was downloaded."))
    words = "--scale", "full", "--seeds", 0, "--root", tmp_path, "--out", tmp_path / "out"
    printed = flat(command("reproduce", "cifar10b", *words, "--dry-run", "--cluster", "slurm"))
    assert "published size" in printed and "first downloads cifar10b" in printed
    assert "Missing" not in printed


@pytest.mark.slow
def test_the_shipped_slurm_jobs_hold_the_papers_images_in_memory(tmp_path, command):
    words = "--scale", "full", "--seeds", 0, "--only", "celeba", "ckd", "--root", tmp_path, "--out", tmp_path / "out"
    printed = command("reproduce", "ckd-main", *words, "--dry-run", "--cluster", "slurm")
    assert row(printed, "celeba", "image cache")[-1] == "104 GB"  # 202,599 images and 163,650 pairs, at 256 px.
    assert "at random" not in flat(printed)


def test_a_saved_rate_of_another_size_stands_in_only_where_no_trial_is_possible(tmp_path):
    found = Speeds("cuda", save_rates([CARD], tmp_path / "rates.json"))
    assert found.backbone(resolve({"data": "celeba", "image_size": 112, "precision": "float32"})).training == 400
    assert "resnet18" in found.remarks
    assert found.backbone(resolve(TINY)) is None


@pytest.mark.slow
def test_a_trial_is_made_once_and_a_shared_model_or_feature_cache_is_counted_once(write_table, tmp_path, monkeypatch):
    def measure(config, size, batch, device, precision):
        trials.append(config)
        return Rate(rates.device_name(device), rates.architecture(config), size, batch, precision, 1 / 1000, 1 / 100)

    def seconds(**table):
        plan = Plan.of(load_table(str(write_table(**table)), "small"), {}, tmp_path)
        costs = Estimator(plan, Speeds("cpu"), None).costs(plan.tasks(None))
        return [part.seconds("cpu")[0] for part in costs if part.stage == "training"], next(
            iter(plan.jobs.values())
        ).sizes

    trials = []
    monkeypatch.setattr(rates, "measure_rate", measure)
    (erm, dfr), sizes = seconds(methods=["erm", "dfr"])
    train, val, test = sizes.samples.values()
    assert dfr == pytest.approx(100 * 3 * (val + test), rel=1e-3)  # Each sample has two twins.
    assert erm - dfr == pytest.approx(2 * (1000 * (train // 20 * 20) + 100 * 2 * val), rel=1e-3)
    seconds(methods=["erm"])
    assert len(trials) == len(load_rates()) == 1
    (first, second), _ = seconds(methods=["erm", "ckd"], settings={"backbone.frozen": True})
    assert (first, second < 5) == (pytest.approx(100 * 3 * 200, rel=1e-3), True)


def test_the_time_left_follows_finished_runs_and_otherwise_the_estimate(tmp_path):
    def run(name, **forecast):
        return WorkItem(name, "run", name, str(tmp_path / name), forecast=forecast)

    tasks = [
        run("done", like="a", work=10, trains=True),
        run("running", like="a", work=20, seconds=1),
        run("running too", like="a", work=20),
        run("queued", like="b", work=20, seconds=3000),
        run("to do", like="c", work=20),
    ]
    (tmp_path / "done").mkdir()
    (tmp_path / "done" / "history.csv").write_text("epoch,seconds\n1,900\n2,2000\n")
    (tmp_path / "running.json").touch()
    os.utime(tmp_path / "running.json", (time.time() - 1000,) * 2)
    states = {task.name: State(task.name.removesuffix(" too")) for task in tasks}
    left = time_left(Ledger(tmp_path), tasks, states)
    assert (left.work, left.seconds, left.unknown) == (pytest.approx(10_000, abs=60), pytest.approx(5000, abs=30), 1)
    assert "at least 83" in str(left)
    assert "unknown" in str(time_left(Ledger(tmp_path), tasks[-1:], states))
    assert time_left(Ledger(tmp_path), tasks[:1], states) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("ckd-main", 84),
        ("ckd-teachers", 68),
        ("ckd-alpha", 60),
        ("ckd-noisy-pairs", 28),
        ("cifar10b", 12),
        ("layer-images", 70),
        ("layer-small-batch", 9),
    ],
)
def test_a_full_scale_has_no_grid_and_at_most_100_runs(name, runs, tmp_path):
    spec = load_table(name, "full")
    plan = Plan.of(load_table(name, "full", [0]), {"root": str(tmp_path)}, tmp_path)
    assert len(plan.jobs) * len(spec.seeds) == runs
    assert not any(trial.point for trial, _ in plan.cells)
    assert {trial.method for trial, _ in plan.cells} == set(spec.methods)
