"""The `Trainer` of `cfvision train`: its processes, and a checkpoint after each epoch."""

import gc
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from cfvision.config.settings import construct
from cfvision.errors import UserError, first_line
from cfvision.training.code import LIBRARIES
from cfvision.training.config import MachineConfig, RunConfig
from cfvision.training.datamodule import FairDataModule
from cfvision.training.folder import RunFolder
from cfvision.training.machine import one_gpu_each
from cfvision.training.module import FairModule
from cfvision.training.step.problem import Diverged
from cfvision.training.trained import load_weights
from cfvision.utils.hardware import choosing_kernels, override
from cfvision.utils.terminal import log
from cfvision.utils.trainers import AtomicCheckpointIO, PassOnSignals, StepProgress, quiet_lightning

MIXED_PRECISIONS: dict[str, Any] = {"bfloat16": "bf16-mixed", "float16": "16-mixed"}
MODEL = "method.model."  # How the names of the model's tensors begin in a checkpoint.
PROCESS_TIMEOUT = timedelta(hours=4)  # One node may still be filling its cache while the others wait for it.
PATIENCE_SECONDS = 3600
STEPS_PER_SHAPE = 200  # Assumed: the steps that repay cuDNN's timing of its kernels for one more shape.


class RunCheckpoint(Checkpoint):
    """Ends each epoch: extends the history, stops early if it should, and saves the run.

    Attributes:
        history: One row of mean training values and validation metrics for each finished epoch.
        best: With early stopping, the model's weights at the lowest validation loss.
        stopped: Whether early stopping, or a user's callback, has ended the run.
    """

    def __init__(self, path: Path, patience: int | None) -> None:
        self.path, self.patience = path, patience
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self.stopped = self.ending_epoch = False

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Carry on from a checkpoint."""
        self.history, self.best = checkpoint["history"], checkpoint["best"]
        self.stopped = checkpoint.get("stopped") or self._stalled()

    def on_train_start(self, *_: Any) -> None:
        self.began = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, FairModule)
        timing = {"epoch": len(self.history) + 1.0, "seconds": time.monotonic() - self.began}
        self.history.append(timing | module.epoch_metrics)
        self.stopped = trainer.should_stop = trainer.should_stop or self._stalled()
        with override(self, "ending_epoch", True):  # Other callbacks may save checkpoints at other times.
            trainer.save_checkpoint(self.path)  # Every process joins in, and only the first writes.

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        """The checkpoint holds the weights that were validated, which an averaging callback has put there by now."""
        assert isinstance(module, FairModule)
        state = checkpoint["state_dict"]
        if module.model.backbone.frozen:  # It is built anew, and not stored after each epoch.
            state = {name: tensor for name, tensor in state.items() if not name.startswith(f"{MODEL}backbone.")}
        if self.patience and self.ending_epoch and self._epochs_since_best() == 0:
            names = [name for name in state if name.startswith(MODEL)]
            self.best = {name.removeprefix(MODEL): state[name].to("cpu", copy=True) for name in names}
        checkpoint.update(history=self.history, best=self.best, stopped=self.stopped, state_dict=state)

    def _epochs_since_best(self) -> int:
        return len(self.history) - 1 - int(np.argmin([row["val/loss"] for row in self.history]))

    def _stalled(self) -> bool:
        return bool(self.patience and self._epochs_since_best() >= self.patience)


@contextmanager
def run_loggers(config: RunConfig, folder: RunFolder) -> Iterator[list[Logger]]:
    """TensorBoard's logger, and those of the settings. Lightning leaves a W&B run open, and the next would join it."""

    def wandb_run() -> Any:
        return getattr(sys.modules.get("wandb"), "run", None)

    callers = wandb_run()
    tensorboard = TensorBoardLogger(folder.path, name="logs", version="", default_hp_metric=False)
    failed = True
    try:
        yield [tensorboard, *(construct(part, Logger, "loggers") for part in config.loggers)]
        failed = False
    finally:
        if wandb_run() not in (None, callers):
            wandb_run().finish(exit_code=int(failed))


def fit(
    module: FairModule,
    data: FairDataModule,
    folder: RunFolder,
    start: Path,
    device: torch.device,
    precision: str,
    loggers: list[Logger],
) -> list[dict[str, float]]:
    """Train from the checkpoint `start`, if any. Leave the final weights in the module, and give the history."""
    config, keeper = module.config, RunCheckpoint(folder.checkpoint, module.config.early_stop)
    if start.exists():
        checkpoint = load_weights(start)
        keeper.restore(checkpoint)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
    if len(keeper.history) < config.epochs and not keeper.stopped:
        if keeper.history:
            log.info(f"Resuming {folder.path} after epoch {len(keeper.history)}.")
        if device.type == "cuda":
            gc.collect()  # An earlier run's garbage holds GPU memory, and a forked loader would crash in freeing it.
        try:
            benchmark = device.type == "cuda" and _repays_tuning(module, data)
            with quiet_lightning(), choosing_kernels(config.machine.deterministic, benchmark):
                trainer = _trainer(config, folder, keeper, device, precision, loggers)
                if config.machine.size > 1 and not cluster_environment(config.machine).creates_processes_externally:
                    require_spawnable([*module.modules(), *trainer.callbacks])  # type: ignore[attr-defined]
                trainer.fit(module, data, ckpt_path=start if keeper.history else None, weights_only=True)
        except Diverged as error:
            kept = len(keeper.history)
            state = f"The checkpoint of epoch {kept} is kept." if kept else "No epoch had finished."
            wider = "--precision float32, " if precision == "float16" else ""
            advice = f"Try {wider}a lower optimizer.lr or smaller weights on the terms, with a new --out."
            raise UserError(f"{error} {state} {advice}") from None
        except torch.OutOfMemoryError:
            raise UserError(
                "The device ran out of memory. Lower --batch-size or --image-size, with a new --out."
            ) from None
        except (ProcessExitedException, ProcessRaisedException) as error:
            raise UserError(f"The process on a device stopped: {str(error).strip().splitlines()[-1]}") from error
        except RuntimeError as error:
            _blame_setting(error, config)
            raise
        keeper.restore(load_weights(folder.checkpoint))  # Processes that Lightning started had copies of their own.
    module.model.load_state_dict(keeper.best, strict=False)
    return keeper.history


