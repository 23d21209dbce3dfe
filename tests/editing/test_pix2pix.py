"""The whole command, with a tiny pipeline of the real classes."""

import hashlib
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline, EulerAncestralDiscreteScheduler, StableDiffusionInstructPix2PixPipeline
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from transformers import CLIPTextModel

from cfvision.editing.untrained import save_untrained

pytestmark = pytest.mark.slow

KILL_AT_THE_FIFTH_EDIT = """
import os, signal, sys
from cfvision.cli import main
from cfvision.editing import store

hashes, file_hash = [], store.file_hash
def hash_or_die(path):
    hashes.append(path)
    if len(hashes) == 10:
        os.kill(os.getpid(), signal.SIGKILL)
    return file_hash(path)
store.file_hash = hash_or_die
main(sys.argv[1:])
"""


def pixels(path):
    return np.asarray(Image.open(path), int)


def content(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and "journal" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in files}


def change_weights(tiny, copy, file, change):
    if not copy.exists():
        shutil.copytree(tiny, copy)
    save_file(change(load_file(tiny / file)), copy / file, metadata={"format": "pt"})


def test_edits_equal_the_stock_pipelines(edit, tiny, tmp_path):
    table = edit(tmp_path / "single", "--steps", 3)
    edit(tmp_path / "batched", "--steps", 3, "--batch-size", 5)
    stock = StableDiffusionInstructPix2PixPipeline.from_pretrained(tiny)
    stock.scheduler = EulerAncestralDiscreteScheduler.from_config(stock.scheduler.config)
    prompts = {"Female": "turn the woman into a man", "Male": "turn the man into a woman"}
    assert table["status"].tolist() == ["ok"] * 12
    for row in table.itertuples():
        original = ImageOps.fit(Image.open(row.source), (32, 32), Image.Resampling.LANCZOS)

        def stock_edit(prompt, row=row, original=original):
            settings = {"guidance_scale": 7.5, "image_guidance_scale": 2.0 if row.split == "train" else 1.8}
            generator = torch.Generator().manual_seed(int(row.seed))
            return np.asarray(stock(prompt, original, 3, generator=generator, **settings).images[0])

        expected = stock_edit(prompts[row.group])
        assert np.array_equal(pixels(tmp_path / "single" / row.edited), expected)
        assert np.abs(pixels(tmp_path / "batched" / row.edited) - expected).max() <= 1
        assert np.array_equal(pixels(tmp_path / "single" / row.factual), original)
    assert np.abs(pixels(tmp_path / "single" / row.edited) - stock_edit(prompts["Female"])).max() > 1


def test_both_sides_are_encoded_alike_and_recorded(edit, tmp_path):
    out = tmp_path / "pairs"
    table = edit(out, "--split", "test")
    info = json.loads((out / "pairs.json").read_text())
    assert [info[name] for name in ("format", "role", "attribute", "data")] == [2, "cf", "sex", "custom"]
    assert table["id"].tolist() == ["08.jpg", "09.jpg", "10.jpg", "11.jpg"]
    for row in table.itertuples():
        sides = [Image.open(out / name) for name in (row.factual, row.edited)]
        assert [(side.format, side.mode, side.size, side.info) for side in sides] == [("PNG", "RGB", (32, 32), {})] * 2
        assert row.hash == hashlib.sha256((out / row.edited).read_bytes()).hexdigest()
        assert (row.size, row.steps, row.text_guidance, row.image_guidance) == ("32", "2", "7.5", "1.8")
        assert row.revision == info["revision"] != ""


@pytest.mark.parametrize("batch_size", [1, 4])
def test_shards_give_the_files_of_one_run(edit, tmp_path, batch_size):
    edit(tmp_path / "whole", "--batch-size", batch_size)
    assert edit(tmp_path / "parts", "--batch-size", batch_size, "--shard", "1/2") is None
    edit(tmp_path / "parts", "--batch-size", batch_size, "--shard", "0/2")
    assert content(tmp_path / "parts") == content(tmp_path / "whole")


