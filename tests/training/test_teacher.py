from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from cfvision.data.batches.augment import model_inputs
from cfvision.data.batches.batch import BatchMaker
from cfvision.data.batches.loaders import ViewInputs
from cfvision.data.manifest import Schema
from cfvision.models.backbones import Network, SmallCNN
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Linear
from cfvision.models.task import Task
from cfvision.training.evaluation.inference import infer, predict_views
from cfvision.training.inputs import feature_readers, open_readers, run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.training.step.distributed import ALONE
from cfvision.training.step.teacher import Teacher, folded


def classifier(settings):
    """A config, its data, and a model whose batch normalisation does something."""
    config = resolve({"data": "portraits", "data.samples": 20, "image_size": 16}, settings)
    manifest = run_manifest(config)
    model = build_classifier(config, describe_task(config, manifest), fetch_weights=False)
    for layer in norms(model):
        for tensor in layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var:
            tensor.uniform_(0.2, 1)
        layer.running_mean -= 0.6
    return config, manifest, model.eval()


def norms(network):
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


@pytest.mark.parametrize(("augment", "cached"), [({}, True), ({"flip": True}, True), ({"crop": 0.8}, False)])
def test_targets_are_the_models_outputs_for_what_the_student_sees(augment, cached):
    config, manifest, model = classifier({"augment": augment})
    maker = BatchMaker(manifest, open_readers(manifest, config.augment.stored_side(16)), config.augment, 16, pairs=True)
    teacher = Teacher(deepcopy(model), ["feature_map"])
    teacher.start(maker, torch.device("cpu"))
    batch = maker[np.random.default_rng(0).choice(manifest.rows("train"), 16), 0]
    inputs = model_inputs(batch.inputs, 16, batch.crops)
    found, expected = teacher(batch, inputs), model(inputs, torch.zeros(32), ["feature_map"])
    torch.testing.assert_close((found.logits, found.feature_map), (expected.logits, expected.feature_map))
    assert (teacher.cached is not None) == cached


@pytest.mark.parametrize("settings", [{"backbone": "resnet56", "backbone.blocks": 2}, {"backbone": "resnet18"}])
def test_folding_removes_every_normalisation_and_changes_no_output(settings):
    backbone, images = classifier(settings)[2].backbone, torch.rand(4, 3, 16, 16)
    faster = folded(backbone, images[:1])
    assert norms(backbone) and not norms(faster)
    torch.testing.assert_close(faster(images), backbone(images), rtol=1e-3, atol=1e-4)


def test_layers_that_run_in_another_order_are_not_folded():
    class Backwards(nn.Sequential):
        def forward(self, images):
            return (self[0](self[1](images)),)

    network = Backwards(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)).eval()
    network[1].running_mean += 1
    assert folded(network, torch.rand(1, 3, 4, 4)) is network


def test_a_teacher_that_enlarges_its_inputs_gets_smaller_batches():
    def model(side):
        return Classifier(SmallCNN((2,)), Linear(), Task(Schema("", ["0", "1"], [], []), side, True, [], 2), False)

    student, large, sizes = model(16), model(64), []
    large.backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    pixels = np.zeros((512, 16, 16, 3), np.uint8)  # The student's evaluation batch on a CPU.
    view = ViewInputs(None, False, np.arange(512), torch.zeros(512), torch.from_numpy(pixels))
    assert len(predict_views(large, [view], (), ALONE, student)[0].outputs.logits) == 512
    infer(large, pixels.__getitem__, view.at, view.group, size=16)
    assert set(sizes) == {512 // 16}


class Channel(nn.Module):
    """A network whose description and weights do not tell its settings apart."""

    def __init__(self, number):
        super().__init__()
        self.number = number

    def forward(self, images):
        return images[:, self.number, 8, :3]


def test_features_are_not_shared_between_networks_that_only_look_alike():
    config, manifest, _ = classifier({})
    task, rows = describe_task(config, manifest), np.arange(len(manifest))
    for number in 0, 2:
        model = Classifier(Network(frozen=True).holding(Channel(number)), Linear(), task, False)
        expected = open_readers(manifest, 16).inputs(rows)[:, 8, :3, number] / 255
        np.testing.assert_allclose(feature_readers(manifest, 16, [model], False).inputs(rows), expected, atol=1e-6)
