"""The one Lightning module. It joins a method's parts, and never asks which method is running."""

import math
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import reduce
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader

from cfvision.config.settings import build
from cfvision.data.augment import model_inputs
from cfvision.data.batch import Batch, BatchMaker, labels
from cfvision.data.samplers import Sampler
from cfvision.data.sources import Rows
from cfvision.errors import UserError
from cfvision.methods.parts import Constraint, Factors, Term
from cfvision.models.classifier import Classifier
from cfvision.models.task import Outputs
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.inference import evaluating, infer_split, predictions_frame, with_twins
from cfvision.training.folder import FORMAT, audit_frame
from cfvision.training.machine import pick_workers
from cfvision.training.method import Method
from cfvision.training.step.batch_norm import SharedStatistics
from cfvision.training.step.distributed import average, gather, place
from cfvision.training.step.draws import Strata
from cfvision.training.step.optimizers import build_optimizer, build_schedule
from cfvision.training.step.teacher import Teacher
from cfvision.training.winograd import MinimalFiltering, filtering_pays
from cfvision.utils.files import stable_seed

VALIDATION_METRICS = ("accuracy", "balanced_accuracy", "deo", "dp", "cd", "mse")


class EpochPlan:
    """The rows and seed of each batch of the coming epoch. An incomplete last batch is dropped."""

    def __init__(self, module: "FairModule") -> None:
        self.module, self.rows = module, module.maker.manifest.rows("train")
        self.size = module.model.task.batch_size

    def __len__(self) -> int:
        return len(self.rows) // self.size

    def __iter__(self) -> Iterator[tuple[Rows, int]]:
        order, random = self.order()
        for start in range(0, len(self) * self.size, self.size):
            yield order[start : start + self.size], int(random.integers(2**62))

    def order(self) -> tuple[Rows, np.random.Generator]:
        """The epoch's rows, and the generator that drew them."""
        random = np.random.default_rng(self.module.epoch_seed("order"))
        return self.rows[self.module.sampler.order(self.module.maker.manifest.frame.iloc[self.rows], random)], random


