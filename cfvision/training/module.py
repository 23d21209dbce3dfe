"""The Lightning module."""

import json
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from cfvision.config.migrations import upgrade_checkpoint
from cfvision.config.settings import merge
from cfvision.data.batches.batch import Batch
from cfvision.data.batches.loaders import ViewInputs
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError
from cfvision.models.backbones import Network
from cfvision.models.classifier import Classifier
from cfvision.models.task import Task
from cfvision.training.config import METHOD_SETTINGS, RunConfig
from cfvision.training.datamodule import FairDataModule
from cfvision.training.evaluation.inference import View, evaluating, join_views, predict_views, with_twins
from cfvision.training.evaluation.predictions import predictions_frame
from cfvision.training.folder import FORMAT, audit_frame
from cfvision.training.method import Method, describe_task, require_features
from cfvision.training.step.distributed import Processes
from cfvision.training.step.optimizers import build_optimizer, build_schedule
from cfvision.training.step.problem import TrainingProblem
from cfvision.training.step.teacher import Teacher
from cfvision.training.teachers import load_teacher, start_from
from cfvision.training.trained import TrainedModel
from cfvision.training.trainer_support import TRAINER_SETTINGS, planned_steps, require_supported, synchronise_norms
from cfvision.utils.files import check_format
from cfvision.utils.hardware import override
from cfvision.utils.terminal import log

LOGGED = ("accuracy", "balanced_accuracy", "worst_group_accuracy", "deo", "dp", "cd", "cd_balanced", "rfp", "mse")


