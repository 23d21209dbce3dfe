import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cfvision.cli import main
from cfvision.editing.learned import fit
from cfvision.editing.learned.batches import MatchedBatches
from cfvision.editing.learned.module import EditorModule, typicality

pytestmark = pytest.mark.slow

TINTS = {"blue": 2, "green": 1, "red": 0}
QUICK = "--size", 32, "--width", 4, "--batch-size", 4, "--steps", 5


@pytest.fixture(scope="module")
def tinted(tmp_path_factory):
    """Grey images whose left half is tinted by their group. The target is how bright they are."""
    root, random, rows = tmp_path_factory.mktemp("tinted"), np.random.default_rng(0), []
    for number in range(120):
        tint, bright = list(TINTS)[number % 3], number // 3 % 2
        pixels = random.normal(60 + 70 * bright, 3, (32, 32, 1)).repeat(3, axis=2)
        pixels[:, :16, TINTS[tint]] += 80
        Image.fromarray(pixels.astype(np.uint8)).save(root / f"{number}.png")
        rows.append([f"{number}.png", "train" if number < 84 else "val" if number < 90 else "test", tint, bright])
    pd.DataFrame(rows, columns=["image", "split", "tint", "bright"]).to_csv(root / "labels.csv", index=False)
    Image.fromarray(np.uint8(255 * (np.indices((64, 64))[1] < 32))).save(root / "left.png")
    return root


def data(root):
    return "--data", "custom", "--root", root, "--target", "bright", "--group", "tint"


@pytest.fixture(scope="module")
def editor(tinted, tmp_path_factory):
    out = tmp_path_factory.mktemp("editor")
    words = "fit-editor", *data(tinted), "--out", out, "--region", tinted / "left.png", "--size", 32, "--width", 8
    assert main([*map(str, words), "--steps", "250", "--lr", "0.002", "--change-weight", "0.3"]) == 0
    return out


def test_it_learns_three_groups_and_keeps_the_target_and_all_outside_its_region(editor, tinted, tmp_path, command):
    command("edit", *data(tinted), "--editor", editor, "--out", tmp_path, "--split", "test")
    table = pd.read_csv(tmp_path / "pairs.csv")
    assert len(table.groupby(["group", "value"])) == 6
    assert (table["group"] != table["value"]).all()
    before, after = (np.stack([Image.open(tmp_path / name) for name in table[side]]) for side in ("factual", "edited"))
    np.testing.assert_array_equal(before[:, :, 19:], after[:, :, 19:])
    colours = after[:, 4:28, 3:12].mean(axis=(1, 2))
    assert colours.argmax(axis=1).tolist() == table["value"].map(TINTS).tolist()
    assert ((colours.mean(axis=1) > 122) == table["target"]).mean() >= 0.9
    placebos = np.stack([Image.open(tmp_path / name) for name in table["placebo"]])
    assert placebos[:, 4:28, 3:12].mean(axis=(1, 2)).argmax(axis=1).tolist() == table["group"].map(TINTS).tolist()
    assert Image.open(editor / "sheets" / "step-000250.png").height > 6 * 96


def test_a_grey_photograph_stays_grey(editor, tinted, tmp_path, command):
    grey, out = shutil.copytree(tinted, tmp_path / "grey"), tmp_path / "pairs"
    for number in range(84, 120):
        Image.open(grey / f"{number}.png").convert("L").save(grey / f"{number}.png")
    command("edit", *data(grey), "--editor", editor, "--framed-alike", "--out", out, "--split", "test")
    table = pd.read_csv(out / "pairs.csv")
    before, after = (np.stack([Image.open(out / name) for name in table[side]]) for side in ("factual", "edited"))
    assert (after != before).any()
    assert not np.ptp(after, axis=-1).any()