def _repays_tuning(module: FairModule, data: FairDataModule) -> bool:
    """Whether the run is long beside the number of its batches' shapes, for each of which cuDNN times its kernels.

    Where some samples lack a twin, the twins in a batch are about binomial, and so lie within six deviations.
    """
    if not module.method.pairs:
        return True
    config, rows = module.config, data.manifest.rows("train")
    paired = len(data.manifest.twins["cf"].find(rows)[0]) / len(rows)
    further_shapes = 6 * math.sqrt(config.batch_size * paired * (1 - paired))
    return further_shapes * STEPS_PER_SHAPE <= config.epochs * len(rows) / config.batch_size


def _blame_setting(error: RuntimeError, config: RunConfig) -> None:
    """Raise a `UserError` if a setting of the machine caused this error."""
    reason = first_line(error)
    if config.machine.deterministic and "does not have a deterministic implementation" in reason:
        raise UserError(
            f"This model uses {reason.split()[0]}, which has no deterministic form on this device. "
            "Choose another --backbone, or pass --machine.deterministic false."
        ) from error
    if config.machine.compile and type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
        raise UserError(f"The backbone could not be compiled ({reason}). Pass --machine.compile false.") from error


def _trainer(
    config: RunConfig, folder: RunFolder, keeper: Callback, device: torch.device, precision: str, loggers: list[Logger]
) -> Trainer:
    machine, environment = config.machine, cluster_environment(config.machine)
    start_method: Any = "popen" if environment.creates_processes_externally else "spawn"
    strategy = DDPStrategy(start_method=start_method, timeout=PROCESS_TIMEOUT)
    devices = 1 if isinstance(environment, OneGpuEach) else machine.devices
    # Asked for float16 by name, Lightning would give a CPU bfloat16.
    mixed = [] if precision == "float32" else [MixedPrecision(MIXED_PRECISIONS[precision], device.type)]
    builtin = [PassOnSignals(), StepProgress(f"{config.method} on {config.data['name']}", "val/loss"), keeper]
    return Trainer(
        accelerator=device.type,
        devices=devices,
        num_nodes=machine.size // devices,
        strategy=strategy if machine.size > 1 else "auto",
        plugins=[environment, AtomicCheckpointIO(), *mixed],
        max_epochs=config.epochs,
        num_sanity_val_steps=0,
        logger=loggers,
        callbacks=[*(construct(part, Callback, "callbacks") for part in config.callbacks), *builtin],
        default_root_dir=folder.path,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


class OneGpuEach(SLURMEnvironment):
    """Under `--gpus-per-task 1` each process sees its GPU as the first. So each counts as a node with one device."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """SLURM's nodes are not these. `cluster_environment` has checked the number of processes."""


def cluster_environment(machine: MachineConfig) -> ClusterEnvironment:
    """The launcher's environment, if it has started a process for each device. Requeueing is left to submitit."""
    launched: ClusterEnvironment | None = None
    if machine.size > 1 and TorchElasticEnvironment.detect():
        launched = TorchElasticEnvironment()
    elif machine.size > 1 and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        launched = (OneGpuEach if one_gpu_each(machine) else SLURMEnvironment)(auto_requeue=False)
    if launched is None and machine.nodes > 1:
        raise UserError(
            f"A run on {machine.nodes} nodes needs its {machine.size} processes started by srun or torchrun, "
            "or by `cfvision reproduce --cluster`."
        )
    if launched and launched.world_size() != machine.size:
        raise UserError(
            f"{launched.world_size()} processes were started, and the run asks for {machine.devices} devices on each "
            f"of {machine.nodes} nodes. Match --devices and --machine.nodes to the launcher's."
        )
    return launched or LightningEnvironment()


def is_first_process(machine: MachineConfig) -> bool:
    """Whether this process writes the run's folder. Under `srun` or `torchrun`, the others only join in training."""
    return cluster_environment(machine).global_rank() == 0


def require_spawnable(objects: Iterable[object]) -> None:
    """Try a new process first. If one dies before it has read the model, Python's spawn waits for ever."""
    classes = {type(item) for item in objects if type(item).__module__.partition(".")[0] not in LIBRARIES}
    trial = multiprocessing.get_context("spawn").Process(target=len, args=(classes,))
    trial.start()
    trial.join()
    if trial.exitcode:
        raise UserError(
            'The process for a device could not start. A script must call train() under `if __name__ == "__main__":`, '
            "and your own classes must be in a module that can be imported."
        )


def wait_for(folder: RunFolder) -> None:
    """Wait until the first process has finished a run that this one needs."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not folder.finished:
        if time.monotonic() > deadline:
            raise UserError(f"The first process has not finished {folder.path} within an hour of its last epoch.")
        time.sleep(1)
