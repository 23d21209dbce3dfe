"""A hash of the code of a user's own part, so that its runs stop counting as done once it is edited."""

import ast
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from torch import nn

from cfvision.utils.files import stable_hash

CONSTANTS = (bool, int, float, str, type(None))
LIBRARIES = ("cfvision", "lightning", "peft", "timm", "torch", "torchvision", "transformers")


@cache
def code_hash(kind: type) -> str | None:
    """A hash of a class, and of the user's functions, classes and constants that it names. None for cfvision's own.

    Comments, layout, docstrings and the rest of its file do not count.
    """
    package = kind.__module__.partition(".")[0]
    return None if package == "cfvision" else stable_hash(list(_describe(kind, package, set())))[:12]


def network_code(network: nn.Module) -> list[object]:
    """What a network's weights do not say of the layers that a user wrote: their code and their plain attributes."""
    found: list[object] = []
    for layer in network.modules():
        kind: type = type(layer)
        if kind.__module__.partition(".")[0] not in LIBRARIES:
            plain = {name: value for name, value in vars(layer).items() if isinstance(value, CONSTANTS)}
            found.append([code_hash(kind), plain | {"training": False}])
    return found


def _describe(value: Any, package: str, seen: set[int]) -> Iterator[str]:
    """Lists and dictionaries are passed over, since a program may fill them as it runs."""
    value = getattr(value, "fget", value) if isinstance(value, property) else value
    if isinstance(value, CONSTANTS):
        yield repr(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe(item, package, seen)
    elif isinstance(value, staticmethod | classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        yield from _describe(value.__wrapped__, package, seen)
    elif (inspect.isclass(value) or inspect.isfunction(value)) and id(value) not in seen:
        seen.add(id(value))
        if _is_users(sys.modules.get(value.__module__), package):
            if inspect.isfunction(value):
                yield _source(value)
            for used in _used_by(value, package):
                yield from _describe(used, package, seen)


def _used_by(value: Any, package: str) -> list[Any]:
    """A class's bases and members, or what a function names in its module and in the user's other modules."""
    if inspect.isclass(value):
        members = [item for item in vars(value).items() if item[0] in ("__init__", "__call__") or "__" not in item[0]]
        return [*(base.__name__ for base in value.__bases__), *value.__bases__, *sorted(members)]
    names = sorted(set(_names(value.__code__)))
    used = [value.__globals__[name] for name in names if name in value.__globals__]
    for module in [module for module in used if inspect.ismodule(module) and _is_users(module, package)]:
        used += [vars(module)[name] for name in names if name in vars(module)]
    return used


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _source(function: Any) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):  # It was typed at a prompt, or is a lambda within a longer statement.
        constants = [value for value in function.__code__.co_consts if isinstance(value, CONSTANTS)]
        return f"{function.__code__.co_code.hex()} {function.__code__.co_names} {constants}"
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return ast.unparse(tree)


def _is_users(module: ModuleType | None, package: str) -> bool:
    """Whether a module is in the part's own package, or else is no installed library."""
    top = module.__name__.partition(".")[0] if module else "cfvision"
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    file = getattr(module, "__file__", None) or installed[0]
    return top == package or (top != "cfvision" and not file.startswith(installed) and "site-packages" not in file)
