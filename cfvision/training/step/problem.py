"""The run as its solver and terms see it. `cfvision.methods.Problem` documents each member."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from cfvision.data.batches.augment import model_inputs
from cfvision.data.batches.batch import Batch, labels
from cfvision.data.batches.loaders import BatchSource
from cfvision.errors import UserError
from cfvision.methods.parts import Constraint, Factors, Term
from cfvision.models.task import Outputs
from cfvision.training.evaluation.inference import infer_split, with_twins
from cfvision.training.method import Method
from cfvision.training.step.batch_norm import SharedStatistics
from cfvision.training.step.distributed import ALONE
from cfvision.training.step.draws import Draws, Strata
from cfvision.training.step.teacher import Teacher
from cfvision.utils.files import stable_seed

if TYPE_CHECKING:
    from cfvision.training.module import FairModule

FIRST_LOSS_SCALE = 2.0**16


class TrainingProblem:
    """Joins a method's parts, and never asks which method is running.

    All randomness restarts from the seed and the epoch, so a run resumed after any epoch ends as an undisturbed one.

    Attributes:
        latest: What the current step has recorded.
        forward_features: The backbone's pass in training, which may be compiled.
    """

    data: BatchSource

    def __init__(self, module: "FairModule", method: Method) -> None:
        self.module, self.method, self.model = module, method, method.model
        self.teacher: Teacher | None = None
        self.processes, self.forward_features = ALONE, method.model.forward_features
        self._draws: Draws | None = None
        self.epoch, self.progress = -1, 0.0
        self.latest: dict[str, Tensor | float] = {}
        self._totals: dict[str, tuple[Any, int]] = {}
        self._sampled: Batch | None = None
        trained = method.model, method.loss, method.terms, method.constraints
        self.weights = [weight for part in trained for weight in part.parameters() if weight.requires_grad]
        self.terms = cast(list[Term], [method.loss, *method.terms.values()])
        self.constraints = cast(dict[str, Constraint], dict(method.constraints))
        for term in self.terms:
            term.prepare(self)
        method.solver.prepare(self, sum(constraint.size for constraint in self.constraints.values()))

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the module, such as a callback's average, leaves out the data."""
        return {name: value for name, value in vars(self).items() if name != "data"} | {"_draws": None}

    @property
    def optimizer(self) -> Optimizer:
        return self.module.trainer.optimizers[0]

    @property
    def stratum_size(self) -> int:
        task = self.model.task
        counts = np.array([*task.counts, task.ungrouped] if self._draws_ungrouped else task.counts)
        strata = np.count_nonzero(counts if self._by_class else counts.sum(axis=1))
        return max(2, task.batch_size // int(strata))

    @property
    def _draws_ungrouped(self) -> bool:
        """A constraint on pairs needs no groups. Where none is known, only such constraints can be there."""
        task = self.model.task
        on_pairs = any(constraint.needs_pairs for constraint in self.constraints.values())
        return bool(task.ungrouped) and (on_pairs or not np.any(task.counts))

    @property
    def _by_class(self) -> bool:
        return any(constraint.by_class for constraint in self.constraints.values())

    def start_epoch(self, epoch: int) -> None:
        """Restart the randomness, and tell the parts."""
        self.epoch, seed = epoch, self.module.config.seed
        torch.manual_seed(stable_seed("torch", seed, epoch))
        self._reseeds = np.random.default_rng(stable_seed("reseeds", seed, epoch))
        self._epoch_rows = self.data.sampler.order(epoch)[0]
        maker, random = self.data.maker, np.random.default_rng(stable_seed("draws", seed, epoch))
        strata = Strata(maker, self._by_class, self._draws_ungrouped)
        self._draws = Draws(maker, self._epoch_rows, strata, random, self.module.device, self.data.threads)
        self._statistics, self._loss_scale = SharedStatistics(self.model), FIRST_LOSS_SCALE
        self._totals.clear()
        for term in self.terms:
            term.start_epoch(epoch, self)
        self.method.solver.start_epoch(epoch, self)

    def step(self, batch: Batch, progress: float) -> Tensor | None:
        """Hand a batch to the solver. Of the Trainer's mixed precision, only the backbone and the teacher get any."""
        device = self.module.device.type
        self._mixed = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        self._sampled = None if self.method.solver.returns_loss else batch
        self.progress, self.latest = progress, {}
        with torch.autocast(device, enabled=False):
            loss = self.method.solver.step(self, batch)
        self._sampled = None
        self._statistics.forget()
        return loss

    def forward(self, batch: Batch) -> Outputs:
        if self._sampled is None or not self._statistics.layers:
            return self._outputs(batch)
        if batch is self._sampled:
            with self._statistics.lending():
                return self._outputs(batch)
        if not self._statistics.inputs:
            with torch.enable_grad():
                self.forward(self._sampled)
        with self._statistics.borrowing():
            return self._outputs(batch)

    def _outputs(self, batch: Batch) -> Outputs:
        count, total = len(batch), len(batch) + len(batch.paired)
        inputs = model_inputs(batch.inputs, self.model.task.input_size, batch.crops)
        # Cached casts of the weights would outlive a solver's update within the step.
        with torch.autocast(inputs.device.type, self._mixed, enabled=self._mixed is not None, cache_enabled=False):
            features, feature_map = self.forward_features(inputs, self.method.keep)
            teacher = self.teacher(batch, inputs, self.processes) if self.teacher else None
        if self.processes.world_size > 1:  # Uneven shares may have used different amounts of randomness.
            torch.manual_seed(int(self._reseeds.integers(2**62)))
        features = self.processes.gather(features, total)
        maps = (None, None) if feature_map is None else self.processes.gather(feature_map, total).tensor_split([count])
        outputs = self.model.forward_head(features[:count], maps[0], batch.group, batch.target)
        if total > count:
            target = batch.target[batch.paired]
            outputs.cf = self.model.forward_head(features[count:], maps[1], batch.cf_group, target, beside=outputs)
        elif self.method.pairs:
            outputs.cf = outputs.map(lambda tensor: tensor[:0])
        if teacher is not None:
            outputs.teacher = teacher.map(lambda tensor: tensor[:count])
            outputs.teacher.cf = teacher.map(lambda tensor: tensor[count:]) if self.method.pairs else None
        return outputs

    def objective(self, outputs: Outputs, batch: Batch) -> Tensor:
        if self.module.config.aug and outputs.cf is not None:
            shown = batch if self.method.loss.reads_groups else replace(batch, cf_group=batch.group[batch.paired])
            both = Outputs.cat([outputs, outputs.cf])
            if outputs.teacher is not None and outputs.teacher.cf is not None:
                both.teacher = Outputs.cat([outputs.teacher, outputs.teacher.cf])
            loss = self.method.loss(both, shown.with_twins_as_samples())
        else:
            loss = self.method.loss(outputs, batch)
        values = {"loss": loss} | {name: term(outputs, batch) for name, term in self.method.terms.items()}
        for name, value in values.items():
            self.record(name, value)
        return reduce(torch.add, values.values())

    def violations(self, outputs: Outputs, batch: Batch) -> Tensor:
        return torch.cat([constraint(outputs, batch) for constraint in self.constraints.values()])

    def factors(self, outputs: Outputs, batch: Batch) -> Factors:
        each = [part.factors(outputs, batch) for part in self.constraints.values()]
        if len(each) == 1:
            return each[0]
        values, bases, mixes = zip(*each, strict=True)
        return Factors(torch.cat(values), torch.cat(bases), torch.block_diag(*mixes))

    def draw(self, size: int, balanced: bool = False) -> Batch:
        assert self._draws is not None
        return self._draws((size, balanced))

    def expect(self, draws: Iterable[tuple[int, bool]]) -> None:
        assert self._draws is not None
        self._draws.expect(draws)

    def rest(self) -> None:
        """End the threads that read ahead, until a solver draws again."""
        if self._draws:
            self._draws.rest()

    def epoch_labels(self) -> Batch:
        return labels(self.data.maker.manifest, self._epoch_rows, pairs=False)

    def gradient(self, scalar: Tensor, retain_graph: bool = False) -> list[Tensor]:
        if scalar.is_cpu and not math.isfinite(scalar.item()):  # A device is not kept waiting for this.
            raise self.diverged("loss")
        if not retain_graph:
            self._statistics.forget()
        if self._mixed == torch.float16:
            return self._scaled_gradient(scalar)
        gradients = torch.autograd.grad(scalar, self.weights, retain_graph=retain_graph, materialize_grads=True)
        return self.processes.average(list(gradients))

    def _scaled_gradient(self, scalar: Tensor) -> list[Tensor]:
        """Scale the scalar up, so that small gradients survive float16, and repeat with less if any overflows.

        The Trainer's scaler would skip such a step, but by then a solver has used the gradient, and changed its state.
        """
        while self._loss_scale >= 1 / FIRST_LOSS_SCALE:
            scaled = self._loss_scale * scalar
            found = torch.autograd.grad(scaled, self.weights, retain_graph=True, materialize_grads=True)
            gradients = self.processes.average([gradient / self._loss_scale for gradient in found])
            if torch.nn.utils.get_total_norm(gradients).isfinite():
                return gradients
            self._loss_scale /= 2
        raise self.diverged("gradient")

    def descend(self, scalar: Tensor) -> None:
        self.update(self.gradient(scalar))

    def update(self, gradients: list[Tensor]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            # A fused optimiser reads raw memory, so a gradient must have its weight's layout.
            weight.grad = gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        self._statistics.forget()
        self.module.step_optimizer()

    def record(self, name: str, value: Tensor | float) -> None:
        self.latest[name] = value = value.detach() if isinstance(value, Tensor) else value
        total, count = self._totals.get(name, (0.0, 0))
        self._totals[name] = total + value, count + 1

    def predict(self, split: str, keep: Collection[str] = ()) -> tuple[Outputs, Batch]:
        if split == "test":
            raise ValueError("Training may not see the test split.")
        maker, roles = self.data.maker, ["cf"] if self.method.pairs else []
        batch, views = infer_split(self.model, maker.manifest, maker.readers, split, roles, keep, self.processes)
        return with_twins(views), batch

    def epoch_means(self) -> dict[str, float]:
        """The mean of all that the epoch has recorded. A vector's entries are numbered."""
        means = {}
        for name, (total, count) in self._totals.items():
            values = torch.as_tensor(total / count).flatten().tolist()
            if len(values) == 1:
                means[name] = values[0]
            else:
                means |= {f"{name}/{position}": value for position, value in enumerate(values)}
        return means

    def require_finite(self) -> None:
        """Stop a run that has diverged. A check in each step would make the host wait for the device.

        In float16 the weights do not show it, since the scaler skips every step whose loss is not finite.
        """
        means = self.epoch_means()
        if not all(math.isfinite(means.get(name, 0)) for name in ("loss", *self.method.terms)):
            raise self.diverged("loss")
        if self.weights and not torch.stack([weight.isfinite().all() for weight in self.weights]).all():
            raise self.diverged("weights")

    def diverged(self, what: str) -> "Diverged":
        """The error for a run that has left the finite numbers."""
        return Diverged(f"Non-finite {what} in epoch {self.epoch + 1}.")


class Diverged(UserError):
    """Training has left the finite numbers."""
