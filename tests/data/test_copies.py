import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cfvision.data.inputs import cache
from cfvision.data.inputs.copies import require_held_out, sample_record
from cfvision.data.inputs.sources import Files
from cfvision.data.survey import check_images, near_copies
from cfvision.errors import UserError

TINY = "--backbone", "small-cnn", "--backbone.widths", "[4]", "--image-size", 16, "--epochs", 1, "--machine.workers", 0


@pytest.fixture
def table(tmp_path, photo):
    for number in range(40):
        photo(number, tmp_path / "a" / f"{number}.png")
    numbers = np.arange(40)
    return pd.DataFrame({"image": [f"a/{n}.png" for n in numbers], "target": numbers % 2, "group": numbers // 2 % 2})


def saved(table, path):
    table.to_csv(path, index=False)
    return path


def test_copies_under_other_names_are_drawn_into_one_split(tmp_path, table, load):
    (tmp_path / "b").symlink_to(tmp_path / "a")
    twice = pd.concat([table, table.assign(image="b" + table["image"].str[1:], target=1 - table["target"])])
    manifest = load("custom", saved(twice, tmp_path / "labels.csv"))
    assert manifest.frame["split"][:40].tolist() == manifest.frame["split"][40:].tolist()
    assert len(manifest.rows("test")) == 16 and len(set(manifest.people)) == 40


def test_of_copies_in_given_splits_the_test_one_stays(tmp_path, table, load, photo):
    for number, original in (0, 39), (1, 39), (2, 31), (30, 38):
        photo(original, tmp_path / "a" / f"{number}.png")
    table["split"] = np.repeat(["train", "val", "test"], [30, 5, 5])
    manifest = load("custom", saved(table, tmp_path / "labels.csv"))
    assert set(table["image"]) - set(manifest.frame["id"]) == {f"a/{number}.png" for number in (0, 1, 2, 30)}
    assert manifest.notes[0].startswith("left out: 4 images that are copies")


@pytest.mark.slow
def test_a_teacher_is_checked_by_content_and_a_run_reopens_as_it_was(tmp_path, table, command):
    def train(name, rows, *words, run=command):
        root = saved(rows, tmp_path / f"{name}.csv")
        return run("train", "--data", "custom", "--root", root, *TINY, "--out", tmp_path / name, *words)

    table["split"] = np.repeat(["train", "val", "test"], [24, 8, 8])
    train("teacher", table)
    student = "--method", "kd", "--teacher", tmp_path / "teacher"
    renamed = table.assign(id=range(40))
    assert "8 of this data's test" in train(
        "s", renamed.assign(split=table["split"][::-1].values), *student, run=command.error
    )
    swapped = renamed.assign(split=np.repeat(["val", "train", "test"], [8, 24, 8]))
    assert "8 of this data's validation" in train("s", swapped, *student, run=command.error)
    assert "DEO" in train("s", renamed, *student)

    predictions, labels = tmp_path / "s" / "predictions.csv", tmp_path / "teacher.csv"
    before = labels.read_text()
    assert "did not write" in command.error("predict", tmp_path / "s", tmp_path / "a", "--out", labels)
    for run in "s", "teacher":
        command("predict", tmp_path / run, labels, "--out", tmp_path / "out.csv")
    assert labels.read_text() == before and len(pd.read_csv(tmp_path / "out.csv")) == 40
    predictions.write_text("".join(predictions.read_text().splitlines(keepends=True)[:4]))
    assert "has 3 rows, and the run predicted 8" in command.error("audit", tmp_path / "s")


@pytest.mark.slow
def test_a_teacher_with_a_root_of_its_own_learns_from_that(tmp_path, table, command):
    table["split"] = np.repeat(["train", "val", "test"] * 2, [12, 4, 4] * 2)
    ours, theirs = saved(table[:20], tmp_path / "ours.csv"), saved(table[20:], tmp_path / "theirs.csv")
    words = "--data", "custom", "--root", ours, *TINY, "--method", "kd", "--teacher.settings.root", theirs
    command("train", *words, "--out", tmp_path / "run")
    assert set(pd.read_csv(tmp_path / "run" / "teacher" / "samples.csv")["id"]) == set(table["image"][20:])


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.write_text(path.name)
    first, read, original = cache.file_hashes(list(map(str, paths))), [], Path.read_bytes
    paths[1].write_text("c")
    os.utime(paths[1], (0, 0))
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or original(path))
    assert cache.file_hashes(list(map(str, paths))) == [first[0], hashlib.sha256(b"c").hexdigest()]
    assert [path for path in read if path in paths] == paths[1:]


def test_resized_and_recompressed_copies_are_found_across_splits_only(tmp_path, photo):
    paths = [tmp_path / f"{number}.jpg" for number in range(200)]
    for number, path in enumerate(paths):
        photo(number, path, 96)
    for copy, original, side, quality in (190, 3, 48, 90), (191, 4, 96, 30), (192, 5, 150, 60), (6, 7, 96, 60):
        photo(original, None, 96).resize((side, side)).save(paths[copy], quality=quality)
    assert near_copies(Files(paths), np.repeat(["train", "test"], [150, 50])) == [(3, 190), (4, 191), (5, 192)]


def test_the_data_command_reports_what_to_look_at(tmp_path, table, photo, command):
    photo(0).resize((32, 32)).save(tmp_path / "a" / "39.png")
    (tmp_path / "a" / "5.png").unlink()
    root = saved(table.assign(split=np.repeat(["train", "val", "test"], [24, 8, 8]), age=1), tmp_path / "labels.csv")
    text = command("data", "custom", "--root", root, "--sheet", tmp_path / "sheet.png")
    expected = "a/0.png (train) and a/39.png (test)", "1 images are missing", "8 cells have under", "Other columns: age"
    assert all(line in text for line in expected) and (tmp_path / "sheet.png").stat().st_size
    assert "did not write" in command.error("data", "custom", "--root", root, "--sheet", tmp_path / "a" / "1.png")


def test_an_image_saved_again_in_other_bytes_is_a_copy(tmp_path, table, load, photo):
    for number in range(40):
        photo(number, tmp_path / "b" / f"{number}.bmp")
    again = table.assign(image=[f"b/{number}.bmp" for number in range(40)])
    manifest = load("custom", saved(pd.concat([table, again]), tmp_path / "labels.csv"))
    assert manifest.frame["split"][:40].tolist() == manifest.frame["split"][40:].tolist()
    assert len(check_images(manifest, near=False)["copies"]) == 40
    teacher = load("custom", saved(table, tmp_path / "teacher.csv"))
    student = load("custom", saved(again.assign(split=["train", "val", "test", "test"] * 10), tmp_path / "student.csv"))
    with pytest.raises(UserError, match="test samples"):
        require_held_out("The teacher", sample_record(teacher), sample_record(student), ["test"])


def test_a_run_stores_its_reading_and_opens_beside_columns_added_later(tmp_path, table, command):
    table = table.assign(patient=table.index // 2)
    root = saved(table, tmp_path / "labels.csv")
    command("train", "--data", "custom", "--root", root, *TINY, "--out", tmp_path / "run")
    record = pd.read_csv(tmp_path / "run" / "samples.csv")
    assert record[["target", "group", "identity"]].to_numpy().tolist() == table.iloc[:, 1:].to_numpy().tolist()
    saved(table.assign(test=[0, 1] * 20, lesion=[*"abcd"] * 10), root)
    assert command.json("audit", tmp_path / "run", "--group", "lesion")["people"] == 4
    saved(table.assign(lesion="a", target=1 - table["target"]), root)
    assert "labels" in command.error("audit", tmp_path / "run", "--group", "lesion")
