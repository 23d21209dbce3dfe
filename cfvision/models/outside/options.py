"""What a user may say about a model, where its files do not."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat

from cfvision.config.settings import STRICT
from cfvision.errors import UserError

Classes = str | list[str] | dict[str, str]
Side = Annotated[int, Field(ge=16, le=1024)]
Mean = float | tuple[float, float, float]
Deviation = PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]

EXPORTED = (".onnx", ".pt2")
TORCHVISION = "torchvision:"
TIMM_SOURCES = re.compile("^(hf[-_]hub|local-dir):")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
UNKNOWN_TRAINING = (
    "cfvision cannot check what {} was trained on. If that included these test images or people, "
    "the figures may flatter it"
)


def _listed(prompts: Any) -> Any:
    """Prompts as a list of `CLASS=TEXT`, since the keys of settings cannot hold a dot."""
    if isinstance(prompts, Mapping):
        return [f"{name}={text}" for name, text in prompts.items()]
    return [prompts] if isinstance(prompts, str) else prompts


class ModelOptions(BaseModel):
    """The options of a model from outside. docs/reference/models.md describes each."""

    model_config = STRICT
    weights: Path | None = None
    prefix: str | None = None
    classes: Classes | None = None
    multi_label: bool = False
    probabilities: bool | None = None
    size: Side | None = None
    crop: Annotated[float, Field(ge=0.5, le=1)] | None = None
    stretch: bool | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    mean: Mean | None = None
    std: Deviation | None = None
    bgr: bool | None = None
    channels_last: bool | None = None
    output: str | None = None
    prompts: Annotated[list[str] | None, BeforeValidator(_listed)] = None

    def prompt_texts(self) -> dict[str, str]:
        """The prompt of each class. A class such as `>=60` holds an equals sign of its own."""
        texts = {}
        for prompt in self.prompts or []:
            if not (found := re.fullmatch(r"(.*?[^<>])=(.*\S.*)", prompt, re.DOTALL)) or found[1].strip() in texts:
                raise UserError(f'Cannot use the prompt {prompt!r}. Give --prompts one "CLASS=TEXT" for each class.')
            texts[found[1].strip()] = found[2]
        return texts


def is_run(name: str) -> bool:
    """Whether a name is a run's folder."""
    return (Path(name).expanduser() / "run.json").is_file()


def is_exported(name: str) -> bool:
    """Whether a name is that of an ONNX or `.pt2` file."""
    return name.lower().endswith(EXPORTED)


def is_hub_id(name: str) -> bool:
    """Whether a name is `owner/model`, and not a path."""
    return bool(HUB_ID.fullmatch(name)) and not Path(name).parent.exists()


def is_outside(name: str) -> bool:
    """Whether a name, by itself, stands for a model from outside: a hub id, a saved model's folder, or a file."""
    path = Path(name).expanduser()
    if name.startswith(TORCHVISION) or TIMM_SOURCES.match(name) or is_hub_id(name) or is_exported(name):
        return True
    return path.is_file() or any((path / file).is_file() for file in ("config.json", "adapter_config.json"))


def located(name: str) -> str:
    """A name that means the same from any working directory."""
    path = Path(name).expanduser()
    return str(path.absolute()) if path.exists() else name


def short_name(name: str) -> str:
    """What to call a model, without saying where it is kept."""
    path = Path(name).expanduser()
    return path.absolute().name if path.is_absolute() or path.exists() else name
