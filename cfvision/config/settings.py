"""Settings as nested plain data, and the objects built from them.

A part is written as `{class_path: package.module.Class, argument: value, ...}`. Its typed constructor is the schema.
"""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from importlib import import_module
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from cfvision.config.migrations import public_name
from cfvision.config.presets import Settings, flatten, parse_yaml
from cfvision.errors import UserError, choose, require_once, some

STRICT = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, protected_namespaces=())
Model = TypeVar("Model", bound=BaseModel)
SHORT_FORMS = {"data": "name", "backbone": "name", "teacher": "run"}
"""`backbone: NAME` stands for `backbone.name: NAME`, and so on."""
Share = Annotated[float, Field(ge=0, le=1)]
OpenShare = Annotated[float, Field(gt=0, lt=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class SettingError(UserError):
    """A setting's value is refused."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        return f"Setting {self.path}: {self.problem}."


def merge(*layers: Mapping[str, Any]) -> Settings:
    """Overlay settings, the last winning. Dotted names nest, and a new `class_path` replaces the whole part."""
    merged: Settings = {}
    for layer in layers:
        for dotted, setting in layer.items():
            name, _, rest = str(dotted).partition(".")
            value = {rest: setting} if rest else setting
            if isinstance(value, Mapping):
                old = merged.get(name)
                parts = [part for part in (old, value) if isinstance(part, Mapping) and "class_path" in part]
                classes = {public_name(part["class_path"]) for part in parts}
                merged[name] = merge(old if isinstance(old, dict) and len(classes) < 2 else {}, value)
            else:
                merged[name] = public_name(value) if name == "class_path" else deepcopy(value)
    return merged


def merge_named(*layers: Mapping[str, Any]) -> Settings:
    """`merge`, in which `backbone: NAME` and a setting such as `backbone.frozen` do not replace each other."""
    names = [name for layer in layers for name in flatten(layer)]
    long_forms = {
        part: f"{part}.{key}"
        for part, key in SHORT_FORMS.items()
        if any(name.startswith(f"{part}.") for name in names) and f"{part}.class_path" not in names
    }

    def spelled_out(layer: Mapping[str, Any]) -> Settings:
        return {long_forms.get(name, name) if isinstance(value, str) else name: value for name, value in layer.items()}

    return merge(*map(spelled_out, layers))


def reference(value: object) -> str | None:
    """The name in a value written as `${dotted.name}`."""
    return value[2:-1] if isinstance(value, str) and value.startswith("${") and value.endswith("}") else None


def follow_references(settings: Settings) -> Settings:
    """Replace each value written as `${dotted.name}` by that setting's value."""

    def follow(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: follow(inner) for name, inner in value.items()}
        if (source := reference(value)) is None:
            return value
        found: Any = settings
        for name in source.split("."):
            if not isinstance(found, dict) or name not in found:
                raise UserError(f"A setting refers to {source}, which this run does not have.")
            found = found[name]
        return deepcopy(found)

    return dict(follow(settings))


def parse_overrides(words: Sequence[str]) -> Settings:
    """Read `--name.sub value`, `--name.sub=value` or `name.sub=value`. Values are YAML."""
    layers, rest, given = [], list(words), dict[str, object]()
    while rest:
        word = rest.pop(0)
        name, equals, text = word.removeprefix("--").partition("=")
        if not equals:
            if not word.startswith("--") or not rest:
                raise UserError(f"Cannot read {word!r}. Give a setting as `--name value`, such as --optimizer.lr 0.01.")
            text = rest.pop(0)
        is_text = text in ("", ",", "?", "-") or re.match(r"#|\{(:0\d+d?)?\}.", text)  # YAML's own marks.
        try:
            value = text if is_text else parse_yaml(text, name)
        except UserError:
            raise UserError(f"Cannot read the value {text[:100]!r} of {name}. Put text in quotes.") from None
        if not isinstance(value, dict):  # Mappings add up.
            require_once(given, f"--{name.replace('-', '_')}", value)
        layers.append({name.replace("-", "_"): value})
    return merge_named(*layers)


def validate(model: type[Model], settings: Mapping[str, Any], where: str = "") -> Model:
    """Check settings against a model, naming the first fault."""
    prefix = f"{where}." if where else ""
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys = [str(key) for key in fault["loc"] if "[" not in str(key)]  # pydantic also lists types, as list[str].
        if fault["type"] == "extra_forbidden":
            path = prefix + ".".join(keys)
            known = [prefix + name for name in _setting_names(model)]
            within = [name for name in known if name.endswith(f".{path}")]
            raise UserError(f"Write the setting {path} as {some(within) or choose(path, known, 'setting')}.") from None
        path = prefix + ".".join(key for key in keys if "-" not in key)  # And as constrained-int.
        found = "" if fault["type"] == "missing" else f" (found {fault['input']!r})"
        raise SettingError(path, fault["msg"] + found) from None


def _setting_names(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for kind in field.annotation, *get_args(field.annotation):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield from (f"{name}.{inner}" for inner in _setting_names(kind))


def complete(part: Mapping[str, Any], where: str) -> Settings:
    """Check a part's settings and fill in its defaults, as plain data."""
    return {"class_path": part.get("class_path")} | arguments(part, where).model_dump(mode="json")


def build(part: Mapping[str, Any], kind: Any, where: str) -> Any:
    """Construct a part, which must be a subclass of `kind`."""
    cls = part_class(part, where)
    if not issubclass(cls, kind) or inspect.isabstract(cls):
        raise UserError(f"Setting {where}: {part['class_path']} is not a complete {kind.__name__}.")
    return cls(**dict(arguments(part, where)))


def construct(part: Mapping[str, Any], kind: type, where: str) -> Any:
    """Construct another library's class, which checks its own arguments. As in Lightning, they may be `init_args`."""
    cls = part_class(part, where)
    if not issubclass(cls, kind):
        raise UserError(f"Setting {where}: {part['class_path']} is not a {kind.__name__}.")
    given = {name: value for name, value in part.items() if name not in ("class_path", "init_args")}
    try:
        return cls(**given, **part.get("init_args", {}))
    except Exception as error:  # Each library has errors of its own.
        raise UserError(f"Setting {where}: cannot create {part['class_path']}: {error}") from None


def part_class(part: Mapping[str, Any], where: str) -> type:
    """Import the class that a part names."""
    if "class_path" not in part:
        raise UserError(f"There is no part {where} in this run. Choose a method that has it, or give its class_path.")
    module, _, name = public_name(part["class_path"]).rpartition(".")
    try:
        found: type = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Setting {where}: cannot import {part['class_path']} ({error}).") from None
    if not inspect.isclass(found):
        raise UserError(f"Setting {where}: {part['class_path']} is not a class.")
    return found


def arguments(part: Mapping[str, Any], where: str) -> BaseModel:
    """A part's checked settings."""
    given = {name: value for name, value in part.items() if name != "class_path"}
    return validate(_schema(part_class(part, where)), given, where)


@cache
def _schema(cls: Any) -> type[BaseModel]:
    hints = get_type_hints(cls.__init__, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return create_model(cls.__name__, __config__=STRICT, **fields)


def decisive_settings(part: Settings, where: str, defaults: bool = False) -> Settings:
    """A part's class and settings, but for those listed as `not_decisive`. Only `defaults` keeps the default ones.

    So a new setting changes no hash. Whoever changes a part's results, through its code or through a default,
    raises the `version` attribute of its class. That is 1 where the class has none.
    """
    exclude = set(getattr(part_class(part, where), "not_decisive", ()))
    settings = arguments(part, where).model_dump(mode="json", exclude=exclude, exclude_defaults=not defaults)
    return {"class_path": part["class_path"]} | settings


def raised_versions(parts: dict[str, Settings]) -> dict[str, int]:
    """The version of each of these parts whose results have changed since it was written."""
    versions = {where: getattr(part_class(part, where), "version", 1) for where, part in parts.items()}
    return {where: version for where, version in versions.items() if version != 1}
