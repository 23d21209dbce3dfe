import re
import sys
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import pytest
from scipy.special import logit

from cfvision import train
from cfvision.config.presets import preset_names
from cfvision.errors import UserError

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
SMALL = "--data.samples 120 --image-size 16 --backbone.widths [4] --epochs 1 --batch-size 24"


def test_the_page_adds_a_method_in_under_40_lines(command, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
    assert len((blocks["python"] + blocks["yaml"]).splitlines()) < 40
    (tmp_path / "my_method.py").write_text(blocks["python"], encoding="utf-8")
    (tmp_path / "variance.yaml").write_text(blocks["yaml"], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    export, *lines = blocks["sh"].splitlines()
    assert export == "export PYTHONPATH=$PWD"
    for line in lines:
        assert "variance.penalty" in command(*line.split()[1:], *SMALL.split())
    history = pd.read_csv(tmp_path / "runs" / "stacked" / "history.csv")
    assert history[["train/variance", "train/cp"]].gt(0).all(axis=None)


def test_the_methods_page_lists_every_shipped_method():
    page = (PAGE.parent / "reference" / "methods.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)
    assert set(listed) == set(preset_names("method"))


PARTS = """
import helpers
from torch.nn import functional
from cfvision.methods import Term

WEIGHT = 2

class Imitation(Term):
    '''The teacher's answers, on both sides of each pair.'''
    needs_teacher = needs_pairs = True

    def forward(self, outputs, batch):
        twins = 0 if outputs.cf is None else helpers.distance(outputs.cf.logits, outputs.teacher.cf.logits)
        return WEIGHT * helpers.distance(outputs.logits, outputs.teacher.logits) + twins
"""
HELPERS = "def distance(first, second):\n    return (first - second).diff().square().mean()\n"


@pytest.fixture
def write_parts(tmp_path, monkeypatch):
    """A function that saves a user's two modules, as if before a new command."""

    def write(parts=PARTS, helpers=HELPERS):
        folder = Path(mkdtemp(dir=tmp_path))
        for name, text in ("imitation", parts), ("helpers", helpers):
            (folder / f"{name}.py").write_text(text, encoding="utf-8")
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder)

    yield write
    for name in "imitation", "helpers":
        sys.modules.pop(name, None)


IMITATION = {"data": "portraits", "data.samples": 120, "image_size": 16, "backbone.widths": [4], "epochs": 1}
IMITATION |= {"batch_size": 24, "loss": {"class_path": "imitation.Imitation"}}


@pytest.mark.parametrize("aug", [False, True])
def test_a_main_loss_has_its_teacher_and_twins_in_validation(write_parts, tmp_path, aug):
    write_parts()
    run = train(out=tmp_path / "run", aug=aug, **IMITATION)
    student, teacher = (pd.read_csv(folder / "val_predictions.csv") for folder in (run.path, run.path / "teacher"))
    distances = [((logit(student[name]) - logit(teacher[name])) ** 2).mean() for name in ("score", "cf_score")]
    found = pd.read_csv(run.path / "history.csv")["val/loss"].item()
    assert found == pytest.approx(2 * distances[0] + distances[1], rel=1e-3)


def test_a_run_is_no_longer_done_once_the_code_of_its_method_is_edited(write_parts, tmp_path):
    write_parts()
    train(out=tmp_path / "run", **IMITATION)
    write_parts(PARTS.replace("The teacher's", "Its") + "\n# A note.\nprint\n")
    assert train(out=tmp_path / "run", **IMITATION).finished
    for parts, helpers in [
        (PARTS.replace("+ twins", "- twins"), HELPERS),
        (PARTS.replace("WEIGHT = 2", "WEIGHT = 3"), HELPERS),
        (PARTS, HELPERS.replace("square", "abs")),
    ]:
        write_parts(parts, helpers)
        with pytest.raises(UserError, match="loss's code"):
            train(out=tmp_path / "run", **IMITATION)


def test_the_layer_refuses_equalized_odds_and_names_thresholds(command, tmp_path):
    words = "train --data portraits --method fairness-layer --rules.layer.constraint equalized_odds"
    assert "--method thresholds" in command.error(*words.split(), *SMALL.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
