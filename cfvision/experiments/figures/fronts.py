"""Each deferring method's trade-off over its whole grid."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cfvision.audit.flags import is_ranked
from cfvision.audit.glossary import scale
from cfvision.audit.plots import (
    Style,
    add_legend,
    bar_key,
    finish_axis,
    hollow_key,
    pareto_front,
    point_style,
    spans,
    table_column,
)
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import method_keys, panel_title, panels, styles
from cfvision.experiments.results import ROW, SETTING, Results, summarise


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
        """Each grid point's test means over the searched seeds, with `front` as validation data sets it."""
        keys = [*ROW, "point"]
        alike = results.test.merge(results.searched[[*keys, "seed"]])  # Later seeds may have the chosen point alone.
        val, test = (summarise(runs, keys) for runs in (results.val, alike))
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
        titles = results.cells[SETTING].drop_duplicates().merge(points[SETTING].drop_duplicates())
        looks = styles(results)
        with panels(results, path, len(titles), 4.4, 3.6) as (figure, all_axes):
            for axes, (data, backbone) in zip(all_axes, titles.to_numpy(), strict=True):
                axes.set_title(panel_title(results, data, backbone))
                self._panel(axes, points[(points["data"] == data) & (points["backbone"] == backbone)], looks)
            keys = method_keys(results, points["method"])
            if any(table_column(points, f"decision_maker_{name}").notna().any() for name in (self.x, self.y)):
                keys.append(Line2D([], [], color="black", linestyle=":", label="decision-maker alone"))
            keys.append(Line2D([], [], color="#bbbbbb", linestyle="", marker=".", label="off the validation front"))
            add_legend(figure, [*keys, bar_key(points, (self.x, self.y)), hollow_key(points)])

    def _panel(self, axes: Axes, points: pd.DataFrame, looks: dict[str, Style]) -> None:
        for method, rows in points.groupby("method"):
            (x, *wide), (y, *tall) = (spans(rows, name, spread=True).T for name in (self.x, self.y))
            look, front = looks[str(method)], rows["front"].to_numpy(bool)
            thin = {"color": look["color"], "linewidth": 1, "alpha": 0.35}
            axes.hlines(y[front], *(end[front] for end in wide), **thin)
            axes.vlines(x[front], *(end[front] for end in tall), **thin)
            axes.plot(x[front], y[front], color=look["color"])
            for row, *place in zip(rows.to_dict("records"), x, y, strict=True):
                size = {"markersize": 5} if row["front"] else {"markersize": 3, "alpha": 0.35}
                axes.plot(*place, **point_style(look, is_ranked(row)), **size)
        for axis, name, line in ("x", self.x, axes.axvline), ("y", self.y, axes.axhline):
            if pd.notna(alone := table_column(points, f"decision_maker_{name}").mean()):
                line(scale(name) * alone, color="black", linestyle=":", linewidth=1)
            finish_axis(axes, axis, name)
