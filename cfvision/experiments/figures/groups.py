"""The rates behind the gaps."""

from itertools import cycle
from pathlib import Path

import numpy as np

from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import COLOURS, MARKERS, panels
from cfvision.experiments.results import Results

MAX_PANELS = 24


class GroupRates(TableFigure):
    """Each group's test accuracy by method, in a panel for each data set, backbone and target. DEO is their spread.

    Past 24 panels it is left out; `groups.csv` has the numbers.
    """

    @property
    def name(self) -> str:
        return "group-rates"

    def draw(self, results: Results, path: Path) -> None:
        rates = results.groups
        parts = rates.groupby(["data", "backbone", "target"], sort=False)
        if not 0 < len(parts) <= MAX_PANELS:
            return
        targets = rates["target"].nunique()
        height = 1.5 + 0.26 * parts["method"].nunique().max()
        with panels(results, path, len(parts), 4.6, height, across=2 if targets == 2 else 3) as (_, all_axes):
            for axes, ((data, backbone, target), rows) in zip(all_axes, parts, strict=True):
                methods = list(rows["method"].unique())
                rows = rows.assign(y=rows["method"].map(methods.index), rate=100 * rows["accuracy"])
                spans = rows.groupby("y")["rate"].agg(["min", "max"])
                axes.hlines(spans.index, spans["min"], spans["max"], color="#bbbbbb", linewidth=2)
                styles = zip(rows.groupby("group", sort=False), cycle(COLOURS), cycle(MARKERS))
                for (group, own), colour, marker in styles:
                    axes.scatter(own["rate"], own["y"], color=colour, marker=marker, label=f"group {group}", zorder=3)
                axes.set_yticks(np.arange(len(methods)), methods)
                axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=f"Accuracy where the target is {target} (%)")
                axes.legend(
                    title=f"{data} · {backbone}", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False
                )
