"""What a file says of its model, in ONNX metadata, in JSON beside it, or among a checkpoint's settings."""

import ast
import json
import re
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from pydantic import ValidationError

from cfvision.errors import UserError, fold, some
from cfvision.models.outside.options import ModelOptions

HOLDERS = re.compile(r"args|hyper_?param|hparams|config|cfg|meta|preproc|normali[sz]|transform|input|image|data")
NAMES = re.compile(r"(class|label)_?(names|map)|classes|labels|names|categories|(id|idx|index)(2|_to_)(class|label)")
INDICES = re.compile(r"(class|label)(2|_to_)(id|idx|index)|class_indices")
FEEDING = {
    "size": r"side|imgsz|(image|img|input)_size",
    "mean": r"((image|img|pixel|norm)_)?mean",
    "std": r"((image|img|pixel|norm)_)?std",
    "crop": r"crop(_pct)?",
    "stretch": r"stretch|crop_mode",
    "interpolation": r"interpolation",
    "bgr": r"bgr|(channel|colou?r)_(order|space)|image\.bitmappixelformat",
}
PIXEL_RANGES = {"normalized_0_1": (0, 1), "normalized_1_1": (0.5, 0.5), "nominalrange_0_255": (0, 1 / 255)}
"""The mean and deviation that ONNX's `Image.NominalPixelRange` stands for."""
ABOUT_FEEDING = re.compile(r"mean|std|norm|scale|resiz|crop|bgr|preproc|transform(?!ers)|range|interpolat")
ABOUT_EVALUATION = re.compile(r"(val_|test_|eval_)?((center_)?crop|resize|transforms?)(_size)?|mean|std")
"""The same among a checkpoint's settings, most of which are about training."""
WORDS = {"bgr": {"bgr": True, "rgb": False}, "stretch": {"squ": True, "cen": False}}
"""What a word means for these options, by its first three letters."""


@dataclass
class Declared:
    """The entries of a file that say what its outputs mean, and how it is fed.

    Attributes:
        source: What to call the file.
        names: Each different list of classes.
        unread_names: Entries that seem to list the classes in some other way.
        feeding: Its preprocessing, as `ModelOptions`.
        unread: Entries that seem to describe preprocessing in some other way.
    """

    source: str = ""
    names: list[list[str]] = field(default_factory=list)
    unread_names: list[str] = field(default_factory=list)
    feeding: dict[str, Any] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, content: Mapping[Any, Any], source: str, checkpoint: bool = False) -> "Declared":
        """Read a file's entries. In a `checkpoint`, a single number called `mean` or `std` may be any figure."""
        declared = cls(source)
        about_feeding = ABOUT_EVALUATION.fullmatch if checkpoint else ABOUT_FEEDING.search
        for key, value in _entries(content):
            option = next((name for name, keys in FEEDING.items() if re.fullmatch(keys, key)), None)
            if NAMES.fullmatch(key) or INDICES.fullmatch(key):
                if (names := _class_names(key, value)) and names not in declared.names:
                    declared.names.append(names)
                elif not names and isinstance(_parsed(value), Mapping if checkpoint else Collection):
                    declared.unread_names.append(key)
            elif key == "image.nominalpixelrange" and fold(str(value)) in PIXEL_RANGES:
                declared.feeding |= dict(zip(("mean", "std"), PIXEL_RANGES[fold(value)], strict=True))
            elif option and (found := _option(option, _parsed(value), checkpoint)) is not None:
                if declared.feeding.setdefault(option, found) != found:
                    declared.unread.append(f"a second {option}, {key}")
            elif about_feeding(key) and (not checkpoint or _parsed(value)):
                declared.unread.append(key)
        return declared

    def labels(self, options: ModelOptions, width: int | None = None) -> list[str] | None:
        """The outputs' names, if the file has one list of that many."""
        lists = [names for names in self.names if width in (None, len(names))]
        if len(lists) > 1 and options.classes is None:
            raise UserError(
                f"{self.source} lists its classes in more than one way: {some(lists[0])}; and {some(lists[1])}. "
                "List the class of each output in --classes."
            )
        if self.unread_names and not lists and options.classes is None:
            raise UserError(
                f"{self.source} names its classes in {some(self.unread_names)}, but not as one name for each output "
                "from 0 on. List the class of each output in --classes."
            )
        return lists[0] if len(lists) == 1 else None

    def options(self, given: ModelOptions) -> ModelOptions:
        """Its preprocessing, but for what the user states."""
        if self.unread and not given.model_dump(include=FEEDING.keys() - {"size"}, exclude_none=True):
            raise UserError(
                f"{self.source} describes its preprocessing with {some(self.unread)}, which cfvision does not read. "
                "State it with --model.mean, --model.std and the other --model options, or as --model.transform."
            )
        return ModelOptions(**{name: value for name, value in self.feeding.items() if getattr(given, name) is None})


def _entries(content: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Those at the top, and within the usual holders of settings."""
    for name, value in content.items():
        key, inner = fold(str(name)), vars(value) if isinstance(value, Namespace | SimpleNamespace) else value
        if HOLDERS.search(key) and isinstance(inner, str | Mapping) and isinstance(_parsed(inner), Mapping):
            yield from _entries(_parsed(inner))
        elif value is not None and not (isinstance(value, str) and not value):
            yield key, value


def _parsed(value: Any) -> Any:
    """ONNX metadata is text, which may spell a value as JSON or Python does."""
    if isinstance(value, str):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return parse(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _class_names(key: str, value: Any) -> list[str] | None:
    names = _parsed(value)
    if isinstance(names, str):
        names = [name.strip() for name in re.split(r"\n" if "\n" in names.strip() else "[,;]", names.strip())]
    if isinstance(names, Mapping):
        numbered = all(str(number).isdecimal() for number in names) and not INDICES.fullmatch(key)
        by_number = {str(number): name for number, name in zip(names.values(), names, strict=True)}
        if numbered:
            by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(output)) for output in range(len(names))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
        return None
    return [str(name) for name in names] if len(set(names)) == len(names) > 1 else None


def _option(name: str, value: Any, checkpoint: bool) -> Any:
    """The value of a `ModelOptions` field, or None if this is none."""
    if isinstance(value, list | tuple):
        sides = [side for side in value if isinstance(side, int) and side > 3] if name == "size" else value
        value = sides[0] if sides and all(side == sides[0] for side in sides) else value
    elif (checkpoint and name in ("mean", "std")) or (name == "crop" and isinstance(value, bool)):
        return None
    if isinstance(value, str):
        value = WORDS.get(name, {}).get(value.lower()[:3], value.lower())
    try:
        return getattr(ModelOptions(**{name: value}), name)
    except ValidationError:
        return None
