"""Where and how a job runs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cfvision.errors import UserError, choose

if TYPE_CHECKING:
    import torch

PRECISIONS = ("float16", "bfloat16", "float32")
MAX_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Compute:
    """How to run an editor. What is left out follows the hardware.

    Attributes:
        device: A torch device. By default the accelerator, if there is one.
        precision: By default float32 on a CPU, and the editor's own on an accelerator.
        batch_size: By default the editor's own.
        compile: Whether to use `torch.compile`.
    """

    device: str | None = None
    precision: str | None = None
    batch_size: int | None = None
    compile: bool = False

    def __post_init__(self) -> None:
        if self.batch_size is not None and not 1 <= self.batch_size <= MAX_BATCH_SIZE:
            raise UserError(f"The batch size is {self.batch_size}, and must be from 1 to {MAX_BATCH_SIZE}.")

    def resolved(self, editor_class: str) -> "Compute":
        """These choices with every default filled in."""
        from cfvision.editing.kinds import kind_of

        device, kind = find_device(self.device), kind_of(editor_class)
        on_cpu = device.type == "cpu"
        precision = choose(self.precision or ("float32" if on_cpu else kind.precision), PRECISIONS, "precision")
        batch_size = self.batch_size or kind.batch_sizes[0 if on_cpu else 1]
        return replace(self, device=str(device), precision=precision, batch_size=batch_size)


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 0: every `count`-th edit of the plan."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UserError(f"There is no shard {self.index}/{self.count}. Shards count from 0, as in 0/2 and 1/2.")

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Read `I/N`."""
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal()):
            raise UserError(f"--shard is {text!r}, where I/N was expected, as in 0/8.")
        return cls(int(index), int(count))


def find_device(name: str | None) -> "torch.device":
    """The named device if it works here, or by default the best one."""
    import torch

    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError):
        raise UserError(f"The device {name!r} is not available here. Leave out --device to use what is.") from None


def prefers_bfloat16(device: "torch.device") -> bool:
    """Whether editors and judges are quicker in bfloat16. They are also on a CPU that has it in its vector units."""
    import torch

    from cfvision.utils.hardware import has_bfloat16

    return has_bfloat16(device) or (device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())
