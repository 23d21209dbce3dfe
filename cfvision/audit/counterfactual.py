"""How often an edit of the image changes the prediction."""

from typing import Any

import numpy as np

from cfvision.audit.intervals import mean_rate, metric, rate
from cfvision.audit.predictions import Predictions, cross_count
from cfvision.errors import some
from cfvision.utils.vocabulary import MISSING


def flip_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """The share of pairs whose prediction changes under each edit.

    `cd` changes the sensitive attribute (Jung et al. 2024, Eq. 1), `rfp` the correlated one (Eq. 7), and
    `noop_flip_rate` nothing. `cd_balanced` is the mean CD of the group × target cells that have pairs.
    `cd_unseen` and `cd_unseen_balanced` are the same for a second editor's pairs. `cd_group_only` keeps the image, and
    changes the group that the model is given.

    A share is undefined if it needs a decision that nobody made: leaving such pairs out would keep only the easy ones.
    """
    pairs = {edit: int(rows.sum()) for edit, rows in data.paired.items()}
    flips = {edit: int(rows.sum()) for edit, rows in data.flipped.items()}
    decided = {edit: not rows.any() for edit, rows in data.undecided.items()}
    shares = {edit: rate(flips[edit], pairs[edit], intervals) if decided[edit] else metric() for edit in pairs}
    balanced = {}
    for edit, name in ("cf", "CD"), ("unseen", "The unseen editor's CD"):
        cell_pairs = data.count(data.paired[edit])
        cell_flips = data.count(data.flipped[edit])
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
        "pairs": pairs["cf"],
        "g_pairs": pairs["g"],
        "noop_pairs": pairs["noop"],
        "unseen_pairs": pairs["unseen"],
        "cd_by_direction": _by_direction(data, intervals),
    }


def _by_direction(data: Predictions, intervals: bool) -> list[dict[str, Any]]:
    """CD for each source group and group shown; `to` is None where the latter is unknown."""
    names = [*data.groups, None]
    shown = np.where(data.cf_group == MISSING, len(data.groups), data.cf_group)
    pairs, flips, undecided = (
        cross_count(data.group[rows], shown[rows], len(data.groups), len(names))
        for rows in (data.paired["cf"], data.flipped["cf"], data.undecided["cf"])
    )
    return [
        {"from": names[start], "to": names[end], "pairs": int(pairs[start, end])}
        | rate(flips[start, end], 0 if undecided[start, end] else pairs[start, end], intervals)
        for start, end in np.argwhere(pairs)
    ]
