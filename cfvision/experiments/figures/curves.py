"""The loss and a constraint in the course of training."""

from pathlib import Path
from typing import Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cfvision.audit.glossary import SPLITS
from cfvision.audit.plots import GREY, Style, add_legend
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import band_key, draw_band, method_keys, panel_title, panels, styles
from cfvision.experiments.results import ROW, SETTING, Results
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_table

BOUND: Style = {"color": GREY, "linestyle": "--", "linewidth": 1, "label": "bound, imposed in training"}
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
        looks, settings = styles(results), history.groupby(SETTING, sort=False)
        with panels(results, path, len(titles) * len(settings), 3.4, 3.1, across=len(titles)) as (figure, all_axes):
            places = iter(all_axes)
            for (data, backbone), runs in settings:
                for number, (column, title) in enumerate(titles.items()):
                    axes = next(places)
                    self._panel(axes, runs, column, looks)
                    axes.set(xlabel=ACROSS[self.across], ylabel=title)
                    axes.locator_params(axis="x", integer=True)
                    axes.set_title("" if number else panel_title(results, data, backbone))
            bound = Line2D([], [], **BOUND) if f"train/{self.constraint}.bound" in history else None
            add_legend(figure, [*method_keys(results, history["method"]), bound, band_key(results)])

    def _panel(self, axes: Axes, runs: pd.DataFrame, column: str, looks: dict[str, Style]) -> None:
        for method, history in runs.groupby("method", sort=False):
            curves = history.pivot(index="epoch", columns="seed", values=column)
            draw_band(axes, curves.set_axis(history.groupby("epoch")[self.across].mean()), looks[str(method)])
        if column.startswith("train/") and column.endswith(".surrogate"):
            for bound in runs[column.removesuffix("surrogate") + "bound"].dropna().unique():
                axes.axhline(bound, **BOUND)
        axes.set_ylim(bottom=0 if column.endswith(".surrogate") else None)


def _history(results: Results, run: dict) -> pd.DataFrame:
    path = results.folder(run["run"]).path / "history.csv"
    history = read_table(path, ["epoch", "seconds"]).apply(read_numbers, args=(path,))
    return history.assign(**{label: run[label] for label in (*ROW, "seed")})
