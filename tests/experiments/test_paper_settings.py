"""The scales `paper` and `full` train as their papers do, whatever the backbones' presets say."""

import pytest

from cfvision.config.presets import flatten
from cfvision.config.settings import merge
from cfvision.experiments.spec import load_table, trials
from cfvision.training import resolve

OTHER_DEFAULTS = {"batch_size": 7, "optimizer": {"lr": 0.7, "backbone_scale": 0.7, "warmup": 0.7}}
OTHER_PRETRAINED = {"epochs": 7, "image_size": 70, "augment.crop": 0.7, "optimizer": {"name": "sgd", "weight_decay": 7}}

JUNG = {
    "precision": "float32",
    "batch_size": 128,
    "early_stop": None,
    "optimizer": {"lr": 1e-3, "backbone_scale": 1, "warmup": 0, "schedule": "plateau", "factor": 0.1, "patience": 10},
}
JUNG_CIFAR = {
    "backbone.name": "resnet56",
    "epochs": 50,
    "augment": {"crop": 1, "flip": False},
    "optimizer": {"name": "adam", "weight_decay": 0},
}
JUNG_FACES = {
    "backbone": {"name": "resnet18", "pretrained": False, "zero_init_last": False},
    "image_size": 224,
    "augment": {"flip": True, "evaluation": "whole"},
    "optimizer": {"name": "adamw", "weight_decay": 1e-4},
}
TROXELL = {
    "image_size": 224,
    "augment.crop": 1,
    "batch_size": 128,
    "head": {"hidden": 128, "dropout": 0.3},
    "optimizer": {"name": "adamw", "lr": 1e-4, "backbone_scale": 0.01, "warmup": 0, "factor": 0.8, "patience": 1},
    "optimizer.min_lr": 1e-6,
}
PAPERS = {
    ("ckd", "cifar10b"): merge(JUNG, JUNG_CIFAR),
    ("ckd", "celeba"): merge(JUNG, JUNG_FACES, {"epochs": 70, "augment.crop": 224 / 256}),
    ("ckd", "lfw"): merge(JUNG, JUNG_FACES, {"epochs": 50, "augment.crop": 224 / 250}),
    ("layer", "celeba"): merge(
        TROXELL, {"epochs": 15, "early_stop": 2, "augment.flip": False, "optimizer": {"clip": 8, "weight_decay": 1e-4}}
    ),
    ("layer", "fairface"): merge(
        TROXELL, {"epochs": 100, "early_stop": 1, "augment.flip": True, "optimizer": {"clip": 2, "weight_decay": 0.01}}
    ),
}


@pytest.mark.parametrize("scale", ["paper", "full"])
@pytest.mark.parametrize(
    "name",
    ["ckd-main", "ckd-teachers", "ckd-alpha", "ckd-noisy-pairs", "cifar10b", "layer-images", "layer-small-batch"],
)
def test_a_papers_settings_are_pinned(name, scale, monkeypatch):
    preset = resolve._preset

    def changed(kind, name):
        own = preset(kind, name)
        if kind != "backbone":
            return own
        return merge(own, OTHER_DEFAULTS, OTHER_PRETRAINED if "model" in own["backbone"] else {})

    monkeypatch.setattr(resolve, "_preset", changed)
    for trial in {(own.data, own.backbone): own for own in trials(load_table(name, scale, [0]), {})}.values():
        config = resolve.resolve(*trial.layers)
        paper = "layer" if name.startswith("layer") else "ckd"
        expected = flatten(PAPERS[paper, config.data["name"].removesuffix("-faulty")])
        if trial.backbone == "vit-b16-lora":
            expected |= {"batch_size": 64, "backbone.lora_rank": 8, "backbone.lora_alpha": 16}
        for run in [config, resolve.teacher_config(config)] if config.teacher else [config]:
            found = flatten(run.plain())
            assert {key: found[key] for key in expected} == expected
