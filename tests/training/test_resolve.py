import pytest
import timm
import torch
import yaml

from cfvision import FairDataModule
from cfvision.config.presets import preset_names, preset_path, read_yaml
from cfvision.config.settings import parse_overrides
from cfvision.errors import UserError
from cfvision.training.resolve import make_way, resolve, teacher_config


def test_later_layers_win_and_dotted_names_nest():
    words = ["--optimizer.lr", "3e-4", "--terms.cp.weight=2", "augment.flip=true"]
    config = resolve(
        {"data": "portraits", "method": "ckd", "optimizer": {"lr": 1, "name": "sgd"}}, parse_overrides(words)
    )
    assert (config.optimizer.lr, config.optimizer.name, config.augment.flip) == (3e-4, "sgd", True)
    assert (config.terms["cp"]["weight"], config.terms["ckd"]["weight"]) == (2, 10)


def test_methods_stack_and_erm_adds_nothing():
    config = resolve({"data": "portraits", "method": ["ERM", "balanced+cp", "cp"]})
    assert (config.method, list(config.terms)) == ("balanced+cp", ["cp"])
    assert config.sampler["class_path"].endswith("Balanced")


@pytest.mark.parametrize("method", preset_names("method"))
def test_resolved_settings_resolve_to_themselves(method):
    config = resolve({"data": "portraits", "method": method})
    assert resolve(config.plain()).identity() == config.identity()


def test_a_teacher_is_the_erm_run_of_the_same_settings():
    shared = {"data": "celeba", "epochs": 3, "seed": 2, "optimizer.lr": 0.01, "head.hidden": 8}
    assert teacher_config(resolve(shared, {"method": "balanced+ckd"})) == resolve(shared)
    other = resolve(shared, {"method": "ckd", "backbone": "swin-t", "teacher.backbone": "resnet18"})
    assert teacher_config(other) == resolve(shared)


def test_a_teacher_of_another_backbone_takes_that_backbones_rate():
    student = resolve({"data": "celeba", "method": "ckd", "teacher.backbone": "vit-b16"})
    assert teacher_config(student) == resolve({"data": "celeba", "backbone": "vit-b16"})


@pytest.mark.parametrize(
    ("before", "flags"),
    [
        ({}, {"method": ["balanced", "aug"]}),
        ({"method": "ckd"}, {"method": ["erm"]}),
        ({"method": "sensei"}, {"method": ["cp"]}),
        ({"head.hidden": 8, "head.dropout": 0.5}, {"method": ["fairness-layer"]}),
        ({"method": "fscl", "backbone.frozen": True}, {"method": ["erm"]}),
        ({"method": "cp", "terms.cp.weight": 2, "data.samples": 50}, {"method": ["CP"], "data": "Portraits"}),
        ({}, {"backbone": "vit-b16"}),
        ({"backbone": "vit-b16"}, {"backbone": "resnet56"}),
    ],
)
def test_a_saved_configuration_gives_way_to_another_choice(before, flags):
    shared = {"data": "portraits", "epochs": 3, "optimizer.lr": 0.01}
    saved = resolve(shared, before).plain()
    assert resolve(make_way(saved, flags), flags) == resolve(shared, before, flags)


def test_a_saved_configuration_gives_way_to_other_data():
    flags = {"data": "celeba"}
    assert resolve(make_way(resolve({"data": "portraits"}).plain(), flags), flags).data == resolve(flags).data


def test_injection_turns_augmentation_off_however_it_is_set(tmp_path):
    preset = tmp_path / "mine.yaml"
    preset.write_text(yaml.safe_dump(read_yaml(preset_path("data", "celeba")) | {"data.inject.alpha": 0.9}))
    for settings in {"data": "celeba", "data.inject": {}}, {"data": str(preset)}:
        assert not resolve(settings).augment.active


def test_the_order_of_ckd_and_cp_makes_no_difference():
    first, second = (resolve({"data": "portraits", "method": method}) for method in ("cp+ckd", "ckd+cp"))
    assert first.terms == second.terms


def test_a_setting_can_follow_another():
    settings = {"data": "portraits", "method": "ckd", "terms.cp.weight": 7, "terms.ckd.weight": "${terms.cp.weight}"}
    assert resolve(settings).terms["ckd"]["weight"] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "cdk"}, "Unknown method 'cdk'. Nearest: .*ckd"),
        ({"backbone": "resnet-18"}, "Nearest: resnet18"),
        ({"data": "celebs"}, "Nearest: celeba"),
        ({"backbone.widths": []}, "backbone.widths: .*at least 1"),
        ({"epoch": 3}, "Nearest: epochs"),
        ({"optimizer.lrr": 1}, "Nearest: optimizer.lr"),
        ({"lr": 1}, "Write the setting lr as optimizer.lr"),
        ({"optimizer.lr": -1}, "optimizer.lr: Input should be greater than 0"),
        ({"image_size": 5000}, "less than or equal to 1024"),
        ({"method": "cp", "terms.cp.wieght": 1}, "Nearest: terms.cp.weight"),
        ({"terms.cp.weight": 1}, "no part terms.cp in this run"),
        ({"teacher": "somewhere"}, "uses no teacher"),
        ({"method": "alm+ghost"}, "cannot stack"),
        ({"epochs": "${nothing}"}, "refers to nothing"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        resolve({"data": "portraits"}, settings)


@pytest.mark.parametrize("name", ["labels.CSV", "labels.parquet", "labels.csv.gz"])
def test_a_data_module_takes_the_path_of_any_table(tmp_path, name):
    config = FairDataModule(tmp_path / name).config
    assert (config.data["name"], config.root) == ("custom", tmp_path / name)


def test_a_frozen_backbone_has_its_own_defaults_in_place_of_the_data_sets():
    trains, frozen = (resolve({"data": "celeba", "method": "ckd+fscl", "backbone.frozen": on}) for on in (False, True))
    assert (trains.terms["ckd"]["match"], trains.head["hidden"]) == ("feature_map", 0)
    assert (frozen.terms["ckd"]["match"], frozen.head["hidden"]) == ("logits", 256)


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "lr"), [(2, 1e-3), (0, 5e-3)])
def test_a_trained_classifier_does_not_get_the_presets_rate_for_a_new_head(tmp_path, outputs, lr):
    torch.save(timm.create_model("resnet18", num_classes=outputs).state_dict(), tmp_path / "mine.pt")
    config = resolve({"data": "portraits", "backbone": {"name": "resnet18", "weights": tmp_path / "mine.pt"}})
    assert (config.optimizer.lr, config.optimizer.backbone_scale, config.optimizer.warmup) == (lr, 0.3, 0.05)
