"""Each family of backbones, each with other rules, runs in a process that cannot import cfvision."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm

import cfvision
from cfvision import load_run, train
from cfvision.training.export.job import export_run
from cfvision.training.inputs import run_manifest

pytestmark = pytest.mark.slow
pytest.importorskip("onnxscript")

SHRUNK = {
    "test_resnet": {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8)},
    "densenet121": {"block_config": (2, 1), "growth_rate": 4},
    "swin_tiny_patch4_window7_224": {"depths": (2,), "num_heads": (2,), "embed_dim": 8, "window_size": 2},
    "test_vit": {"depth": 1, "patch_size": 4},
}
CASES = {
    "test_resnet": {
        "method": "thresholds",
        "rules.thresholds.constraint": "equalized_odds",
        "rules.thresholds.eps": 0.3,
        "augment": {"crop": 0.7, "evaluation": "whole"},
    },
    "densenet121": {"method": "fairness-layer", "rules.layer.bounds": [-3, 3], "augment.crop": 0.7},
    "swin_tiny_patch4_window7_224": {"method": "dfr+reject", "rules.defer.budget": 0.7, "head.group": True},
    "test_vit": {"method": "dfr+shift+defer-thresholds", "rules.defer.budget": 0.7, "backbone.lora_rank": 2},
}


def test_files_give_the_runs_answers_without_cfvision(tmp_path, monkeypatch):
    create, expected = timm.create_model, {}
    monkeypatch.setattr(timm, "create_model", lambda name, **settings: create(name, **settings | SHRUNK[name]))
    for model, settings in CASES.items():
        folder = tmp_path / model
        tiny = {"data.samples": 200, "image_size": 16, "epochs": 1, "batch_size": 16, "optimizer.lr": 0.01}
        tiny |= {"backbone.model": model, "backbone.pretrained": False, "machine.accelerator": "cpu"}
        tiny |= {"rules.dfr.c": 1.0, "rules.dfr.repeats": 1} if "dfr" in settings["method"] else {}
        run = train(data="portraits", backbone="resnet18", out=folder / "run", **tiny | settings)
        for name in "model.onnx", "model.pt2":
            about = export_run(run.path, folder / name, samples=4)
        assert {path.name for path in folder.iterdir()} == {
            ".cfvision-written",
            "run",
            "model.onnx",
            "model.pt2",
            "model.json",
            "model.md",
        }

        # The test split, and then its images again without a group.
        trained = load_run(run.path)
        manifest, saved = run_manifest(trained.config), pd.read_csv(run.predictions("test"), dtype={"prediction": str})
        images = [manifest.inputs.square(row, about["side"]) for row in manifest.rows("test")]
        group = [about["groups"].index(name) for name in saved["group"]] + [-1] * len(saved)
        pixels = np.stack(images * 2).transpose(0, 3, 1, 2).astype(np.float32) / 255
        np.savez(folder / "inputs.npz", image=pixels, group=np.array(group, np.int64))
        if "deferred" in saved:
            saved = saved.assign(prediction=saved["model_prediction"].astype(str), score=saved["model_score"])
            assert 0 < saved["deferred"].mean() < 1
        assert saved["prediction"].nunique() == 2
        expected[folder] = pd.concat([saved, trained.predict(images, [None] * len(images))])

    images[0].resize((40, 30)).save(folder / "photo.jpg")  # For the examples in the last model card.
    photo = trained.predict(folder / "photo.jpg", about["groups"][0]).iloc[0]
    script = Path(__file__).with_name("elsewhere.py")
    done = subprocess.run([sys.executable, script, *expected], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["deferred" if photo["deferred"] else photo["prediction"]] * 2
    for folder, answers in expected.items():
        classes = np.array(json.loads((folder / "model.json").read_text())["classes"])
        for name in "onnx-1", "pt2-1", f"onnx-{len(answers)}", f"pt2-{len(answers)}":
            found, wanted = np.load(folder / f"{name}.npz"), answers[: int(name.partition("-")[2])]
            assert list(classes[found["logits"].argmax(axis=1)]) == list(wanted["prediction"]), (folder.name, name)
            np.testing.assert_allclose(found["probabilities"][:, 1], wanted["score"], atol=1e-4)
            if "deferred" in wanted:
                assert list(found["deferred"]) == list(wanted["deferred"])
        for name in "model.onnx", "model.pt2":
            assert str(Path(cfvision.__file__).parent).encode() not in (folder / name).read_bytes()
