"""A recipe: which images are edited, with which prompts and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from cfvision.config.presets import Settings, is_yaml, preset_path, read_yaml
from cfvision.data.manifest import Role
from cfvision.errors import UserError, choose

DEFAULT_RECIPE = "sex"
PUBLISHED_EDITOR = "timbrooks/instruct-pix2pix"
WHAT_CHANGES = ("role", "attribute", "edits", "note")
"""The settings that say what an edit changes. The others say on which images, and how."""

Condition = dict[str, str | list[str]]
"""For each column, the value that it must have, or a list of values. Letter case does not count."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class PromptRule(_Strict):
    """The prompt for the images that meet a condition, and the attribute's value after it."""

    prompt: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
    when: Condition = {}
    value: str = ""


class Recipe(_Strict):
    """Everything that decides the content of a pair folder. docs/editing.md describes each setting.

    The bounds on guidance are those below which the pipeline silently switches both kinds off. It would also
    round the size down to a multiple of 8.
    """

    role: Role = "cf"
    attribute: str | None = None
    edits: list[PromptRule] = Field(min_length=1)
    note: str = ""

    split: Literal["train", "val", "test", "all"] = "all"
    where: Condition = {}
    ids: str = "*"
    per_cell: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    seed: int = 0

    editor: str = Field(PUBLISHED_EDITOR, min_length=1)
    revision: str | None = None
    editor_class: str = "cfvision.editing.pix2pix.InstructPix2Pix"
    scheduler: str = "EulerAncestralDiscreteScheduler"
    safety_checker: bool = True
    size: int = Field(256, ge=8, le=2048, multiple_of=8)
    steps: int = Field(50, ge=1, le=1000)
    text_guidance: float = Field(7.5, gt=1)
    image_guidance: float = Field(1.8, ge=1)
    train_image_guidance: float | None = Field(None, ge=1)

    def image_guidance_for(self, split: str) -> float:
        """The image guidance of one split's edits."""
        return (self.train_image_guidance if split == "train" else None) or self.image_guidance


def load_recipe(name: str = DEFAULT_RECIPE, *changes: Mapping[str, Any]) -> Recipe:
    """Read a shipped recipe or a YAML file, then apply each mapping of changes in turn."""
    settings: Settings = {}
    for layer in (*_layers(preset_path("recipe", name), ()), *changes):
        if "image_guidance" in layer:  # Whoever sets it alone means it for every split.
            settings.pop("train_image_guidance", None)
        settings |= {choose(str(key), Recipe.model_fields, "recipe setting"): value for key, value in layer.items()}
    try:
        return Recipe(**settings)
    except ValidationError as error:
        raise UserError(f"Recipe {name}: {_explain(error.errors()[0])}") from None


def _layers(path: Path, seen: tuple[Path, ...]) -> list[Settings]:
    """A recipe's settings, after those of the recipes that it names as its `base`."""
    if path.resolve() in seen:
        raise UserError(f"{path} is its own base. Remove a `base` line.")
    settings = read_yaml(path)
    if "base" not in settings:
        return [settings]
    base = str(settings.pop("base"))
    base_path = path.parent / base if is_yaml(base) else preset_path("recipe", base)
    return [*_layers(base_path, (*seen, path.resolve())), settings]


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(part) for part in problem["loc"] if part != "str")
    if problem["type"] == "missing":
        return f"{place} is missing."
    if problem["type"] == "string_type" and isinstance(problem["input"], bool):
        return f"{place} is a word that YAML reads as {problem['input']}. Put it in quotation marks."
    return f"{place} is {problem['input']!r}. {problem['msg']}."
