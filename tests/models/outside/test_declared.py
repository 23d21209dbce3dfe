"""A model is fed and read as its file, or its user's transform, says. The right accuracy is 100% throughout."""

import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import transforms

from cfvision import audit_model
from cfvision.errors import UserError
from cfvision.models.outside.model import CPU, open_model
from cfvision.models.outside.options import ModelOptions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
onnx = pytest.importorskip("onnx")
RGB = torch.rand(2, 3, 16, 16)


def labelled(folder, colours):
    rows = []
    for number in range(4 * len(colours)):
        target = number % len(colours)
        pixels = np.random.default_rng(number).integers(-3, 4, (24, 20, 3)) + colours[target]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        rows.append([f"{number}.png", target, "ab"[number // len(colours) % 2], "test"])
    pd.DataFrame(rows, columns=["image", "target", "group", "split"]).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Class 0 is dark red, and class 1 light blue."""
    return labelled(tmp_path_factory.mktemp("colours"), [(90, 20, 20), (150, 170, 250)])


def blue(images):
    """Right only for RGB from 0 to 1, channels first: the blue must lie between 0.5 and 1.5."""
    odds = 0.5 - (images[:, 2].float().mean((1, 2)) - 1).abs()
    return torch.stack([-odds, odds], 1)


@pytest.fixture
def exported(tmp_path):
    def write(function, example=RGB, outputs=("logits",), free=(0,), metadata=None, name="image"):
        module = type("Model", (nn.Module,), {"forward": lambda _, image: function(image)})().eval()
        path, axes = tmp_path / "model.onnx", {name: {axis: f"size{axis}" for axis in free}}
        names = {"input_names": [name], "output_names": list(outputs)}
        torch.onnx.export(module, (example,), path, dynamo=False, dynamic_axes=axes, **names)
        onnx.helper.set_model_props(model := onnx.load(path), metadata or {})
        onnx.save(model, path)
        return path

    return write


def accuracy(model, data, **options):
    return audit_model(model, data, **options)["accuracy"]["value"]


LAST = RGB.permute(0, 2, 3, 1)
FILES = {
    "channels last": (lambda x: blue(x.permute(0, 3, 1, 2)), {"example": LAST}),
    "grey": (lambda x: blue(x.expand(-1, 3, -1, -1)), {"example": RGB[:, :1]}),
    "float16": (blue, {"example": RGB.half()}),
    "uint8, channels last": (lambda x: blue(x.permute(0, 3, 1, 2) / 255), {"example": LAST.byte()}),
    "logits as a map": (lambda x: blue(x)[:, :, None, None], {}),
    "logits second": (lambda x: (-blue(x), blue(x)), {"outputs": ("other", "logits")}),
    "label first": (lambda x: (blue(x).argmax(1), blue(x).softmax(1)), {"outputs": ("label", "probabilities")}),
    "features first": (lambda x: (-blue(x), blue(x)), {"outputs": ("features", "scores")}),
    "names as Python": (lambda x: -blue(x), {"metadata": {"names": "{0: '1', 1: '0'}"}}),
    "names as text": (lambda x: -blue(x), {"metadata": {"Labels": "true, false"}}),
    "indices as JSON": (lambda x: -blue(x), {"metadata": {"class_to_idx": '{"0": 1, "1": 0}'}}),
    "ONNX's image metadata": (
        lambda x: blue(x.flip(1) / 255),
        {"metadata": {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}},
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_what_a_file_declares_is_used(kind, exported, data):
    function, choices = FILES[kind]
    assert accuracy(exported(function, **choices), data) == 1


@pytest.mark.parametrize(
    ("function", "choices", "asked", "answer"),
    [
        (lambda x: (-blue(x), blue(x)), {"outputs": ("shape", "colour")}, "shape.*colour", {"output": "colour"}),
        (lambda x: blue(x.permute(0, 3, 1, 2)), {"example": LAST, "free": (0, 1, 2)}, "model.size", {"size": 16}),
        (blue, {"free": (0, 1, 2, 3)}, "channels-last", {"size": 16, "channels_last": False}),
        (blue, {"metadata": {"classes": "0,1", "names": "1,0"}}, "--classes", {"classes": "0,1"}),
        (blue, {"metadata": {"classes": "red,blue"}}, "--classes", {"classes": "red=0,blue=1"}),
        (lambda x: -blue(x), {"metadata": {"classes": "1|0"}}, "--classes", {"classes": "1,0"}),
        (lambda x: -blue(x), {"metadata": {"id2label": "{1: '1', 2: '0'}"}}, "--classes", {"classes": "1,0"}),
        (lambda x: blue(x / 2), {"metadata": {"rescale": "2"}}, "rescale", {"std": 0.5}),
        (lambda x: blue(x + 0.5), {"metadata": {"mean": "127.5", "std": "255"}}, "mean 0.5,", {"mean": 0.5, "std": 1}),
        (blue, {"example": RGB[:, :, :12]}, "transform", {"transform": lambda image: tensor(image)}),
    ],
)
def test_where_two_readings_remain_the_user_is_asked(function, choices, asked, answer, exported, data):
    path = exported(function, **choices)
    with pytest.raises(UserError, match=asked):
        audit_model(path, data)
    assert accuracy(path, data, **answer) == 1


def tensor(image):
    return transforms.ToTensor()(image.resize((16, 12)))


def test_json_and_optimums_files_beside_a_model_say_how_it_is_fed(exported, data, tmp_path):
    from transformers import ViTImageProcessor

    path = exported(lambda x: -blue(x / 10 + 0.5), free=(0, 1, 2, 3), name="pixel_values")
    about = {"id2label": {"0": "1", "1": "0"}, "preprocessing": {"input_size": [3, 16, 16], "mean": 0.5, "std": 0.1}}
    (tmp_path / "model.json").write_text(json.dumps(about))
    assert accuracy(path, data, channels_last=False) == 1
    (tmp_path / "model.json").rename(tmp_path / "config.json")
    ViTImageProcessor(size={"height": 16, "width": 16}, image_std=[0.1] * 3).save_pretrained(tmp_path)
    assert accuracy(path, data) == 1


def test_a_checkpoints_classes_and_preprocessing_are_used(resnet, tmp_path):
    settings = Namespace(mean=[0.1, 0.2, 0.3], std=[0.5] * 3, img_size=48, crop_pct=None, num_classes=2)
    content = {"model": resnet().state_dict(), "args": settings, "classes": np.array(["dog", "cat"])}
    torch.save(content, tmp_path / "best.pt")
    model = open_model("test_resnet", ModelOptions(weights=tmp_path / "best.pt", std=0.25), CPU)
    fed = model.preprocessing
    assert (model.labels, fed.size, fed.mean, fed.std) == (["dog", "cat"], 48, (0.1, 0.2, 0.3), (0.25,) * 3)


@pytest.mark.parametrize("settings", [{"val_crop_size": 148}, {"center_crop": 148}, {"mean": 0.5, "std": 0.5}])
def test_a_checkpoints_preprocessing_that_is_not_read_must_be_stated(resnet, tmp_path, settings):
    torch.save({"model": resnet().state_dict(), "args": Namespace(**settings)}, path := tmp_path / "best.pt")
    with pytest.raises(UserError, match=next(iter(settings))):
        open_model("test_resnet", ModelOptions(weights=path), CPU)
    assert open_model("test_resnet", ModelOptions(weights=path, crop=0.8), CPU).preprocessing.crop == 0.8


def test_a_file_without_its_preprocessing_says_so_beside_the_figures(exported, data):
    for options, noted in ({}, True), ({"std": 1}, False):
        assert (
            any("--model.transform" in note for note in audit_model(exported(blue), data, **options)["notes"]) == noted
        )


def test_names_in_the_metadata_of_safetensors_and_of_a_program_are_used(resnet, data, tmp_path):
    save_file(resnet().state_dict(), weights := tmp_path / "best.safetensors", {"classes": '["dog", "cat"]'})
    assert open_model("test_resnet", ModelOptions(weights=weights), CPU).labels == ["dog", "cat"]
    program = torch.export.export(type("Model", (nn.Module,), {"forward": lambda _, image: -blue(image)})(), (RGB,))
    torch.export.save(program, tmp_path / "model.pt2", extra_files={"classes.txt": "1\n0\n"})
    assert accuracy(tmp_path / "model.pt2", data) == 1


def test_eleven_classes_without_names_may_be_in_either_order(tmp_path):
    data = labelled(tmp_path, [20 + 20 * number for number in range(11)])

    def model(order):
        greys = torch.tensor([20 + 20 * int(name) for name in order]) / 255
        return lambda images: -(images.mean((1, 2, 3))[:, None] - greys).abs()

    as_text = model(sorted(map(str, range(11))))
    assert accuracy(model(range(11)), data, size=16) == 1
    with pytest.raises(UserError, match="--classes"):
        audit_model(as_text, data, size=16)
    assert accuracy(as_text, data, size=16, classes="text-order") == 1


def test_a_transforms_results_are_stacked_and_nothing_more(data, timm_folder, resnet, tmp_path):
    transform, seen = lambda image: np.asarray(image.crop((2, 2, 18, 20)))[..., ::-1], []

    def recording(images):
        seen.append(images)
        return blue(images.flip(3).permute(0, 3, 1, 2) / 255)

    assert accuracy(recording, data, transform=transform, out=tmp_path) == 1
    images = [Image.open(data.with_name(f"{number}.png")) for number in range(8)]
    assert seen[-1].dtype == torch.uint8 and np.array_equal(seen[-1], np.stack(list(map(transform, images))))
    red, _, shown_blue = Image.open(tmp_path / "inputs.png").getpixel((70, 90))
    assert shown_blue > red + 50  # The first image is red, and was fed blue first.
    audit_model(timm_folder, data, transform=tensor, out=tmp_path)
    (network := resnet()).load_state_dict(load_file(timm_folder / "model.safetensors"))
    expected = network(torch.stack(list(map(tensor, images)))).softmax(1)[:, 0].detach()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "predictions.csv")["score"], expected, atol=1e-5)
    Image.new("RGB", (4, 4)).save(tmp_path / "inputs.png")
    with pytest.raises(UserError, match=r"inputs\.png"):
        audit_model(blue, data, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": transforms.Compose([transforms.RandomHorizontalFlip(), tensor])}, "random"),
        ({"transform": transforms.Resize(16)}, "tensor or an array"),
        ({"transform": tensor, "mean": 0.5}, "leave out mean"),
        ({"transform": "no.such"}, "Cannot import"),
        ({"mean": [123.7, 116.3, 103.5], "std": 58.4}, "--model.mean 0.485"),
    ],
)
def test_preprocessing_that_would_mislead_is_refused(options, message, data):
    torch.manual_seed(0)
    with pytest.raises(UserError, match=message):
        audit_model(blue, data, **options)


def test_options_on_the_command_line(exported, data, command):
    words = "--model", exported(lambda x: blue(x.flip(1)), free=(0, 2, 3)), "--data", "custom", "--root", data
    assert command.json("audit", *words, "--model.bgr", "true", "--model.size", 16)["accuracy"]["value"] == 1
    named = "torchvision.transforms.functional.to_tensor"
    assert "transform" in command.json("audit", *words, "--model.transform", named)["model"]["inputs"]
    for name in "audit", "diagnose":
        assert "--model.size" in command.error(name, *words, "--model.sise", 16)
