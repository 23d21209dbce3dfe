"""One table through the local launcher and through a real SLURM, whose throwaway daemons listen on loopback only."""

import ipaddress
import os
import pwd
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml

from cfvision.cli import main

pytestmark = pytest.mark.slow

TOOLS = "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scontrol", "scancel", "sinfo"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={ports[0]}
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=1
MessageTimeout=60
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=one NodeHostname={host} NodeAddr={address} Port={ports[1]} CPUs=1
NodeName=two NodeHostname={host} NodeAddr={address} Port={ports[2]} CPUs=1
PartitionName=main Nodes=one,two Default=YES State=UP
"""
GATED = {"terms.gate.class_path": "gate.Gate"}
# MaxSubmitJobs needs an accounting database, so this stands before the test's sbatch and refuses in its words.
LIMITED_SBATCH = r"""#!/bin/bash
last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
if (( $(squeue --noheader --array | wc -l) + last + 1 > LIMIT )); then
  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
  exit 1
fi
exec {sbatch} "$@"
"""
TEACHER, STUDENT, OTHER = (f"{name} on portraits, seed 0" for name in ("erm", "ckd", "kd"))


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("GATE", str(tmp_path))
    yield SimpleNamespace(reached=tmp_path / "reached", open=(tmp_path / "open").touch)
    (tmp_path / "open").touch()


@pytest.fixture(scope="module")
def table(write_table):
    """A teacher that stops at the gate, and its two students."""
    student = {"teacher.settings": GATED}
    return write_table(methods={"erm": GATED, "ckd": student, "kd": student})


@pytest.fixture(scope="module")
def local_tables():
    """The local launcher's table, once a test has made it."""
    return []


def cluster_file(folder, **settings):
    (folder / "cluster.yaml").write_text(yaml.safe_dump(settings))
    return folder / "cluster.yaml"


def call(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def free_ports(address, count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def slurm(lacking, until):
    """A controller and two nodes, run as the current user."""
    path, host = f"{os.environ['PATH']}:/usr/sbin", socket.gethostname().partition(".")[0]
    if absent := [tool for tool in TOOLS if not shutil.which(tool, path=path)]:
        lacking(f"SLURM is not installed (no {absent[0]}): apt-get install slurmctld slurmd slurm-client")
    # The daemons trust anyone, and listen wherever the host's name points.
    if not ipaddress.ip_address(address := socket.gethostbyname(socket.gethostname())).is_loopback:
        lacking(f"The test's SLURM must stay on loopback: put '127.0.0.1 {socket.gethostname()}' first in /etc/hosts")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))  # Socket paths must be short.
        for name in "state", "one", "two":
            (folder / name).mkdir()
        settings = {
            "host": host,
            "address": address,
            "ports": free_ports(address, 3),
            "user": pwd.getpwuid(os.getuid()).pw_name,
        }
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, **settings))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("PATH", path)
        for command in ["slurmctld", "-D"], ["slurmd", "-D", "-N", "one"], ["slurmd", "-D", "-N", "two"]:
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)
        until(lambda: call("sinfo", "--noheader", "--format=%D %t").split() == ["2", "idle"], 120)
        yield
        call("scancel", "--partition=main")
        until(lambda: not call("squeue", "--noheader"), 120)


def finish_locally(table, folder, gate):
    gate.open()
    cluster = cluster_file(folder, launcher="local", jobs=2, cores=1, gpus=[])
    assert main(["reproduce", str(table), "--out", str(folder / "local"), "--cluster", str(cluster)]) == 0
    return pd.read_csv(folder / "local" / "table.csv")


def test_local_jobs_survive_a_kill_and_a_cancellation(table, gate, local_tables, tmp_path, command, status, until):
    out, cluster = tmp_path / "local", cluster_file(tmp_path, launcher="local", jobs=2, cores=1, gpus=[])
    words = "reproduce", table, "--out", out, "--cluster", cluster, "--detach"
    command(*words)
    until(gate.reached.exists)
    assert os.getsid(int(gate.reached.read_text())) != os.getsid(0)  # No hang-up of this terminal reaches it.
    assert [row["state"] for row in status(out).values()] == ["running", "queued", "queued"]
    command(*words)
    assert len(list(out.glob("runs/jobs/submissions/*"))) == 1

    command("cancel", out)
    assert {row["state"] for row in status(out).values()} == {"stopped"}
    gate.reached.unlink()
    command(*words)
    until(gate.reached.exists)
    os.kill(int(gate.reached.read_text()), signal.SIGKILL)
    until((out / "report.html").exists)  # The last job writes it, whatever became of the runs.
    assert "killed by signal 9" in status(out)[TEACHER]["detail"]
    assert "Its teacher" in status(out)[STUDENT]["detail"]
    assert "| failed |" in (out / "table.md").read_text(encoding="utf-8")

    local_tables.append(finish_locally(table, tmp_path, gate))
    assert list(local_tables[0]["seeds"]) == [1, 1, 1]
    assert "Resuming" in command("status", out, "--log", status(out)[TEACHER]["name"])


