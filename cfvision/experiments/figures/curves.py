"""The loss and a constraint in the course of training."""

from pathlib import Path
from typing import Literal

import pandas as pd
from matplotlib.axes import Axes

from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import COLOURS, MARKERS, panels
from cfvision.experiments.results import Results
from cfvision.utils.csvio import read_numbers, read_table

SPLITS = {"train": "training", "val": "validation"}
ACROSS = {"seconds": "Seconds, with evaluation", "epoch": "Epoch"}


class Curves(TableFigure):
    """From each run's `history.csv`: the mean over seeds after each epoch, in a band from the least to the most.

    Args:
        constraint: The constraint's name, such as `loss_gap`.
        across: The horizontal axis.
    """

    def __init__(self, constraint: str, across: Literal["seconds", "epoch"] = "seconds") -> None:
        self.constraint, self.across = constraint, across

    @property
    def name(self) -> str:
        return f"{self.constraint}-by-{self.across}"

    def draw(self, results: Results, path: Path) -> None:
        if results.selected.empty:
            return
        history = pd.concat([_history(results, run) for run in results.selected.to_dict("records")])
        figures = {"loss": "Loss", f"{self.constraint}.surrogate": f"{self.constraint}, surrogate"}
        titles = {
            f"{split}/{figure}": f"{title}: {name}"
            for figure, title in figures.items()
            for split, name in SPLITS.items()
            if f"{split}/{figure}" in history
        }
        methods, settings = list(history["method"].unique()), history.groupby(["data", "backbone"], sort=False)
        with panels(results, path, len(titles) * len(settings), 3.4, 3.1, across=len(titles)) as (figure, all_axes):
            places = iter(all_axes)
            for (data, backbone), runs in settings:
                for number, (column, title) in enumerate(titles.items()):
                    axes = next(places)
                    self._panel(axes, runs, column, methods)
                    axes.set(xlabel=ACROSS[self.across], ylabel=title)
                    axes.set_title("" if number else f"{data} · {backbone}", loc="left")
            legend = {line.get_label(): line for axes in all_axes for line in axes.lines}
            figure.legend(handles=legend.values(), loc="outside lower center", ncols=8, frameon=False)

    def _panel(self, axes: Axes, runs: pd.DataFrame, column: str, methods: list[str]) -> None:
        for method, own in runs.groupby("method", sort=False):
            epochs, number = own.groupby("epoch"), methods.index(str(method))
            across, values, colour = epochs[self.across].mean(), epochs[column], COLOURS[number % len(COLOURS)]
            marker, every = MARKERS[number % len(MARKERS)], max(1, len(across) // 10)
            axes.plot(across, values.mean(), color=colour, label=method, marker=marker, ms=4, markevery=every)
            axes.fill_between(across, values.min(), values.max(), color=colour, alpha=0.15, linewidth=0)
        if column.endswith(".surrogate"):
            for bound in runs[column.removesuffix("surrogate") + "bound"].dropna().unique():
                axes.axhline(bound, color="#444444", linestyle="--", linewidth=1, label="bound")
            axes.set_ylim(bottom=0)


def _history(results: Results, run: dict) -> pd.DataFrame:
    path = results.folder(run["run"]).path / "history.csv"
    history = read_table(path, ["epoch", "seconds"]).apply(read_numbers, args=(path,))
    return history.assign(**{label: run[label] for label in ("data", "backbone", "method")})
