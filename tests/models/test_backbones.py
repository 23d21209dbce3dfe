import pytest
import timm
import torch

from cfvision.config.presets import preset_names
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.models.backbones import CifarResNet, Timm
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Linear
from cfvision.models.task import Task
from cfvision.training.resolve import resolve


def classifier(backbone, size=64):
    task = Task(Schema("y", ["a", "b", "c"], ["g"], [["0"], ["1"]]), size, True, [[1] * 3] * 2, 2)
    return Classifier(backbone, Linear(), task, fetch_weights=False).eval()


@pytest.mark.parametrize(
    ("name", "mean", "shape"),
    [
        ("resnet18.a1_in1k", 0.485, (512, 2, 2)),
        ("densenet121.ra_in1k", 0.485, (1024, 2, 2)),
        ("swin_tiny_patch4_window7_224.ms_in1k", 0.485, (768, 2, 2)),
        ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 0.5, (192, 4, 4)),
    ],
)
@pytest.mark.slow
def test_each_family_gives_timms_features_and_a_channels_first_map(name, mean, shape):
    model, images = classifier(Timm(name)), torch.rand(2, 3, 64, 64)
    backbone = model.backbone
    with torch.no_grad():
        outputs = model(images, torch.zeros(2), keep=("features", "feature_map"))
        torch.testing.assert_close(outputs.features, backbone.network((images - backbone.mean) / backbone.deviation))
    assert backbone.mean.flatten()[0] == pytest.approx(mean)
    assert (outputs.logits.shape, outputs.feature_map.shape[1:]) == ((2, 3), shape)


def test_presets_name_published_weights():
    models = [
        resolve({"data": "portraits", "backbone": name}).backbone.get("model") for name in preset_names("backbone")
    ]
    assert len(named := set(filter(None, models))) == 5
    assert named <= set(timm.list_pretrained())


def test_lora_trains_its_adapters_only():
    backbone = classifier(Timm("vit_tiny_patch16_224", lora_rank=4)).backbone
    trained = sum(weight.numel() for weight in backbone.parameters() if weight.requires_grad)
    assert trained == 12 * 2 * 4 * (192 + 768)  # Blocks × layers × rank × (inputs + outputs).


def test_resnet56_has_its_published_size():
    # 853,018 with a ten-class head of 650.
    assert sum(weight.numel() for weight in classifier(CifarResNet(), 32).backbone.parameters()) == 853_018 - 650


def test_a_frozen_backbone_keeps_its_batch_statistics():
    model = classifier(CifarResNet(blocks=1, frozen=True), 16).train()
    before = {name: tensor.clone() for name, tensor in model.backbone.state_dict().items()}
    model(torch.rand(4, 3, 16, 16), torch.zeros(4))
    torch.testing.assert_close(dict(model.backbone.state_dict()), before)


def test_a_size_that_cannot_work_is_refused():
    with pytest.raises(UserError, match="cannot take 16 px"):
        classifier(Timm("densenet121"), 16)
