"""What a `Trainer` asks of a method, and what a method cannot give."""

import math

from lightning.pytorch import Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import nn

from cfvision.errors import UserError
from cfvision.methods.parts import Solver
from cfvision.models.classifier import Classifier
from cfvision.training.config import RunConfig
from cfvision.training.machine import require_shareable

TRAINER_SETTINGS = {
    "epochs": "max_epochs",
    "precision": "precision",
    "machine": "accelerator and devices",
    "early_stop": "callbacks, with EarlyStopping('val/loss')",
    "callbacks": "callbacks",
    "loggers": "logger",
}
"""Settings of `cfvision train` that a Trainer has arguments for."""
REFUSED_CALLBACKS = {
    callbacks.LearningRateFinder: "Compare values of optimizer.lr on validation data instead",
    callbacks.BatchSizeFinder: "Give FairDataModule a batch_size instead",
    callbacks.BackboneFinetuning: "Use backbone.frozen or optimizer.backbone_scale instead",
}
STEPPING_CALLBACKS = (
    callbacks.StochasticWeightAveraging,
    callbacks.GradientAccumulationScheduler,
    callbacks.BaseFinetuning,
    callbacks.SpikeDetection,
)
"""Callbacks that need Lightning to take the optimiser's steps."""


def planned_steps(trainer: Trainer, batches: int) -> tuple[float, int]:
    """The optimiser's steps in the whole fit, which may be endless, and in an epoch of this many batches.

    Lightning's own estimate would start the loader's workers before a checkpoint says which epoch is next.
    """
    limit = trainer.limit_train_batches
    batches = min(batches, limit) if isinstance(limit, int) else int(batches * limit)
    per_epoch = max(1, math.ceil(batches / trainer.accumulate_grad_batches))
    by_epochs = math.inf if trainer.max_epochs in (None, -1) else per_epoch * (trainer.max_epochs or 0)
    return min(by_epochs, math.inf if trainer.max_steps == -1 else trainer.max_steps), per_epoch


def require_supported(trainer: Trainer, config: RunConfig, solver: Solver) -> None:
    """Refuse, by name, what would train wrongly."""
    require_shareable(config, trainer.world_size)
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
        raise UserError(f"{type(strategy).__name__} is not supported, since each device needs all weights. Use ddp.")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        _require_supported_callback(callback, config, solver)
    if trainer.precision not in ("32-true", "16-mixed", "bf16-mixed"):
        raise UserError(f"precision={trainer.precision!r} is not supported, since heads and losses need float32.")
    if config.optimizer.schedule == "cosine" and math.isinf(planned_steps(trainer, 1)[0]):
        raise UserError(
            "The cosine schedule needs max_epochs or max_steps. Or pass optimizer={'schedule': 'constant'}."
        )
    if not solver.returns_loss and trainer.accumulate_grad_batches != 1:
        raise UserError(
            f"The solver {type(solver).__name__} takes its own steps, and cannot use accumulate_grad_batches. "
            "Raise the batch size instead."
        )


def _require_supported_callback(callback: callbacks.Callback, config: RunConfig, solver: Solver) -> None:
    name = type(callback).__name__
    for kind, remedy in REFUSED_CALLBACKS.items():
        if isinstance(callback, kind):
            raise UserError(f"The callback {name} is not supported. {remedy}.")
    if isinstance(callback, STEPPING_CALLBACKS) and not solver.returns_loss:
        raise UserError(f"The solver {type(solver).__name__} takes its own steps, and cannot use the callback {name}.")
    if isinstance(callback, callbacks.GradientAccumulationScheduler) and config.optimizer.schedule == "cosine":
        raise UserError(
            f"The cosine schedule needs the number of steps, which {name} changes. Use accumulate_grad_batches, "
            "or pass optimizer={'schedule': 'constant'}."
        )
    if isinstance(callback, callbacks.StochasticWeightAveraging) and config.optimizer.schedule == "plateau":
        raise UserError(f"{name} sets the learning rate, and so does the plateau schedule. Choose another schedule.")


def synchronise_norms(trainer: Trainer, model: Classifier) -> None:
    """On several GPUs, normalise with the whole batch's statistics. torch has no such layer for CPUs.

    timm's conversion keeps the activation that some of its layers hold. torch's, which `sync_batchnorm=True` asks for,
    would silently drop it.
    """
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    if trainer.world_size == 1 or trainer.strategy.root_device.type != "cuda":
        return
    if getattr(trainer.strategy, "_layer_sync", None) and _holds(model, BatchNormAct2d):
        raise UserError("sync_batchnorm=True would break this backbone. Leave it out: FairModule synchronises it.")
    if not model.backbone.frozen and not _holds(model, nn.SyncBatchNorm):
        convert_sync_batchnorm(model.backbone)


def _holds(model: nn.Module, kind: type) -> bool:
    return any(isinstance(layer, kind) for layer in model.modules())
