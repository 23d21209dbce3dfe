"""The Lightning module that trains an editor."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional

from cfvision.data.region import Mask
from cfvision.editing.learned.batches import EditorBatch
from cfvision.editing.learned.folder import FORMAT
from cfvision.editing.learned.networks import Discriminator, MaskedGenerator, Verdict, margins
from cfvision.editing.learned.settings import EditorSettings
from cfvision.utils.files import stable_seed

R1_EVERY = 8
R1_PIXELS = 32 * 40  # The penalty is scaled by the box's area, and has its stated weight at this one.
UNEDITED_WEIGHT = 0.25
AVERAGED_SHARE = 0.04  # The moving average of the generator spans about this share of the steps.
JITTER = 0.1
Losses = dict[str, Tensor]


class EditorModule(LightningModule):
    """Trains a generator against a discriminator, with the non-saturating loss and a lazy R1 penalty.

    The discriminator sees the region alone, or it would call every long-haired man a fake. It tells real members of the
    wanted group from edits and from unedited images, and learns its classifiers from real images only. The generator
    is never asked to please the group's classifier, which it could do with speckle. Both learning rates fall linearly
    to 0 over the second half.

    Args:
        settings: The weights and sizes.
        mask: The region.
        classes: The number of groups, and then of each kept column's values.
        steps: The length of training.

    Attributes:
        average: The moving average of the generator, which is the finished editor.
    """

    def __init__(self, settings: EditorSettings, mask: Mask, classes: Sequence[int], steps: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.steps = settings, steps
        self.generator = MaskedGenerator(mask, classes[0], settings)
        self.discriminator = Discriminator(classes, self.generator.widths, self.generator.mask.shape)
        self.to(memory_format=torch.channels_last)
        self.average = deepcopy(self.generator).requires_grad_(False)

    @property
    def steps_done(self) -> int:
        """Lightning counts the step of each optimiser."""
        return self.global_step // 2

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        networks = self.generator, self.discriminator
        return [torch.optim.Adam(network.parameters(), betas=(0.5, 0.99), fused=True) for network in networks]

    def on_train_batch_start(self, batch: EditorBatch, batch_idx: int) -> None:
        torch.manual_seed(stable_seed("editor", self.settings.seed, self.steps_done))

    def training_step(self, batch: EditorBatch, batch_idx: int) -> None:
        step = self.steps_done
        sources, members = (batch.pixels.permute(0, 3, 1, 2) / 127.5 - 1).chunk(2)
        wanted = batch.labels[len(sources) :, 0]
        edits = self.generator(sources, wanted)
        seen = self._view(torch.stack([sources, members, edits]))
        before, real, after = map(self.discriminator, (seen[0].detach(), seen[1].detach(), seen[2]))
        self._backward(self.generator, self._generator_losses(edits - sources, before, after, wanted))
        losses = self._discriminator_losses(before, real, after, batch.labels)
        if step % R1_EVERY == 0:
            losses["r1"] = self._r1(seen[1].detach(), wanted)
        self._backward(self.discriminator, losses)
        optimizers: Any = self.optimizers()
        for optimizer, multiple in zip(optimizers, (1, 2), strict=True):
            optimizer.param_groups[0]["lr"] = multiple * self.settings.lr * min(1, 2 - 2 * step / self.steps)
            optimizer.step()
        rate = 1 / max(1, min(step, AVERAGED_SHARE * self.steps))
        for mean, weight in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            mean.lerp_(weight.detach(), rate)
        if self.steps_done == self.steps:  # With `max_steps`, Lightning would cut short the first epoch after resuming.
            self.trainer.should_stop = True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format"] = FORMAT

    def _backward(self, network: torch.nn.Module, losses: Losses) -> None:
        network.zero_grad()
        total = torch.stack(list(losses.values())).sum()
        self.manual_backward(total, inputs=list(network.parameters()), retain_graph=network is self.generator)
        self.log_dict(losses, on_step=False, on_epoch=True, batch_size=1)

    def _generator_losses(self, change: Tensor, before: Verdict, after: Verdict, wanted: Tensor) -> Losses:
        kept = zip(after.logits[1:], before.logits[1:], strict=True)
        drifts = [(new - old.detach()).std(dim=1).mean() for new, old in kept]
        return {
            "generator": _logistic_loss(after, wanted, real=True).mean(),
            "keep": self.settings.keep_weight * torch.stack(drifts).sum(),
            "change": self.settings.change_weight * change.abs().mean() / self.generator.mask.mean(),
        }

    def _discriminator_losses(self, before: Verdict, real: Verdict, after: Verdict, labels: Tensor) -> Losses:
        wanted = labels.chunk(2)[1][:, 0]
        logits = map(torch.cat, zip(before.logits, real.logits, strict=True))
        errors = [functional.cross_entropy(head, column) for head, column in zip(logits, labels.T, strict=True)]
        weights = typicality(real.logits[0].detach(), wanted, self.settings.typical)
        return {
            "real": (weights * _logistic_loss(real, wanted, real=True)).mean(),
            "edited": _logistic_loss(after, wanted, real=False).mean(),
            "unedited": UNEDITED_WEIGHT * _logistic_loss(before, wanted, real=False).mean(),
            "classifier": torch.stack(errors).sum(),
        }

    def _r1(self, images: Tensor, groups: Tensor) -> Tensor:
        scales = _realness(self.discriminator(images.requires_grad_()), groups)
        (slope,) = torch.autograd.grad([scale.mean(dim=1).sum() for scale in scales], images, create_graph=True)
        weight = R1_EVERY * self.settings.r1_weight * self.generator.mask.numel() / R1_PIXELS
        return weight / 2 * slope.square().sum() / len(images)

    def _view(self, boxes: Tensor) -> Tensor:
        """The region, with a random shift, brightness and contrast, so that faint patterns fool no classifier."""
        contrast, brightness = JITTER * torch.randn(2, boxes.shape[-4], 1, 1, 1, device=boxes.device)
        reach = max(1, self.settings.size // 64)
        shifts = torch.randint(-reach, reach + 1, (2,)).tolist()
        return ((boxes * (1 + contrast) + brightness) * self.generator.mask).roll(shifts, (-2, -1))


def typicality(logits: Tensor, groups: Tensor, power: float) -> Tensor:
    """Weights that rise with how surely each image is classified as its group, and average 1 within each group."""
    margin, same = margins(logits, groups), groups[:, None] == groups
    weights = ((same & (margin[:, None] > margin)).sum(dim=1) + 0.5) ** power
    return weights * same.sum(dim=1) / (same * weights).sum(dim=1)


def _realness(verdict: Verdict, groups: Tensor) -> list[Tensor]:
    return [scale[torch.arange(len(groups), device=groups.device), groups] for scale in verdict.realness]


def _logistic_loss(verdict: Verdict, groups: Tensor, real: bool) -> Tensor:
    """Each image's loss for being, or not being, a real member of its group, as the mean over patches and scales."""
    losses = [functional.softplus(-scale if real else scale).mean(dim=1) for scale in _realness(verdict, groups)]
    return torch.stack(losses).mean(dim=0)
