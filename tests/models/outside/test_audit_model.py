"""`audit --model`, against each library's own pipeline and against answers worked out by hand."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from cfvision import audit_model, train
from cfvision.data.loading import data_preset, load_manifest
from cfvision.diagnosis.run import diagnose_model
from cfvision.errors import UserError
from cfvision.training.evaluation.outside_views import matched

pytestmark = pytest.mark.slow
FEW = ("--data", "portraits", "--data.samples", 60)


@pytest.fixture(scope="module")
def portraits():
    manifest = load_manifest(data_preset("portraits") | {"samples": 60}, None)
    return manifest.take(manifest.rows("test"))


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv")


@pytest.mark.parametrize("kind", ["timm", "vit", "resnet"])
def test_scores_are_those_of_the_librarys_own_pipeline(
    kind, timm_folder, transformers_folder, portraits, command, tmp_path
):
    import timm
    import transformers

    if kind == "timm":
        network = timm.create_model(f"local-dir:{(folder := timm_folder)}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(folder := transformers_folder(kind))
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
    result = command.json("audit", "--model", folder, *FEW, "--out", tmp_path / "named")
    audit_model(network, "portraits", out=tmp_path / "object", **{"data.samples": 60})
    scores = {}
    for column, source in ("score", portraits.inputs), ("cf_score", portraits.twins["cf"].edited):
        images = [source.image(row) for row in range(len(source))]
        with torch.no_grad():
            if kind == "timm":
                logits = network(torch.stack([transform(image) for image in images]))
            else:
                logits = network(**processor(images, return_tensors="pt")).logits
        scores[column] = logits.softmax(1)[:, 0].numpy()
        for way in "named", "object":
            np.testing.assert_allclose(predictions(tmp_path / way)[column], scores[column], atol=1e-5)
    assert np.ptp(scores["score"]) > 1e-3
    assert result["cd"]["value"] == pytest.approx(((scores["score"] > 0.5) != (scores["cf_score"] > 0.5)).mean())
    assert any("cannot check" in note for note in result["notes"])


class Jaw(nn.Module):
    """Compares the lower face's brightness with the whole image's, and adds the group if it is given one."""

    def forward(self, image, group=None):
        odds = 3 + 20 * (image[:, :, 20:26, 10:22].mean(dim=(1, 2, 3)) - image.mean(dim=(1, 2, 3)))
        logits = torch.stack([torch.zeros_like(odds), odds if group is None else odds + 100 * group - 50], dim=1)
        return logits if group is None else (logits, odds > 0)


def test_a_callable_gets_central_squares_from_0_to_1_however_it_answers(portraits, few, tmp_path):
    pixels = np.stack([portraits.inputs.pixels(row, 32) for row in range(len(portraits))])
    expected = Jaw()(torch.tensor(pixels).permute(0, 3, 1, 2) / 255).softmax(1)[:, 1]
    ways = [
        (Jaw(), {}),
        (lambda image: Jaw()(image).flip(1).numpy(), {"classes": [1, 0]}),
        (lambda image: Jaw()(image).softmax(1), {}),
        (lambda image: -Jaw()(image)[:, 1], {"classes": "0"}),
        (lambda image: Jaw()(image)[:, 1:].sigmoid(), {"classes": "1", "probabilities": True}),
        (lambda image: Jaw()(image)[:, [0, 1, 0]], {"classes": "1=1", "multi_label": True}),
    ]
    for function, options in ways:
        audit_model(function, data="portraits", out=tmp_path, **options, **few)
        np.testing.assert_allclose(predictions(tmp_path)["score"], expected, atol=1e-5)
    strict = torch.tensor([1e3, 0])
    audit_model(
        lambda x: {"logits": Jaw()(x) + strict, "probabilities": Jaw()(x).softmax(1)}, "portraits", out=tmp_path, **few
    )
    np.testing.assert_allclose(predictions(tmp_path)["score"], expected, atol=1e-5)
    assert expected.max() > 0.5 and not predictions(tmp_path)["prediction"].any()
    with pytest.raises(UserError, match="between 0 and 1"):
        audit_model(ways[4][0], data="portraits", classes="1", **few)
    with pytest.raises(UserError, match="not finite for portrait-"):
        audit_model(lambda image: Jaw()(image) / 0, data="portraits", **few)


def test_injected_twins_differ_by_the_injection_alone(few):
    seen = []

    def recording(image):
        seen.append(255 * image)
        return Jaw()(image)

    audit_model(recording, "portraits", size=40, crop=0.8, **few, **{"data.inject": {"noise": 0.02}})
    samples, _, noise_toggled = torch.cat(seen)[-3 * 18 :].chunk(3)
    change, unclipped = (samples - noise_toggled).abs(), ((samples > 30) & (samples < 225)).all(dim=0)
    assert (change - change[0])[:, unclipped].abs().max() < 1e-3
    assert change[0][unclipped].square().mean().sqrt() == pytest.approx(0.02 * 255, rel=0.1)  # Resizing would halve it.


def test_an_edit_that_changes_nothing_flips_nothing_whatever_its_shape(tmp_path):
    """The originals are tall and the edits are their central squares, which a stretching model would tell apart."""
    random, rows = np.random.default_rng(0), []
    for number in range(8):
        image = Image.fromarray(random.integers(256, size=(8, 5, 3), dtype=np.uint8)).resize((40, 64))
        image.save(tmp_path / f"{number}.png")
        image.crop((0, 12, 40, 52)).save(tmp_path / f"{number}-edit.png")
        rows.append([f"{number}.png", f"{number}-edit.png", number % 2, "ab"[number // 2 % 2], "test"])
    pd.DataFrame(rows, columns=["image", "edited", "target", "group", "split"]).to_csv(
        tmp_path / "own.csv", index=False
    )
    result = audit_model(Jaw(), tmp_path / "own.csv", size=32, stretch=True, out=tmp_path / "out")
    table = predictions(tmp_path / "out")
    assert (result["pairs"], result["cd"]["value"]) == (8, 0)
    assert table["cf_score"].equals(table["cf_reference_score"])
    assert not np.allclose(table["cf_score"], table["score"])
    assert [side.size for side in matched(Image.new("RGB", (40, 64)), Image.new("RGB", (80, 128)))] == [(40, 64)] * 2


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_exported_files_read_changed_groups_and_defer(suffix, few, tmp_path):
    path, inputs = tmp_path / f"model{suffix}", (torch.rand(4, 3, 32, 32), torch.zeros(4, dtype=torch.int64))
    if suffix == ".pt2":
        torch.export.save(torch.export.export(Jaw(), inputs), path)
    else:
        pytest.importorskip("onnxruntime")
        with pytest.warns(DeprecationWarning):
            torch.onnx.export(Jaw(), inputs, path, input_names=["image", "group"], dynamo=False)
    with pytest.raises(UserError, match="reads groups"):
        audit_model(path, "portraits", **few)
    about = {"format": 1, "side": 32, "classes": ["0", "1"], "groups": ["male", "female"]}
    path.with_suffix(".json").write_text(json.dumps(about))
    result = audit_model(path, "portraits", out=tmp_path / "out", **few)
    table = predictions(tmp_path / "out")
    assert (table["prediction"] == (table["group"] == "female")).all()
    assert result["cd"]["value"] == result["cd_group_only"]["value"] == 1
    path.with_name(f"{path.name}.json").write_text(json.dumps(about | {"outputs": ["logits", "deferred"]}))
    deferred = audit_model(path, "portraits", **few)["deferral_rate"]["value"]
    audit_model(Jaw(), "portraits", out=tmp_path / "out", **few)
    assert 0 < deferred < 1
    assert deferred == pytest.approx(predictions(tmp_path / "out")["prediction"].mean())


def test_a_run_as_a_model_and_its_page(few, command, tmp_path):
    run = train(data="portraits", method="thresholds", epochs=1, image_size=16, out=tmp_path / "run", **few).path
    assert command.json("audit", "--model", run, *FEW, "--out", tmp_path / "same")["n"] == 18
    pd.testing.assert_frame_equal(predictions(tmp_path / "same"), predictions(run))
    command("audit", "--model", run, *FEW, "--classes", "1,0", "--out", tmp_path / "swapped")
    swapped = predictions(tmp_path / "swapped")
    mirrored = ["prediction", "score", "threshold"]
    np.testing.assert_allclose(1 - swapped[mirrored], predictions(run)[mirrored], atol=1e-12)
    assert swapped["target"].equals(predictions(run)["target"])
    assert "predicts smiling" in command.error("audit", "--model", run, *FEW, "--target", "glasses")
    command("audit", run, "--out", tmp_path / "page", "--photographs")
    assert "smiling by sex" in (tmp_path / "page" / "audit.html").read_text()
    assert "predictions.csv" in command.error("audit", run, "--out", run)


def test_photographs_go_in_only_on_request(few, tmp_path):
    def fickle(image):
        return (1000 * image.mean(dim=(2, 3))[:, :2]).sin()

    flips = round(18 * audit_model(fickle, "portraits", out=tmp_path, **few)["cd"]["value"])
    assert "<img" not in (tmp_path / "audit.html").read_text()
    audit_model(fickle, "portraits", out=tmp_path, photographs=True, **few)
    assert (tmp_path / "audit.html").read_text().count("<img") == 2 * flips > 0


def test_a_model_in_place_of_predictions_leads_to_the_option(command, timm_folder):
    assert "--model ARCHITECTURE --weights model.pt" in command.error("audit", "model.pt")
    assert f"--model {timm_folder}" in command.error("audit", timm_folder)
    assert "not both" in command.error("audit", "predictions.csv", "--model", timm_folder, *FEW)
    assert "Name the data" in command.error("audit", "--model", timm_folder)


def test_a_diagnosis_needs_only_a_models_outputs():
    def by_hair(image):
        """Long hair darkens the sides of the picture."""
        sides = image[:, :, 36:48, 10:15].mean(dim=(1, 2, 3))
        return torch.stack([sides - 0.65, 0.65 - sides], dim=1)

    result = diagnose_model(by_hair, "portraits", size=64, **{"data.samples": 1500})
    assert result["suspect"] == "hair" and result["attributes"][0]["remaining"]["value"] == pytest.approx(0, abs=0.05)
    assert any("cannot check" in note for note in result["notes"])


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(3)])
def test_a_network_that_a_function_hides_in_training_mode_is_refused(layer, few):
    torch.manual_seed(0)

    def hidden(image):
        return layer(image.mean(dim=(2, 3)))[:, :2]

    with pytest.raises(UserError, match="training mode"):
        audit_model(hidden, "portraits", **few)
    layer.eval()
    assert audit_model(hidden, "portraits", **few)["n"] == 18
