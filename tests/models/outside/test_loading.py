"""Weights load whole or not at all, classes match by name, and no code in a file runs."""

import io
import json
import random
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from cfvision.errors import UserError
from cfvision.models.outside.classes import match_classes
from cfvision.models.outside.exported import load_program
from cfvision.models.outside.model import CPU, open_model
from cfvision.models.outside.options import ModelOptions
from cfvision.models.outside.preprocessing import from_processor, from_torchvision

pytestmark = pytest.mark.slow


def opened(name, **options):
    return open_model(name, ModelOptions(**options), CPU)


def under(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def moments(state):
    return {"state": {0: {"exp_avg": torch.ones(3)}}}


SAVED_AS = {
    "plain": lambda state: state,
    "data parallel": lambda state: under("module.", state),
    "compiled": lambda state: under("_orig_mod.", state),
    "lightning": lambda state: {
        "state_dict": under("net.", state) | {"criterion.weight": torch.ones(2)},
        "optimizer_states": [moments(state)],
        "epoch": 3,
    },
    "own loop": lambda state: {
        "model": under("module.", state),
        "optimizer": moments(state),
        "best": torch.tensor(0.9),
    },
    "with settings and scores": lambda state: {
        "model": state,
        "args": Namespace(out=Path("runs"), interpolation="", scale=[0.08, 1]),
        "best": np.float64(0.9),
        "confusion": np.eye(2, dtype=int),
        "mean": 0.9,
    },
    "dropout in the head": lambda state: {name.replace("fc.", "fc.1."): own for name, own in state.items()},
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_state_dicts_load_as_people_save_them(way, resnet, tmp_path):
    network, images = resnet(), torch.rand(2, 3, 32, 32)
    torch.save(SAVED_AS[way](network.state_dict()), tmp_path / "weights.pt")
    model = opened("test_resnet", weights=tmp_path / "weights.pt", mean=0, std=1)
    torch.testing.assert_close(model(images, torch.zeros(2))[0], network(images))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {name: own for name, own in state.items() if name != "bn1.running_var"}, "lack bn1.running_var"),
        (lambda state: state | {"extra.weight": torch.ones(2)}, "no place for extra.weight"),
        (lambda state: state | {"bn1.bias": torch.ones(3)}, "another shape for bn1.bias"),
        (lambda state: {"model": state, "ema": state}, "more than once, under ema., model."),
        (lambda state: under("net.", state) | {"head.weight": torch.ones(2, 2)}, "hold head.weight"),
        (lambda state: {name: own for name, own in state.items() if "fc." not in name}, "no output layer"),
        (lambda state: {"model": state, "ema": {name: state[name] for name in state if "running" not in name}}, "once"),
        (lambda state: {"model": state, "callbacks": {"Mine": {"kept": state}}}, "under callbacks.Mine.kept., model."),
        (lambda state: {"model": state, "optimizer_states": [{"ema": list(state.values())}]}, "optimizer_states.0.ema"),
        (lambda state: {"model": state, "draws": random.Random()}, "pickled random.Random"),
        (lambda state: nn.Linear(1, 1), "could run code"),
    ],
)
def test_nothing_is_loaded_in_part(change, message, resnet, tmp_path):
    torch.save(change(resnet().state_dict()), tmp_path / "weights.pt")
    with pytest.raises(UserError, match=message):
        opened("test_resnet", weights=tmp_path / "weights.pt")


def test_a_prefix_chooses_between_copies(resnet, tmp_path):
    state = resnet().state_dict()
    torch.save({"model": state, "ema": state | {"fc.bias": torch.tensor([7.0, 8.0])}}, tmp_path / "weights.pt")
    model = opened("test_resnet", weights=tmp_path / "weights.pt", prefix="ema")
    assert model.last.bias.tolist() == [7, 8]
    assert any("not used: model." in note for note in model.notes)


def test_torchvision_names_and_transform(tmp_path):
    from torchvision import models

    network, images = models.shufflenet_v2_x0_5(num_classes=2).eval(), torch.rand(2, 3, 32, 32)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    model = opened("torchvision:shufflenet_v2_x0_5", weights=tmp_path / "weights.pth", mean=0, std=1)
    torch.testing.assert_close(model(images, torch.zeros(2))[0], network(images))
    for name in "resnet18", "resnet50", "swin_t":
        expected = models.get_model_weights(name).DEFAULT.transforms()(noise(178, 218))
        torch.testing.assert_close(fed(from_torchvision(name), noise(178, 218)), expected)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8))


