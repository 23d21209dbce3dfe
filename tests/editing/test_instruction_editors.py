import json
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from PIL import Image

from cfvision.editing.recipe import load_recipe
from cfvision.errors import UserError

pytestmark = pytest.mark.slow

STOCK = {
    "sdxl": {"guidance_scale": 3.0, "image_guidance_scale": 1.5},
    "kontext": {"guidance_scale": 2.5, "max_area": 32 * 32, "_auto_resize": False},
    "qwen": {"true_cfg_scale": 4.0, "negative_prompt": " "},
}


@pytest.mark.parametrize("name", STOCK)
def test_edits_equal_the_stock_pipelines(name, edit, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    import tiny_pipelines

    editor, side = tiny_pipelines.save(name, tmp_path / "editor"), 64 if name == "qwen" else 32
    monkeypatch.setattr("cfvision.editing.instruction.QwenImageEdit.native_size", 64)
    (row,) = edit(tmp_path / "pairs", "--editor", editor, "--split", "train", "--limit", 1).itertuples()
    factual, edited = (Image.open(tmp_path / "pairs" / name) for name in (row.factual, row.edited))
    settings = {"height": side, "width": side, "num_inference_steps": 2} | STOCK[name]
    noise = torch.Generator().manual_seed(int(row.seed))
    (stock,) = DiffusionPipeline.from_pretrained(editor)(
        image=factual, prompt=row.prompt, generator=noise, **settings
    ).images
    np.testing.assert_allclose(np.array(edited, int), stock.resize((32, 32)), atol=2 * (side > 32))
    assert np.asarray(edited).std() > 0


def test_each_editor_has_its_own_defaults_and_a_users_settings_win(tmp_path):
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "FluxKontextPipeline"}))
    recipe = load_recipe("celeba-cf", {"editor": str(tmp_path)})
    assert (recipe.size, recipe.steps, recipe.text_guidance, recipe.per_cell) == (1024, 28, 2.5, 180)
    (own := tmp_path / "own.yaml").write_text(f"base: sex\neditor: {tmp_path}\nsteps: 50\n")
    assert (load_recipe(str(own)).steps, load_recipe(str(own)).size) == (50, 1024)
    with pytest.raises(UserError, match="has no image_guidance"):
        load_recipe(str(own), {"image_guidance": 1.2})
