"""A run's complete settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cfvision.config.migrations import upgrade_settings
from cfvision.config.presets import Settings
from cfvision.config.settings import (
    STRICT,
    BelowOne,
    OpenShare,
    decisive_settings,
    part_class,
    raised_versions,
    validate,
)
from cfvision.data.batches.augment import Augment
from cfvision.models.outside.options import ModelOptions
from cfvision.training.code import code_hash

CODE = "'s code"
SINGLE_PARTS = ("sampler", "head", "loss", "solver")
NAMED_PARTS = ("terms", "constraints", "rules")
METHOD_SETTINGS = ("method", "aug", "teacher", *SINGLE_PARTS, *NAMED_PARTS)
# Labels, folders for which hashes of their content stand, the machine, and the parts, which are listed one by one.
NOT_DECISIVE: dict[str, Any] = dict.fromkeys(
    ("format", "method", "root", "pairs", "machine", "loggers", "data", "backbone", *SINGLE_PARTS, *NAMED_PARTS), True
) | {"teacher": {"run", "model", "weights", "prefix"}}


class OptimizerConfig(BaseModel):
    """The `optimizer.*` settings.

    Attributes:
        backbone_scale: The backbone's learning rate, as a multiple of `lr`.
        momentum: For `sgd`.
        clip: The largest gradient norm.
        schedule: `cosine` decays to 0 step by step. `plateau` multiplies the rate by `factor` after more than
            `patience` epochs without a lower validation loss, but not below `min_lr`.
        warmup: The share of the steps, up to 1,000 of them, over which the rate first rises from 0. Not for `plateau`.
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
    min_lr: NonNegativeFloat = 0.0
    warmup: BelowOne = 0.0


class TeacherConfig(ModelOptions):
    """The `teacher.*` settings. Unless one is given, a teacher is first trained with the student's data and schedule.

    Attributes:
        run: A finished run to use.
        model: A model from outside to use, which the inherited options describe.
        content: A hash of that model, which stands for it in the run's identity. `resolve` fills it in.
        method: The method of the teacher to train.
        backbone: Its backbone, if not the student's.
        settings: Any other settings in which it differs.
        initialise: Start the student from the teacher's weights.
    """

    run: Path | None = None
    model: str | None = None
    content: str | None = None
    method: str = "erm"
    backbone: str | None = None
    settings: Settings = Field(default={})
    initialise: bool = False

    @property
    def given(self) -> bool:
        """Whether the teacher exists already."""
        return bool(self.run or self.model)


class MachineConfig(BaseModel):
    """The `machine.*` settings, which may change when a run resumes.

    Attributes:
        devices: GPUs, or CPU processes, that share each batch, on each node.
        nodes: Machines, on which `srun`, `torchrun` or a cluster file starts the processes.
        workers: Loader processes for each device. By default, none on a CPU and up to 8 on a GPU.
        compile: Train the backbone through `torch.compile`. Its mode `reduce-overhead` adds CUDA graphs.
        deterministic: Use only kernels that repeat their results, so that a GPU gives the same run each time.
    """

    model_config = STRICT
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    workers: NonNegativeInt | None = None
    compile: bool | Literal["reduce-overhead"] = False
    deterministic: bool = False

    @property
    def size(self) -> int:
        """The number of processes."""
        return self.devices * self.nodes


class RunConfig(BaseModel):
    """Everything that decides a run. docs/reference/training.md describes each setting."""

    model_config = STRICT
    format: Literal[2] = 2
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
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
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
    callbacks: list[Settings] = []
    loggers: list[Settings] = []
    machine: MachineConfig = MachineConfig()

    @classmethod
    def stored(cls, settings: Settings) -> "RunConfig":
        """Complete settings that any release wrote."""
        return validate(cls, upgrade_settings(settings))

    def plain(self) -> Settings:
        """The settings as plain data."""
        return self.model_dump(mode="json")

    def parts(self) -> dict[str, Settings]:
        """The settings of the data, the backbone and each part of the method, by their place."""
        parts = {name: getattr(self, name) for name in ("data", "backbone", *SINGLE_PARTS)}
        parts["backbone"] = {name: value for name, value in self.backbone.items() if name != "name"}
        return parts | {f"{kind}.{name}": part for kind in NAMED_PARTS for name, part in getattr(self, kind).items()}

    def part_versions(self) -> dict[str, Any]:
        """The version of each part whose results have changed, and a hash of the code of each that a user wrote."""
        versions: dict[str, Any] = raised_versions(self.parts())
        for where, part in self.parts().items():
            if where != "data" and (code := code_hash(part_class(part, where))):
                versions[f"{where}{CODE}"] = code
        return versions

    def identity(self) -> Settings:
        """The settings that decide the result and differ from their defaults, but for the precision."""
        settings = self.model_dump(mode="json", exclude=NOT_DECISIVE | {"precision": True}, exclude_defaults=True)
        parts = {where: decisive_settings(part, where) for where, part in self.parts().items()}
        return settings | parts | ({"rule_order": list(self.rules)} if len(self.rules) > 1 else {})

    def decisive(self) -> Settings:
        """All settings that decide the result, to say how two runs differ."""
        parts = {where: decisive_settings(part, where, defaults=True) for where, part in self.parts().items()}
        return self.model_dump(mode="json", exclude=NOT_DECISIVE) | parts | {"rule_order": list(self.rules)}
