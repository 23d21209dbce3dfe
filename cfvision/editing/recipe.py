"""A recipe: which images are edited, with which prompts and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from cfvision.config.presets import Settings, is_yaml, preset_path, read_yaml, shipped
from cfvision.config.settings import STRICT
from cfvision.data.manifest import Role
from cfvision.editing.kinds import LEARNED, PIX2PIX, editor_defaults, kind_of
from cfvision.editing.weights import PUBLISHED_EDITOR
from cfvision.errors import UserError, choose

DEFAULT_RECIPE = "sex"
WHAT_CHANGES = ("role", "attribute", "edits", "note")
"""The settings that say what an edit changes. The others say on which images, and how."""
WHICH_IMAGES = ("split", "where", "ids", "per_cell", "limit", "seed")
LEARNED_ONLY = ("strength", "values", "framed_alike")
USUAL_SIDE = 224

Condition = dict[str, str | list[str]]
"""For each column, the value that it must have, or a list of values. Letter case does not count."""


class _Strict(BaseModel):
    model_config = STRICT | ConfigDict(frozen=True)


class PromptRule(_Strict):
    """The prompt for the images that meet a condition, and the attribute's value after it."""

    prompt: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
    when: Condition = {}
    value: str = ""


class Recipe(_Strict):
    """Everything that decides the content of a pair folder. docs/reference/editing.md describes each setting.

    The bounds on guidance are those below which the pipeline silently switches both kinds off. It would also
    round the size down to a multiple of 8.
    """

    role: Role = "cf"
    attribute: str | None = None
    edits: list[PromptRule]
    note: str = ""

    split: Literal["train", "val", "test", "all"] = "all"
    where: Condition = {}
    ids: str = "*"
    per_cell: int | None = Field(default=None, ge=1)
    limit: int | None = Field(default=None, ge=1)
    seed: int = 0

    editor: str = Field(default=PUBLISHED_EDITOR, min_length=1)
    revision: str | None = None
    editor_class: str = PIX2PIX.editor_class
    scheduler: str = "EulerAncestralDiscreteScheduler"
    safety_checker: bool = True
    size: int | None = Field(default=256, ge=8, le=2048, multiple_of=8)
    steps: int = Field(default=50, ge=1, le=1000)
    text_guidance: float = Field(default=7.5, gt=1)
    image_guidance: float = Field(default=1.8, ge=1)
    train_image_guidance: float | None = Field(default=None, ge=1)
    placebo: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)] | None = None

    strength: float | None = Field(default=None, gt=0, le=3)
    values: dict[str, str] | None = None
    framed_alike: bool | None = None

    @property
    def learned(self) -> bool:
        """Whether its editor comes from `cfvision fit-editor`."""
        return kind_of(self.editor_class) is LEARNED

    @property
    def unused(self) -> tuple[str, ...]:
        """The settings that mean nothing to its editor."""
        return kind_of(self.editor_class).unused

    @property
    def side(self) -> int:
        """The side of the images, as far as it is known before they are opened."""
        return self.size or USUAL_SIDE

    def decisive(self) -> Settings:
        """The settings that name a pair folder. Those that were added since format 1 count only where they are set."""
        unset = {name for name in ("placebo", *LEARNED_ONLY) if not getattr(self, name)}
        return self.model_dump(mode="json", exclude={"editor", "note", *unset})

    def image_guidance_for(self, split: str) -> float:
        """The image guidance of one split's edits."""
        return (self.train_image_guidance if split == "train" else None) or self.image_guidance


def load_recipe(name: str = DEFAULT_RECIPE, *changes: Mapping[str, Any]) -> Recipe:
    """Read a shipped recipe or a YAML file, then apply each mapping of changes in turn.

    The shipped recipes are written for InstructPix2Pix. Another editor's defaults override them, and a user's settings
    override those.
    """
    files = _files(preset_path("recipe", name), ())
    ours = [settings for path, settings in files if path.is_relative_to(shipped("configs"))]
    users = [*(settings for _, settings in files[len(ours) :]), *changes]
    asked = _combined([*ours, *users])
    editor = editor_defaults(str(asked.get("editor", PUBLISHED_EDITOR)), asked.get("revision"))
    try:
        recipe = Recipe(**_combined([*ours, editor, *users]))
    except ValidationError as error:
        raise UserError(f"Recipe {name}: {_explain(error.errors()[0])}") from None
    for setting in recipe.unused if recipe.learned else (*recipe.unused, *LEARNED_ONLY):
        if getattr(recipe, setting) != Recipe.model_fields[setting].default:
            raise UserError(f"The editor {recipe.editor} has no {setting}. Leave it out.")
    if not recipe.edits and not recipe.learned:
        raise UserError(f"Recipe {name}: edits is empty. Give at least one prompt.")
    if recipe.size is None and not recipe.learned:
        raise UserError(f"Recipe {name}: the editor {recipe.editor} needs a size.")
    if recipe.learned and (recipe.role == "noop" or recipe.steps != 1):
        raise UserError(f"The editor {recipe.editor} changes its attribute in one step, and makes its own placebos.")
    return recipe


def _combined(layers: list[Mapping[str, Any]]) -> Settings:
    settings: Settings = {}
    for layer in layers:
        if "image_guidance" in layer:  # Whoever sets it alone means it for every split.
            settings.pop("train_image_guidance", None)
        settings |= {choose(str(key), Recipe.model_fields, "recipe setting"): value for key, value in layer.items()}
    return settings


def _files(path: Path, seen: tuple[Path, ...]) -> list[tuple[Path, Settings]]:
    """A recipe's file and settings, after those of the recipes that it names as its `base`."""
    if path.resolve() in seen:
        raise UserError(f"{path} is its own base. Remove a `base` line.")
    settings = read_yaml(path)
    if "base" not in settings:
        return [(path, settings)]
    base = str(settings.pop("base"))
    base_path = path.parent / base if is_yaml(base) else preset_path("recipe", base)
    return [*_files(base_path, (*seen, path.resolve())), (path, settings)]


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(str(part) for part in problem["loc"] if part != "str")
    if problem["type"] == "missing":
        return f"{place} is missing."
    if problem["type"] == "string_type" and isinstance(problem["input"], bool):
        return f"{place} is a word that YAML reads as {problem['input']}. Put it in quotation marks."
    return f"{place} is {problem['input']!r}. {problem['msg']}."
