"""The pooled gap as a test split is served."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter
from scipy.special import logit

from cfvision.audit.plots import Style, add_legend
from cfvision.errors import UserError
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import band_key, draw_band, method_keys, panel_title, panels, styles
from cfvision.experiments.results import SETTING, Results
from cfvision.training.folder import RunFolder
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_table

EPS: Style = {"color": "#333333", "linestyle": ":", "linewidth": 1.2, "label": "eps"}


class PooledGap(TableFigure):
    """The largest gap in mean score over all samples served so far, after each batch, as a mean over seeds.

    It shows the runs that have a parity rule named `layer`, and a number or two classes as their target.
    """

    @property
    def name(self) -> str:
        return "pooled-gap"

    def draw(self, results: Results, path: Path) -> None:
        runs = results.selected
        rules = {run: results.folder(run).settings()["rules"].get("layer", {}) for run in runs["run"]}
        runs = runs[runs["run"].map(lambda run: rules[run].get("constraint") == "parity").astype(bool)]
        parts = runs.groupby(SETTING, sort=False)
        if not len(parts):
            return
        looks = styles(results)
        with panels(results, path, len(parts), 4.6, 3.2, across=2 if len(parts) == 4 else 3) as (figure, all_axes):
            for axes, (names, rows) in zip(all_axes, parts, strict=True):
                for method, seeds in rows.groupby("method", sort=False)["run"]:
                    gaps = pd.concat([_served(results.folder(run), rules[run]) for run in seeds], axis=1)
                    draw_band(axes, gaps.sort_index()[lambda served: served.mean(axis=1) > 0], looks[str(method)])
                _finish(axes, panel_title(results, *names), {rules[run]["eps"] for run in rows["run"]})
            add_legend(figure, [*method_keys(results, runs["method"]), Line2D([], [], **EPS), band_key(results)])


def pooled_gaps(scores: np.ndarray, attributes: np.ndarray, batch_size: int) -> pd.Series:
    """The gap after each batch, by the number of samples served. `attributes` is (n, k) labels, or None."""
    ends = np.unique([*range(batch_size, len(scores), batch_size), len(scores)])
    gaps = np.zeros(len(ends))
    for labels in attributes.T:
        members = pd.get_dummies(labels, dtype=float)
        means = (members.mul(scores, axis=0).cumsum() / members.cumsum()).iloc[ends - 1]
        gaps = np.fmax(gaps, (means.max(axis=1) - means.min(axis=1)).to_numpy())
    return pd.Series(gaps, ends)


def _served(folder: RunFolder, rule: dict) -> pd.Series:
    schema, path = folder.schema(), folder.predictions("test")
    if len(schema.classes) > 2:
        raise UserError("the predictions of more than two classes hold no scores.")
    column = "score" if schema.classes else "prediction"
    table = read_table(path, ["group", column])
    scores = np.asarray(read_numbers(table[column], path))
    if schema.classes and not np.isfinite(scores := logit(scores)).all():
        raise UserError(f"{path} holds a probability of 0 or 1, whose log-odds are lost.")
    group = pd.Index(schema.groups).get_indexer(table["group"])
    labels = np.array(schema.group_values, object)[group] if rule["separate"] else group[:, None].astype(object)
    attributes = np.where(group[:, None] < 0, np.array(None), labels)  # A sample of unknown group is in no mean.
    return pooled_gaps(scores, attributes, rule["batch_size"] or folder.record.task["batch_size"])


def _finish(axes: Axes, title: str, bounds: set[float]) -> None:
    for eps in bounds - {0}:
        axes.axhline(eps, **EPS)
    axes.set(yscale="log", xlabel="Test samples served", ylabel="Pooled gap in mean score, lower is better")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], min(bounds) / 5), top=2 * axes.dataLim.ymax or 1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_title(title)