def test_a_resumed_fit_ends_as_an_undisturbed_one_and_reads_no_held_out_image(tinted, tmp_path, command, monkeypatch):
    monkeypatch.setattr(fit, "STEPS_PER_EPOCH", 2)
    command("fit-editor", *data(tinted), *QUICK, "--out", tmp_path / "whole")
    other = shutil.copytree(tinted, tmp_path / "other")
    for number in range(84, 120):
        Image.new("RGB", (32, 32), (number, 0, 0)).save(other / f"{number}.png")
    words, step = ["fit-editor", *data(other), *QUICK, "--out", tmp_path / "resumed"], EditorModule.training_step

    def interrupted(module, *batch):
        if module.steps_done == 3:
            raise KeyboardInterrupt
        step(module, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(EditorModule, "training_step", interrupted)
        assert main(list(map(str, words))) == 130
    assert "unfinished" in command.error(
        "edit", *data(other), "--editor", tmp_path / "resumed", "--out", tmp_path / "p"
    )
    command(*words)
    whole, resumed = (torch.load(tmp_path / name / "generator.pt") for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert "seed was the default, now 1" in command.error(*words, "--seed", 1)


@pytest.mark.parametrize("size", [128, 256])
def test_larger_editors_give_pairs_of_the_images_own_size(size, tinted, tmp_path, command):
    command(
        "fit-editor",
        *data(tinted),
        "--width",
        4,
        "--size",
        size,
        "--steps",
        1,
        "--batch-size",
        2,
        "--out",
        tmp_path / "e",
    )
    command("edit", *data(tinted), "--editor", tmp_path / "e", "--limit", 2, "--out", tmp_path / "pairs")
    assert Image.open(next(tmp_path.glob("pairs/edited/*/*.png"))).size == (32, 32)


def test_other_images_are_edited_only_if_framed_alike_and_then_at_their_own_size(editor, tinted, tmp_path, command):
    labels, random = pd.read_csv(tinted / "labels.csv")[72:], np.random.default_rng(1)
    for name in labels["image"]:
        pixels = np.asarray(Image.open(tinted / name).resize((96, 96))) + random.integers(0, 30, (96, 96, 1), np.uint8)
        Image.fromarray(pixels).save(tmp_path / name)
    labels.rename(columns={"tint": "hue"}).replace("red", "crimson").to_csv(tmp_path / "labels.csv", index=False)
    words = "edit", *data(tmp_path)[:-1], "hue", "--editor", editor, "--split", "test", "--out", tmp_path / "pairs"
    assert "--values crimson=" in command.error(*words)
    assert "--framed-alike" in command.error(*words, "--values", "crimson=red")
    command(*words, "--values", "crimson=red", "--framed-alike")
    for pair in pd.read_csv(tmp_path / "pairs" / "pairs.csv").itertuples():
        before, after = (np.asarray(Image.open(tmp_path / "pairs" / name)) for name in (pair.factual, pair.edited))
        np.testing.assert_array_equal(before, Image.open(tmp_path / pair.id))
        np.testing.assert_array_equal(before[:, 60:], after[:, 60:])
        assert after[12:84, 9:36].mean(axis=(0, 1)).argmax() == TINTS.get(pair.value, 0)


def test_an_editor_edits_no_test_image_that_it_learned_from(editor, tinted, tmp_path, command):
    root = shutil.copytree(tinted, tmp_path / "copy")
    shutil.copy(root / "0.png", root / "90.png")
    words = "edit", *data(root), "--out", tmp_path / "pairs", "--editor"
    assert "learned from 1 of this data's test samples: 90.png" in command.error(*words, editor)
    command("fit-editor", *data(root), *QUICK, "--out", tmp_path / "anew")
    assert "0.png" not in set(pd.read_csv(tmp_path / "anew" / "samples.csv")["id"])
    command(*words, tmp_path / "anew")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--recipe", "no-change"], "makes its own placebos"),
        (["--recipe", "hair-length"], "tint"),
        (["--values", "red=blue"], "--values"),
        (["--text-guidance", 3], "has no text_guidance"),
    ],
)
def test_what_it_cannot_do_is_refused(more, message, editor, tinted, tmp_path, command):
    assert message in command.error("edit", *data(tinted), "--editor", editor, "--out", tmp_path, *more)


def test_bad_input_to_a_fit_is_refused(editor, tinted, tmp_path, command):
    words = "fit-editor", *data(tinted), *QUICK, "--out", tmp_path
    assert "No training image" in command.error(*words, "--region", "face")
    assert "cannot keep tint" in command.error(*words, "--keep", "tint")
    (tmp_path / "samples.csv").write_text("mine")
    assert "samples.csv" in command.error(*words)
    newer = shutil.copytree(editor, tmp_path / "newer")
    (newer / "editor.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade cfvision" in command.error("edit", *data(tinted), "--editor", newer, "--out", tmp_path / "pairs")


def test_each_edit_is_set_beside_a_member_of_another_group_with_its_kept_labels():
    labels = np.random.default_rng(0).integers([3, 2], size=(400, 2))
    box, read = (
        (slice(None), slice(None)),
        lambda rows: np.broadcast_to(rows[:, None, None, None], (len(rows), 1, 1, 3)),
    )
    batch = MatchedBatches(read, np.arange(100, 400), labels, box, 50, False, 0)[7]
    (sources, members), rows = batch.labels.chunk(2), batch.pixels[:, 0, 0, 0]
    assert (sources[:, 0] != members[:, 0]).all() and (sources[:, 1] == members[:, 1]).all()
    assert rows.min() >= 100 and labels[rows].tolist() == batch.labels.tolist()


def test_typicality_by_hand():
    logits, groups = torch.tensor([[3.0, 0], [1, 0], [0, 5], [0, 9]]), torch.tensor([0, 0, 1, 0])
    assert typicality(logits, groups, 1).tolist() == pytest.approx([2.5 / 1.5, 1.5 / 1.5, 1, 0.5 / 1.5])
    assert typicality(logits, groups, 0).tolist() == [1, 1, 1, 1]
