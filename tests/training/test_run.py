import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.loggers import CSVLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cfvision.cli import main
from cfvision.data.loading import data_preset, load_manifest
from cfvision.errors import UserError
from cfvision.methods.losses import MeanLoss
from cfvision.models.backbones import SmallCNN
from cfvision.training import run
from cfvision.training.module import FairModule
from cfvision.training.step import teacher
from cfvision.training.trained import TrainedModel
from cfvision.utils.terminal import progress


@pytest.fixture(scope="module")
def student(tmp_path_factory, tiny_run):
    return tiny_run(tmp_path_factory.mktemp("ckd"), {"method": "ckd"})


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    """The same portraits as a user's own files: every second one has a twin."""
    folder = tmp_path_factory.mktemp("photographs")
    manifest = load_manifest(data_preset("portraits") | {"samples": 120}, None)
    table = manifest.frame[["id", "split"]].join(manifest.attributes)
    table["image"] = table["id"] + ".png"
    table["edited"] = ("twin-" + table["image"]).where(table.index % 2 == 0, "")
    for row, sample in table.iterrows():
        Image.fromarray(manifest.inputs.pixels(row, 16)).save(folder / sample["image"])
        Image.fromarray(manifest.twins["cf"].edited.pixels(row, 16)).save(folder / f"twin-{sample['image']}")
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def custom(root, *words, target="smiling", group="sex"):
    tiny = "--backbone", "small-cnn", "--backbone.widths", "[4, 8]", "--image-size", 16, "--epochs", 1
    columns = "--target", target, "--group", group, "--data.edited_attribute", "sex"
    return "train", "--data", "custom", "--root", root, *columns, *tiny, *words


def scores(folder):
    return pd.read_csv(folder.predictions("test"))["score"].to_numpy()


def test_a_run_records_the_imported_version_of_a_library_that_is_installed_twice(tmp_path, monkeypatch, tiny_run):
    shadowed = tmp_path / "site-packages" / "torch-0.1.dist-info"
    shadowed.mkdir(parents=True)
    (shadowed / "METADATA").write_text("Name: torch\nVersion: 0.1\n", encoding="utf-8")
    monkeypatch.setattr("sys.path", [*sys.path, str(shadowed.parent)])
    info = tiny_run(tmp_path / "run", {"method": "erm"}).record.model_dump()
    assert torch.__version__.startswith(info["versions"]["torch"])


def test_a_run_folder_holds_its_record(student):
    info = student.record.model_dump()
    assert torch.__version__.startswith(info["versions"]["torch"])
    assert set(info["fingerprint"]) == {"labels", "inputs", "pairs"}
    assert student.settings()["terms"]["ckd"]["weight"] == 10
    assert torch.load(student.checkpoint, weights_only=True)["history"][-1]["epoch"] == 2
    logged = EventAccumulator(str(student.path / "logs")).Reload().Scalars("val/loss")
    history = pd.read_csv(student.path / "history.csv")
    assert [event.value for event in logged] == pytest.approx(history["val/loss"].tolist())


def test_metrics_are_those_of_the_predictions_file(student, command):
    frame = pd.read_csv(student.predictions("test"))
    assert frame["id"].tolist() == [f"portrait-{number:06d}" for number in range(120) if number % 10 >= 7]
    stored = json.loads((student.path / "metrics.json").read_text())["test"]
    for result in stored, command.json("audit", student.path), command.json("audit", student.predictions("test")):
        assert result["accuracy"]["value"] == pytest.approx((frame["prediction"] == frame["target"]).mean())
        assert result["cd"]["value"] == pytest.approx((frame["prediction"] != frame["cf_prediction"]).mean())


def test_predict_on_files_gives_the_runs_own_scores(student, photographs, command):
    frame = pd.read_csv(student.predictions("test"))[::-1]
    for prefix, column in ("", "score"), ("twin-", "cf_score"):
        files = [photographs / f"{prefix}{name}.png" for name in frame["id"]]
        predicted = pd.DataFrame(command.json("predict", student.path, *files)["predictions"])
        np.testing.assert_allclose(predicted["score"], frame[column], atol=1e-6)


def test_predict_names_a_corrupt_image(student, tmp_path, command):
    (tmp_path / "broken.png").write_text("text")
    assert "broken.png is corrupt" in command.error("predict", student.path, tmp_path)


