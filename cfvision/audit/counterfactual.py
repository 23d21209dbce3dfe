"""How often an edit of the image changes the prediction."""

from typing import Any

import numpy as np

from cfvision.audit.design import cross_count
from cfvision.audit.intervals import Metric, mean_rate, metric, rates
from cfvision.audit.paired import mean_rate_difference
from cfvision.audit.predictions import Predictions
from cfvision.errors import some
from cfvision.utils.vocabulary import MISSING


def flip_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """The share of pairs whose prediction changes under each edit.

    `cd` changes the sensitive attribute (Jung et al. 2024, Eq. 1), `rfp` the correlated one (Eq. 7), and
    `noop_flip_rate` nothing. `cd_balanced` is the mean CD of the group × target cells that have pairs.
    `cd_unseen` and `cd_unseen_balanced` are the same for a second editor's pairs. `cd_group_only` keeps the image, and
    changes the group that the model is given. `blur_flip_rate` is the share of predictions that a pair's unedited side
    changes by itself, as a smaller copy of the image does.

    A share is undefined if it needs a decision that nobody made: leaving such pairs out would keep only the easy ones.
    """
    pairs = {edit: int(rows.sum()) for edit, rows in data.paired.items()}
    decided = {edit: not rows.any() for edit, rows in data.undecided.items()}
    shares = {
        edit: data.design.rate(data.flipped[edit], intervals, rows) if decided[edit] else metric()
        for edit, rows in data.paired.items()
    }
    balanced = {}
    for edit, name in ("cf", "CD"), ("unseen", "The unseen editor's CD"):
        cell_flips, cell_pairs = data.cell_counts(data.flipped[edit], data.paired[edit], averaged=True)
        balanced[edit] = mean_rate(cell_flips, cell_pairs, intervals) if decided[edit] else metric()
        unpaired = np.argwhere((cell_pairs == 0) & (data.sizes > 0))
        if pairs[edit] and len(unpaired):
            names = some(f"{data.groups[group]} × {data.classes[target]}" for group, target in unpaired)
            data.notes.append(f"{name} leaves out the cells that have no pairs (group × target): {names}.")
    return {
        "cd": shares["cf"],
        "cd_balanced": balanced["cf"],
        "cd_group_only": shares["group_only"],
        "cd_unseen": shares["unseen"],
        "cd_unseen_balanced": balanced["unseen"],
        "rfp": shares["g"],
        "noop_flip_rate": shares["noop"],
        "cd_excess": _excess(data, intervals) if decided["cf"] and decided["noop"] else metric(),
        "blur_flip_rate": data.design.rate(data.reframed, intervals, data.referenced),
        "pairs": pairs["cf"],
        "g_pairs": pairs["g"],
        "noop_pairs": pairs["noop"],
        "unseen_pairs": pairs["unseen"],
        "cd_by_direction": _by_direction(data, intervals),
    }


def _excess(data: Predictions, intervals: bool) -> Metric:
    """CD less the placebo's rate, on the samples that have both edits, with a paired interval."""
    both = data.paired["cf"] & data.paired["noop"]
    found = mean_rate_difference(data.design[both], (data.flipped["noop"][both], data.flipped["cf"][both]))
    return metric(found["value"], found["low"], found["high"]) if intervals else metric(found["value"])


def _by_direction(data: Predictions, intervals: bool) -> list[dict[str, Any]]:
    """CD for each source group and group shown; `to` is None where the latter is unknown."""
    names = [*data.groups, None]
    rows = np.flatnonzero(data.paired["cf"] & (data.group != MISSING))
    group, shown = data.group[rows], data.cf_group[rows] % len(names)
    pairs = cross_count(group, shown, len(data.groups), len(names))
    undecided = cross_count(group, shown, len(data.groups), len(names), data.undecided["cf"][rows])
    counts = data.design[rows].counts(data.flipped["cf"][rows], group * len(names) + shown, pairs.size)
    flips, sizes = (part.reshape(pairs.shape) for part in counts)
    figures = rates(flips[pairs > 0], np.where(undecided, 0, sizes)[pairs > 0], intervals)
    return [
        {"from": names[start], "to": names[end], "pairs": int(pairs[start, end])} | figure
        for (start, end), figure in zip(np.argwhere(pairs), figures, strict=True)
    ]
