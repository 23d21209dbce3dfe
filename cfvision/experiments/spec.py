"""A table's YAML with its CSV of published figures, and the runs that it asks for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, NonNegativeInt

from cfvision.audit.glossary import AMOUNTS, RATES, SUMS
from cfvision.config.presets import Settings, flatten, is_yaml, preset_names, preset_path, read_yaml, shipped
from cfvision.config.settings import STRICT, merge_named, validate
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_table

DEFAULT_SCALE = "small"
MAX_RUNS = 100_000
TOO_MANY = f"The table asks for more than the limit of {MAX_RUNS:,} runs. Make its grids smaller."
# Settings that say where a run reads and computes, and not what.
PLACES = ("root", "pairs", "machine")
LABELS = ["data", "backbone", "method"]


def _labelled(value: Any) -> Any:
    """Read a list of names as labels with no settings of their own."""
    if isinstance(value, list):
        return {str(name): {} for name in value}
    return {label: settings or {} for label, settings in value.items()} if isinstance(value, dict) else value


def _figure_name(name: str) -> str:
    """An audit's metric in its proper spelling. A part's reported value has a dot, and is known only after a run."""
    return name if "." in name else choose(name, RATES | AMOUNTS, "metric")


Axis = Annotated[dict[str, Settings], BeforeValidator(_labelled)]
FigureName = Annotated[str, AfterValidator(_figure_name)]


class Selection(BaseModel):
    """How one grid point is chosen for a row, on validation data.

    Attributes:
        metric: The audit's metric, or a part's reported value. Accuracies and AUC are maximised, others minimised.
        accuracy: Consider only points with at least this share of the baseline's accuracy.
        floor: The accuracy metric that this share is of.
        at_most: Consider only points whose named values are within these bounds.
    """

    model_config = STRICT
    metric: FigureName = "accuracy"
    accuracy: Annotated[float, Field(ge=0)] = 0.0
    floor: FigureName = "accuracy"
    at_most: dict[FigureName, float] = {}


class TableSpec(BaseModel):
    """A table at one scale. docs/reference/tables.md describes each field."""

    model_config = STRICT
    description: str = ""
    data: Axis
    backbones: Axis = {"": {}}
    methods: Axis
    settings: Settings = {}
    edits: dict[str, list[str | Settings]] = {}
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0]
    baseline: str = "erm"
    select: Selection = Selection()
    search: Literal["first_seed", "all_seeds"] = "first_seed"
    columns: list[FigureName] = ["accuracy", "balanced_accuracy", "cd", "deo"]
    published: str | None = None
    figures: list[Settings] = [
        {"class_path": "cfvision.experiments.figures.Tradeoff"},
        {"class_path": "cfvision.experiments.figures.groups.GroupRates"},
    ]
    notes: list[str] = []


@dataclass(frozen=True)
class Trial:
    """One run of a table.

    Attributes:
        data: The row's labels, with `backbone` and `method`.
        point: The grid point's settings.
        layers: The run's settings, from the weakest layer to the strongest.
    """

    data: str
    backbone: str
    method: str
    point: Settings
    seed: int
    layers: tuple[Settings, ...]


def scale_names(name: str) -> list[str]:
    """A table's scales, if it has any."""
    return list(_mapping(read_yaml(preset_path("table", name)).get("scales"), "scales"))


def load_table(name: str, scale: str, seeds: Sequence[int] | None = None) -> TableSpec:
    """Read a shipped table or a user's file. A scale's `settings` add to the table's; its other fields replace."""
    path = preset_path("table", name)
    table = read_yaml(path)
    if scales := _mapping(table.pop("scales", None), "scales"):
        changes = _mapping(scales[choose(scale, scales, "scale")], f"scales.{scale}")
        layers = (_mapping(fields.get("settings"), "settings") for fields in (table, changes))
        table |= changes | {"settings": merge_named(*layers)}
    elif fold(scale) != DEFAULT_SCALE:
        raise UserError(f"The table {name} has no scales, so --scale {scale} would change nothing. Leave it out.")
    spec = validate(TableSpec, table | ({"seeds": list(seeds)} if seeds else {}))
    spec.seeds, spec.columns = list(dict.fromkeys(spec.seeds)), list(dict.fromkeys(spec.columns))
    if "baseline" in spec.model_fields_set:
        spec.baseline = choose(spec.baseline, spec.methods, "baseline")
    if spec.published and is_yaml(name) and (path.parent / spec.published).is_file():
        spec.published = str((path.parent / spec.published).absolute())
    for label in spec.edits:
        _require_label(label, spec, "edits")
    return spec