def fed(preprocessing, image):
    return preprocessing.normalise(torch.tensor(preprocessing.geometry(image)).permute(2, 0, 1)[None] / 255)[0]


@pytest.mark.parametrize("name", ["ViT", "ConvNext", "Bit", "DeiT", "MobileViT", "CLIP"])
def test_images_are_fed_as_the_processor_feeds_them(name):
    import transformers

    processor = getattr(transformers, f"{name}ImageProcessor")()
    preprocessing = from_processor(processor)
    for image in noise(178, 218), noise(301, 97):
        expected = processor(image, return_tensors="pt")["pixel_values"][0]
        torch.testing.assert_close(fed(preprocessing, image), expected, rtol=1e-4, atol=1e-4)


def test_a_folder_with_code_or_without_preprocessing_is_refused(transformers_folder):
    folder = transformers_folder("vit")
    (folder / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="preprocessing is unknown"):
        opened(folder)
    assert opened(folder, size=32, mean=0.5, std=0.25).preprocessing.std == (0.25, 0.25, 0.25)
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="code of its own"):
        opened(folder)


@pytest.mark.parametrize(
    ("labels", "width", "classes", "given", "expected"),
    [
        (["Dog", "cat"], 2, ["cat", "dog"], None, [[1], [0]]),
        (None, 2, ["1", "0"], None, [[1], [0]]),
        (None, 2, ["hired", "rejected"], "rejected, hired", [[1], [0]]),
        (["a", "b", "c", "d"], 4, ["0", "1"], "c=0,a=1,3=1", [[2], [0, 3]]),
        (None, 1, ["0", "1"], "0", [[0], []]),
        (None, 2, ["<=50K", ">50K"], ">50K,<=50K", [[1], [0]]),
        (["LABEL_0", "LABEL_1"], 2, ["0", "1"], None, "in the model's order"),
        (None, 2, ["hired", "rejected"], None, "without names"),
        (None, 2, ["1", "2"], None, "without names"),
        (None, 1000, ["0", "1"], None, "1,000 outputs"),
        (None, 1, ["0", "1"], None, "one output"),
        (None, 2, ["0", "1"], {"1": "1"}, "no output to the class 0"),
        (None, 2, ["0", "1"], "0,maybe", "'maybe'"),
    ],
)
def test_classes_match_by_name_or_as_given(labels, width, classes, given, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            match_classes(labels, width, classes, given)
    else:
        assert match_classes(labels, width, classes, given).outputs == expected


def test_any_order_of_outputs_gives_the_same_probabilities():
    draw = random.Random(0)
    for count in range(2, 9):
        classes, order, logits = list("abcdefgh"[:count]), draw.sample(range(count), count), torch.randn(5, count)
        found = match_classes([classes[code] for code in order], count, classes, None)
        torch.testing.assert_close(found.logits(logits[:, order][:, found.used]), logits)
    merged = match_classes(None, 3, ["x", "y"], "x,y,x")
    logits = merged.logits(torch.tensor([[0.2, 0.5, 0.3]]).log()[:, merged.used])
    torch.testing.assert_close(logits.softmax(1), torch.tensor([[0.5, 0.5]]))


class Marks:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_or_expression_in_a_pt2_file_is_run(tmp_path):
    network, images, mark = nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), torch.rand(3, 3, 2, 2), tmp_path / "mark"
    program = torch.export.export(network, (images,), dynamic_shapes=({0: torch.export.Dim("n")},))
    torch.export.save(program, plain := io.BytesIO())
    torch.save((Marks(mark),), pickled := io.BytesIO())

    def changed(changes):
        with zipfile.ZipFile(plain) as old, zipfile.ZipFile(tmp_path / "model.pt2", "w") as new:
            for name in old.namelist():
                new.writestr(name, next((changes[end] for end in changes if name.endswith(end)), bytes)(old.read(name)))
        return tmp_path / "model.pt2"

    examples = changed({"sample_inputs/model.pt": lambda _: pickled.getvalue()})
    torch.testing.assert_close(load_program(examples).module()(images), network(images))
    flagged = {"weights_config.json": lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true')}
    with pytest.raises(UserError, match="as a pickle"):
        load_program(changed(flagged | {"weight_0": lambda _: pickled.getvalue()}))
    code = json.dumps(f"open({str(mark)!r}, 'w') and ").encode()[:-1]
    with pytest.raises(UserError, match="more than arithmetic"):
        load_program(changed({"models/model.json": lambda text: text.replace(b'"Symbol(', code + b"Symbol(")}))
    assert not mark.exists()
