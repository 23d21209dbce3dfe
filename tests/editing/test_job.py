"""The job's care for failures, with a stand-in editor that fails on request."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from rich.progress import Progress

from cfvision.data import sheets
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.folder import PairFolder
from cfvision.editing import preview
from cfvision.editing.compute import Compute, Shard
from cfvision.editing.job import Meter, edit_pairs
from cfvision.editing.plan import make_plan
from cfvision.editing.store import PairWriter
from cfvision.errors import UserError


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pairs"


@pytest.fixture
def job(manifest, negative, out):
    def run(shard=None, changes=None, data=manifest, **compute):
        return edit_pairs(data, negative.recipe.model_copy(update=changes), out, Compute("cpu", **compute), shard)

    return run


def assert_each_edit_is_its_own_negative(out, count=12):
    table = PairFolder.open(out).usable
    assert len(table) == count
    for row in table.itertuples():
        assert np.array_equal(255 - np.asarray(Image.open(out / row.factual)), Image.open(out / row.edited))


@pytest.mark.slow
def test_batches_shrink_until_they_fit(job, negative, out):
    def limit(call, images, blocked):
        if len(images) > 3:
            raise torch.OutOfMemoryError

    negative.hook = limit
    job(batch_size=12)
    assert [len(call.requests) for call in negative.calls] == [12, 6, 3, 3, 3, 3, 3]
    assert_each_edit_is_its_own_negative(out)


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [(torch.OutOfMemoryError(), UserError, "single image"), (RuntimeError("a bug"), RuntimeError, "a bug")],
)
@pytest.mark.slow
def test_errors_that_no_smaller_batch_mends_stop_the_job(job, negative, out, error, raised, message):
    def fail(call, images, blocked):
        if len(negative.calls) > 1:
            raise error

    negative.hook = fail
    with pytest.raises(raised, match=message):
        job(batch_size=2)
    with pytest.raises(UserError, match="unfinished"):
        PairFolder.open(out)
    negative.hook = lambda *_: None
    assert job().made == 10


def test_losses_leave_no_image_and_are_counted_by_group(job, negative, manifest, photos, out):
    seeds = make_plan(manifest, negative.recipe)["seed"].tolist()

    def spoil(call, images, blocked):
        for position, request in enumerate(call.requests):
            number = seeds.index(request.seed)
            blocked[position] = number in (0, 2)
            if number == 1 or (number == 3 and call.dtype == torch.float16):
                images[position, 0, 0, 0] = torch.inf
            if number == 4:
                images[position] = 0

    negative.hook = spoil
    (photos / "09.jpg").write_bytes(b"not an image")
    report = job(batch_size=4, precision="float16")
    assert " ".join(report.table["status"]) == "blocked failed blocked ok failed ok ok ok ok failed ok ok"
    assert report.table["precision"][[3, 5]].tolist() == ["float32", "float16"]
    assert report.losses()[["split", "group", "blocked_rate", "failed_rate"]].values.tolist() == [
        ["test", "Female", 0, 0],
        ["test", "Male", 0, 0.5],
        ["train", "Female", 0.5, 0.25],
        ["train", "Male", 0, 0.25],
    ]
    assert_each_edit_is_its_own_negative(out, 7)
    assert len(list(out.rglob("*.png"))) == 14
    assert attach_pairs(manifest, [out]).twins["cf"].rows.tolist() == [3, 5, 6, 7, 8, 10, 11]

    shutil.copy(photos / "00.jpg", photos / "09.jpg")
    mended = job(precision="float16")
    assert (mended.made, mended.table["status"][9]) == (1, "ok")


def test_a_rerun_remakes_only_what_is_missing_or_damaged(job, negative, out):
    table = job().table
    negative.calls.clear()
    assert (job().made, negative.calls) == (0, [])
    (out / table["edited"][0]).unlink()
    (out / table["factual"][5]).write_bytes(b"cut short")
    assert job().made == 2
    shutil.rmtree(out / "journal")
    assert job().made == 0
    assert_each_edit_is_its_own_negative(out)


def test_a_torn_journal_line_costs_one_edit(job, out):
    job(Shard(0, 2))
    [journal] = out.glob("journal/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-20])
    assert job().made == 7
    assert_each_edit_is_its_own_negative(out)


def test_a_full_disk_stops_the_job_early(job, negative, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(PairWriter, "add", full)
    with pytest.raises(OSError, match="No space"):
        job()
    assert len(negative.calls) == 2


def test_other_settings_are_refused_and_change_nothing(job, manifest, negative, out, tmp_path):
    job()
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    other_prompts = [rule.model_copy(update={"prompt": "other"}) for rule in negative.recipe.edits]
    moved = shutil.copytree(negative.recipe.editor, tmp_path / "moved")
    assert job(changes={"editor": str(moved)}, batch_size=7).made == 0
    (moved / "model_index.json").write_text("{ }")
    for arguments, message in [
        ({"changes": {"steps": 9}}, "steps was 50, now 9"),
        ({"changes": {"seed": 1}}, "seed was 0, now 1"),
        ({"changes": {"edits": other_prompts}}, "other"),
        ({"changes": {"editor": str(moved)}}, "revision was"),
        ({"precision": "bfloat16"}, "precision was float32"),
        ({"data": replace(manifest, frame=manifest.frame.assign(split="test"))}, "images or labels differ"),
    ]:
        with pytest.raises(UserError, match=message):
            job(**arguments)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("name", "text", "message"), [("pairs.csv", "id\n", "already holds"), ("pairs.json", '{"format": 99}', "Upgrade")]
)
def test_foreign_and_newer_folders_are_left_alone(job, out, name, text, message):
    out.mkdir()
    (out / name).write_text(text)
    with pytest.raises(UserError, match=message):
        job()
    assert [path.name for path in out.iterdir()] == [name]


def test_shards_run_side_by_side(job, negative, out):
    together = threading.Barrier(3, timeout=60)
    negative.hook = lambda *_: together.wait()
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(job, [Shard(index, 3) for index in range(3)]))
    assert [report.made for report in reports] == [4, 4, 4]
    assert_each_edit_is_its_own_negative(out)


@pytest.mark.parametrize("second", [Shard(0, 2), Shard(1, 3), Shard()])
def test_overlapping_shards_cannot_run_at_once(job, negative, second):
    def start_another(*_):
        negative.hook = lambda *_: None
        with pytest.raises(UserError, match="Another process is editing shard 0-of-2"):
            job(second)

    negative.hook = start_another
    assert job(Shard(0, 2)).made == len(negative.calls) == 6


def test_the_forecast_comes_after_two_steps(monkeypatch, caplog):
    clock = iter([0, 100, 103, 247])
    monkeypatch.setattr("cfvision.editing.job.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with caplog.at_level("INFO", "cfvision"):
        counter = Meter(Progress(disable=True), total=8000, steps=50, batch_size=4)
        counter.step()
        counter.step()
        assert "about 3.5 days" in caplog.text  # 2,000 batches of 50 steps of 3 s.
        counter.advance(["ok", "ok", "blocked", "ok"])
    assert "4 of 8,000 edited (0 declined, 1 blocked, 0 failed). About 3.5 days left" in caplog.text


def test_a_preview_is_one_sheet_and_fixes_no_setting(job, manifest, negative, out):
    def block_the_strongest(call, images, blocked):
        blocked[0] = call.guidance.text == 10

    negative.hook = block_the_strongest
    training_seeds = set(make_plan(manifest, negative.recipe).query("split == 'train'")["seed"])
    sheet = Image.open(preview.preview(manifest, negative.recipe, out, 2, Compute("cpu", batch_size=2)))
    assert [path.name for path in out.glob("[!.]*")] == ["preview.png"]
    tried = [(call.guidance.text, round(call.guidance.image, 1)) for call in negative.calls]
    assert tried == [(text, image) for text in (5, 7.5, 10) for image in (1.6, 2, 2.4)]  # As in training.
    assert all(request.seed in training_seeds for request in negative.calls[0].requests)
    assert len({request.prompt for request in negative.calls[0].requests}) == 2
    step, top = preview.TILE + sheets.GAP, sheets.GAP + 2 * sheets.LINE
    original, edited, blocked = (np.array(sheet.getpixel((column * step + 20, top + 20))) for column in (0, 1, 9))
    assert np.abs(255 - original - edited).max() <= 2
    assert blocked.tolist() == [211] * 3
    assert job(changes={"steps": 9}).complete


def test_a_preview_replaces_only_a_preview_as_it_was_written(manifest, negative, out):
    def make(count):
        return preview.preview(manifest, negative.recipe, out, count, Compute("cpu"))

    height, path = Image.open(make(1)).height, make(2)
    assert Image.open(path).height > height
    annotated = Image.open(path)
    annotated.putpixel((0, 0), (255, 0, 0))
    calls = len(negative.calls)
    for write in lambda: annotated.save(path), lambda: path.write_text("x"):
        write()
        before = path.read_bytes()
        with pytest.raises(UserError, match="would overwrite"):
            make(1)
        assert (path.read_bytes(), len(negative.calls)) == (before, calls)


def test_the_notes_on_the_data_reach_the_datasheet(job, manifest, out, tmp_path, command):
    job(data=replace(manifest, notes=("a subset", "injected attributes")))
    (tmp_path / "votes.csv").write_text("id,reviewer,verdict\n" + "".join(f"00.jpg,{name},correct\n" for name in "abc"))
    command("review", "import", out, tmp_path / "votes.csv")
    command("review", "export", out, "--out", tmp_path / "export")
    assert "a subset; injected attributes" in (tmp_path / "export" / "DATASHEET.md").read_text(encoding="utf-8")


def test_a_job_carries_on_in_the_precision_that_it_began_with(job):
    job(precision="float16")
    assert job().made == 0


def test_pairs_of_other_samples_with_the_same_ids_are_refused(job, manifest, out):
    job()
    other = replace(manifest, frame=manifest.frame.assign(group=[1, 0] + [0, 1] * 5))
    with pytest.raises(UserError, match=r"2 pairs .* another sex .*: 00\.jpg, 01\.jpg"):
        attach_pairs(other, [out])
