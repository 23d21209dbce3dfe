"""Choose a row's grid point. Only validation figures come here."""

import pandas as pd

from cfvision.audit.flags import UNRANKED
from cfvision.audit.glossary import HIGHER_IS_BETTER
from cfvision.experiments.spec import Selection


def select(cells: pd.DataFrame, runs: pd.DataFrame, baseline: pd.DataFrame, rule: Selection) -> tuple[str | None, str]:
    """The chosen point, if any can be chosen, and a remark if the rule could not be followed in full.

    A point is never chosen from a grid if on any seed it is unfinished, near-constant or worse than chance, or lacks a
    figure that the rule needs. If no point meets the rule's conditions, the one that comes nearest is chosen: the most
    accurate, or the one least over the bounds.

    Args:
        cells: The row's planned runs.
        runs: Its finished runs, with their validation figures.
        baseline: The same for the baseline's row, whose most accurate point sets the accuracy to keep.
        rule: The selection rule.
    """
    points, seeds = cells["point"].unique(), cells["seed"].nunique()
    if len(points) == 1:
        return points[0], ""
    groups = runs.groupby("point", sort=False)
    whole = groups.size() == seeds
    remarks = [] if whole.sum() == len(points) else [f"{whole.sum()} of {len(points)} grid points finished"]
    needed = [rule.metric, *rule.at_most]
    if rule.accuracy:
        needed.append(rule.floor)
    means = _means(runs, needed)[whole & ~groups[UNRANKED].any().any(axis=1)]
    if means.empty:
        return None, "; ".join(remarks) or "every grid point is near-constant or worse than chance"
    for name, count in means.isna().sum().items():
        if count:
            remarks.append(f"{name} is undefined on validation data at {count} of {len(points)} grid points")
    if (means := means.dropna()).empty:
        return None, "; ".join(remarks)
    excess = (means[list(rule.at_most)] - pd.Series(rule.at_most, dtype=float)).clip(lower=0).sum(axis=1)
    if excess.min() > 0:
        remarks.append("no grid point meets the bounds")
    means = means[excess == excess.min()]
    if rule.accuracy:
        finished = baseline.groupby("point", sort=False).size()
        kept = _means(baseline, [rule.floor])[rule.floor][finished == finished.max()].max()
        if pd.isna(kept):
            return None, f"the baseline, which sets the {rule.floor} to keep, has none"
        if finished.max() < seeds:
            remarks.append(f"chosen against {finished.max()} of the baseline's {seeds} seeds")
        accuracy = means[rule.floor]
        enough = accuracy >= rule.accuracy * kept
        if not enough.any():
            remarks.append(f"no grid point keeps {100 * rule.accuracy:g}% of the baseline's {rule.floor}")
        means = means[enough if enough.any() else accuracy == accuracy.max()]
    figure = means[rule.metric]
    return (figure.idxmax() if rule.metric.endswith(HIGHER_IS_BETTER) else figure.idxmin()), "; ".join(remarks)


def _means(runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Each point's means over seeds. A figure that any seed lacks is undefined."""
    groups = runs.reindex(columns=list(dict.fromkeys(names))).astype(float).groupby(runs["point"], sort=False)
    return groups.mean().where(groups.count().eq(groups.size(), axis=0))
