"""`FairModule` and `FairDataModule` under a stock `Trainer`."""

from copy import deepcopy

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from cfvision import FairDataModule, FairModule, load_run, train
from cfvision.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
SMALL = {"data.samples": 120, "image_size": 16, "batch_size": 20}  # 72 training samples: three steps in an epoch.
NARROW = {"backbone.widths": [4]}
PLAIN = {"name": "sgd", "lr": 0.1, "weight_decay": 0, "schedule": "constant"}


def trainer(**arguments):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | arguments)


def portraits(**settings):
    return FairDataModule("portraits", **SMALL | settings)


def fitted(method="erm", settings=None, **arguments):
    module, data = FairModule(method, "small-cnn", seed=0, **NARROW | (settings or {})), portraits()
    (own := trainer(**{"max_epochs": 2} | arguments)).fit(module, data)
    return own, module, data


def tensors(count, seed):
    random = torch.Generator().manual_seed(seed)
    images, twins = torch.rand(2, count, 3, 16, 16, generator=random)
    return TensorDataset(images, torch.arange(count) % 2, torch.arange(count) // 2 % 2, twins)


def linear():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2))


@pytest.mark.parametrize("method", ["balanced+cp", "align", "ssl-alm", "dfr+shift"])
@pytest.mark.slow
def test_it_trains_and_tests_as_the_command_does(method, tmp_path):
    own, module, data = fitted(method)
    (logged,), (predicted,) = own.test(module, data, verbose=False), own.predict(module, data)
    run = train(data="portraits", method=method, epochs=2, precision="float32", out=tmp_path, **SMALL, **NARROW)
    np.testing.assert_allclose(predicted["score"], pd.read_csv(run.predictions("test"))["score"], atol=1e-5)
    assert logged["test/cd"] == pytest.approx((predicted["prediction"] != predicted["cf_prediction"]).mean())
    assert logged["test/accuracy"] == pytest.approx((predicted["prediction"] == predicted["target"]).mean())
    assert logged["test/deo"] == pytest.approx(run.audit()["deo"]["value"])


