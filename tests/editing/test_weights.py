"""Which of an editor's files are downloaded, count as cached, and are hashed."""

import json
import os
import shlex
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub.utils import filter_repo_objects

from cfvision.editing import weights
from cfvision.editing.weights import PUBLISHED_EDITOR, Weights, cached_pipeline, find_weights, incomplete, variant
from cfvision.errors import UserError

COMMIT = "a" * 40
INDEX = {
    "_class_name": "StableDiffusionInstructPix2PixPipeline",
    "unet": ["diffusers", "UNet2DConditionModel"],
    "tokenizer": ["transformers", "CLIPTokenizer"],
    "image_encoder": [None, None],
    "requires_safety_checker": False,
}
SMALL = ["model_index.json", "unet/config.json", "tokenizer/vocab.json", "tokenizer/merges.txt"]
HALF = "unet/diffusion_pytorch_model.fp16.safetensors"
OTHERS = [f"unet/diffusion_pytorch_model.{end}" for end in ("safetensors", "bin", "fp16.bin")]
REPOSITORY = [*SMALL, HALF, *OTHERS, "instruct-pix2pix-00-22000.safetensors", "instruct-pix2pix-00-22000.ckpt"]


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(INDEX))
    return folder


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The published editor's place in an empty cache, with the hub out of reach."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return tmp_path / "models--timbrooks--instruct-pix2pix" / "snapshots" / COMMIT


def test_the_manuals_line_is_the_errors_and_takes_only_the_float16_files(snapshot):
    with pytest.raises(UserError) as error:
        find_weights(PUBLISHED_EDITOR)
    line = str(error.value).split("`")[1]
    assert line in (Path(__file__).parents[2] / "docs/reference/editing.md").read_text("utf-8")
    words = shlex.split(line)
    patterns = [after for before, after in pairwise(words) if before == "--include"]
    assert list(filter_repo_objects(REPOSITORY, allow_patterns=patterns)) == [*SMALL, HALF]


@pytest.mark.parametrize("lost", [*SMALL, HALF])
def test_a_download_that_lacks_any_file_is_not_cached(snapshot, monkeypatch, lost):
    tree = [SimpleNamespace(path=name) for name in REPOSITORY]
    monkeypatch.setattr("huggingface_hub.get_cached_repo_tree", lambda *_, **__: tree)
    assert cached_pipeline(PUBLISHED_EDITOR, COMMIT) is None
    write(snapshot, {*SMALL, HALF} - {lost})
    assert cached_pipeline(PUBLISHED_EDITOR, COMMIT) is None
    assert write(snapshot, [lost]) == cached_pipeline(PUBLISHED_EDITOR, COMMIT)


@pytest.mark.slow
def test_offline_the_index_alone_is_named_and_float32_files_in_the_cache_still_serve(snapshot):
    write(snapshot, SMALL[:1])
    with pytest.raises(UserError, match="weights are missing"):
        Weights(PUBLISHED_EDITOR, COMMIT, local=False).folder()
    assert write(snapshot, [*SMALL, OTHERS[0]]) == Weights(PUBLISHED_EDITOR, COMMIT, local=False).folder()


@pytest.mark.slow
@pytest.mark.parametrize(("repository", "wanted"), [(REPOSITORY, HALF), ([*SMALL, *OTHERS[:2]], OTHERS[0])])
def test_diffusers_downloads_one_copy_of_each_model(snapshot, monkeypatch, repository, wanted):
    def download(*_, allow_patterns, ignore_patterns, **__):
        chosen = filter_repo_objects(repository, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns)
        return write(snapshot, chosen)

    listing = SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in repository])
    hub = "diffusers.pipelines.pipeline_utils"
    monkeypatch.setattr(f"{hub}.model_info", lambda *_, **__: listing)
    monkeypatch.setattr(f"{hub}.hf_hub_download", lambda *_, **__: write(snapshot, SMALL[:1]) / SMALL[0])
    monkeypatch.setattr(f"{hub}.snapshot_download", download)
    folder = Weights(PUBLISHED_EDITOR, COMMIT, local=False).folder()
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")} == {*SMALL, wanted}


def test_plain_weights_come_first_and_shards_count_only_when_all_are_there(tmp_path):
    shards = [f"unet/model.fp16-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert incomplete(write(tmp_path, [*SMALL, shards[0], "unet/model.safetensors.index.fp16.json"])) == ["unet"]
    assert (incomplete(write(tmp_path, shards)), variant(tmp_path)) == ([], "fp16")
    assert variant(write(tmp_path, OTHERS[:1])) is None


def test_a_folder_is_read_once_until_a_file_changes(tmp_path, monkeypatch):
    folder, read, file_hash = write(tmp_path / "editor", [*SMALL, HALF]), [], weights.file_hash
    monkeypatch.setattr(weights, "file_hash", lambda path: read.append(path) or file_hash(path))
    first = find_weights(str(folder)).revision
    assert (find_weights(str(folder)).revision, len(read)) == (first, 5)
    with monkeypatch.context() as patch:
        patch.setenv("CFVISION_CACHE", str(folder / HALF / "no-folder"))
        assert find_weights(str(folder)).revision == first
    later = (folder / HALF).stat().st_mtime + 1
    (folder / HALF).write_text(json.dumps(INDEX).upper())
    os.utime(folder / HALF, (later, later))
    assert find_weights(str(folder)).revision != first