class FairModule(LightningModule):
    """Trains a method, and is the `Problem` that its solver sees.

    All randomness restarts from the seed and the epoch, so a run resumed after any epoch ends as an undisturbed one.

    Attributes:
        history: One row of mean training values and validation metrics for each finished epoch.
        best: With early stopping, the model's weights at the lowest validation loss.
    """

    def __init__(self, config: RunConfig, method: Method, maker: BatchMaker) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.strict_loading = False  # A frozen backbone is rebuilt, and not stored in each checkpoint.
        self.config, self.method, self.maker = config, method, maker
        self.sampler: Sampler = build(config.sampler, Sampler, "sampler")
        self.teacher: Teacher | None = None
        self.mixed = False
        self.sampled: Batch | None = None
        self.progress = 0.0
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self.recorded: dict[str, list[Any]] = {}
        training = method.model, method.loss, method.terms, method.constraints
        self.weights = [weight for part in training for weight in part.parameters() if weight.requires_grad]
        self.terms = cast(list[Term], [method.loss, *method.terms.values()])
        self.constraints = cast(dict[str, Constraint], dict(method.constraints))
        self.strata = Strata(maker, any(constraint.by_class for constraint in self.constraints.values()))
        self.stratum_size = max(2, self.model.task.batch_size // len(self.strata.pools))
        for term in self.terms:
            term.prepare(self)
        method.solver.prepare(self, sum(constraint.size for constraint in self.constraints.values()))

    @property
    def model(self) -> Classifier:
        return self.method.model

    @property
    def optimizer(self) -> Optimizer:
        return self.trainer.optimizers[0]

    def forward(self, batch: Batch) -> Outputs:
        if self.sampled is None or not self.statistics.layers:
            return self._outputs(batch)
        if batch is self.sampled:
            with self.statistics.lending():
                return self._outputs(batch)
        if not self.statistics.inputs:
            with torch.enable_grad():
                self.forward(self.sampled)
        with self.statistics.borrowing():
            return self._outputs(batch)

    def arithmetic(self) -> AbstractContextManager:
        """The context in which the backbone and the teacher compute a training batch."""
        if self.mixed:
            return torch.autocast(self.device.type, torch.bfloat16)
        return MinimalFiltering() if self.model.task.images and filtering_pays(self.device) else nullcontext()

    def _outputs(self, batch: Batch) -> Outputs:
        count, total, keep = len(batch), len(batch) + len(batch.paired), self.method.keep
        inputs = model_inputs(batch.inputs, self.config.image_size, batch.crops)
        with self.arithmetic():
            features, feature_map = self.model.forward_features(inputs, keep)
            teacher = self.teacher(batch, inputs) if self.teacher else None
        if place()[1] > 1:  # Uneven shares may have used different amounts of randomness.
            torch.manual_seed(int(self.reseeds.integers(2**62)))
        features, feature_map = gather(features, total), None if feature_map is None else gather(feature_map, total)

        def decide(part: slice, group: Tensor, target: Tensor, beside: Outputs | None = None) -> Outputs:
            own_map = None if feature_map is None else feature_map[part]
            return self.model.forward_head(
                features if total == count else features[part], own_map, group, target, beside
            )

        outputs = decide(slice(count), batch.group, batch.target)
        if teacher is not None:
            outputs.teacher = teacher.map(lambda tensor: tensor[:count])
        if self.method.pairs:
            none = outputs.map(lambda tensor: tensor[:0])
            twins = slice(count, None), batch.cf_group, batch.target[batch.paired]
            outputs.cf = decide(*twins, beside=outputs) if total > count else none
            if teacher is not None and outputs.teacher is not None:
                outputs.teacher.cf = teacher.map(lambda tensor: tensor[count:])
        return outputs

    def objective(self, outputs: Outputs, batch: Batch) -> Tensor:
        seen = outputs, batch
        if self.config.aug and outputs.cf is not None:
            shown = batch if self.method.loss.reads_groups else replace(batch, cf_group=batch.group[batch.paired])
            seen = Outputs.cat([outputs, outputs.cf]), shown.with_twins_as_samples()
        values = {"loss": self.method.loss(*seen)} | {
            name: term(outputs, batch) for name, term in self.method.terms.items()
        }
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
        if balanced:
            batch = self.strata.draw(size, self.random)
        else:
            rows = self.epoch_rows[self.random.integers(len(self.epoch_rows), size=size)]
            batch = self.maker[rows, int(self.random.integers(2**62))]
        return batch if self.device.type == "cpu" else batch.to(self.device)

    def epoch_labels(self) -> Batch:
        return labels(self.maker.manifest, self.epoch_rows, pairs=False)

    def gradient(self, scalar: Tensor, retain_graph: bool = False) -> list[Tensor]:
        if not math.isfinite(scalar.item()):
            raise self.diverged("loss")
        if not retain_graph:
            self.statistics.forget()
        return average(
            list(torch.autograd.grad(scalar, self.weights, retain_graph=retain_graph, materialize_grads=True))
        )

    def descend(self, scalar: Tensor) -> None:
        self.update(self.gradient(scalar))

    def update(self, gradients: list[Tensor]) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            # A fused optimiser reads raw memory, so a gradient must have its weight's layout.
            weight.grad = gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        self.statistics.forget()
        if self.config.optimizer.clip:
            nn.utils.clip_grad_norm_(self.weights, self.config.optimizer.clip)
        self.optimizer.step()

    def record(self, name: str, value: Tensor | float) -> None:
        total = self.recorded.setdefault(name, [0.0, 0])
        total[0], total[1] = total[0] + (value.detach() if isinstance(value, Tensor) else value), total[1] + 1

    def predict(self, split: str, keep: Collection[str] = ()) -> tuple[Outputs, Batch]:
        if split == "test":
            raise ValueError("Training may not see the test split.")
        roles = ["cf"] if self.method.pairs else []
        batch, views = infer_split(self.model, self.maker.manifest, self.maker.readers, split, roles, keep)
        return with_twins(views), batch

    def diverged(self, what: str) -> UserError:
        """The error for a run that has left the finite numbers."""
        epoch = len(self.history)
        kept = f"The checkpoint of epoch {epoch} is kept." if epoch else "No epoch had finished."
        return UserError(
            f"Non-finite {what} in epoch {epoch + 1}. {kept} "
            "Try a lower optimizer.lr or smaller weights on the terms, with a new --out."
        )

    def epoch_seed(self, purpose: str) -> int:
        """A seed for the coming epoch."""
        return stable_seed(purpose, self.config.seed, len(self.history))

    def train_dataloader(self) -> DataLoader:
        self.maker.rank, self.maker.world = place()
        workers = pick_workers(self.config.machine, self.device, self.model.task.images and not self.model.embedded)
        maker: Any = self.maker
        options: dict[str, Any] = {"num_workers": workers, "persistent_workers": workers > 0}
        return DataLoader(maker, batch_size=None, sampler=EpochPlan(self), generator=torch.Generator(), **options)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch.to(device)

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.config.optimizer, self.weights, self.model.backbone)
        self.schedule = build_schedule(self.config.optimizer, optimizer, self.config.epochs * len(EpochPlan(self)))
        return [optimizer], [self.schedule]

    def on_train_start(self) -> None:
        if self.teacher:
            self.teacher.start(self.maker, self.device)

    def on_train_epoch_start(self) -> None:
        torch.manual_seed(self.epoch_seed("torch"))
        self.random = np.random.default_rng(self.epoch_seed("draws"))
        self.reseeds = np.random.default_rng(self.epoch_seed("reseeds"))
        self.epoch_rows = EpochPlan(self).order()[0]
        self.first_rate = float(self.optimizer.param_groups[0]["lr"])
        self.statistics = SharedStatistics(self.model)
        for term in self.terms:
            term.start_epoch(len(self.history), self)
        self.method.solver.start_epoch(len(self.history), self)

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        self.sampled = batch
        self.progress = (len(self.history) + batch_idx / self.trainer.num_training_batches) / self.config.epochs
        self.method.solver.step(self, batch)
        self.sampled = None
        self.statistics.forget()
        if not isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step()

    def finish_epoch(self) -> None:
        """Validate, and add the epoch to the history."""
        if not all(weight.isfinite().all() for weight in self.weights):
            raise self.diverged("weights")
        row = {"epoch": len(self.history) + 1.0, "lr": self.first_rate}
        for name, (total, count) in self.recorded.items():
            means = torch.as_tensor(total / count).flatten().tolist()
            row |= {f"train/{name}" + (f"/{at}" if len(means) > 1 else ""): mean for at, mean in enumerate(means)}
        self.recorded.clear()
        if self.constraints:
            row |= self._achieved("train", *self.predict("train"))
        self.history.append(row | self._validate())
        losses = [row["val/loss"] for row in self.history]
        if isinstance(self.schedule, ReduceLROnPlateau):
            self.schedule.step(losses[-1])
        if self.config.early_stop and np.argmin(losses) == len(losses) - 1:
            self.best = {
                name: tensor.to("cpu", copy=True) for name, tensor in self._changing(self.model.state_dict()).items()
            }

    @property
    def stalled(self) -> bool:
        """Whether early stopping has ended the run."""
        losses, patience = [row["val/loss"] for row in self.history], self.config.early_stop
        return bool(patience and losses and len(losses) - 1 - np.argmin(losses) >= patience)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = self._changing(checkpoint["state_dict"], "method.model.")
        checkpoint.update(format=FORMAT, history=self.history, best=self.best, state_dict=state)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best = checkpoint["history"], checkpoint["best"]

    def _changing(self, state: dict[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
        frozen = self.model.backbone.frozen
        return {
            name: tensor for name, tensor in state.items() if not (frozen and name.startswith(f"{prefix}backbone."))
        }

    def _validate(self) -> dict[str, float]:
        manifest, roles = self.maker.manifest, ["cf"] if self.method.pairs else []
        batch, views = infer_split(self.model, manifest, self.maker.readers, "val", roles, self.method.loss.keep)
        if not views[0].outputs.logits.isfinite().all():
            raise self.diverged("outputs")
        with evaluating(self.method.loss, self.device):
            loss = self.method.loss(views[0].outputs.map(lambda tensor: tensor.to(self.device)), batch.to(self.device))
        metrics = audit_frame(predictions_frame(manifest, batch, views), manifest.schema, [], intervals=False)
        values = {name: metrics[name]["value"] for name in VALIDATION_METRICS if name in metrics} | {
            "loss": float(loss)
        }
        row = {f"val/{name}": value for name, value in values.items() if value is not None}
        return row | self._achieved("val", with_twins(views), batch)

    def _achieved(self, split: str, outputs: Outputs, batch: Batch) -> dict[str, float]:
        """What the constraints report for a whole split."""
        return {
            f"{split}/{name}.{key}": value
            for name, constraint in self.constraints.items()
            for key, value in constraint.report(outputs, batch).items()
            if value is not None
        }