def test_epochs_differ_and_steps_are_counted_and_logged(tmp_path):
    seen = []
    watch = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.append(tuple(batch.index.tolist())))
    own, *_ = fitted("cp", max_epochs=-1, max_steps=8, callbacks=watch, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    assert own.global_step == len(set(seen)) == 8
    logged = pd.read_csv(next(tmp_path.rglob("metrics.csv")))
    assert logged["train/cp_step"].count() == 8
    assert logged[["val/loss", "val/cd", "train/loss"]].count().min() >= 2


def test_early_stopping_and_the_best_checkpoint(tmp_path):
    best = ModelCheckpoint(tmp_path, monitor="val/loss")
    callbacks = [EarlyStopping("val/loss", min_delta=10, patience=2), best]
    own, _, data = fitted("fnnc", max_epochs=20, callbacks=callbacks, enable_checkpointing=True)
    assert own.current_epoch == 3
    loaded = FairModule.load_from_checkpoint(best.best_model_path, weights_only=True).eval()
    assert loaded(torch.rand(5, 3, 16, 16)).shape == (5, 2)
    assert trainer().validate(loaded, data, verbose=False)[0]["val/loss"] == pytest.approx(best.best_model_score.item())


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.slow
def test_a_resumed_fit_ends_as_an_undisturbed_one(workers, tmp_path):
    each = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    _, whole, _ = fitted("balanced+cp", max_epochs=3, callbacks=each, enable_checkpointing=True)
    resumed = FairModule("balanced+cp", "small-cnn", **NARROW)
    trainer(max_epochs=3).fit(resumed, portraits(num_workers=workers), ckpt_path=tmp_path / "epoch=0.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


@pytest.mark.parametrize(("accumulate", "clip"), [(1, None), (2, None), (2, 0.05)])
def test_a_users_network_teacher_and_datasets_train_as_in_a_plain_loop(accumulate, clip):
    network, teacher, own, batches = linear(), nn.Sequential(nn.Flatten(), nn.Linear(768, 2)), tensors(32, 0), []
    expected, taught = deepcopy(network), deepcopy(teacher.state_dict())
    watch = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: batches.append(batch.index))
    weights = {"terms.cp.weight": 0.5, "terms.ckd.weight": 0.25, "terms.ckd.match": "logits"}
    module = FairModule("ckd", network, teacher=teacher, optimizer=PLAIN | {"lr": 0.001}, **weights)
    fit = trainer(max_epochs=2, accumulate_grad_batches=accumulate, gradient_clip_val=clip, callbacks=watch)
    fit.fit(module, FairDataModule(train=own, batch_size=8))
    optimizer = torch.optim.SGD(expected.parameters(), 0.001)
    for number, rows in enumerate(batches, 1):
        images, target, _, twins = own[rows]
        logits, twin_logits, mean = expected(images), expected(twins), (teacher(images) + teacher(twins)).detach() / 2
        loss = nn.functional.cross_entropy(logits, target) + 0.5 * (logits - twin_logits).square().mean()
        loss += 0.25 * ((logits - mean).square().mean() + (twin_logits - mean).square().mean()) / 2
        (loss / accumulate).backward()
        if number % accumulate == 0:
            nn.utils.clip_grad_norm_(expected.parameters(), clip or torch.inf)
            optimizer.step()
            optimizer.zero_grad()
    assert fit.global_step == 8 // accumulate
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-7)
    torch.testing.assert_close(teacher.state_dict(), taught)
    (logits,) = fit.predict(module, DataLoader(own, batch_size=32))
    torch.testing.assert_close(logits, expected(own.tensors[0]).detach(), rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_fitted_module_teaches_as_a_run_does(tmp_path):
    _, teacher, data = fitted()
    trainer(max_epochs=2).fit(student := FairModule("ckd", teacher=teacher, seed=0, **NARROW), data)
    train(data="portraits", method="ckd", epochs=2, precision="float32", out=tmp_path, **SMALL, **NARROW)
    torch.testing.assert_close(student.model.state_dict(), load_run(tmp_path, "cpu").model.state_dict())


@pytest.mark.parametrize("method", ["cp", "fairness-layer", "ssl-alm"])
def test_scaled_float16_follows_float32(method):
    def half():
        return lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 256))

    exact, mixed = (fitted(method, {"optimizer": PLAIN}, **own)[1] for own in ({}, {"plugins": half()}))
    torch.testing.assert_close(mixed.state_dict(), exact.state_dict(), rtol=0.05, atol=0.01)
    assert not torch.equal(*(next(module.parameters()) for module in (exact, mixed)))


def test_what_would_train_wrongly_is_refused():
    with pytest.raises(UserError, match=r"solver Ghost .* accumulate_grad_batches"):
        fitted("ghost", accumulate_grad_batches=2)
    with pytest.raises(UserError, match="needs a teacher"):
        fitted("ckd")
    with pytest.raises(UserError, match="Use its max_epochs"):
        FairModule("erm", epochs=3)
    with pytest.raises(UserError, match="Pass the Trainer a FairDataModule"):
        trainer(max_epochs=1).fit(FairModule(), DataLoader(tensors(8, 0)))


def test_a_layer_in_evaluation_mode_stays_in_it():
    network = nn.Sequential(nn.BatchNorm2d(3).eval(), nn.BatchNorm2d(3), linear())
    data = FairDataModule(train=tensors(16, 0), val=tensors(8, 1), batch_size=8)
    trainer(max_epochs=2).fit(FairModule("erm", network), data)
    assert [int(norm.num_batches_tracked) for norm in network[:2]] == [0, 4]


