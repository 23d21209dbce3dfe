"""What a job asks of SLURM. None of this needs a SLURM."""

import os
import signal

import pytest
from submitit.slurm.slurm import SlurmJobEnvironment

from cfvision.config.settings import validate
from cfvision.experiments.launch import slurm
from cfvision.experiments.launch.cluster import VARIABLES, Slurm
from cfvision.experiments.launch.ledger import WorkItem

TASKS = WorkItem("", "run", "", "", nodes=2, devices=4), WorkItem("", "edit", "", ""), WorkItem("", "report", "", "")


@pytest.fixture(autouse=True)
def no_inherited_requests(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


def requests(**settings):
    """The options of a run on two nodes of four GPUs, of a shard of edits, and of the report."""
    cluster = validate(Slurm, {"launcher": "slurm"} | settings)
    found = (slurm.parameters(task, set(), cluster)["additional_parameters"] for task in TASKS)
    return [
        " ".join(f"{name}={value}" for name, value in sorted(options.items()) if name != "requeue") for options in found
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["gpus_per_node=4", "gpus_per_node=1", ""]),
        ({"gres": "tmp:50"}, ["gpus_per_node=4 gres=tmp:50", "gpus_per_node=1 gres=tmp:50", "gres=tmp:50"]),
        ({"gres": "gpu:4"}, ["gres=gpu:4", "gres=gpu:1", ""]),
        ({"gres": "tmp:5,gpu:a100"}, ["gres=gpu:a100:4,tmp:5", "gres=gpu:a100:1,tmp:5", "gres=tmp:5"]),
        ({"gres": "gpu:2080:2", "gpus_per_node": False}, ["gres=gpu:2080:4", "gres=gpu:2080:1", ""]),
        ({"gres": "shard:2"}, ["gres=shard:2", "gres=shard:2", ""]),
        ({"gpus": 8}, ["gpus_per_node=4", "gpus=1", ""]),
        ({"gpus-per-task": "h100:1"}, ["gpus_per_node=h100:4", "gpus_per_node=h100:1", ""]),
        ({"gpus_per_task": 1, "gpu_bind": "closest"}, ["gpus_per_node=4", "gpu_bind=closest gpus_per_node=1", ""]),
        ({"mem_per_gpu": "9G"}, ["gpus_per_node=4 mem_per_gpu=9G", "gpus_per_node=1 mem_per_gpu=9G", ""]),
        ({"gpus_per_node": False}, ["", "", ""]),
    ],
)
def test_each_job_asks_for_the_gpus_that_it_uses(options, expected):
    assert requests(options=options) == expected


def test_a_stage_may_choose_other_gpus_and_a_cpu_cluster_asks_for_none(monkeypatch):
    stages = {"edit_options": {"gpus": "l4:1"}, "report_options": {"gpus_per_node": 1}}
    assert requests(options={"gres": "gpu:h100:4"}, **stages) == ["gres=gpu:h100:4", "gpus=l4:1", "gpus_per_node=1"]
    assert requests(gpu=False, options={"gres": "tmp:5"}) == ["gres=tmp:5"] * 3
    monkeypatch.setenv("SBATCH_GRES", "gpu:v100:2")
    assert requests() == ["gres=gpu:v100:4", "gres=gpu:v100:1", ""]


def test_a_sigterm_that_reaches_scontrol_does_not_stop_the_requeue(tmp_path, monkeypatch, request):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\nkill -TERM $$\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    before = signal.signal(signal.SIGTERM, lambda *_: None)  # As submitit leaves it.
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    slurm.ArrayJob(None, tmp_path, 0).checkpoint()
    SlurmJobEnvironment()._requeue(1)
    assert (tmp_path / "asked").read_text() == "requeue 7\n"
