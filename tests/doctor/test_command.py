"""The command, and the isolation of its checks."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from cfvision.cli import doctor, main
from cfvision.doctor import Check, isolation, select_checks
from cfvision.utils.guard import is_ours


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.mark.slow
def test_each_failure_is_named_and_the_result_and_rates_are_saved(tmp_path, monkeypatch, capsys):
    from cfvision.experiments.rates import load_rates

    checks = [
        Check("pairing", "planted.wrong"),
        *select_checks(["gpu"]),
        Check("sound", "planted.sound"),
        Check("rate", "planted.rate"),
        Check("driver", "planted.error"),
    ]
    monkeypatch.setattr(doctor, "select_checks", lambda *_: checks)
    monkeypatch.setenv("CFVISION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["doctor", "--out", str(tmp_path), "--json", "--accelerator", "cpu"]) == 1
    printed = capsys.readouterr()
    saved = json.loads((tmp_path / "doctor.json").read_text())
    assert json.loads(printed.out) == saved
    assert [check["status"] for check in saved["checks"]] == ["failed", "skipped", "passed", "measured", "failed"]
    assert "difference: expected at most 0.0001, found 0.5" in printed.err
    assert "Failed: pairing, driver." in printed.err
    driver = saved["checks"][-1]
    assert driver["problems"][0] == "loss: expected at most 1, found nan"
    assert "illegal memory access" in driver["problems"][1] and "planted.py" in driver["output"]
    assert (saved["format"], saved["versions"]["torch"][:2], saved["machine"]["device"][:3]) == (1, "2.", "cpu")
    assert [rate.model for rate in load_rates()] == ["MLP"]
    assert load_rates(tmp_path / "doctor.json") == load_rates()
    assert is_ours(tmp_path / "doctor.json")  # Its own result may be replaced.


@pytest.mark.slow
def test_a_crash_and_a_hang_are_named_and_the_rest_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "WORKER", "planted")
    with isolation.Worker(tmp_path, "cpu", 300) as worker:
        first, second, crash, third = (
            worker.run(Check(n, f"planted.{n}")) for n in ("sound", "sound", "crash", "sound")
        )
        worker.seconds = 2
        hang = worker.run(Check("hang", "planted.hang", (str(tmp_path / "child"),)))
        worker.seconds = 300
        assert worker.run(Check("last", "planted.sound")).status == "passed"
    assert first.comparisons == second.comparisons != third.comparisons  # One process, until it dies.
    assert "killed by signal 9" in crash.error
    assert "after 2 seconds" in hang.error and "in hang" in hang.output
    child = subprocess.run(["ps", "-o", "stat=", "-p", (tmp_path / "child").read_text()], capture_output=True)
    assert child.stdout.strip()[:1] in (b"", b"Z")


def test_a_worker_that_cannot_start_says_why(command, tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "WORKER", "absent")
    assert "No module named absent" in command.error("doctor", "--out", tmp_path)


def test_bad_options_are_refused_and_a_users_file_stays(command, tmp_path):
    (tmp_path / "doctor.json").write_text('{"format": 1}')
    assert "did not write" in command.error("doctor", "--out", tmp_path)
    assert "is a file" in command.error("doctor", "--out", tmp_path / "doctor.json")
    assert "Nearest: resume" in command.error("doctor", "--only", "resum")
    assert "at least 1" in command.error("doctor", "--time-limit", 0)
    assert (tmp_path / "doctor.json").read_text() == '{"format": 1}'


def test_a_group_names_its_checks_and_compiling_waits_to_be_asked():
    assert [check.name for check in select_checks(["editors", "compile"])] == [
        "compile",
        "editors/learned",
        "editors/diffusion",
        "compile/speed",
    ]
    assert "compile" not in [check.name for check in select_checks()]
