"""Kills, a second writer and a full disk. Each victim is a fork of this process, which has torch loaded already."""

import itertools
import multiprocessing
import os
import resource
import signal

import pytest
import torch

from cfvision.errors import UserError
from cfvision.training.module import FairModule
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.training.trained import load_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")
TINY = {"data": "portraits", "data.samples": 100, "image_size": 16, "backbone.widths": [4], "batch_size": 20}
RANDOM = {"epochs": 3, "augment": {"crop": 0.8, "flip": True}, "head.dropout": 0.2, "machine.accelerator": "cpu"}
STEPS = 3  # In an epoch.


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """A fork cannot use its parent's thread pool, and sums round alike only with equally many threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def config():
    return resolve(TINY, RANDOM, {"method": "balanced+cp"})


@pytest.fixture(scope="module")
def undisturbed(config, tmp_path_factory):
    return train(config, tmp_path_factory.mktemp("undisturbed"))


def start(config, out, owner, name, number, action):
    """Train in another process, which does `action` before its call number `number` of `owner.name`."""

    def victim():
        calls, original = itertools.count(1), getattr(owner, name)

        def trapped(*args, **kwargs):
            if next(calls) == number:
                action()
            return original(*args, **kwargs)

        setattr(owner, name, trapped)
        try:
            train(config, out)
        except OSError as error:
            os._exit(28 if "earlier checkpoint is kept" in str(error) else 1)

    process = multiprocessing.get_context("fork").Process(target=victim)
    process.start()
    return process


def exit_code(process):
    process.join(300)
    process.kill()
    return process.exitcode


def kill(number=signal.SIGKILL):
    os.kill(os.getpid(), number)


def assert_same_result(found, expected):
    for split in "val", "test":
        assert found.predictions(split).read_bytes() == expected.predictions(split).read_bytes()
    assert not list(found.path.rglob(".partial-*"))


@pytest.mark.slow
def test_a_kill_before_any_file_lands_changes_nothing(config, undisturbed, tmp_path):
    for number in itertools.count(1):
        code = exit_code(start(config, tmp_path / str(number), os, "replace", number, kill))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        assert_same_result(train(config, tmp_path / str(number)), undisturbed)
    assert number > 10  # Three files at the start, three checkpoints, and five files at the end.


@pytest.mark.parametrize("method", ["ckd", "ssl-alm", "fairness-layer"])
@pytest.mark.slow
def test_a_kill_within_each_epoch_changes_nothing(method, tmp_path):
    config = resolve(TINY, RANDOM, {"method": method, "optimizer.schedule": "plateau", "optimizer.patience": 0})
    expected, kills = train(config, tmp_path / "undisturbed"), 0
    while code := exit_code(start(config, tmp_path / "killed", FairModule, "training_step", STEPS + 2, kill)):
        assert code == -signal.SIGKILL
        kills += 1
        assert kills < 6, "The run does not advance."
    assert kills >= 2
    assert_same_result(train(config, tmp_path / "killed"), expected)


def test_a_terminated_run_does_not_report_success(config, tmp_path):
    process = start(config, tmp_path, FairModule, "training_step", 2, lambda: kill(signal.SIGTERM))
    assert exit_code(process) == -signal.SIGTERM


def test_a_second_writer_is_refused_until_the_first_is_dead(config, undisturbed, tmp_path):
    process = start(config, tmp_path, FairModule, "training_step", STEPS + 1, lambda: kill(signal.SIGSTOP))
    try:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        before = (tmp_path / "checkpoints" / "last.ckpt").read_bytes()
        with pytest.raises(UserError, match="Another process is training"):
            train(config, tmp_path)
        assert (tmp_path / "checkpoints" / "last.ckpt").read_bytes() == before
    finally:
        process.kill()
        process.join()
    assert_same_result(train(config, tmp_path), undisturbed)


def test_a_full_disk_keeps_the_earlier_checkpoint(config, undisturbed, tmp_path):
    room = undisturbed.checkpoint.stat().st_size // 2

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert exit_code(start(config, tmp_path, FairModule, "training_step", STEPS + 1, fill)) == 28
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["last.ckpt"]
    assert len(load_weights(tmp_path / "checkpoints" / "last.ckpt")["history"]) == 1
    assert_same_result(train(config, tmp_path), undisturbed)
