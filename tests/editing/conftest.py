import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cfvision.cli import main
from cfvision.data.loading import data_preset, load_manifest
from cfvision.editing.editor import Editor
from cfvision.editing.recipe import load_recipe


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    from cfvision.editing.untrained import save_untrained

    return save_untrained(tmp_path_factory.mktemp("editor"))


@pytest.fixture
def encoder_folder(tmp_path):
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8)
    config.initializer_range = 0.5
    Dinov2Model(config).save_pretrained(tmp_path / "encoder")
    BitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


@pytest.fixture
def photos(tmp_path):
    """Twelve JPEG files of two shapes: eight to train on and four to test, balanced over sex × smiling."""
    root = tmp_path / "photos"
    root.mkdir()
    random = np.random.default_rng(0)
    for number in range(12):
        pixels = random.integers(0, 256, (44, 36, 3) if number % 3 else (40, 60, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(root / f"{number:02}.jpg", icc_profile=b"a profile")
    table = {
        "image": [f"{number:02}.jpg" for number in range(12)],
        "split": ["train"] * 8 + ["test"] * 4,
        "sex": ["Female", "Male"] * 6,
        "smiling": ["no", "no", "yes", "yes"] * 3,
        "glasses": ["off", "on", "on"] * 4,
    }
    pd.DataFrame(table).to_csv(root / "labels.csv", index=False)
    return root


@pytest.fixture
def manifest(photos):
    return load_manifest(data_preset("custom") | {"target": "smiling", "group": "sex"}, photos)


@pytest.fixture
def edit_words(photos, tiny):
    """The words of `cfvision edit` on the photos, with the tiny pipeline."""

    def words(out, *more):
        data = ["--data", "custom", "--root", photos, "--target", "smiling", "--group", "sex"]
        usual = {"--editor": tiny, "--size": 32, "--steps": 2, "--device": "cpu"}
        settings = [word for option in usual.items() if option[0] not in more for word in option]
        return [str(word) for word in ["edit", *data, *settings, "--out", out, *more]]

    return words


@pytest.fixture
def edit(edit_words):
    """Run `cfvision edit`, and return `pairs.csv` if there is one."""

    def run(out, *more):
        assert main(edit_words(out, *more)) == 0
        if (out / "pairs.csv").exists():
            return pd.read_csv(out / "pairs.csv", dtype=str, keep_default_na=False)
        return None

    return run


@pytest.fixture
def negative(monkeypatch, tmp_path):
    """A second editor, which inverts each image. A test sets `hook` to spoil its output, and reads `calls`."""

    class Negative(Editor):
        def __init__(self, folder, recipe, device, dtype):
            self.dtype = dtype

        def edit(self, requests, guidance, on_step):
            state.calls.append(SimpleNamespace(requests=requests, guidance=guidance, dtype=self.dtype))
            pixels = torch.tensor(np.stack([request.image for request in requests]))
            images, blocked = 1 - pixels.permute(0, 3, 1, 2) / 255, [False] * len(requests)
            state.hook(state.calls[-1], images, blocked)
            for _ in range(2):
                on_step()
            return images, blocked

    folder = tmp_path / "negative"
    folder.mkdir()
    (folder / "model_index.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "negative", SimpleNamespace(Negative=Negative))
    recipe = load_recipe("sex", {"editor": str(folder), "editor_class": "negative.Negative", "size": 32})
    state = SimpleNamespace(calls=[], hook=lambda call, images, blocked: None, recipe=recipe)
    return state
