"""What every command that runs a Lightning `Trainer` needs."""

import io
import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from cfvision.utils.files import atomic
from cfvision.utils.terminal import log, log_to_stderr, progress

# Lightning's advice on matters that the command decides, and torch's on a schedule beside a solver's own steps.
NOISE = (
    ".*(does not have many workers|available but not used|in eval mode|lr_scheduler.step|`srun` command|LeafSpec"
    "|smaller than the logging interval).*"
)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Keep Lightning's notices out of a command's output."""
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.filterwarnings("ignore", NOISE)
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield


class PassOnSignals(Callback):
    """Lets the caller hear of SIGTERM and Ctrl-C.

    On SIGTERM Lightning exits with status 0, so that a scheduler would take a preempted run for finished.
    """

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self.handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def on_train_start(self, *_: Any) -> None:
        for number, handler in getattr(self, "handlers", {}).items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            self.on_train_start()
            raise exception


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replaces the last checkpoint only once the new one is on the disk. A full disk raises `OSError`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        try:
            with atomic(Path(path)) as partial:
                partial.write_bytes(content.getbuffer())
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}. Any earlier checkpoint is kept.") from error


class StepProgress(Callback):
    """A bar with the time left or, in a log file, a line now and then. It shows one logged figure."""

    def __init__(self, label: str, figure: str) -> None:
        self.label, self.figure, self.level = label, figure, log.level

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.level and not log.handlers:  # Lightning has started this process.
            log_to_stderr()
        self.bar = progress()
        steps, epochs = int(trainer.num_training_batches), trainer.max_epochs or 0
        self.task = self.bar.add_task(self.label, total=epochs * steps, completed=trainer.current_epoch * steps)
        if trainer.is_global_zero:
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.is_global_zero:
            self.bar.advance(self.task)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        value = trainer.callback_metrics[self.figure]
        status = f"{self.label}, epoch {trainer.current_epoch + 1}/{trainer.max_epochs}, {self.figure} {value:.3f}"
        self.bar.update(self.task, description=status)

    def on_train_end(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