def test_predict_reads_a_listing_as_training_does_and_names_what_it_leaves_out(student, photographs, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    shutil.copy(photographs / "portrait-000007.png", tmp_path / "in" / "a.png")
    (tmp_path / "in" / "b.heic").touch()
    (tmp_path / "list.csv").write_text("Filename\nin\\a.png\n")
    assert main(["predict", str(student.path), str(tmp_path / "list.csv"), str(tmp_path / "in"), "--json"]) == 0
    printed = capsys.readouterr()
    assert [row["score"] for row in json.loads(printed.out)["predictions"]] == pytest.approx([scores(student)[0]] * 2)
    assert "b.heic" in printed.err


def test_predict_keeps_the_runs_own_predictions(student, photographs, command):
    before = student.predictions("test").read_bytes()
    assert "predictions.csv" in command.error(
        "predict", student.path, photographs, "--out", student.predictions("test")
    )
    assert student.predictions("test").read_bytes() == before
    assert "is a folder" in command.error("predict", student.path, photographs, "--out", student.path)


def test_a_saved_configuration_trains_the_method_that_is_named(student, command, tmp_path):
    command("train", "--config", student.path / "config.yaml", "--method", "erm", "--out", tmp_path)
    assert (tmp_path / "predictions.csv").read_text() == (student.path / "teacher" / "predictions.csv").read_text()


def test_new_pairs_are_measured_beside_the_runs_own_images(photographs, tmp_path, command):
    root = shutil.copytree(photographs, tmp_path / "data")
    command(*custom(root, "--out", tmp_path / "run"))
    (root / "pairs.csv").write_text("id,edited,status\nportrait-000007,twin-portrait-000007.png,ok\n")
    (root / "pairs.json").write_text('{"format": 1, "attribute": "sex"}')
    words = "audit", tmp_path / "run", "--pairs", root, "--root", root / "labels.csv"
    assert command.json(*words)["pairs"] == 1
    shutil.copy(root / "portrait-000000.png", root / "portrait-000008.png")
    assert "The inputs under" in command.error(*words)


def test_a_finished_run_is_skipped_and_other_settings_are_named(student, tiny_run, monkeypatch):
    monkeypatch.setattr(run, "fit", None)
    assert tiny_run(student.path, {"method": "ckd"}).finished
    with pytest.raises(UserError, match=r"terms\.cp\.weight was 10\.0, now 3\.0"):
        tiny_run(student.path, {"method": "ckd", "terms.cp.weight": 3})


@pytest.mark.slow
def test_a_run_whose_rules_ran_in_an_order_that_undid_one_is_not_taken_for_finished(tiny_run, tmp_path):
    stacked = {"method": "thresholds+dfr", "data.samples": 400, "epochs": 1, "rules.dfr.c": 1}
    settings = tiny_run(tmp_path, stacked).settings()
    settings["rules"] = dict(reversed(settings["rules"].items()))
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    assert list(TrainedModel.load(tmp_path).rules) == ["thresholds", "dfr"]
    with pytest.raises(UserError, match="rule_order was"):
        tiny_run(tmp_path, stacked)


def test_the_history_gives_the_rate_at_which_each_epoch_began(student):
    assert pd.read_csv(student.path / "history.csv")["lr"].tolist() == pytest.approx([3e-3, 1.5e-3])


def test_a_users_files_are_not_overwritten(tmp_path, tiny_run):
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(UserError, match=r"predictions\.csv"):
        tiny_run(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_teacher_is_the_erm_run_and_stays_as_it_was(student, tiny_run, tmp_path):
    erm = tiny_run(tmp_path / "erm")
    before = erm.weights.read_bytes()
    given = tiny_run(tmp_path / "ckd", {"method": "ckd", "teacher": erm.path})
    assert np.array_equal(scores(given), scores(student))
    assert erm.weights.read_bytes() == before
    assert not (given.path / "teacher").exists()


def test_cached_teacher_targets_are_exact(student, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "MAX_CACHED_BYTES", 0)
    live = tiny_run(tmp_path, {"method": "ckd", "teacher": student.path / "teacher"})
    np.testing.assert_allclose(scores(live), scores(student), atol=1e-5)


@pytest.mark.parametrize("match", ["features", "feature_map"])
@pytest.mark.slow
def test_a_teacher_of_another_shape(tiny_run, tmp_path, match):
    other = {"backbone": "resnet56", "settings": {"backbone.blocks": 1, "epochs": 1}}
    settings = {"method": "ckd", "terms.ckd.match": match, "augment.flip": True, "epochs": 4}
    folder = tiny_run(tmp_path, settings | {"teacher": other, "backbone.widths": [4, 4, 4, 8], "optimizer.lr": 0.02})
    history = pd.read_csv(folder.path / "history.csv")
    assert history["train/ckd"].iloc[-1] < 0.7 * history["train/ckd"].iloc[0]
    assert TrainedModel.load(tmp_path / "teacher").model.task.width == 64


def test_a_teacher_of_another_target_is_refused(student, tiny_run, tmp_path):
    with pytest.raises(UserError, match="The teacher predicts smiling"):
        tiny_run(tmp_path / "run", {"method": "ckd", "teacher": student.path, "data.target": "glasses"})
    assert not (tmp_path / "run").exists()


def test_a_teacher_that_saw_the_test_split_is_refused(photographs, tmp_path, command):
    command(*custom(photographs, "--out", tmp_path / "teacher"))
    root = shutil.copytree(photographs, tmp_path / "resplit")
    table = pd.read_csv(root / "labels.csv")
    table.assign(split=np.roll(table["split"], 1)).to_csv(root / "labels.csv", index=False)
    words = custom(root, "--method", "ckd", "--teacher", tmp_path / "teacher", "--out", tmp_path / "student")
    assert "learned from 12 of this data's test samples" in command.error(*words)


def test_samples_without_a_twin_train_and_have_no_cd(photographs, tmp_path, command):
    command(*custom(photographs, "--method", "ckd", "--method", "aug", "--out", tmp_path))
    frame = pd.read_csv(tmp_path / "predictions.csv")
    assert frame["cf_prediction"].notna().tolist() == [False, True, False] * 12


@pytest.mark.slow
def test_the_test_split_decides_nothing(photographs, tmp_path, command):
    root = shutil.copytree(photographs, tmp_path / "other")
    table = pd.read_csv(root / "labels.csv")
    table.loc[table["split"] == "test", "smiling"] ^= 1
    table.to_csv(root / "labels.csv", index=False)
    choices = "--epochs", 4, "--early_stop", 1, "--optimizer.schedule", "plateau", "--optimizer.patience", 0
    for name, folder in ("first", photographs), ("second", root):
        command(*custom(folder, "--method", "balanced+ckd", *choices, "--out", tmp_path / name))
    first, second = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("first", "second"))
    assert first["score"].equals(second["score"])
    assert "other labels" in command.error(
        *custom(root, "--method", "balanced+ckd", *choices, "--out", tmp_path / "first")
    )


def test_bad_data_is_refused_before_a_folder_is_made(photographs, tmp_path, command):
    root = shutil.copytree(photographs, tmp_path / "data")
    (root / "twin-portrait-000008.png").write_text("text")
    assert "1 of 60 images cannot be read" in command.error(*custom(root, "--out", tmp_path / "run"))
    pd.read_csv(root / "labels.csv").drop(columns="edited").to_csv(root / "labels.csv", index=False)
    assert "needs counterfactual pairs" in command.error(*custom(root, "--method", "cp", "--out", tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_many_classes_and_groups(photographs, tmp_path, command):
    root = shutil.copytree(photographs, tmp_path / "data")
    table = pd.read_csv(root / "labels.csv")
    table.assign(look=table["hair"] + table["glasses"].astype(str)).to_csv(root / "labels.csv", index=False)
    command(*custom(root, "--method", "cp", "--out", tmp_path / "run", target="look", group="sex,collar"))
    frame = pd.read_csv(tmp_path / "run" / "predictions.csv").dropna()
    assert frame["target"].nunique() > 2
    swapped = frame["group"].str.replace(r"(fe)?male", lambda word: "male" if word[1] else "female", regex=True)
    assert frame["cf_group"].equals(swapped)


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tiny_run, tmp_path, monkeypatch):
    steps, forward = iter([1, 1, 1, 1, float("nan")]), MeanLoss.forward
    monkeypatch.setattr(
        MeanLoss, "forward", lambda loss, *given: forward(loss, *given) * (next(steps) if loss.training else 1)
    )
    with pytest.raises(UserError, match=r"Non-finite loss in epoch 2\. The checkpoint of epoch 1 is kept"):
        tiny_run(tmp_path)
    checkpoint = torch.load(tmp_path / "checkpoints" / "last.ckpt", weights_only=True)
    assert len(checkpoint["history"]) == 1
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    assert not (tmp_path / "done").exists()


FROZEN = {"backbone.frozen": True, "augment.flip": True}


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ckd"},
        {"method": "jtt+kd", "teacher.settings": {"backbone.widths": [6], "image_size": 24}},
    ],
    ids=["the same backbone", "another backbone and size"],
)
def test_cached_features_give_the_run_that_pixels_give(tiny_run, tmp_path, monkeypatch, settings):
    cached = tiny_run(tmp_path / "cached", FROZEN, settings)
    monkeypatch.setattr(FairModule, "cached_models", lambda *_: [])
    live = tiny_run(tmp_path / "live", FROZEN, settings)
    np.testing.assert_allclose(scores(cached), scores(live), atol=1e-6)
    ours, theirs = (pd.read_csv(folder.path / "history.csv").drop(columns="seconds") for folder in (cached, live))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-3, atol=1e-9)


