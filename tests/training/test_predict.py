"""Predicting from Python, and the probabilities in predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cfvision import FairModule, load_run
from cfvision.audit import audit
from cfvision.data.batches.batch import labels
from cfvision.errors import UserError
from cfvision.methods import OpenGate, Outputs
from cfvision.training.evaluation.inference import View
from cfvision.training.evaluation.predictions import output_columns, predictions_frame
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve

PIXELS = np.random.default_rng(0).integers(256, size=(5, 4, 6, 3), dtype=np.uint8).repeat(5, 1).repeat(4, 2)


@pytest.fixture(scope="module")
def run(tiny_run, tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run"), {"method": "fairness-layer", "machine.accelerator": "cpu"})


@pytest.fixture(scope="module")
def trained(run):
    return load_run(run.path)


def test_every_form_of_an_image_gets_the_prediction_of_its_file(trained, tmp_path):
    paths = [tmp_path / f"{number}.png" for number in range(5)]
    for pixels, path in zip(PIXELS, paths, strict=True):
        Image.fromarray(pixels).save(path)
    expected, first = trained.predict(paths, "male"), torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
    assert expected["score"].nunique() == 5
    mixed = [str(paths[0]), Image.fromarray(PIXELS[1]), first[2] / 255, PIXELS[3:]]
    forms = PIXELS, PIXELS / 255, first, (first / 255).half().requires_grad_(), iter(mixed), pd.Series(paths)
    for form in *forms, np.array(list(map(str, paths))):
        pd.testing.assert_frame_equal(trained.predict(form, np.array(["male"] * 5)), expected)
    grey = PIXELS[0, :, :, 0]
    alone = [trained.predict(form, ["male"])["score"].item() for form in (Image.fromarray(grey), grey, grey[None])]
    assert len(set(alone)) == 1


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        (PIXELS / 127.5 - 1, "normalisation"),
        (PIXELS.astype(np.float32), "divide"),
        (np.full((8, 8, 3), np.nan), "expected 0 to 1"),
        ([PIXELS[0], PIXELS[1].astype(np.int64)], r"inputs\[1\] holds int64"),
        (np.zeros((3, 8, 3), np.uint8), "first or last"),
        (np.zeros((5, 8, 8), np.uint8), r"shape \(5, 8, 8\)"),
        (PIXELS[:0], "no images"),
        (pd.DataFrame({"image": ["a.png"]}), "DataFrame"),
        ([None], "NoneType"),
    ],
)
def test_what_is_unclear_or_normalised_is_refused(trained, inputs, reason):
    with pytest.raises(UserError, match=reason):
        trained.predict(inputs, "male")


def test_groups_are_counted_and_an_unknown_one_is_not_the_last(trained):
    with pytest.raises(UserError, match="5 inputs and 2 groups"):
        trained.predict(PIXELS, ["male", "female"])
    with pytest.raises(UserError, match="Unknown group 'mail'"):
        trained.predict(PIXELS, "mail")
    scores = trained.predict([PIXELS[0]] * 4, ["female", "male", None, np.nan])["score"]
    assert scores[2] == pytest.approx(scores[3], abs=1e-6)
    assert (scores[:2] - scores[2]).abs().min() > 1e-5


def test_the_command_takes_the_level_of_white_that_it_asks_for(run, trained, command, tmp_path):
    grey = PIXELS[0, :, :, 0] // 17 * 17
    Image.fromarray((grey // 17).astype(np.uint16) * 273).save(tmp_path / "deep.png")
    words = "predict", run.path, tmp_path / "deep.png", "--group", "male"
    assert "--data.white 4095" in command.error(*words)
    (row,) = command.json(*words, "--data.white", 4095)["predictions"]
    assert row["score"] == pytest.approx(trained.predict(grey, "male")["score"].item())


def test_the_command_stops_where_two_columns_give_different_groups(run, command, tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.png")
    (tmp_path / "list.csv").write_text("image,sex,group\na.png,female,male")
    assert "the run's own sex says 'female'" in command.error("predict", run.path, tmp_path / "list.csv")


def test_a_runs_file_has_each_class_and_its_audit_takes_no_offence(run):
    saved = pd.read_csv(run.predictions("test"))
    for view in "", "cf_":
        assert saved[f"{view}probability_1"].equals(saved[f"{view}score"])
        np.testing.assert_allclose(saved[f"{view}probability_0"], 1 - saved[f"{view}score"])
    assert not [note for note in audit(run.predictions("test"))["notes"] if "probability" in note]


@pytest.mark.parametrize(("classes", "own", "twin"), [(3, 3, 3), (11, 11, 1), (1000, 1, 1)])
@pytest.mark.parametrize("deferring", [False, True])
def test_many_classes_keep_the_file_narrow(trained, classes, own, twin, deferring):
    manifest = run_manifest(trained.config)
    names = ["fence", *(f"class {number}" for number in range(1, classes))]
    manifest, rows = replace(manifest, schema=replace(manifest.schema, classes=names)), np.arange(8)
    batch, chances = labels(manifest, rows), torch.full((8, classes), 0.4 / (classes - 1))
    chances[:, 1] = 0.6
    outputs = Outputs(chances.log(), columns={"deferred": torch.arange(8) % 2} if deferring else {})
    views = [View(role, False, rows, batch.group, outputs) for role in (None, "cf", "group_only")]
    frame = predictions_frame(manifest, batch, views, torch.nn.ModuleDict({"defer": OpenGate()} if deferring else {}))
    stem = "model_probability" if deferring else "probability"
    for prefix, count in ("", own), ("cf_", twin):
        found = frame.filter(regex=f"^{prefix}{stem}").astype(float)
        assert found.shape[1] == count
        np.testing.assert_allclose(found[f"{prefix}{stem}" + ("_class 1" if count > 1 else "")], 0.6, rtol=1e-5)
    assert not [note for note in audit(frame, classes=names, intervals=False)["notes"] if "probability" in note]
    assert output_columns(outputs, manifest.schema).filter(like="probability_").shape[1] == classes


def test_a_run_for_the_cpu_is_loaded_there_beside_a_gpu(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert load_run(run.path).model.device.type == "cpu"


@pytest.mark.parametrize("method", ["fairness-layer", "thresholds+dfr", "defer+thresholds", "defer-thresholds"])
def test_no_float64_follows_a_module_to_its_device(trained, method):
    config = resolve({"data": "portraits", "method": method, "image_size": 16})
    module = FairModule.from_config(config, trained.model.task).to("meta")
    assert torch.float64 not in {tensor.dtype for tensor in (*module.parameters(), *module.buffers())}
    assert {tensor.device.type for tensor in module.method.rules.buffers()} == {"cpu"}
