"""Names for groups and classes whose labels, such as 0 and 1, say nothing by themselves."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

CODE = re.compile(r"[-+<>=\d.,\s]*|true|false|yes|no|y|n", re.IGNORECASE)


def label_name(column: str, label: str) -> str:
    """`Smiling=1` for a code, and a word such as `Female` as it is."""
    return f"{column}={label}" if CODE.fullmatch(label) else label


def cell_name(cell: Mapping[str, Any]) -> str:
    """A cell's group and class."""
    return " × ".join(label_name(key, cell[key]) for key in ("group", "target") if key in cell)


def with_names(
    result: Mapping[str, Any], target: str, group_columns: Sequence[str], group_values: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """An audit for display, with its groups and classes named after their columns."""
    names = (" & ".join(map(label_name, group_columns, values)) for values in group_values)
    groups = dict(zip(result["groups"], names, strict=True))
    classes = {label: label_name(target, label) for label in result.get("classes", ())}
    vocabularies = dict.fromkeys(("group", "from", "to"), groups)
    vocabularies |= dict.fromkeys(("target", "prediction", "positive"), classes)

    def rename(entry: Any) -> Any:
        if isinstance(entry, list):
            return [rename(item) for item in entry]
        if not isinstance(entry, Mapping):
            return entry
        return {
            key: vocabularies[key].get(value, value) if key in vocabularies else rename(value)
            for key, value in entry.items()
        }

    return {**rename(result), **{key: result[key] for key in ("data", "achieved", "pair_quality") if key in result}}


def subject(result: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The column that was the target, and those that were the group."""
    if data := result.get("data"):
        return data["target"], data["group_columns"]
    return result["target_column"], result["group_columns"]


def named(result: Mapping[str, Any]) -> dict[str, Any]:
    """`with_names` for the audit of a run, a model or a file, and for each of its attributes alone."""
    target, columns = subject(result)
    values = result["data"]["group_values"] if "data" in result else [[group] for group in result["groups"]]
    shown = with_names(result, target, columns, values)
    for number, alone in enumerate(result.get("by_attribute", ())):
        alone = alone | {"classes": result.get("classes", ())}
        values = [[group] for group in alone["groups"]]
        shown["by_attribute"][number] = with_names(alone, target, [alone["attribute"]], values)
    return shown