def narrow(spec: TableSpec, labels: Sequence[str]) -> TableSpec:
    """Keep only these data, backbones or methods, and the baseline. An axis with none of them stays whole."""
    axes = {"data": spec.data, "backbones": spec.backbones, "methods": spec.methods}
    wanted = {choose(label, (name for axis in axes.values() for name in axis if name), "row label") for label in labels}
    if wanted & spec.methods.keys():
        wanted.add(spec.baseline)
    kept = {key: {name: row for name, row in axis.items() if name in wanted} or axis for key, axis in axes.items()}
    dropped = spec.data.keys() - kept["data"].keys()
    for method, row in kept["methods"].items():
        if special := _mapping(row.get("for"), f"methods.{method}.for"):
            kept["methods"][method] = row | {"for": {name: special[name] for name in special if name not in dropped}}
    return spec.model_copy(update=kept)


def overridden(spec: TableSpec, overrides: Settings) -> TableSpec:
    """The table under the command line's settings, with labels that stay true and a note that states them."""
    given = flatten(overrides)
    if "seed" in given:
        raise UserError("A table takes its seeds as --seeds N [N ...].")
    for kind in "data", "method":
        if _choice(given, kind):
            raise UserError(f"A table takes its {kind} from its file. To keep some of its rows, use --only.")
    backbones = spec.backbones
    if (name := _choice(given, "backbone")) and "" not in backbones:
        backbones = {name: backbones.get(name, {})}
    for kind, axis in ("data", spec.data), ("backbone", backbones), ("method", spec.methods):
        seen: dict[str, tuple[str, Settings]] = {}
        for label, row in axis.items():
            flat = flatten(row) if _choice(row, kind) else {kind: label} | flatten(row)
            other, its = seen.setdefault(repr(sorted((flat | given).items())), (label, flat))
            if its != flat:
                lost = [f"--{name}" for name in given if its.get(name) != flat.get(name)]
                raise UserError(f"{some(lost)} would make the rows {other} and {label} the same. Leave it out.")
    stated = {name: value for name, value in given.items() if name.partition(".")[0] not in PLACES}
    notes = [f"The command line set, for every run: {describe(stated)}."] if stated else []
    return spec.model_copy(update={"backbones": backbones, "notes": [*spec.notes, *notes]})


def with_edit_settings(spec: TableSpec, given: dict[str, Any]) -> TableSpec:
    """The table with changes to the `fit` and `screen` of each entry of `edits` that has them."""
    spec = spec.model_copy(deep=True)
    entries = [entry for listed in spec.edits.values() for entry in listed if isinstance(entry, dict)]
    for name, changes in given.items():
        having = [entry for entry in entries if isinstance(entry.get(name), dict)]
        if changes and not having:
            raise UserError(f"None of this table's edits has a `{name}`, so --{name} settings would change nothing.")
        for entry in having:
            entry[name] = entry[name] | _mapping(changes, name)
    return spec


def describe(point: Settings) -> str:
    """Settings as text."""
    return ", ".join(f"{name}={value}" for name, value in point.items())


def row_selection(spec: TableSpec, data: str, method: str) -> Selection:
    """The table's rule, with the changes of the data's own `select`, and then the method's."""
    rule = spec.select
    for where, row in (f"data.{data}.select", spec.data[data]), (f"methods.{method}.select", spec.methods[method]):
        rule = validate(Selection, rule.model_dump() | _mapping(row.get("select"), where), where)
    return rule


def trials(spec: TableSpec, overrides: Settings) -> list[Trial]:
    """Every data × backbone × method × grid point × seed."""
    found = list(islice(_trials(spec, overrides), MAX_RUNS + 1))
    if len(found) > MAX_RUNS:
        raise UserError(TOO_MANY)
    if not found:
        raise UserError("The table has no runs: it needs at least one data set and one method.")
    return found


