"""The kinds of part that a method is made of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol

import pandas as pd
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cfvision.data.batches.batch import Batch
from cfvision.models.classifier import Classifier
from cfvision.models.layer_heads import RAW
from cfvision.models.task import Outputs, Part

SAMPLING_WEIGHT = "sampling_weight"
DECIDING = "deciding"
"""In the `extras` of a rule that sets `decision`: logits whose largest is that decision, for an exported model."""
PROBABILITY = "probability"
"""How the names of the columns with the classes' probabilities begin."""


class Factors(NamedTuple):
    """Constraint values whose Jacobian is `mix` times that of `basis`, which needs fewer backward passes.

    Attributes:
        values: (m,) the constraints' values.
        basis: (r,) differentiable statistics.
        mix: (m, r), the same for all balanced batches.
    """

    values: Tensor
    basis: Tensor
    mix: Tensor


class Problem(Protocol):
    """The training run, as solvers and terms see it. Batches and gradients are global across devices."""

    @property
    def model(self) -> Classifier:
        """The model that trains."""

    @property
    def weights(self) -> list[nn.Parameter]:
        """Everything that trains."""

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser that the `optimizer.*` settings describe."""

    @property
    def stratum_size(self) -> int:
        """The `size` at which a balanced batch is about as large as the sampler's."""

    @property
    def progress(self) -> float:
        """The share of the run's steps that came before this one."""

    def forward(self, batch: Batch) -> Outputs:
        """The model's outputs, with the twins' and the teacher's where a part needs them.

        A drawn batch borrows the batch-normalisation statistics of the sampler's batch, and so shares its graph: pass
        that batch first if the step needs its outputs, and use `retain_graph` between the gradients of one step.
        """

    def objective(self, outputs: Outputs, batch: Batch) -> Tensor:
        """The loss plus every term."""

    def violations(self, outputs: Outputs, batch: Batch) -> Tensor:
        """All constraints' values in one vector; they hold where it is at most 0."""

    def factors(self, outputs: Outputs, batch: Batch) -> Factors:
        """`violations`, with the factors of their Jacobian."""

    def draw(self, size: int, balanced: bool = False) -> Batch:
        """An independent training batch, drawn with replacement from the epoch that the sampler made.

        A balanced one has `size` rows of each group or, if a constraint is `by_class`, of each group × target cell.
        With the weights in `extras[SAMPLING_WEIGHT]`, its means estimate those of the training split. Samples of
        unknown group form a further group if a constraint needs pairs, and are otherwise not drawn.
        """

    def expect(self, draws: Iterable[tuple[int, bool]]) -> None:
        """Name the arguments of the next calls of `draw`, so that workers read ahead. It changes no result.

        A solver whose draws are all alike has no need to.
        """

    def epoch_labels(self) -> Batch:
        """The labels of this epoch's samples, as often as the sampler drew each, on the CPU."""

    def gradient(self, scalar: Tensor, retain_graph: bool = False) -> list[Tensor]:
        """The gradient for each of `weights`. A scalar that is not finite stops the run, by the end of the epoch."""

    def descend(self, scalar: Tensor) -> None:
        """Take one optimiser step down a scalar."""

    def update(self, gradients: list[Tensor]) -> None:
        """Take one optimiser step with these as the gradients of `weights`."""

    def record(self, name: str, value: Tensor | float) -> None:
        """Log a scalar or a vector. Its mean over each epoch goes to TensorBoard and `history.csv`."""

    def predict(self, split: str, keep: Collection[str] = ()) -> tuple[Outputs, Batch]:
        """The evaluation-mode outputs and the labels of the whole of `train` or `val`, on the CPU."""


class Term(Part, ABC):
    """A scalar added to the objective, or the main loss itself.

    The main loss is also evaluated on validation data, in evaluation mode: update state only in training.

    Attributes:
        reads_groups: As the main loss under `aug`, it needs the group that each twin shows. Otherwise a twin has its
            original's group in `batch.group`.
    """

    reads_groups: bool = True

    @abstractmethod
    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        """The term's value, with its weight applied."""

    def prepare(self, problem: Problem) -> None:
        """Called once the run is assembled. Raise `UserError` if the term cannot work with the other parts."""

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        """Called before each epoch, on every device."""


class Constraint(Part, ABC):
    """Inequalities for a solver to meet. `report` gives the bound and the value achieved.

    Attributes:
        by_class: It compares groups within a class, so a balanced batch should hold every group × target cell.
    """

    by_class: bool = False

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of inequalities, once set up."""

    @abstractmethod
    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        """(size,) values that are at most 0 where the constraint holds."""

    def factors(self, outputs: Outputs, batch: Batch) -> Factors:
        """Override this where many inequalities are linear in a few statistics."""
        values = self(outputs, batch)
        return Factors(values, values, torch.eye(self.size, device=values.device))


class Solver(Part, ABC):
    """Turns the objective and the constraints into one update.

    Attributes:
        returns_loss: `step` returns a loss for Lightning to descend, and takes no step itself. Only then can the
            Trainer accumulate gradients, or the backbone be compiled.
    """

    returns_loss: bool = False

    @abstractmethod
    def prepare(self, problem: Problem, inequalities: int) -> None:
        """Create state for this many inequalities, or raise `UserError` if the solver cannot meet them."""

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        """Called before each epoch, on every device."""

    @abstractmethod
    def step(self, problem: Problem, batch: Batch) -> Tensor | None:
        """Update the weights once. `batch` comes from the run's sampler."""


class Rule(Part, ABC):
    """A step after training: fitted on validation outputs, and applied to new ones. Rules run in order, on the CPU.

    Attributes:
        comes_first: Above 0 if it changes the logits in a way that would undo an earlier rule. The highest runs first.
        cannot_export: Why it cannot go into an exported file, such as that it reads a sample's batch mates.
        fitted_on: The split that `fit` gets. On `train`, the outputs are the model's own, before any rule.
    """

    comes_first: int = 0
    cannot_export: str | None = None
    fitted_on: Literal["val", "train"] = "val"

    def fit(self, outputs: Outputs, batch: Batch) -> None:
        """Learn from the whole split `fitted_on`, into buffers that `setup` created."""

    @abstractmethod
    def forward(self, outputs: Outputs, group: Tensor, extras: Mapping[str, Tensor]) -> Outputs:
        """New outputs for a whole split, in natural order. No target is given, and for new inputs no `extras`."""

    @staticmethod
    def with_logits(outputs: Outputs, logits: Tensor) -> Outputs:
        """The outputs with new logits, and without what a head or rule derived from the old ones."""
        kept = {name: values for name, values in outputs.extras.items() if name not in (RAW, DECIDING)}
        return replace(outputs, logits=logits, decision=None, extras=kept)

    def finish_columns(self, columns: pd.DataFrame, view: "ViewLabels") -> pd.DataFrame:
        """Change the columns that the predictions file holds for one view of a split."""
        return columns


class ViewLabels(NamedTuple):
    """What is known of one version of a split's samples, besides their targets.

    Attributes:
        edit: The role of the edit that they show, if any.
        group: The group that each shows.
        extras: The manifest's extra numbers for them.
        classes: The classes' names.
    """

    edit: str | None
    group: Tensor
    extras: Mapping[str, Tensor]
    classes: list[str]