def test_a_further_method_puts_no_image_through_a_frozen_backbone(tiny_run, tmp_path, monkeypatch):
    tiny_run(tmp_path / "erm", FROZEN)
    seen, forward = [], SmallCNN.forward
    monkeypatch.setattr(SmallCNN, "forward", lambda self, images: seen.append(images.any()) or forward(self, images))
    tiny_run(tmp_path / "further", FROZEN, {"method": "ckd+fairness-layer"})
    assert not any(seen)  # Blank images only show the features' width.
    tiny_run(tmp_path / "other weights", FROZEN, {"seed": 1})
    assert any(seen)


def test_runs_share_a_frozen_backbone_and_each_stays_whole(tiny_run, tmp_path, photographs):
    first, second = (tiny_run(tmp_path / name, {"method": name, "backbone.frozen": True}) for name in ("erm", "cp"))
    assert next(second.weights.parent.glob("backbone-*")).stat().st_nlink == 2
    shutil.rmtree(first.path)
    predicted = TrainedModel.load(second.path).predict([photographs / "portrait-000007.png"])
    assert predicted["score"][0] == pytest.approx(scores(second)[0], abs=1e-6)


def test_early_stopping_keeps_the_best_epoch(tiny_run, tmp_path):
    folder = tiny_run(tmp_path, {"epochs": 30, "early_stop": 2, "optimizer.lr": 0.1, "optimizer.schedule": "constant"})
    losses, frame = pd.read_csv(tmp_path / "history.csv")["val/loss"], pd.read_csv(folder.predictions("val"))
    assert len(losses) == losses.idxmin() + 3
    likelihood = frame["score"].where(frame["target"] == 1, 1 - frame["score"])
    assert -np.log(likelihood).mean() == pytest.approx(losses.min(), rel=1e-4)