def test_a_killed_job_resumes_to_the_files_of_one_run(edit, edit_words, tmp_path, capsys):
    out = tmp_path / "killed"
    killed = subprocess.run([sys.executable, "-c", KILL_AT_THE_FIFTH_EDIT, *edit_words(out, "--batch-size", 3)])
    assert killed.returncode == -signal.SIGKILL
    assert list(out.rglob(".partial-*")) and not (out / "pairs.csv").exists()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("edited/*/[!.]*")}
    edit(out, "--batch-size", 3, "--json")
    assert (len(finished), json.loads(capsys.readouterr().out)["made"]) == (4, 8)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    edit(tmp_path / "whole", "--batch-size", 3)
    assert content(out) == content(tmp_path / "whole")


def test_each_prompt_is_encoded_once(edit, tmp_path, monkeypatch):
    calls, forward = [], CLIPTextModel.forward
    monkeypatch.setattr(CLIPTextModel, "forward", lambda *args, **kwargs: calls.append(1) or forward(*args, **kwargs))
    edit(tmp_path / "pairs")
    assert len(calls) == 3  # Two prompts and the empty one, for twelve images.


def test_the_real_safety_checker_blocks_without_black_images(edit, tiny, tmp_path, capsys):
    strict = tmp_path / "strict"
    thresholds = {"concept_embeds_weights": -torch.ones(17)}
    change_weights(tiny, strict, "safety_checker/model.safetensors", lambda weights: weights | thresholds)
    table = edit(tmp_path / "blocked", "--editor", strict, "--split", "test", "--batch-size", 2)
    assert table[["status", "edited"]].values.tolist() == [["blocked", ""]] * 4
    assert not list((tmp_path / "blocked").rglob("*.png"))
    assert capsys.readouterr().out.count("2 (100.0%)") == 2
    table = edit(tmp_path / "unchecked", "--editor", strict, "--split", "test", "--no-safety-checker")
    assert set(table["status"]) == {"ok"}


def test_a_real_overflow_in_float16_is_retried_in_float32(edit, tiny, tmp_path):
    def enlarge(weights):
        return weights | {"decoder.conv_in.weight": weights["decoder.conv_in.weight"] * 1e5}

    change_weights(tiny, tmp_path / "large", "vae/diffusion_pytorch_model.safetensors", enlarge)
    options = ("--editor", tmp_path / "large", "--limit", 2)
    retried = edit(tmp_path / "retried", *options, "--precision", "float16")
    assert retried["hash"].tolist() == edit(tmp_path / "exact", *options)["hash"].tolist()
    assert retried[["status", "precision"]].values.tolist() == [["ok", "float32"]] * 2
    assert set(edit(tmp_path / "half", "--limit", 2, "--precision", "float16")["precision"]) == {"float16"}


def test_files_as_saved_in_early_2023_give_the_same_edits(edit, tiny, tmp_path):
    """The published model is of that time: nested names for CLIP's weights, and older tokenizer and processor files."""
    from cfvision.editing.pix2pix import InstructPix2Pix
    from cfvision.editing.recipe import load_recipe

    def nest(prefix, outer=""):
        def rename(name):
            inner = name.removeprefix(outer).removeprefix(prefix)
            return outer + prefix + inner if name.startswith(outer) else name

        return lambda weights: {rename(name): value for name, value in weights.items()}

    old = tmp_path / "old"
    change_weights(tiny, old, "text_encoder/model.safetensors", nest("text_model."))
    change_weights(tiny, old, "safety_checker/model.safetensors", nest("vision_model.", "vision_model."))
    vocabulary = json.loads((old / "tokenizer/tokenizer.json").read_text())["model"]["vocab"]
    (old / "tokenizer/tokenizer.json").unlink()
    (old / "tokenizer/vocab.json").write_text(json.dumps(vocabulary))
    (old / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    processor = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 32, "crop_size": 32}
    (old / "feature_extractor/preprocessor_config.json").write_text(json.dumps(processor))
    index = json.loads((old / "model_index.json").read_text())
    del index["image_encoder"]
    index["feature_extractor"] = ["transformers", "CLIPFeatureExtractor"]
    (old / "model_index.json").write_text(json.dumps(index))

    hashes = [edit(tmp_path / f"of-{path.name}", "--editor", path, "--limit", 2)["hash"] for path in (tiny, old)]
    assert hashes[0].equals(hashes[1])
    editors = [InstructPix2Pix(path, load_recipe(), torch.device("cpu"), torch.float32) for path in (tiny, old)]
    torch.testing.assert_close(*(editor.pipeline.safety_checker.state_dict() for editor in editors))


