"""Parts for tests on several processes, which import them by name."""

import os
import signal

from lightning.pytorch import Callback
from torch import nn

from cfvision.models.backbones import SmallCNN


class Smooth(SmallCNN):
    """No batch normalisation, and no ReLU or max pooling, whose gradients would jump at a tie that rounding breaks."""

    def setup(self, task, fetch_weights):
        super().setup(task, fetch_weights)
        smooth = {nn.ReLU: nn.Tanh(), nn.MaxPool2d: nn.AvgPool2d(2), nn.BatchNorm2d: nn.Identity()}
        self.layers = nn.Sequential(*(smooth.get(type(layer), layer) for layer in self.layers))


class RequireHalves(Callback):
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        assert trainer.world_size == 2
        assert abs(2 * len(batch.inputs) - len(batch) - len(batch.paired)) <= 1


class KillSecondProcess(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == trainer.global_rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
