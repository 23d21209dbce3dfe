"""What an editor must do. Batch sizes, retries, files and resumption are handled for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import torch
from PIL import Image

from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError


@dataclass(frozen=True)
class Request:
    """One edit to make.

    Attributes:
        image: In RGB. A diffusion editor gets a square one.
        prompt: The instruction.
        seed: The seed of its noise.
        value: The attribute's value after the edit, and `own_value` that before it.
        placebo: Whether a second edit is wanted, which asks for no change.
    """

    image: Image.Image
    prompt: str
    seed: int
    value: str = ""
    own_value: str = ""
    placebo: bool = False


@dataclass(frozen=True)
class Outcome:
    """What became of one edit. It has images only if its status is `ok`."""

    status: str
    precision: str = ""
    reason: str = ""
    image: Image.Image | None = None
    placebo: Image.Image | None = None
    strength: str = ""


@dataclass(frozen=True)
class Guidance:
    """How strongly an edit follows the prompt, and how closely it keeps to the image."""

    text: float
    image: float


class Editor(ABC):
    """An image editor. A recipe names its subclass as `editor_class`."""

    @abstractmethod
    def __init__(self, folder: Path, recipe: Recipe, device: torch.device, dtype: torch.dtype) -> None:
        """Load the weights in `folder`."""

    @abstractmethod
    def edit(
        self, requests: Sequence[Request], guidance: Guidance, on_step: Callable[[], None]
    ) -> tuple[torch.Tensor, list[bool]]:
        """Edit a batch, each image with noise from its own seed alone, and call `on_step` after each step.

        Returns:
            Images of shape (n, 3, size, size) on the scale 0 to 1, and for each whether a safety checker blocked it.
            They are not clamped, so that an overflow still shows.
        """

    def compile(self) -> None:
        """Make later calls faster, at the cost of a slow first one."""
        raise UserError(f"{type(self).__name__} cannot be compiled. Leave out --compile.")


def editor_class(name: str) -> type[Editor]:
    """Import an editor by its dotted name."""
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the editor_class {name}: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, Editor)):
        raise UserError(f"The editor_class {name} is not a subclass of cfvision.editing.editor.Editor.")
    return found