def test_a_folder_of_float16_files_alone_gives_the_same_float16_edits(edit, tiny, tmp_path):
    half = save_untrained(tmp_path / "half", half=True)
    assert all(".fp16." in path.name for path in half.rglob("*.safetensors"))
    options = "--limit", 2, "--precision", "float16"
    hashes = [edit(tmp_path / f"of-{path.name}", "--editor", path, *options)["hash"] for path in (tiny, half)]
    assert hashes[0].equals(hashes[1])
    assert set(edit(tmp_path / "on-a-cpu", "--editor", half, "--limit", 2)["status"]) == {"ok"}


def test_a_hub_id_keeps_its_commit_when_resumed(edit, tiny, tmp_path, monkeypatch):
    latest = ["a" * 40]
    downloads = []

    def fetch_index(name, file, revision):
        return str(tmp_path / "snapshots" / (revision or latest[0]) / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch_index)
    monkeypatch.setattr(DiffusionPipeline, "download", lambda name, revision, **_: downloads.append(revision) or tiny)
    options = ("--editor", "someone/editor", "--limit", 2)
    edit(tmp_path / "pairs", *options, "--shard", "0/2")
    latest[0] = "b" * 40
    table = edit(tmp_path / "pairs", *options, "--shard", "1/2")
    assert table["revision"].tolist() == downloads == ["a" * 40] * 2


def test_missing_weights_are_named_before_anything_is_written(command, edit_words, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    assert "hf download timbrooks/instruct-pix2pix --include" in command.error(
        *edit_words(tmp_path / "pairs", "--editor", "timbrooks/instruct-pix2pix")
    )
    assert not (tmp_path / "pairs").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--editor", "./nowhere"], "neither a folder nor a hub id"),
        (["--shard", "2/2"], "count from 0"),
        (["--shard", "two"], "I/N"),
        (["--batch-size", "0"], "from 1 to"),
        (["--device", "abacus"], "not available"),
        (["--split", "dev"], "'train', 'val', 'test' or 'all'"),
        (["--preview", "0"], "from 1 to"),
        (["--prompt", "female", "male", "a b " * 50, "--prompt", "male", "female", "b"], "Shorten it"),
    ],
)
def test_bad_options_leave_no_folder(command, edit_words, tmp_path, options, message):
    assert message in command.error(*edit_words(tmp_path / "pairs", *options))
    assert not (tmp_path / "pairs").exists()


def test_an_editor_with_a_missing_file_is_one_error(command, edit_words, tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "cut")
    (tmp_path / "cut/unet/diffusion_pytorch_model.safetensors").unlink()
    assert "Cannot load" in command.error(*edit_words(tmp_path / "pairs", "--editor", tmp_path / "cut"))


def test_prompts_on_the_command_line_and_a_no_change_twin(edit, tmp_path):
    prompts = ("--prompt", "off", "on", "add glasses", "--prompt", "on", "off", "=remove the glasses")
    table = edit(tmp_path / "g", "--role", "g", "--attribute", "glasses", *prompts, "--limit", 5, "--seed", 3)
    assert {row.id: row.value for row in table.itertuples()} == {
        name: "off" if int(name[:2]) % 3 else "on" for name in table["id"]
    }
    assert "'=remove the glasses" in set(table["prompt"])  # A spreadsheet must not run it.
    unchanged = edit(tmp_path / "noop", "--recipe", "no-change", "--like", tmp_path / "g")
    assert unchanged[["id", "factual_hash"]].equals(table[["id", "factual_hash"]])
    info = json.loads((tmp_path / "noop/pairs.json").read_text())
    assert (info["role"], info["attribute"]) == ("noop", None)