def test_slurm_requeues_a_teacher_and_gives_the_local_table(
    slurm, table, gate, local_tables, tmp_path, command, status, until
):
    out = tmp_path / "slurm"
    cluster = cluster_file(tmp_path, launcher="slurm", gpu=False, cores=1, minutes=60, jobs=1)
    words = "reproduce", table, "--out", out, "--cluster", cluster, "--detach"
    command(*words)
    command(*words)
    assert len(call("squeue", "--noheader", "--array").splitlines()) == 4  # Three runs and the report, once each.
    until(gate.reached.exists)
    rows = status(out)
    assert [(row["state"], row["detail"]) for row in rows.values()] == [
        ("running", ""),
        *[("queued", "Dependency")] * 2,
    ]
    assert rows[STUDENT]["job"].partition("_")[0] == rows[OTHER]["job"].partition("_")[0]  # One array.

    job = rows[TEACHER]["job"]
    call("scancel", "--signal=TERM", job)  # A preemption sends both. SLURM may deliver them in either order.
    until(lambda: any("Bypassing signal SIGTERM" in path.read_text() for path in out.glob("runs/jobs/*/*/*.out")))
    call("scancel", "--signal=USR2", job)
    until(lambda: call("squeue", "--noheader", "--format=%T", f"--jobs={job}").strip() == "PENDING")
    command(*words)
    assert [row["job"] for row in status(out).values()] == [row["job"] for row in rows.values()]
    gate.open()
    call("scontrol", "update", f"JobId={job}", "StartTime=now")  # SLURM would hold it back for two minutes.

    until(lambda: not call("squeue", "--noheader"))
    assert "Resuming" in command("status", out, "--log", rows[TEACHER]["name"])
    expected = local_tables[0] if local_tables else finish_locally(table, tmp_path, gate)
    pd.testing.assert_frame_equal(pd.read_csv(out / "table.csv"), expected, check_exact=True)


def test_a_report_written_while_slurm_jobs_run_is_provisional_until_they_end(
    slurm, write_table, gate, tmp_path, command, status, until
):
    out, cluster = tmp_path / "out", cluster_file(tmp_path, launcher="slurm", gpu=False, cores=1)
    command("reproduce", write_table(methods={"erm": {}, "cp": GATED}), "--out", out, "--cluster", cluster, "--detach")
    until(lambda: gate.reached.exists() and status(out)[TEACHER]["state"] == "done")
    assert "Provisional: 1 of 2 runs finished" in command("report", out)
    assert status(out)["cp on portraits, seed 0"]["state"] == "running"
    early = pd.read_csv(out / "table.csv")
    assert early[["seeds", "unfinished"]].to_numpy().tolist() == [[1, 0], [0, 1]]
    assert "1 of 2 runs" in (out / "report.html").read_text("utf-8")

    gate.open()
    until(lambda: not call("squeue", "--noheader"))  # The last job writes the report again.
    late = pd.read_csv(out / "table.csv")
    assert (late["seeds"].tolist(), late["accuracy"][0]) == ([1, 1], early["accuracy"][0])
    for path in (path for kind in ("csv", "md", "tex", "html") for path in out.glob(f"*.{kind}")):
        assert "provisional" not in path.read_text("utf-8").lower()


