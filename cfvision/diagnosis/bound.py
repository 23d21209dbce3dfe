"""Theorem 4.1 of Jung et al. (2024): a counterfactually fair classifier's DEO is at most its sensitivity to G.

For a two-valued G the theorem's right side is RFP_y, the flip rate of the G pairs with target y. The coupling in its
proof tightens that to skew_y · RFP_y. Both need CD = 0. To do without, go from group a to group b in two steps: change
the group and keep a's share of G, which moves a rate by at most CD_ay; then change that share, which moves it by at
most skew_y · RFP_by. So gap_y ≤ CD_ay + skew_y · RFP_by, for either order of the two groups.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.statistics.design import Counts
from cfvision.audit.statistics.intervals import TAIL, Metric, metric, rate_bounds, split_by
from cfvision.errors import some
from cfvision.utils.vocabulary import MISSING


def bounds(data: Predictions, g_counts: np.ndarray | None) -> dict[str, Metric]:
    """The three bounds on DEO, each the largest over targets. One is undefined if it lacks a rate for any target.

    Args:
        data: Predictions with G pairs.
        g_counts: G's two values in each cell, as (groups, classes, 2). Without it, the skew is taken as 1.
    """
    compared = (data.sizes > 0).sum(axis=0) > 1  # The targets that DEO covers.

    def usable(edit: str, counts: Counts) -> Counts:
        hits, sizes = (part[..., compared] for part in counts)
        return hits, np.zeros_like(sizes) if data.undecided[edit].any() else sizes

    cd, rfp = (usable(edit, data.cell_counts(data.flipped[edit], data.paired[edit])) for edit in ("cf", "g"))
    rows = data.paired["g"] & (data.group != MISSING)
    pooled = usable("g", data.design[rows].counts(data.flipped["g"][rows], data.target[rows], len(data.classes)))
    share = None if g_counts is None else (g_counts[:, compared, 1], g_counts[:, compared].sum(axis=2))
    found = dict.fromkeys(("theorem", "with_skew", "with_cd"), metric())
    if compared.any():
        found["theorem"] = _largest(lambda _, flip: flip, None, pooled)
        if share is not None:
            found["with_skew"] = _largest(np.multiply, share, pooled)
        if len(data.groups) == 2:
            found["with_cd"] = _largest(lambda skew, cd, rfp: (cd + skew * rfp[::-1]).min(axis=0), share, cd, rfp)
    return found


def count_answers(data: Predictions, answers: np.ndarray) -> np.ndarray:
    """G's two values in each cell, as (groups, classes, 2), in as many independent rows as they are worth."""
    counts = np.zeros((len(data.groups), len(data.classes), 2))
    known = np.flatnonzero((answers != MISSING) & (data.group != MISSING))
    for rows in filter(len, split_by(known, data.target[known])):
        counts[:, data.target[rows[0]]] = data.design[rows].table(data.group[rows], answers[rows], len(counts), 2)[0]
    return counts


def conditions(
    data: Predictions, binary: bool | None, others: list[str], origins: dict[str, str]
) -> list[dict[str, Any]]:
    """What the bounds rest on. `holds` is None where the data cannot tell.

    Args:
        data: Predictions with G pairs.
        binary: Whether G has two values, if it has labels.
        others: The other attributes that account for some of the gap.
        origins: How the pairs of each role were checked.
    """
    flips, pairs = int(data.flipped["cf"].sum()), int(data.paired["cf"].sum())
    measured = pairs and not data.undecided["cf"].any()
    checked = {role: origins[role] for role in ("cf", "g") if role in origins}
    found = {
        "zero_cd": (
            "CD is 0",
            not flips if measured else None,
            f"{flips:,} of {pairs:,} counterfactual pairs flip" if measured else "CD is not measured",
        ),
        "binary": (
            "G has two values, so that one edit tries them all",
            binary,
            "G has no labels" if binary is None else "by its labels",
        ),
        "exact_pairs": (
            "Each edit changes its own attribute and nothing else",
            set(checked.values()) == {"exact"} or None,
            "; ".join(f"{'G' if role == 'g' else 'group'} pairs are {origin}" for role, origin in checked.items()),
        ),
        "not_caused": ("The group does not cause G", None, "labels cannot show this"),
        "only_path": (
            "Given the target, the rest of the image is independent of the group and of G",
            None,
            f"doubtful, unless the group causes {some(others)}" if others else "no other attribute is a suspect",
        ),
    }
    keys = "condition", "holds", "evidence"
    return [{"name": name, **dict(zip(keys, row, strict=True))} for name, row in found.items()]


def _largest(formula: Callable[..., np.ndarray], share: Counts | None, *rates: Counts) -> Metric:
    """The largest value of a formula that grows with the skew and each rate, from their simultaneous intervals."""
    if not all(sizes.all() for _, sizes in rates):
        return metric()
    tail = TAIL / (sum(sizes.size for _, sizes in rates) + (0 if share is None else share[1].size))
    skews = [1.0] * 3 if share is None else _skews(*share, tail)
    ends = [(hits / sizes, *rate_bounds(hits, sizes, tail)) for hits, sizes in rates]
    return metric(*(min(1, formula(*inputs).max()) for inputs in zip(skews, *ends, strict=True)))


def _skews(hits: np.ndarray, sizes: np.ndarray, tail: float) -> list[Any]:
    """Each target's largest gap in the share of G, with its lower and upper end. Under two labelled groups, it is 1."""
    value, low, high = (
        np.ma.masked_where(sizes == 0, end) for end in (hits / np.maximum(sizes, 1), *rate_bounds(hits, sizes, tail))
    )
    gaps = (top.max(axis=0) - bottom.min(axis=0) for top, bottom in ((value, value), (low, high), (high, low)))
    return [np.where((sizes > 0).sum(axis=0) > 1, np.maximum(gap, 0), 1) for gap in gaps]
