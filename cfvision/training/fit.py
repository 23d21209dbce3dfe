"""Run Lightning's loop, with a checkpoint after each epoch."""

import logging
import signal
import threading
import time
import warnings
from functools import partial
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from cfvision.errors import UserError
from cfvision.training.crew import together
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import open_readers
from cfvision.training.memory import keep_freed_memory
from cfvision.training.module import FairModule
from cfvision.training.plugins import CrewEnvironment, ExplicitDDP, WholeCheckpoints
from cfvision.training.shared_norm import global_statistics
from cfvision.training.step.distributed import place
from cfvision.training.trained import load_weights
from cfvision.utils.csvio import write_table
from cfvision.utils.terminal import log, progress

SECONDS_BETWEEN_LINES = 20
# Lightning's advice on workers and idle GPUs, and torch's on a schedule that moves when a solver steps by itself.
NOISE = ".*(does not have many workers|available but not used|in eval mode|lr_scheduler.step|`srun` command|LeafSpec).*"


class Keeper(Callback):
    """Ends each epoch: validation, logs, and a checkpoint that replaces the last one only once it is whole."""

    def __init__(self, folder: RunFolder, label: str) -> None:
        self.folder, self.label = folder, label
        self.handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, FairModule)
        self._restore_handlers()
        self.bar, self.began = progress(), time.monotonic()
        self.last_line = self.began
        self.began -= module.history[-1]["seconds"] if module.history else 0
        steps = int(trainer.num_training_batches)
        self.task = self.bar.add_task(
            self.label, total=module.config.epochs * steps, completed=len(module.history) * steps
        )
        if trainer.is_global_zero:
            self.bar.start()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.bar.advance(self.task)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, FairModule)
        module.finish_epoch()
        row = module.history[-1]
        row["seconds"] = time.monotonic() - self.began
        trainer.should_stop = module.stalled
        trainer.save_checkpoint(self.folder.checkpoint)  # Every process joins in, and only the first writes.
        if not trainer.is_global_zero:
            return
        for logger in trainer.loggers:
            logger.log_metrics(row, step=len(module.history))
        status = (
            f"{self.label}, epoch {len(module.history)}/{module.config.epochs}, validation loss {row['val/loss']:.3f}"
        )
        self.bar.update(self.task, description=status)
        if self.bar.disable and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            log.info(status)
            self.last_line = time.monotonic()

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()
        if isinstance(exception, KeyboardInterrupt):  # Lightning would exit, where the caller should hear of it.
            self._restore_handlers()
            raise exception

    def _restore_handlers(self) -> None:
        """On SIGTERM Lightning exits with status 0, so that a scheduler would take a preempted run for finished."""
        for number, handler in self.handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


def fit(module: FairModule, folder: RunFolder, device: torch.device) -> None:
    """Train from the folder's checkpoint, if any, and leave the module with its final weights on the CPU."""
    for parent in folder.path, folder.checkpoint.parent:
        for leftover in parent.glob(".partial-*"):  # Of a process that was killed while it wrote.
            leftover.unlink()
    resumed = _restore(module, folder)
    if resumed:
        log.info(f"Resuming {folder.path} after epoch {len(module.history)}.")
    if len(module.history) < module.config.epochs and not module.stalled:
        together(module.config.machine, partial(_run_trainer, module, folder, device, resumed))
        _restore(module, folder)
    module.model.load_state_dict(module.best, strict=False)
    write_table(folder.path / "history.csv", pd.DataFrame(module.history).astype({"epoch": int}))


def _restore(module: FairModule, folder: RunFolder) -> bool:
    if not folder.checkpoint.exists():
        return False
    checkpoint = load_weights(folder.checkpoint)
    module.cpu().load_state_dict(checkpoint["state_dict"], strict=False)
    module.on_load_checkpoint(checkpoint)
    return True


def _run_trainer(module: FairModule, folder: RunFolder, device: torch.device, resumed: bool) -> None:
    if device.type == "cpu":
        keep_freed_memory()
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    config, several = module.config, module.config.machine.size > 1
    if place()[0] >= config.machine.devices:
        _open_own_cache(module, device)
    with warnings.catch_warnings(), global_statistics(module.model.backbone):
        warnings.filterwarnings("ignore", NOISE)
        trainer = Trainer(
            accelerator=device.type,
            devices=config.machine.devices,
            num_nodes=config.machine.nodes,
            strategy=ExplicitDDP() if several else "auto",
            plugins=[CrewEnvironment(config.machine.devices), WholeCheckpoints()],
            use_distributed_sampler=False,
            max_epochs=config.epochs,
            log_every_n_steps=1,
            logger=TensorBoardLogger(folder.path, name="logs", version="", default_hp_metric=False),
            callbacks=[Keeper(folder, f"{config.method} on {config.data['name']}")],
            default_root_dir=folder.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module.train(), ckpt_path=folder.checkpoint if resumed else None, weights_only=True)
        except torch.OutOfMemoryError:
            raise UserError(
                "The device ran out of memory. Lower --batch-size or --image-size, with a new --out."
            ) from None


def _open_own_cache(module: FairModule, device: torch.device) -> None:
    """On another node, the leader's cache may be out of reach."""
    model, side = module.model, module.config.augment.stored_side(module.config.image_size)
    embedded, model.embedded = model.embedded, False
    module.maker.readers = open_readers(module.maker.manifest, side, model.to(device) if embedded else None)
    model.embedded = embedded
