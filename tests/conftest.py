import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

from cfvision.cli import main


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFVISION_CACHE", str(tmp_path_factory.mktemp("cache")))
        if package := find_spec("face_recognition_models"):  # It holds copies of dlib's models.
            patch.setenv("CFVISION_FACE_MODELS", str(Path(package.origin).parent / "models"))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture
def real_data():
    """A function from a folder's name to CFVISION_DATA, which skips the test if that folder is not there."""

    def root(folder):
        if not (Path(os.environ.get("CFVISION_DATA", os.devnull)) / folder).is_dir():
            pytest.skip(f"CFVISION_DATA has no {folder}")
        return Path(os.environ["CFVISION_DATA"])

    return root


@dataclass
class CommandLine:
    capsys: pytest.CaptureFixture

    def __call__(self, *words):
        """Run a command that must succeed, and return what it printed."""
        status, printed = self._run(words)
        assert status == 0, printed.err
        return printed.out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words):
        """Run a command that must fail, and return its message."""
        status, printed = self._run(words)
        assert status == 1
        assert "Traceback" not in printed.err
        return printed.err.splitlines()[-1]

    def _run(self, words):
        self.capsys.readouterr()
        return main([str(word) for word in words]), self.capsys.readouterr()


@pytest.fixture
def command(capsys):
    return CommandLine(capsys)