def test_a_second_fit_keeps_the_model_and_weighs_its_own_data():
    module, fresh = (FairModule("reweight", "small-cnn", **NARROW) for _ in range(2))
    trainer(max_epochs=1).fit(module, FairDataModule(train=tensors(16, 0), batch_size=8))
    learned = deepcopy(module.model.state_dict())
    skewed = Subset(tensors(32, 1), [*range(8), *range(8, 32, 4)])
    for own in module, fresh:
        trainer(max_epochs=0).fit(own, FairDataModule(train=skewed, batch_size=8))
    torch.testing.assert_close(module.model.state_dict(), learned)
    torch.testing.assert_close(module.method.loss.state_dict(), fresh.method.loss.state_dict())


def test_a_runs_checkpoint_trains_on_with_its_settings(tiny_run, tmp_path):
    run = tiny_run(tmp_path, {"method": "cp", "terms.cp.weight": 3, "optimizer.lr": 0.02, "epochs": 1})
    trainer(max_epochs=1).fit(module := FairModule.load_from_checkpoint(run.checkpoint), portraits())
    assert (module.config.terms["cp"]["weight"], module.config.optimizer.lr) == (3, 0.02)


def test_the_plateau_schedule_moves_with_each_validation():
    plateau = {"optimizer.schedule": "plateau"}
    assert fitted("erm", plateau, max_epochs=4, check_val_every_n_epoch=2)[1].schedule.last_epoch == 2
    with pytest.raises(UserError, match="no validation data"):
        trainer(max_epochs=1).fit(FairModule("erm", linear(), **plateau), FairDataModule(train=tensors(8, 0)))


def test_random_transforms_are_refused_only_beside_twins():
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            image, *rest = super().__getitem__(index)
            return image + torch.rand(1), *rest

    unpaired = Noisy(*tensors(8, 0).tensors[:3])
    assert len(FairDataModule(train=unpaired, test=tensors(8, 1)).manifest.twins["cf"].rows) == 8
    with pytest.raises(UserError, match="random transforms"):
        FairDataModule(train=Noisy(*tensors(8, 0).tensors))


def test_datasets_and_networks_that_would_mislead_are_refused():
    def fit(module, own):
        trainer(max_epochs=1).fit(module, FairDataModule(train=own, val=tensors(8, 1)))

    own = tensors(8, 0)
    with pytest.raises(UserError, match=r"two Datasets.* 8 images .*val-0"):
        FairDataModule(train=own, val=tensors(8, 1), test=tensors(8, 1))
    with pytest.raises(UserError, match="must be one label"):
        FairDataModule(train=[(image, torch.eye(2)[target], group) for image, target, group, _ in own])
    normalised = [(2 * image - 1, target, group) for image, target, group, _ in own]
    fit(FairModule("erm", linear()), normalised)
    with pytest.raises(UserError, match="resnet18 takes images from 0 to 1"):
        fit(FairModule("erm", "resnet18"), normalised)
    with pytest.raises(UserError, match="your network gives logits"):
        fit(FairModule("dfr", linear()), own)
    with pytest.raises(UserError, match="your teacher gives logits"):
        fit(FairModule("ckd", "small-cnn", linear(), **{"terms.ckd.match": "features"}), own)


def test_the_command_takes_callbacks_and_loggers(tiny_run, tmp_path):
    stop = {"class_path": "lightning.pytorch.callbacks.EarlyStopping", "monitor": "val/loss", "min_delta": 10}
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": str(tmp_path / "csv")}}
    run = tiny_run(tmp_path / "run", {"epochs": 20, "callbacks": [stop], "loggers": [logger]})
    history = pd.read_csv(run.path / "history.csv")
    assert len(history) == 4
    logged = pd.read_csv(next((tmp_path / "csv").rglob("metrics.csv")))
    np.testing.assert_allclose(logged["val/loss"].dropna(), history["val/loss"], rtol=1e-5)
    assert logged["test/deo"].dropna().tolist() == [pytest.approx(run.audit()["deo"]["value"])]