def test_runs_share_a_slurm_job_at_once_and_all_resume_after_its_requeue(
    slurm, write_table, gate, tmp_path, command, status, until
):
    table, out = write_table(methods={"erm": GATED}, seeds=[0, 1]), tmp_path / "out"
    cluster = cluster_file(
        tmp_path, launcher="slurm", gpu=False, cores=1, jobs_per_gpu=2, report_options={"hold": True}
    )
    command("reproduce", table, "--out", out, "--cluster", cluster, "--detach")
    until(lambda: len(list(out.glob("runs/*/checkpoints/last.ckpt"))) == 2)  # Neither can end before the gate opens.
    (job,) = {row["job"] for row in status(out).values()}
    call("scancel", "--signal=TERM", job)
    until(lambda: any("Bypassing signal SIGTERM" in path.read_text() for path in out.glob("runs/jobs/*/*/*.out")))
    call("scancel", "--signal=USR2", job)
    until(lambda: call("squeue", "--noheader", "--format=%T", f"--jobs={job}").strip() == "PENDING")
    gate.open()
    call("scontrol", "update", f"JobId={job}", "StartTime=now")
    until(lambda: {row["state"] for row in status(out).values()} == {"done"}, 180)
    assert all("Resuming" in command("status", out, "--log", row["name"]) for row in status(out).values())
    command("cancel", out)

    command("reproduce", table, "--out", tmp_path / "alone")
    for path in (tmp_path / "alone").glob("runs/*/predictions.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(out / path.relative_to(tmp_path / "alone")), pd.read_csv(path))


def test_slurm_trains_one_run_on_two_nodes(slurm, write_table, tmp_path, command, monkeypatch):
    table = write_table(
        {"optimizer": {"name": "sgd", "lr": 0.02}, "backbone": {"class_path": "smooth.Smooth", "widths": [4]}},
        methods=["cp"],
    )
    monkeypatch.syspath_prepend(parts := Path(__file__).parents[1] / "training")
    setup = [f"export GLOO_SOCKET_IFNAME=lo MASTER_ADDR=127.0.0.1 PYTHONPATH={parts} CFVISION_CACHE={tmp_path}/cache"]
    settings = {"gpu": False, "cores": 1, "machine": {"nodes": 2}, "setup": setup, "report_options": {"hold": True}}
    command(
        "reproduce", table, "--out", tmp_path / "two", "--cluster", cluster_file(tmp_path, launcher="slurm", **settings)
    )
    assert "--nodes=2" in "".join(path.read_text() for path in tmp_path.glob("two/runs/jobs/submissions/*/*.sh"))
    command("reproduce", table, "--out", tmp_path / "one")
    one, two = (pd.read_csv(next(tmp_path.glob(f"{name}/runs/*/predictions.csv"))) for name in ("one", "two"))
    pd.testing.assert_frame_equal(two, one, atol=2e-5)
    command("cancel", tmp_path / "two")  # The report's job is still held.
    assert not call("squeue", "--noheader")


def test_cancelled_slurm_jobs_have_ended_when_cancel_returns(
    slurm, write_table, gate, tmp_path, command, status, until, monkeypatch
):
    """The job inherits no variables, so it reaches the gate only if those of `setup` reach its process."""
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    setup = [f"export {name}={shlex.quote(os.environ[name])}" for name in ("GATE", "PYTHONPATH", "CFVISION_CACHE")]
    cluster = cluster_file(tmp_path, launcher="slurm", gpu=False, cores=1, setup=setup)
    command("reproduce", write_table(methods={"erm": GATED}), "--out", tmp_path, "--cluster", cluster, "--detach")
    until(gate.reached.exists)
    command("cancel", tmp_path)
    assert not call("squeue", "--noheader")
    assert status(tmp_path)[TEACHER]["state"] == "stopped"


def test_queued_shards_are_not_joined_by_another_division(slurm, tmp_path, command):
    (tmp_path / "model_index.json").write_text("{}")
    words = "edit", "--data", "portraits", "--limit", 9, "--editor", tmp_path, "--out", tmp_path / "pairs", "--detach"
    for shards, queued in (2, 2), (3, 2), (None, 0), (3, 3), (None, 0):
        settings = {"launcher": "slurm", "gpu": False, "cores": 1, "options": {"hold": True}, "edit_shards": shards}
        command(*((*words, "--cluster", cluster_file(tmp_path, **settings)) if shards else ("cancel", words[-2])))
        assert len(call("squeue", "--noheader", "--array").splitlines()) == queued


def test_a_limit_on_queued_jobs_is_filled_and_a_repeat_adds_the_rest(
    slurm, write_table, tmp_path, command, status, monkeypatch
):
    (tmp_path / "sbatch").write_text(LIMITED_SBATCH.format(sbatch=shutil.which("sbatch")))
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    out, cluster = (
        tmp_path / "out",
        cluster_file(tmp_path, launcher="slurm", gpu=False, cores=1, options={"hold": True}),
    )
    words = "reproduce", write_table(methods=["erm"], seeds=[*range(7)]), "--out", out, "--cluster", cluster, "--detach"
    monkeypatch.setenv("LIMIT", "4")
    assert "took 4 of 8 jobs" in command.error(*words)
    assert [row["state"] for row in status(out).values()] == ["queued"] * 4 + ["to do"] * 3
    monkeypatch.setenv("LIMIT", "8")
    command(*words)
    assert len({row["job"] for row in status(out).values()}) == 7
    assert len(call("squeue", "--noheader", "--array").splitlines()) == 8  # With the report.
    command("cancel", out)


def test_an_array_that_slurm_refuses_is_submitted_again(slurm, write_table, tmp_path, command, status):
    words = "reproduce", write_table(methods=["erm"]), "--out", tmp_path / "out", "--detach", "--cluster"
    settings = {"launcher": "slurm", "gpu": False, "cores": 1}
    refused = command.error(*words, cluster_file(tmp_path, **settings, options={"partition": "absent"}))
    assert "invalid partition" in refused.lower()
    command(*words, cluster_file(tmp_path, **settings, options={"hold": True}))
    assert status(tmp_path / "out")[TEACHER]["detail"] == "JobHeldUser"
    command("cancel", tmp_path / "out")
    assert status(tmp_path / "out")[TEACHER]["state"] == "stopped"
