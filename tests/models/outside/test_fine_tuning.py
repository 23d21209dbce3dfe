"""Models from outside as backbones and as teachers."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch

from cfvision import FairDataModule, audit_model, load_run, train
from cfvision.cli import main
from cfvision.errors import UserError
from cfvision.experiments.weights import fetch_weights
from cfvision.models.outside.model import CPU, open_model
from cfvision.models.outside.options import ModelOptions
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.training.teachers import load_teacher
from tests.training.stand_in import DEVICE, stand_in

pytestmark = pytest.mark.slow
DATA = {"data": "portraits", "data.samples": 60, "epochs": 1, "precision": "float32"}
IMAGES, NO_GROUPS = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.zeros(3)


def task_of(config):
    return describe_task(config, run_manifest(config))


def teacher_of(config):
    return load_teacher(config, task_of(config), run_manifest(config))


def start(**settings):
    config = resolve(DATA, settings)
    return build_classifier(config, task_of(config), fetch_weights=True).eval()


@pytest.mark.parametrize("kind", ["timm", "vit", "resnet"])
def test_student_and_teacher_start_as_the_model_with_its_classes_in_the_datas_order(
    kind, timm_folder, transformers_folder
):
    folder = timm_folder if kind == "timm" else transformers_folder(kind)
    expected = open_model(folder, ModelOptions(), CPU)(IMAGES, NO_GROUPS)[0].flip(1)
    config = resolve(DATA, {"method": "ckd", "teacher": folder})
    for model in start(backbone=folder), teacher_of(config).eval():
        torch.testing.assert_close(model(IMAGES, NO_GROUPS).logits, expected, atol=1e-4, rtol=1e-4)


def test_a_head_is_kept_only_where_its_classes_are_known(transformers_folder, resnet, tmp_path):
    nameless = transformers_folder("resnet", labels=None)
    with pytest.raises(UserError, match=r"LABEL_0.*keep_head false"):
        start(backbone=nameless)
    assert start(backbone=nameless, **{"backbone.keep_head": False}).backbone.head_start is None
    torch.save(resnet(5).state_dict(), tmp_path / "five.pt")
    assert start(backbone="test_resnet", **{"backbone.weights": tmp_path / "five.pt"}).backbone.head_start is None
    torch.save((single := resnet(1)).state_dict(), tmp_path / "one.pt")
    options = {"weights": tmp_path / "one.pt", "classes": "0", "size": 32, "mean": 0, "std": 1}
    logits = start(backbone={"name": "test_resnet"} | options)(IMAGES, NO_GROUPS).logits
    torch.testing.assert_close(logits.softmax(1)[:, :1], single(IMAGES).sigmoid(), atol=1e-4, rtol=1e-4)


def test_an_encoder_gives_its_own_features_at_any_size_and_can_be_exported(transformers_folder):
    from transformers import AutoImageProcessor, AutoModel

    folder = transformers_folder("dinov2")
    processor, images = AutoImageProcessor.from_pretrained(folder), IMAGES[:, :, :24, :24]
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (processor.image_mean, processor.image_std))
    tokens = AutoModel.from_pretrained(folder)((images - mean) / std).last_hidden_state
    backbone = start(backbone=folder, image_size=24).backbone
    program = torch.export.export(backbone, (images,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    features, feature_map = program.module()(images)
    torch.testing.assert_close(features, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-4, rtol=1e-4)
    assert feature_map.shape == (3, 16, 3, 3)


def test_one_command_gives_a_run_that_stands_alone(transformers_folder, command, tmp_path):
    folder, out = transformers_folder("vit"), tmp_path / "run"
    words = "--data", "portraits", "--data.samples", 60, "--epochs", 1, "--method", "ckd", "--out", out
    printed = command("train", "--model", folder, *words)
    assert "cannot check what the starting model" in printed and "cannot check what the teacher" in printed
    assert not (out / "teacher").exists()
    start = audit_model(folder, "portraits", split="val", **{"data.samples": 60})
    shown = next(line for line in printed.partition("On validation data")[2].splitlines() if "ccuracy" in line)
    after = RunFolder(out).audit("val")
    assert re.findall(r"[\d.]+%", shown) == [f"{side['accuracy']['value']:.1%}" for side in (start, after)]
    written, moved = (out / "predictions.csv").stat().st_mtime_ns, shutil.move(folder, tmp_path / "moved")
    command("train", "--model", moved, *words)
    assert (out / "predictions.csv").stat().st_mtime_ns == written
    assert "other settings" in command.error("train", "--model", transformers_folder("vit", ("0", "1")), *words)
    shutil.rmtree(moved)
    manifest = FairDataModule("portraits", **{"data.samples": 60}).manifest
    scores = load_run(out).predict(manifest.inputs.take(manifest.rows("test")))["score"]
    np.testing.assert_allclose(scores, pd.read_csv(out / "predictions.csv")["score"], atol=1e-5)


def test_a_model_trains_at_its_own_size_whatever_its_outputs(resnet, command, tmp_path):
    torch.save({"model": resnet(1000).state_dict(), "hyper_parameters": {"image_size": 48}}, tmp_path / "general.pt")
    words = "--data", "portraits", "--data.samples", 60, "--epochs", 1, "--out", tmp_path / "run"
    printed = command("train", "--model", "test_resnet", "--weights", tmp_path / "general.pt", *words)
    assert load_run(tmp_path / "run").config.image_size == 48
    assert "1,000 outputs" in printed


def test_identity_follows_the_weights_and_not_their_file(resnet, tmp_path):
    state = resnet().state_dict()
    torch.save(state, tmp_path / "a.pt")
    torch.save({"state_dict": state}, tmp_path / "b.ckpt")

    def identities(file):
        places = {"backbone": {"backbone.weights": file}, "teacher": {"teacher.weights": file, "method": "kd"}}
        return [resolve(DATA, {place: "test_resnet"}, own).identity() for place, own in places.items()]

    first = identities(tmp_path / "a.pt")
    assert identities(tmp_path / "b.ckpt") == first
    torch.save(state | {"fc.bias": torch.ones(2)}, tmp_path / "a.pt")
    assert all(old != new for old, new in zip(first, identities(tmp_path / "a.pt"), strict=True))


def test_a_student_starts_from_its_teacher(timm_folder, tmp_path):
    assert resolve(DATA, {"teacher": timm_folder, "method": "realign"}).backbone["model"] == str(timm_folder)
    settings = {"teacher": timm_folder, "teacher.initialise": True, "optimizer.lr": 1e-12, "backbone.frozen": True}
    run = load_run(train(out=tmp_path, **DATA, **settings).path)
    expected = open_model(timm_folder, ModelOptions(), CPU)(IMAGES, NO_GROUPS)[0].flip(1)
    torch.testing.assert_close(run.model(IMAGES, NO_GROUPS).logits, expected, atol=1e-4, rtol=1e-4)


def test_an_exported_file_teaches_logits_alone(tmp_path):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2))
    torch.export.save(torch.export.export(network, (IMAGES,)), path := tmp_path / "model.pt2")
    config = resolve(DATA, {"method": "ckd", "teacher": path, "teacher.classes": "1,0"})
    found = pickle.loads(pickle.dumps(teacher_of(config)))(IMAGES, NO_GROUPS).logits  # As for another process.
    torch.testing.assert_close(found, network(IMAGES).flip(1))
    assert train(config, tmp_path / "run").finished
    with pytest.raises(UserError, match="logits alone, and this run needs its features"):
        train(out=tmp_path / "other", method="ckd", teacher=path, **DATA, **{"terms.ckd.match": "features"})
    assert not (tmp_path / "other").exists()
    with pytest.raises(UserError, match="cannot be trained further"):
        resolve(DATA, {"backbone": path})


def test_a_teacher_whose_head_is_more_than_one_layer_keeps_its_logits(tmp_path):
    """LeViT normalises its features once more before its last layer."""
    import timm

    network = timm.create_model("levit_128s", num_classes=2, distilled=False, img_size=32).eval()
    network.head.bn.bias.data += 1
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    inputs = {"input_size": [3, 32, 32], "mean": [0, 0, 0], "std": [1, 1, 1], "fixed_input_size": True}
    config = {"architecture": "levit_128s", "model_args": {"distilled": False}, "pretrained_cfg": inputs}
    (tmp_path / "config.json").write_text(json.dumps(config))
    config = resolve(DATA, {"method": "kd", "teacher": tmp_path, "teacher.weights": tmp_path / "weights.pt"})
    teacher = teacher_of(config)
    torch.testing.assert_close(teacher(IMAGES, NO_GROUPS).logits, network(IMAGES))
    with stand_in() as device, torch.no_grad():
        found = teacher.to(DEVICE)(IMAGES.to(DEVICE), NO_GROUPS).logits
        torch.testing.assert_close(found.cpu(), network(IMAGES))
    assert "convolution" in device.operations


def test_training_says_once_how_each_role_matches_the_classes(transformers_folder, capsys, tmp_path):
    folder = transformers_folder("vit")
    capsys.readouterr()
    words = f"train --model {folder} --method ckd --data portraits --data.samples 60 --epochs 1 --out {tmp_path}"
    assert main(words.split()) == 0
    said = capsys.readouterr().err
    assert [line.split()[1] for line in said.splitlines() if "is the class" in line] == ["teacher", "head"]
    assert "Loading weights" not in said


def test_a_configuration_cannot_choose_a_kernel_from_the_hub(transformers_folder):
    path = transformers_folder("vit") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": "someone/kernel"}))
    assert open_model(path.parent, ModelOptions(), CPU).network.config._attn_implementation == "sdpa"


def test_models_on_the_hub_are_announced_and_listed(timm_folder, monkeypatch, caplog):
    def download(name, file):
        return timm_folder / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    choices = {"backbone": "someone/student", "teacher": "someone/teacher"}, {"backbone": timm_folder}
    with caplog.at_level("INFO", "cfvision"):
        configs = [resolve(DATA, {"method": "ckd"}, own) for own in choices]
    assert "Downloading someone/student" in caplog.text
    assert fetch_weights(configs, []) == ["someone/student", "someone/teacher"]


def test_a_teacher_of_bare_weights_needs_its_size(tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "mine.pt")
    given = {"method": "ckd", "teacher": "test_resnet", "teacher.weights": tmp_path / "mine.pt"}
    with pytest.raises(UserError, match="this run's 32 px, or the usual 160"):
        teacher_of(resolve(DATA, given))
    config = resolve(DATA, given, {"teacher.size": 32})
    assert teacher_of(config).task.input_size == 32