def _trials(spec: TableSpec, overrides: Settings) -> Iterator[Trial]:
    fixed = flatten(overrides)
    for data, backbone, method in product(spec.data, spec.backbones, spec.methods):
        row = dict(spec.methods[method])
        special = _mapping(row.pop("for", None), f"methods.{method}.for")
        for label in special:
            _require_label(label, spec, f"methods.{method}.for")
        if special.get(data) == "skip":
            continue
        for_data = dict(_mapping(special.get(data), f"methods.{method}.for.{data}"))
        grid = _mapping(for_data.pop("grid", row.get("grid")), f"methods.{method}.grid")
        if not all(isinstance(values, list) and values for values in grid.values()):
            raise UserError(f"The grid of {method} must give each setting a list of values.")
        if any(len(set(map(repr, values))) < len(values) for values in grid.values()):
            raise UserError(f"The grid of {method} lists a value twice.")
        grid = {name: values for name, values in grid.items() if name not in fixed}
        if math.prod(map(len, grid.values())) * len(spec.seeds) > MAX_RUNS:
            raise UserError(TOO_MANY)
        labels = {"data": data, "method": method} | ({"backbone": backbone} if backbone else {})
        axes = {
            "data": {name: value for name, value in spec.data[data].items() if name != "select"},
            "backbone": spec.backbones[backbone],
            "method": {name: value for name, value in row.items() if name not in ("grid", "select")},
        }
        layers = labels, spec.settings, *axes.values(), for_data
        if any("seed" in layer for layer in (*layers, grid)):
            raise UserError(f"The row {method} on {data} sets `seed`. List the table's seeds under `seeds`.")
        _require_true_labels(labels, axes, spec.settings)
        for values, seed in product(product(*grid.values()), spec.seeds):
            point = dict(zip(grid, values, strict=True))
            yield Trial(data, backbone, method, point, seed, (*layers, point, overrides, {"seed": seed}))


def _choice(settings: Settings, kind: str) -> str:
    """The data, backbone or method that these settings name, if any."""
    flat = flatten(settings)
    return str(flat.get(kind) or flat.get(f"{kind}.name") or "")


def _require_true_labels(labels: dict[str, str], axes: dict[str, Settings], settings: Settings) -> None:
    """Refuse a row that bears one preset's name, and that the table's settings or another axis turn into another."""
    for kind, label in labels.items():
        if _choice(axes[kind], kind) or (axes[kind] and not set(label.split("+")) <= set(preset_names(kind))):
            continue
        for other in filter(None, (_choice(layer, kind) for layer in (settings, *axes.values()))):
            if fold(other) != fold(label):
                raise UserError(f"The rows labelled {label} would run the {kind} {other}. Name a row's {kind} once.")


def _mapping(value: object, where: str) -> Settings:
    if value is not None and not isinstance(value, dict):
        raise UserError(f"The table's {where} must hold `name: value` lines, and is {value!r}.")
    return {str(name): setting for name, setting in (value or {}).items()}


def _require_label(label: str, spec: TableSpec, where: str) -> None:
    if label not in spec.data:
        raise UserError(f"In {where}, write {label} as {choose(label, spec.data, f'data in {where}:')}.")


def is_shipped(name: str) -> bool:
    """Whether this names a file of `configs/published`."""
    return name in {path.name for path in (shipped("configs") / "published").iterdir()}


def read_published(name: str | None, folder: Path = Path()) -> pd.DataFrame | None:
    """Read a shipped file or one in `folder`: `data`, `method`, `source`, optionally `backbone`, and figures."""
    if name is None:
        return None
    path = shipped("configs") / "published" / name if is_shipped(name) else folder / name
    metrics = [metric + end for metric in RATES for end in ("", "_sd")]
    published = read_table(path, ["data", "method", "source"], ["backbone", *metrics])
    if (repeated := published.duplicated([label for label in LABELS if label in published])).any():
        raise UserError(f"{path}, line {repeated.idxmax()}: these data and method already have a row.")
    for column in published.columns.difference([*LABELS, "source"]):
        published[column] = read_numbers(published[column], path)
        if column in RATES and column not in SUMS and (over := published[column] > 1).any():
            raise UserError(f"{path}, line {over.idxmax()}: {column} is over 1. Write rates as fractions: 0.5 for 50%.")
    return published