class Tracker(CSVLogger):
    """Like W&B's logger, it starts a run for the whole process, and leaves it open."""

    def log_metrics(self, metrics, step=None):
        wandb = sys.modules["wandb"]
        wandb.run = wandb.run or SimpleNamespace(finish=lambda exit_code: wandb.finished.append(dict(wandb.figures)))
        wandb.figures |= metrics


def test_test_figures_reach_a_logger_before_its_run_is_closed(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := SimpleNamespace(run=None, figures={}, finished=[]))
    loggers = [{"class_path": f"{__name__}.Tracker", "save_dir": str(tmp_path)}]
    result = tiny_run(tmp_path / "run", {"loggers": loggers, "epochs": 1}).audit()
    (figures,) = wandb.finished
    assert [figures[f"test/{name}"] for name in ("deo", "cd")] == [result[name]["value"] for name in ("deo", "cd")]


def test_without_a_terminal_progress_is_logged_with_the_time_left(caplog):
    with progress() as bar, caplog.at_level("INFO", "cfvision"):
        bar.get_time = lambda: now
        now = 0
        task = bar.add_task("Reading", total=100)
        for now in range(1, 101):  # noqa: B007
            bar.advance(task)
    assert len(caplog.messages) == 4
    assert "21 of 100" in caplog.messages[0] and "79 seconds" in caplog.messages[0]


@pytest.mark.slow
def test_pairs_of_a_learned_editor_are_refused_once_the_test_split_has_moved(photographs, command, tmp_path):
    table = pd.read_csv(photographs / "labels.csv")[["image", "smiling", "sex"]]
    table["image"] = [photographs / name for name in table["image"]]
    table.to_csv(root := tmp_path / "labels.csv", index=False)
    data = "--data", "custom", "--root", root, "--target", "smiling", "--group", "sex"
    command("fit-editor", *data, "--size", 32, "--steps", 1, "--width", 4, "--out", tmp_path / "editor")
    for split in "train", "test":
        command("edit", *data, "--editor", tmp_path / "editor", "--split", split, "--out", tmp_path / split)
        words = "--pairs", tmp_path / split, "--data.seed", 1, "--out", tmp_path / "run"
        assert "--data.seed" in command.error("train", *data, *words)
