"""Lightning's stock strategies and callbacks that run on a CPU: each either works or is refused by name."""

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import TensorDataset

from cfvision import FairDataModule, FairModule, load_run
from cfvision.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore")


def greys():
    """The classes differ in brightness, so that a trained model is always right."""
    random, splits = torch.Generator().manual_seed(0), {}
    for name, count in ("train", 64), ("val", 16), ("test", 16):
        target, group = torch.arange(count) % 2, torch.arange(count) // 2 % 2
        images = 0.5 * torch.rand(count, 3, 16, 16, generator=random) + 0.2 * target.view(-1, 1, 1, 1)
        splits[name] = TensorDataset(images, target, group)
    return FairDataModule(**splits, batch_size=16)


def network():
    """It starts with the classes the wrong way round."""
    layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(3, momentum=0.5), nn.Linear(3, 2))
    layers[-1].load_state_dict({"weight": torch.tensor([[0.1] * 3, [-0.1] * 3]), "bias": torch.zeros(2)})
    return layers


def trainer(folder, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 4}
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet | arguments)


def accuracy(module, folder):
    return trainer(folder).test(module, greys(), verbose=False)[0]["test/accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize(("strategy", "method"), [("ddp_fork", "erm"), ("ddp_fork", "fnnc"), ("ddp_spawn", "erm")])
def test_weights_come_back_from_other_processes(strategy, method, tmp_path):
    module, alone = (FairModule(method, network(), seed=0, optimizer={"lr": 0.1}) for _ in range(2))
    assert accuracy(alone, tmp_path) < 0.6
    trainer(tmp_path, devices=2, strategy=strategy).fit(module, greys())
    (saved,) = tmp_path.rglob("*.ckpt")
    torch.testing.assert_close(module.state_dict(), torch.load(saved)["state_dict"])
    assert module.model.backbone.network is module.networks["backbone"]
    assert accuracy(module, tmp_path) == 1


class Unfreezing(callbacks.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.model.backbone.network[2], train_bn=False)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.model.backbone.network[2], optimizer)


class Writer(callbacks.BasePredictionWriter):
    pass


STOCK = {
    "BackboneFinetuning": callbacks.BackboneFinetuning,
    "BaseFinetuning": Unfreezing,
    "BasePredictionWriter": Writer,
    "BatchSizeFinder": callbacks.BatchSizeFinder,
    "DeviceStatsMonitor": lambda: callbacks.DeviceStatsMonitor(cpu_stats=False),
    "EMAWeightAveraging": lambda: callbacks.EMAWeightAveraging(decay=0.5),
    "EarlyStopping": lambda: callbacks.EarlyStopping("val/loss"),
    "GradientAccumulationScheduler": lambda: callbacks.GradientAccumulationScheduler({2: 2}),
    "LearningRateFinder": callbacks.LearningRateFinder,
    "LearningRateMonitor": callbacks.LearningRateMonitor,
    "ModelCheckpoint": lambda: callbacks.ModelCheckpoint(monitor="val/deo"),
    "ModelPruning": lambda: callbacks.ModelPruning("l1_unstructured", amount=0.1, parameter_names=["weight"]),
    "OnExceptionCheckpoint": lambda: callbacks.OnExceptionCheckpoint("."),
    "RichModelSummary": callbacks.RichModelSummary,
    "RichProgressBar": callbacks.RichProgressBar,
    "SpikeDetection": lambda: callbacks.SpikeDetection(atol=100, rtol=100),
    "StochasticWeightAveraging": lambda: callbacks.StochasticWeightAveraging(0.05, swa_epoch_start=3),
    "TQDMProgressBar": callbacks.TQDMProgressBar,
    "ThroughputMonitor": lambda: callbacks.ThroughputMonitor(len),
    "Timer": callbacks.Timer,
    "WeightAveraging": callbacks.WeightAveraging,
}
REFUSED = {"BackboneFinetuning", "BatchSizeFinder", "GradientAccumulationScheduler", "LearningRateFinder"}
REFUSED_BY_SOLVERS = REFUSED | {"BaseFinetuning", "SpikeDetection", "StochasticWeightAveraging"}


@pytest.mark.parametrize(("method", "refused"), [("erm", REFUSED), ("fnnc", REFUSED_BY_SOLVERS)])
@pytest.mark.parametrize("name", STOCK)
def test_a_stock_callback_trains_a_right_model_or_is_refused(name, method, refused, tmp_path):
    module, callback = FairModule(method, network(), seed=0, optimizer={"lr": 0.1}), STOCK[name]()
    logger = CSVLogger(tmp_path) if name.endswith("Monitor") else False
    fitting = trainer(tmp_path, callbacks=callback, logger=logger, enable_progress_bar=name.endswith("Bar"))
    if name in refused:
        with pytest.raises(UserError, match=type(callback).__name__):
            fitting.fit(module, greys())
        return
    fitting.fit(module, greys())
    assert accuracy(module, tmp_path) == 1
    fitting.save_checkpoint(tmp_path / "end.ckpt")
    reopened = FairModule.load_from_checkpoint(tmp_path / "end.ckpt", backbone=network())
    torch.testing.assert_close(reopened.state_dict(), module.state_dict())


def test_the_average_is_that_of_the_weights_after_each_step(tmp_path):
    layers, seen = network(), []
    watch = callbacks.LambdaCallback(on_train_batch_end=lambda *_: seen.append(layers[-1].weight.detach().clone()))
    fitting = trainer(tmp_path, callbacks=[watch, callbacks.WeightAveraging()], max_epochs=2)
    fitting.fit(FairModule("erm", layers, optimizer={"lr": 0.1}), greys())
    saved = torch.load(fitting.checkpoint_callback.best_model_path)["state_dict"]
    for found in layers[-1].weight, saved["method.model.backbone.network.3.weight"]:
        torch.testing.assert_close(found.detach(), torch.stack(seen).mean(dim=0))


def test_a_run_that_stops_early_keeps_the_average_that_was_validated(tiny_run, tmp_path):
    average = {"class_path": "lightning.pytorch.callbacks.EMAWeightAveraging", "decay": 0.9}
    run = tiny_run(tmp_path, {"callbacks": [average], "early_stop": 1, "epochs": 3, "optimizer.lr": 0.05})
    table = pd.read_csv(run.predictions("val"))
    likelihood = table["score"].where(table["target"] == 1, 1 - table["score"])
    loss = -torch.tensor(likelihood.to_numpy()).log().mean()
    assert loss == pytest.approx(pd.read_csv(run.path / "history.csv")["val/loss"].min(), abs=1e-5)
    assert load_run(run.path).predict(torch.rand(1, 3, 16, 16)).shape[0] == 1
