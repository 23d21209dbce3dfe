"""The manual's commands, read from its pages and run at a small size; the docstrings' examples; and the links."""

import doctest
import json
import pickle
import re
import shlex
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import cfvision

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "cfvision").rglob("*.py"))
PAGES = [*ROOT.glob("*.md"), ROOT / "annotation" / "README.md", *(ROOT / "docs").rglob("*.md")]
TINY_EDITOR = "--size 32 --steps 2 --width 4 --batch-size 4"
TINY_RUN = "--epochs 1 --batch-size 16"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The words that follow `cfvision` in each of a page's commands."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cfvision ")]


def run_page(command, page, shrink):
    """Run a page's cfvision commands in order, each followed by its options in `shrink`. Return what they printed."""
    printed = {}
    for words in commands(page):
        options = shrink.get(" ".join(words[:2]), shrink.get(words[0], ""))
        printed[words[0]] = command(*words, *options.split())
    return printed


@pytest.mark.slow
def test_the_tutorial(command):
    (table,) = blocks("docs/tutorial.md", "yaml")
    Path("my-table.yaml").write_text(table, encoding="utf-8")
    few = "--data.samples 120"
    shrink = {
        "data": few,
        "train": f"{few} {TINY_RUN} --backbone.widths [4]",
        "fit-editor": f"{few} {TINY_EDITOR}",
        "edit": few,
        "reproduce": f"{few} {TINY_RUN} --seeds 0",
    }
    printed = run_page(command, "docs/tutorial.md", shrink)

    (shown,) = blocks("docs/tutorial.md", "text")
    for row in shown.splitlines():
        assert row.split("  ")[0] in printed["audit"]
    assert "hair" in printed["diagnose"]
    assert "Balanced accuracy" in printed["compare"]
    assert list(pd.read_csv("runs/table/table.csv")["method"]) == ["erm", "cp", "ckd"]
    for name in "sheet.png", "audits/erm/audit.html", "editors/portraits/sheets", "runs/table/report.html":
        assert Path(name).exists()


def write_own_data_and_model():
    random = np.random.default_rng(0)
    for number in range(60):
        Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).resize((64, 64)).save(f"{number}.png")
    rows = [(f"{number}.png", number % 2, "ab"[number // 2 % 2]) for number in range(60)]
    pd.DataFrame(rows, columns=["image", "target", "group"]).to_csv("labels.csv", index=False)
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), "mine.pt")


def write_cifar():
    random = np.random.default_rng(0)
    Path("cifar-10-batches-py").mkdir()
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        batch = {"data": random.integers(60, 200, (50, 3072), np.uint8), "labels": list(range(10)) * 5}
        Path("cifar-10-batches-py", name).write_bytes(pickle.dumps(batch, protocol=3))


@pytest.mark.slow
def test_the_readme(command):
    write_own_data_and_model()
    write_cifar()
    shrink = {
        "audit": "--model.size 32",
        "fit-editor": TINY_EDITOR,
        "train": f"{TINY_RUN} --model.size 32",
        "reproduce cifar10b": f"--root . --data.download false {TINY_RUN} --backbone.widths [4] --only erm",
    }
    run_page(command, "README.md", shrink)
    small = f"--data.samples 120 {TINY_RUN} --fit.steps 2 --fit.width 4 --only erm"
    command("reproduce", "demo", "--out", "runs/demo", *small.split())  # The table that `make demo` runs.

    before = json.loads(Path("audits/mine/audit.json").read_text(encoding="utf-8"))
    after = command.json("audit", "runs/fairer")
    assert before["n"] == after["n"] == after["pairs"] == 12
    assert Path("runs/demo/report.html").exists()
    assert Path("runs/cifar10b/report.html").exists()


@pytest.mark.slow
def test_the_training_guide_on_portraits(command):
    for words in commands("docs/training.md"):
        if "portraits" in words or "--config" in words:
            command(*words, *f"--data.samples 400 {TINY_RUN} --backbone.widths [4]".split())
    assert command.json("audit", "runs/thresholds", "--split", "val")["deo"]["value"] <= 0.05


def test_the_guides_use_only_pairs_and_editors_that_a_guide_makes():
    guides = [page for page in (ROOT / "docs").glob("*.md") if page.stem not in ("results", "benchmarks")]
    steps = [step for page in guides for words in commands(page) for step in pairwise(words)]
    made = {word for before, word in steps if before == "--out"}
    used = {word for _, word in steps if word.startswith(("pairs/", "editors/"))}
    assert used
    assert not used - made


def examples(text):
    return ">>> " in (text or "")


@pytest.mark.slow
@pytest.mark.parametrize("path", [path for path in SOURCES if examples(path.read_text("utf-8"))], ids=lambda p: p.stem)
def test_the_examples_in_docstrings(path):
    module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", cfvision.__all__)
def test_each_public_name_has_an_example(name):
    public = cfvision.audit.audit if name == "audit" else getattr(cfvision, name)
    assert examples(public.__doc__)
    assert "+SKIP" not in public.__doc__


def test_the_files_that_the_architecture_names_exist():
    names = re.findall(r"`(\w+/[\w/]+\.py)`", prose(ROOT / "docs" / "architecture.md"))
    assert len(names) > 10
    assert not [name for name in names if not (ROOT / "cfvision" / name).exists()]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page))]
    named = {name for path in SOURCES for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    broken = []
    for page, link in [*links, *((ROOT / "README.md", name) for name in named)]:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert len(links) > 100
    assert not broken
