"""The YAML files that ship with the package, and users' own files in their place."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cfvision.errors import UserError, choose
from cfvision.utils.files import read_text

Settings = dict[str, Any]
MAX_CHARACTERS, MAX_VALUES, MAX_DEPTH = 1_000_000, 200_000, 50


def shipped(folder: str) -> Path:
    """Locate `configs` or `annotation`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


@cache
def preset_names(kind: str) -> tuple[str, ...]:
    """The names under `configs/<kind>/`."""
    return tuple(sorted(path.stem for path in (shipped("configs") / kind).glob("*.yaml")))


def is_yaml(name: str) -> bool:
    """Whether a name is a user's file and not a shipped preset."""
    return name.lower().endswith((".yaml", ".yml"))


def preset_path(kind: str, name: str) -> Path:
    """The file of a shipped preset, or `name` itself if it is a YAML file."""
    if is_yaml(name):
        return Path(name)
    return shipped("configs") / kind / f"{choose(name, preset_names(kind), kind)}.yaml"


def read_yaml(path: Path) -> Settings:
    """Read a YAML mapping."""
    content = parse_yaml(read_text(path), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold settings as `name: value` lines.")
    return content


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Turn nested settings into dotted names."""
    flat: Settings = {}
    for name, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """Describe each setting that differs, as `name: stored, now asked`."""
    old, new = flatten(stored), flatten(asked)

    def shown(value: Any) -> Any:
        return "the default" if value is None else value

    changed = [name for name in old | new if old.get(name) != new.get(name)]
    return [f"{name} was {shown(old.get(name))}, now {shown(new.get(name))}" for name in changed]


class _Loader(yaml.SafeLoader):
    """Checks each node as it is read. Dates stay text, since no setting is one."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.sizes: dict[int, int] = {}
        self.depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark, alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"it is nested over {MAX_DEPTH} deep", problem_mark=mark)
        node = super().compose_node(parent, index)
        assert node is not None
        self.depth -= 1
        if not alias:
            self.sizes[id(node)] = 1 + sum(self.sizes[id(child)] for child in _children(node))
        if self.sizes.get(id(node), MAX_VALUES + 1) > MAX_VALUES:  # An alias within its own anchor has no size yet.
            raise yaml.MarkedYAMLError(problem=f"it expands to over {MAX_VALUES:,} values", problem_mark=mark)
        return node


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str, where: object) -> Any:
    """The plain data in a text."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{where} is over the limit of {MAX_CHARACTERS:,} characters for settings.")
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, KeyError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        place = f", at line {mark.line + 1}" if mark else ""
        raise UserError(f"{where} is not valid YAML{place}: {problem}.") from None


def _children(node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        return list(node.value) if isinstance(node, yaml.SequenceNode) else []
    seen = set[str]()
    for key, value in _entries(node):
        # `optimizer.lr` is also the `lr` within `optimizer`. A part with a class of its own is meant to replace others.
        inner = [name.value for name, _ in _entries(value)]
        names = {key.value} if "class_path" in inner else {key.value, *(f"{key.value}.{name}" for name in inner)}
        if twice := seen & names:
            raise yaml.MarkedYAMLError(problem=f"{min(twice)} is given twice", problem_mark=key.start_mark)
        seen |= names
    return [child for pair in node.value for child in pair]


def _entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    """A mapping's own keys, with their values."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return [(key, value) for key, value in pairs if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
