"""Metrics against one setting."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cfvision.config.presets import flatten
from cfvision.config.settings import merge
from cfvision.errors import UserError, some
from cfvision.experiments.cells import heading, scale
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import COLOURS, MARKERS, panels
from cfvision.experiments.results import Results

CONSTANT: dict[str, Any] = {"linestyle": "", "marker": "x", "markersize": 12, "color": "black"}


class Sweep(TableFigure):
    """A line for each method across the table's data labels, each of which sets one numeric setting.

    Args:
        setting: That setting, such as `data.alpha`.
        metrics: One for each panel.
        label: The title of the horizontal axis.
    """

    def __init__(self, setting: str, metrics: tuple[str, ...] = ("cd", "deo"), label: str = "") -> None:
        self.setting, self.metrics, self.label = setting, metrics, label or setting

    @property
    def name(self) -> str:
        return f"{self.setting.rpartition('.')[2]}-sweep"

    def draw(self, results: Results, path: Path) -> None:
        table = results.beside_published
        if not (metrics := [name for name in self.metrics if name in table]):
            return
        places = {label: flatten(merge(own)).get(self.setting) for label, own in results.spec.data.items()}
        if unset := [label for label, place in places.items() if not isinstance(place, int | float)]:
            raise UserError(f"These data labels do not set {self.setting} to a number: {some(unset)}.")
        table = table.assign(x=table["data"].map(places)).sort_values("x", kind="stable")
        lines = table.groupby(["backbone", "method"] if table["backbone"].nunique() > 1 else ["method"], sort=False)
        with panels(results, path, len(metrics), 3.8, 3.4) as (figure, all_axes):
            for axes, metric in zip(all_axes, metrics, strict=True):
                for number, (names, rows) in enumerate(lines):
                    _line(axes, rows, metric, number, " · ".join(names))
                axes.set(xlabel=self.label, ylabel=heading(metric), xticks=table["x"].unique())
            handles = all_axes[0].get_legend_handles_labels()[0]
            if any(f"published_{metric}" in table for metric in metrics):
                handles.append(Line2D([], [], color="#666666", linestyle=":", label="published"))
            if table["near_constant"].any():
                handles.append(Line2D([], [], label="near-constant", **CONSTANT))
            figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)


def _line(axes: Axes, rows: pd.DataFrame, metric: str, number: int, label: str) -> None:
    colour, marker, factor = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)], scale(metric)
    mean, deviation = factor * rows[metric], factor * rows[f"{metric}_sd"]
    axes.plot(rows["x"], mean, color=colour, marker=marker, label=label)
    axes.fill_between(rows["x"], mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0)
    constant = rows["near_constant"]
    axes.plot(rows["x"][constant], mean[constant], **CONSTANT)
    if f"published_{metric}" in rows:
        axes.plot(rows["x"], factor * rows[f"published_{metric}"], ":", color=colour, marker=marker, mfc="white")
