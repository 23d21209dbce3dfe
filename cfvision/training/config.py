"""A run's complete settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cfvision.config.presets import Settings
from cfvision.config.ranges import OpenShare
from cfvision.config.settings import STRICT
from cfvision.data.augment import Augment

SINGLE_PARTS = ("sampler", "head", "loss", "solver")
NAMED_PARTS = ("terms", "constraints", "rules")
METHOD_SETTINGS = ("method", "aug", "teacher", *SINGLE_PARTS, *NAMED_PARTS)


class OptimizerConfig(BaseModel):
    """The `optimizer.*` settings.

    Attributes:
        backbone_scale: The backbone's learning rate, as a multiple of `lr`.
        momentum: For `sgd`.
        clip: The largest gradient norm.
        schedule: `cosine` decays to 0 step by step. `plateau` multiplies the rate by `factor` after more than
            `patience` epochs without a lower validation loss.
    """

    model_config = STRICT
    name: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    backbone_scale: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 1e-4
    momentum: NonNegativeFloat = 0.0
    clip: PositiveFloat | None = None
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    factor: OpenShare = 0.1
    patience: NonNegativeInt = 10


class TeacherConfig(BaseModel):
    """The `teacher.*` settings. Without `run`, a teacher is first trained with the student's data and schedule.

    Attributes:
        run: A finished run to use.
        method: The method of the teacher to train.
        backbone: Its backbone, if not the student's.
        settings: Any other settings in which it differs.
        initialise: Start the student from the teacher's weights.
    """

    model_config = STRICT
    run: Path | None = None
    method: str = "erm"
    backbone: str | None = None
    settings: Settings = {}
    initialise: bool = False


class MachineConfig(BaseModel):
    """The `machine.*` settings, which may change when a run resumes.

    Attributes:
        devices: GPUs, or CPU processes, that share each batch, on each node.
        nodes: Machines, on which `srun`, `torchrun` or a cluster file starts the processes.
        workers: Loader processes for each device. By default, none on a CPU and up to 8 on a GPU.
    """

    model_config = STRICT
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    workers: NonNegativeInt | None = None

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.devices * self.nodes


class RunConfig(BaseModel):
    """Everything that decides a run. docs/training.md describes each setting."""

    model_config = STRICT
    format: Literal[1] = 1
    method: str = "erm"
    data: Settings
    root: Path | None = None
    pairs: list[Path] = []
    screened: bool = False
    backbone: Settings
    image_size: Annotated[int, Field(ge=16, le=1024)] = 224
    augment: Augment = Augment()
    epochs: PositiveInt = 10
    batch_size: Annotated[int, Field(ge=2)] = 128
    early_stop: PositiveInt | None = None
    optimizer: OptimizerConfig = OptimizerConfig()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: NonNegativeInt = 0
    sampler: Settings
    head: Settings
    loss: Settings
    aug: bool = False
    terms: dict[str, Settings] = {}
    constraints: dict[str, Settings] = {}
    solver: Settings
    rules: dict[str, Settings] = {}
    teacher: TeacherConfig | None = None
    machine: MachineConfig = MachineConfig()

    def plain(self) -> Settings:
        """The settings as plain data."""
        return self.model_dump(mode="json")

    def identity(self) -> Settings:
        """The settings that decide the result. Folders are left out, since hashes of their content stand for them."""
        places: Any = {"root": True, "pairs": True, "machine": True, "teacher": {"run"}}
        return self.model_dump(mode="json", exclude=places) | {"rule_order": list(self.rules)}