class FairModule(LightningModule):
    """A classifier with a fairness method, for any `Trainer` and a `FairDataModule`.

    The model is built once the Trainer has shown it the data, before any callback is set up. Validation logs
    `val/loss`, `val/accuracy`, `val/deo`, `val/cd` and others. Testing first fits the method's rules on validation
    data, and logs the same under `test/`.

    Args:
        method: A method's name, or several joined by `+`.
        backbone: A backbone's name, or your own network. If that gives one output for each class, these are the
            logits; otherwise they are features, and a head is added. By default, the data set's backbone.
        teacher: For methods that distil: a run's folder, a trained `FairModule`, or a network that gives logits.
        seed: Draws the first weights, the order and the augmentation. By default it comes from torch's generator.
        **settings: Those of `cfvision train` that concern the method, such as `optimizer={"lr": 3e-4}` or
            `**{"terms.cp.weight": 10}`.

    Attributes:
        epoch_metrics: The unrounded figures of the last training epoch and its validation.

    Examples:
        >>> import lightning as L
        >>> data = FairDataModule("portraits", **{"data.samples": 200})
        >>> trainer = L.Trainer(max_epochs=1, barebones=True)
        >>> trainer.fit(FairModule("balanced+cp", "small-cnn"), data)
    """

    config: RunConfig
    method: Method

    def __init__(
        self,
        method: str = "erm",
        backbone: str | nn.Module | None = None,
        teacher: str | Path | nn.Module | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        for name in merge(settings):
            if name in TRAINER_SETTINGS:
                raise UserError(f"The Trainer decides {name} here. Use its {TRAINER_SETTINGS[name]}.")
        given = {"backbone": backbone, "teacher": teacher}
        self.networks = {name: value for name, value in given.items() if isinstance(value, nn.Module)}
        named = {name: value for name, value in given.items() if value is not None and name not in self.networks}
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        # Plain data only, so that checkpoints load with `weights_only=True`.
        self.save_hyperparameters(
            json.loads(json.dumps({"method": method, "seed": seed} | named | settings, default=str))
        )
        self.epoch_metrics: dict[str, float] = {}
        self._fixed = self._adapted = False
        self.register_state_dict_post_hook(_describe_weights)
        self.register_load_state_dict_pre_hook(_build_for_weights)

    @classmethod
    def from_config(cls, config: RunConfig, task: Task) -> "FairModule":
        """The module of a run whose settings are complete. It is built at once."""
        module = cls(**config.model_dump(mode="json", include={*METHOD_SETTINGS, "backbone", "optimizer", "seed"}))
        module._fixed = True
        module._build(config, task, fetch_weights=True)
        return module

    @property
    def model(self) -> Classifier:
        """The backbone and the head."""
        if not hasattr(self, "method"):
            raise UserError("The module has no model yet. Trainer.fit builds it, once it has seen the data.")
        return self.method.model

    def forward(self, images: Tensor, group: Tensor | None = None) -> Tensor:
        """The logits, before any rule, of images from 0 to 1. `group` holds indices, if the head reads them."""
        if group is None:
            if self.model.head.needs_groups:
                raise UserError(f"The method {self.config.method} reads each sample's group. Pass it as `group`.")
            group = torch.full((len(images),), -1, device=images.device)
        return self.model(images, group).logits

    def use_teacher(self, teacher: Classifier) -> None:
        """Distil from this model, and start from its weights if the settings say so."""
        if self.config.teacher and self.config.teacher.initialise:
            start_from(teacher, self.model)
        self._teach(teacher)

    def _teach(self, teacher: Classifier | None) -> None:
        if teacher is not None and self.method.needs_teacher:
            require_features(teacher, self.method.keep, "teacher")
            self.problem.teacher = Teacher(teacher, self.method.keep)

    def _build(self, config: RunConfig, task: Task, fetch_weights: bool) -> None:
        self.config, self.method = config, Method(config, task, fetch_weights, self.networks.get("backbone"))
        self.problem = TrainingProblem(self, self.method)

    def _description(self) -> dict[str, Any]:
        """As plain data, all that builds the model again."""
        return {"config": self.config.plain(), "task": asdict(self.model.task)}

    def _build_described(self, description: dict[str, Any]) -> None:
        self._build(RunConfig.stored(description["config"]), Task.stored(description["task"]), fetch_weights=False)

    def adapt(self, data: FairDataModule, stage: str) -> None:
        """Build the parts for this data and this Trainer's length. Weights that exist already are kept.

        The data module calls this as it is set up. The module's own `setup` comes after that of the callbacks, some
        of which copy the model or change its layers.
        """
        self._adapted, fitting, built = True, stage == "fit", hasattr(self, "method")
        backbone = {"backbone.class_path": "cfvision.models.Network"} if "backbone" in self.networks else {}
        self.hparams["seed"] = self.trainer.strategy.broadcast(self.hparams["seed"])
        config = data.configure(dict(self.hparams), backbone)
        task = describe_task(config, data.manifest)
        if built and (task.schema, task.input_size) != (self.model.task.schema, self.model.task.input_size):
            raise UserError("This data has other classes, groups or sizes than the module was built for.")
        if not self._fixed and (fitting or not built):
            steps, per_epoch = planned_steps(self.trainer, task.samples // task.batch_size)
            if fitting and math.isfinite(steps):
                config = data.configure(dict(self.hparams), backbone, {"epochs": max(1, math.ceil(steps / per_epoch))})
            self._rebuild(config, task, data.manifest)
        self.method.check(self.config, data.manifest, training=fitting)
        if fitting:
            require_supported(self.trainer, self.config, self.method.solver)
            if self.config.optimizer.schedule == "plateau" and not len(data.manifest.rows("val")):
                raise UserError("The plateau schedule follows the validation loss, and there is no validation data.")
            synchronise_norms(self.trainer, self.model)
            self.automatic_optimization = self.method.solver.returns_loss

    def _rebuild(self, config: RunConfig, task: Task, manifest: Manifest) -> None:
        teacher = load_teacher(config, task, manifest, self.networks.get("teacher"))
        before = getattr(self, "method", None)
        self._build(config, replace(task, teacher_widths=teacher.task.widths if teacher else {}), before is None)
        if before is None:
            if teacher:
                self.use_teacher(teacher)
            return
        same_data = (before.model.task.counts, before.model.task.ungrouped) == (task.counts, task.ungrouped)
        if same_data and before.state_dict().keys() == self.method.state_dict().keys():
            self.method.load_state_dict(before.state_dict())
        else:  # The other parts hold figures of the earlier data, such as its groups' weights.
            self.model.load_state_dict(before.model.state_dict())
        self._teach(teacher)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, FairDataModule):
            if stage == "predict" and hasattr(self, "method"):
                return
            raise UserError("Pass the Trainer a FairDataModule, which also takes your own Datasets.")
        if not self._adapted:  # A subclass of the data module has a `setup` of its own.
            self.adapt(data, stage)
        self._adapted = False
        self.problem.processes = Processes(self.trainer.global_rank, self.trainer.world_size)
        frozen = self.cached_models(data, self.trainer.strategy.root_device) if stage == "fit" else []
        self.problem.data = data.serve(self.method.pairs, self.config.seed, frozen)

    def cached_models(self, data: FairDataModule, device: torch.device) -> list[Classifier]:
        """The model and any teacher, on the device, if features that are computed once can stand in for the images.

        A teacher that is a bare network is known by nothing but its logits, so its student reads pixels.
        """
        teachers = [self.problem.teacher.model] if self.problem.teacher else []
        fixed = self.model.task.images and data.config.augment.crop == 1 and not data.manifest.inputs.varies
        needs_pixels = "feature_map" in self.method.keep or any(isinstance(one.backbone, Network) for one in teachers)
        if not (self.model.backbone.frozen and fixed) or needs_pixels:
            return []
        return [model.to(device) for model in (self.model, *teachers)]

    def configure_optimizers(self) -> Any:
        settings = self.config.optimizer
        clipped = bool(settings.clip or self.trainer.gradient_clip_val)
        optimizer = build_optimizer(settings, self.problem.weights, self.model.backbone, fused=not clipped)
        self.steps = planned_steps(self.trainer, len(self.problem.data.sampler))[0]
        self.schedule = build_schedule(settings, optimizer, self.steps)
        if not self.automatic_optimization:
            return [optimizer], [self.schedule]
        return [optimizer], [{"scheduler": self.schedule, "interval": "step", "reduce_on_plateau": False}]

    def lr_scheduler_step(self, scheduler: Any, metric: Any = None) -> None:
        """The plateau's step is taken at the epoch's end, before checkpoints, where Lightning's comes after them."""
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self.clip_gradients(optimizer, gradient_clip_val or self.config.optimizer.clip, gradient_clip_algorithm)

    def step_optimizer(self) -> None:
        """Clip the gradients that a solver has set, and take a step. They are unscaled, so no scaler may see them."""
        optimizer: Any = self.optimizers()
        self.configure_gradient_clipping(optimizer, self.trainer.gradient_clip_val)
        plugin = self.trainer.precision_plugin
        with override(plugin, "scaler", None) if hasattr(plugin, "scaler") else nullcontext():
            optimizer.step()

    def on_train_start(self) -> None:
        self.problem.epoch = -1
        if self.problem.teacher:
            self.problem.teacher.start(self.problem.data.maker, self.device)
        if self.config.machine.compile and self.method.solver.returns_loss:
            mode = None if self.config.machine.compile is True else self.config.machine.compile
            self.problem.forward_features = torch.compile(self.model.forward_features, mode=mode)
        elif self.config.machine.compile:
            # Its passes hook batch normalisation, and go back through a graph repeatedly.
            log.info(f"The solver {type(self.method.solver).__name__} takes its own steps, so nothing is compiled.")

    def on_train_end(self) -> None:
        self.problem.forward_features = self.model.forward_features

    def on_validation_model_zero_grad(self) -> None:
        """The last hook before the validation loader starts its workers."""
        super().on_validation_model_zero_grad()
        self.problem.rest()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        """Start the epoch here, since Lightning skips that hook when it resumes within one."""
        if self.problem.epoch != self.current_epoch:
            self.epoch_metrics = {"lr": float(self.problem.optimizer.param_groups[0]["lr"])}
            self.problem.start_epoch(self.current_epoch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        trainer: Any = self.trainer
        done = (self.current_epoch * trainer.num_training_batches + batch_idx) / trainer.accumulate_grad_batches
        due = trainer.log_every_n_steps and (self.global_step + 1) % trainer.log_every_n_steps == 0
        loss = self.problem.step(batch, progress=done / self.steps)
        if not self.automatic_optimization:
            self.lr_scheduler_step(self.schedule)
        if due:
            scalars = {name: value for name, value in self.problem.latest.items() if torch.as_tensor(value).ndim == 0}
            self.log_dict({f"train/{name}_step": value for name, value in scalars.items()}, batch_size=len(batch))
        return loss

    def on_train_epoch_end(self) -> None:
        self.problem.rest()
        self.problem.require_finite()
        figures = self.problem.epoch_means()
        if self.problem.constraints:
            figures |= self.method.achieved(*self.problem.predict("train"))
        self._log_epoch("train", figures)
        if isinstance(self.schedule, ReduceLROnPlateau) and "val/loss" in self.epoch_metrics:
            self.schedule.step(self.epoch_metrics["val/loss"])

    def on_validation_epoch_start(self) -> None:
        self.problem.require_finite()
        self._views: list[View] = []
        self._teacher_views: list[View] = []

    def validation_step(self, batch: list[ViewInputs], batch_idx: int) -> None:
        keep, processes = self.method.loss.keep, self.problem.processes
        self._views += predict_views(self.model, batch, keep, processes)
        if self.method.loss.needs_teacher and self.problem.teacher:
            teacher = self.problem.teacher.model.to(self.device)
            self._teacher_views += predict_views(teacher, batch, keep, processes, student=self.model)

    def on_validation_epoch_end(self) -> None:
        manifest = self.problem.data.maker.manifest
        batch, views = join_views(manifest, "val", self._views)
        taught = join_views(manifest, "val", self._teacher_views)[1] if self._teacher_views else None
        self._views, self._teacher_views = [], []
        if not views[0].outputs.logits.isfinite().all():
            raise self.problem.diverged("outputs")
        figures = self._figures(predictions_frame(manifest, batch, views))
        if taught or not self.method.loss.needs_teacher:  # A module that was opened from a checkpoint has no teacher.
            outputs = with_twins(views, self.device)
            outputs.teacher = with_twins(taught, self.device) if taught else None
            with evaluating(self.method.loss, self.device):
                figures["loss"] = float(self.method.loss(outputs, batch.to(self.device)))
        self._log_epoch("val", figures | self.method.achieved(with_twins(views), batch))

    def on_test_epoch_start(self) -> None:
        self._trained, self._views = self._fit_rules(), []

    def test_step(self, batch: list[ViewInputs], batch_idx: int) -> None:
        self._views += predict_views(self.model, batch, self._trained.keep, self.problem.processes)

    def on_test_epoch_end(self) -> None:
        manifest = self.problem.data.maker.manifest
        batch, views = join_views(manifest, "test", self._views)
        self._views = []
        frame = predictions_frame(manifest, batch, self._trained.apply_rules(batch, views), self.method.rules)
        self._log_epoch("test", self._figures(frame))

    def predict_step(self, batch: Any, batch_idx: int) -> pd.DataFrame | Tensor:
        """With a `FairDataModule`, the test split's predictions. With a loader of your own images, their logits."""
        if not isinstance(batch, str):
            if self.method.rules:
                raise UserError(f"The method {self.config.method} has rules to fit, so predict on a FairDataModule.")
            with torch.autocast(self.device.type, enabled=False):
                return self(batch if isinstance(batch, Tensor) else batch[0])
        maker = self.problem.data.maker
        return self._fit_rules().measure(maker.manifest, batch, maker.readers)

    def _fit_rules(self) -> TrainedModel:
        trained, maker = TrainedModel(self.config, self.model, self.method.rules), self.problem.data.maker
        if self.method.rules:
            with torch.inference_mode(False), torch.autocast(self.device.type, enabled=False):
                trained.evaluate(maker.manifest, maker.readers, "val", ["cf"], fit_rules=True)
        return trained

    def _figures(self, predictions: pd.DataFrame) -> dict[str, float]:
        schema = self.problem.data.maker.manifest.schema
        return logged_figures(audit_frame(predictions, schema, [], intervals=False))

    def _log_epoch(self, split: str, figures: dict[str, float]) -> None:
        """Every device has the same figures, so Lightning's mean over them changes nothing."""
        named = {f"{split}/{name}": value for name, value in figures.items()}
        self.epoch_metrics |= named
        for name, value in named.items():
            self.log(name, value, prog_bar=name in ("val/loss", "val/deo", "val/cd"), sync_dist=True)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format=FORMAT, **self._description())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint.get("format"), FORMAT, Path("The checkpoint"))
        upgrade_checkpoint(checkpoint)
        if not hasattr(self, "method"):
            if "config" not in checkpoint:
                raise UserError("This checkpoint holds no settings. Open its run with cfvision.load_run.")
            self._build_described(checkpoint)
        elif self.model.backbone.frozen:  # A run's checkpoints leave it out.
            frozen = self.model.backbone.state_dict(prefix="method.model.backbone.")
            checkpoint["state_dict"] = frozen | checkpoint["state_dict"]
        if "config" in checkpoint and hasattr(self.problem, "data"):
            self.hparams["seed"] = self.config.seed = self.problem.data.sampler.seed = checkpoint["config"]["seed"]


def logged_figures(audit: Mapping[str, Any]) -> dict[str, float]:
    """The main figures of an audit. An undefined one is left out."""
    return {name: audit[name]["value"] for name in LOGGED if name in audit and audit[name]["value"] is not None}


def _describe_weights(module: FairModule, state: dict[str, Tensor], prefix: str, metadata: dict[str, Any]) -> None:
    """Let a state dict say how its model is built. It is all that Lightning brings back from a process it started."""
    if hasattr(module, "method"):
        metadata["fair_module"] = module._description()


def _build_for_weights(module: FairModule, state: dict[str, Tensor], prefix: str, metadata: Any, *_: Any) -> None:
    """Build a module that has not seen the data, so that the weights which it is given have a place."""
    if not hasattr(module, "method") and state:
        if "fair_module" not in metadata:
            raise UserError("The module has no model for these weights yet. Use FairModule.load_from_checkpoint.")
        module._build_described(metadata["fair_module"])
