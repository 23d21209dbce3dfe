"""Retraining the last layer."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from cfvision.config.settings import OpenShare
from cfvision.data.batches.batch import Batch
from cfvision.data.batches.loaders import Sampler
from cfvision.data.inputs.sources import Rows
from cfvision.errors import UserError, some
from cfvision.methods.cells import cell_members, masked_means, to_fit_on
from cfvision.methods.losses import sample_losses
from cfvision.methods.parts import Rule
from cfvision.methods.rules import Standardiser, minimise
from cfvision.models.task import Outputs, Task

MAX_ITERATIONS = 2000
TOLERANCE = 1e-4


class FeatureReweighting(Rule):
    """A new last layer, fitted on validation data with equal cells: DFR (Kirichenko, Izmailov and Wilson, 2023).

    It is the mean of ℓ₁-regularised logistic regressions on standardised features, each fitted on as many samples of
    every group × target cell as the smallest holds. C is chosen by fitting on one half of the validation split and
    taking the best worst-cell accuracy on the other. The run's validation figures are thus in-sample.
    Departures: the regression is multinomial, and features are standardised on the validation split.
    Samples whose group is unknown are left out of the fit, and get the new layer like all others.

    Paper: https://arxiv.org/abs/2204.02937

    Args:
        c: The values of C, the inverse strength of the penalty, to choose from.
        repeats: The regressions to average.
        seed: Draws their samples.
    """

    keep = ("features",)
    comes_first = 2
    layer: Tensor
    chosen: Tensor

    def __init__(
        self,
        c: Annotated[list[PositiveFloat], Field(min_length=1)] | PositiveFloat = [1.0, 0.3, 0.1, 0.03, 0.01],  # noqa: B006
        repeats: PositiveInt = 10,
        seed: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        self.choices, self.repeats, self.seed = c if isinstance(c, list) else [c], repeats, seed

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.groups, self.classes = task.groups, task.schema.classes
        self.register_buffer("layer", torch.zeros(task.width + 1, task.classes))
        self.register_buffer("chosen", torch.zeros((), dtype=torch.float64))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        outputs, batch = to_fit_on(self, outputs, batch)
        assert outputs.features is not None
        members = cell_members(batch, self.groups, len(self.classes))
        if absent := [name for name, seen in zip(self.classes, members.sum(dim=(0, 1)), strict=True) if not seen]:
            raise UserError(
                f"DFR fits on the validation split, which has no sample of the class {some(absent)} with a known group."
            )
        scale = Standardiser(outputs.features)
        inputs = scale.inputs(outputs.features)
        random = torch.Generator().manual_seed(self.seed)
        cells = [_shuffled(column.nonzero()[:, 0], random) for column in members.flatten(1).T if column.any()]

        def fitted(pools: list[Tensor], c: float, repeats: int) -> Tensor:
            size = min(map(len, pools))
            rows = torch.stack([torch.cat([_shuffled(pool, random)[:size] for pool in pools]) for _ in range(repeats)])
            return sparse_logistic(inputs[rows], batch.target[rows], len(self.classes), c).mean(dim=0)

        def worst_cell(c: float) -> float:
            held = torch.cat([cell[1::2] for cell in cells])
            predicted = (inputs[held] @ fitted([cell[::2] for cell in cells], c, 1)).argmax(dim=1)
            errors = masked_means((predicted != batch.target[held])[:, None, None], members[held])[0]
            return float(errors.max())

        c = min(self.choices, key=worst_cell) if len(self.choices) > 1 else self.choices[0]
        self.layer.copy_(scale.raw_layer(fitted(cells, c, self.repeats)))
        self.chosen.fill_(c)

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        assert outputs.features is not None
        return self.with_logits(outputs, outputs.features @ self.layer[:-1] + self.layer[-1])

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        return {"c": float(self.chosen)}


class HoldOut(Sampler):
    """Shuffles all but a fixed share of the samples, on which a rule is then fitted. Others repeat in their place.

    Args:
        share: The share to hold out.
    """

    def __init__(self, share: OpenShare = 0.2) -> None:
        self.share = share

    def order(self, frame: pd.DataFrame, random: np.random.Generator) -> Rows:
        kept = np.delete(np.arange(len(frame)), held_out(len(frame), self.share))
        return np.resize(random.permutation(kept), len(frame))


def held_out(count: int, share: float) -> Rows:
    """The positions that `HoldOut` leaves out of so many training samples: one at least, and never all."""
    size = np.clip(round(share * count), 1, count - 1)
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


class AutomaticReweighting(Rule):
    """The last layer, refitted on held-out training samples with no groups: AFR (Qiu et al., 2023).

    It minimises Σ w·CE + λ‖φ − φ₀‖², where φ₀ is the trained layer. The weights sum to 1, and w ∝ exp(−γp) / n_y, where
    p is the trained model's probability of the label and n_y counts the held-out samples of its class.

    Departures: the problem is solved to its end, where the authors stop early by the worst group's validation accuracy.
    So λ has to restrain it alone, and follows the features' scale. φ − φ₀ reads the backbone's features, also
    beside a head with a hidden layer.

    Paper: https://arxiv.org/abs/2306.11074

    Args:
        gamma: γ. Choose it, and `ridge`, on validation data.
        ridge: λ, as a share of the features' mean squared norm.
        share: That of the sampler `HoldOut`, which keeps these samples out of training.
    """

    keep = ("features",)
    comes_first = 3
    fitted_on = "train"
    change: Tensor

    def __init__(self, gamma: NonNegativeFloat = 2.0, ridge: PositiveFloat = 0.004, share: OpenShare = 0.2) -> None:
        super().__init__()
        self.gamma, self.ridge, self.share = gamma, ridge, share

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.register_buffer("change", torch.zeros(task.width + 1, task.classes))

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        assert outputs.features is not None
        rows = torch.from_numpy(held_out(len(batch), self.share))
        # Lightning tests in inference mode, whose tensors have to be copied to take part in a gradient.
        with torch.inference_mode(False), torch.enable_grad():
            logits, target = outputs.logits[rows].double(), batch.target[rows].clone()
            inputs = functional.pad(outputs.features[rows].double(), (0, 1), value=1)
            confidence = logits.softmax(dim=1)[torch.arange(len(rows)), target]
            weights = (-self.gamma * confidence - target.bincount()[target].log()).softmax(dim=0)
            ridge = self.ridge * inputs.square().sum(dim=1).mean()

            def loss(change: Tensor) -> Tensor:
                return weights @ sample_losses(logits + inputs @ change, target) + ridge * change.square().sum()

            self.change = minimise(loss, self.change.shape).float()

    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        assert outputs.features is not None
        return self.with_logits(outputs, outputs.logits + outputs.features @ self.change[:-1] + self.change[-1])


def sparse_logistic(inputs: Tensor, target: Tensor, classes: int, c: float) -> Tensor:
    """Minimise C·Σ CE + ‖W‖₁ by FISTA with restarts, for several problems at once.

    Args:
        inputs: (problems, n, width), whose last column is 1 and has no penalty.
        target: (problems, n) class indices.
        classes: The number of classes.
        c: C.

    Returns:
        W, as (problems, width, classes).
    """
    problems, count, width = inputs.shape
    wanted = functional.one_hot(target, classes)
    step = 2 / torch.linalg.matrix_norm(inputs, ord=2).max().square()
    shrink = functional.pad(torch.full((width - 1, 1), float(step) / c), (0, 0, 0, 1))
    layer = ahead = inputs.new_zeros(problems, width, classes)
    run = 0
    for _ in range(MAX_ITERATIONS):
        moved = ahead - step * (inputs.mT @ ((inputs @ ahead).softmax(dim=2) - wanted))
        new = moved - moved.clamp(-shrink, shrink)
        if (new - ahead).abs().max() < TOLERANCE * step * count:
            return new
        run = 0 if ((ahead - new) * (new - layer)).sum() > 0 else run + 1
        layer, ahead = new, new + run / (run + 3) * (new - layer)
    return layer


def _shuffled(rows: Tensor, random: torch.Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=random)]
