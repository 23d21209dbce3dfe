"""What Lightning is told about a crew's processes, and how it writes a checkpoint."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from cfvision.training.step.distributed import place
from cfvision.utils.files import atomic


class ExplicitDDP(DDPStrategy):
    """Lightning's DDP without the wrapper, whose hooks allow one backward pass for each forward pass."""

    def configure_ddp(self) -> None:
        """Nothing to do: every process starts from a copy of the leader's module."""


class CrewEnvironment(LightningEnvironment):
    """The processes exist and have met. Lightning starts none, and leaves requeueing to the launcher."""

    def __init__(self, devices: int) -> None:
        super().__init__()
        self.node, self.device = divmod(place()[0], devices)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.device

    def node_rank(self) -> int:
        return self.node

    def teardown(self) -> None:
        """The crew outlives the trainer."""


class WholeCheckpoints(TorchCheckpointIO):
    """Replaces the last checkpoint only once the new one is on the disk. A full disk raises `OSError`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        try:
            with atomic(Path(path)) as partial:
                partial.write_bytes(content.getbuffer())
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}. Any earlier checkpoint is kept.") from error
