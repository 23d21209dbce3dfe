"""Each deferring method's trade-off over its whole grid."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cfvision.audit.plots import pareto_front
from cfvision.experiments.cells import heading, scale
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import COLOURS, MARKERS, panels
from cfvision.experiments.results import ROW, Results, summarise


class DeferralFronts(TableFigure):
    """A line for each method through the grid points on its Pareto front, and a panel for each data set.

    Validation data decides which points are on a front, and they are drawn at their test means. A line can therefore
    dip, where a front picked on the test split would flatter the method with the largest grid.

    Args:
        x: The metric across, such as `deo` or `deferral_rate`.
        y: The metric upward.
    """

    def __init__(self, x: str = "deo", y: str = "accuracy") -> None:
        self.x, self.y = x, y

    @property
    def name(self) -> str:
        return f"{self.y}-vs-{self.x}".replace("_", "-")

    def points(self, results: Results) -> pd.DataFrame:
        """Every grid point's test means, with `front` set on those that validation data puts there."""
        keys = [*ROW, "point"]
        val, test = (summarise(runs, keys) for runs in (results.val, results.test))
        for table in val, test:  # A model without a gate defers nothing.
            table["deferral_rate"] = table.get("deferral_rate", pd.Series(0.0, table.index)).fillna(0)
        if self.x not in test or self.y not in test:
            return test.iloc[:0]
        val["front"] = False
        for _, rows in val.groupby(ROW):
            val.loc[rows.index, "front"] = pareto_front(rows, self.x, self.y)
        return test.merge(val[[*keys, "front"]]).dropna(subset=[self.x, self.y]).sort_values(self.x, kind="stable")

    def draw(self, results: Results, path: Path) -> None:
        if results.test.empty or (points := self.points(results)).empty:
            return
        titles = (
            results.cells[["data", "backbone"]].drop_duplicates().merge(points[["data", "backbone"]].drop_duplicates())
        )
        styles: dict[str, dict] = {
            method: {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}
            for number, method in enumerate(results.spec.methods)
        }
        with panels(results, path, len(titles), 4.2, 3.8) as (figure, all_axes):
            for axes, (data, backbone) in zip(all_axes, titles.to_numpy(), strict=True):
                axes.set_title(data if titles["data"].is_unique else f"{data} · {backbone}", loc="left")
                self._panel(axes, points[(points["data"] == data) & (points["backbone"] == backbone)], styles)
            handles = [Line2D([], [], label=method, **style) for method, style in styles.items()]
            handles.append(Line2D([], [], color="black", linestyle=":", label="decision-maker alone"))
            handles.append(Line2D([], [], color="#bbbbbb", linestyle="", marker=".", label="off the validation front"))
            figure.legend(handles=handles, loc="outside lower center", ncols=2 * len(titles) + 1, frameon=False)

    def _panel(self, axes: Axes, points: pd.DataFrame, styles: dict[str, dict]) -> None:
        for method, rows in points.groupby("method"):
            x, y, front = scale(self.x) * rows[self.x], scale(self.y) * rows[self.y], rows["front"]
            axes.plot(x[~front], y[~front], linestyle="", markersize=3, alpha=0.3, **styles[str(method)])
            axes.plot(x[front], y[front], markersize=5, zorder=3 + (len(rows) == 1), **styles[str(method)])
        for name, line in (self.x, axes.axvline), (self.y, axes.axhline):
            alone = points.get(f"decision_maker_{name}", pd.Series(dtype=float)).mean()
            if pd.notna(alone):
                line(scale(name) * alone, color="black", linestyle=":", linewidth=1)
        axes.set(xlabel=heading(self.x), ylabel=heading(self.y))
