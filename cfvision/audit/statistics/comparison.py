"""The comparison of two models on the same samples: differences in the main metrics, and the samples that changed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cfvision.audit.reading.columns import PredictionTable
from cfvision.audit.reading.predictions import Predictions
from cfvision.audit.reading.samples import Sampling
from cfvision.audit.statistics import paired
from cfvision.audit.statistics.design import Design, Partition
from cfvision.audit.statistics.intervals import Metric, metric, split_by
from cfvision.audit.statistics.paired import Both, CellValues
from cfvision.audit.statistics.regression import Measurements
from cfvision.audit.statistics.scores import placements
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import MISSING, Vocabulary, spell

# For each edit, its metric's key and name.
EDIT_METRICS = {
    "cf": ("cd", "CD"),
    "noop": ("noop_flip_rate", "The placebo's rate"),
    "unseen": ("cd_unseen", "CD of the unseen editor"),
    "g": ("rfp", "RFP"),
}
SAME_SAMPLES = "A comparison needs the same samples, with the same targets and groups."


@dataclass(frozen=True)
class Comparison:
    """The `differences` by metric, the number of shared counterfactual `pairs`, and the samples that `changed`."""

    differences: dict[str, Metric]
    design: Design
    pairs: int
    changed: pd.DataFrame
    notes: list[str]


def compare_encoded(first: Predictions | Measurements, second: Predictions | Measurements) -> Comparison:
    """Compare two results of `encode`."""
    if type(first) is not type(second):
        raise UserError("One predicts classes and the other numbers, so they cannot be compared.")
    notes: list[str] = []
    order, ids = match_rows(first, second, notes)
    groups, codes = recode(first.groups, second.groups)
    require_equal(first, codes[second.group[order]] != first.group, "group", ids)
    both = _Matched(order, ids, shared_design(first, second, order, ids), first.group, len(groups), notes)
    if isinstance(first, Predictions) and isinstance(second, Predictions):
        differences, pairs, columns, changed = _classifiers(first, second, both, codes)
    else:
        assert isinstance(first, Measurements) and isinstance(second, Measurements)
        differences, pairs, columns, changed = _regressors(first, second, both)
    names = {str(first.table.frame.index.name): first.table.frame.index.to_numpy()} if ids is None else {"id": ids}
    samples = pd.DataFrame(names | {"group": np.array([*groups, None], object)[first.group]} | columns)
    return Comparison(differences, both.design, pairs, samples[changed].reset_index(drop=True), notes)


@dataclass(frozen=True)
class _Matched:
    """What the two share. `order` puts the second's rows in the order of the first's."""

    order: np.ndarray
    ids: np.ndarray | None
    design: Design
    group: np.ndarray
    groups: int
    notes: list[str]

    def pairs(self, ours: np.ndarray, theirs: np.ndarray, name: str) -> np.ndarray:
        """The rows that have a pair in both."""
        shared = ours & theirs
        if (ours != theirs).any():
            self.notes.append(
                f"{name} is compared on the {shared.sum():,} pairs that both have, of {ours.sum():,} in the first and "
                f"{theirs.sum():,} in the second."
            )
        return np.asarray(shared)

    def largest_gap(self, given: np.ndarray, values: Callable[[np.ndarray], Iterable[Both]]) -> Metric:
        """The change in the largest gap between groups, within each class of `given`, in any of its rows' `values`."""
        known = np.flatnonzero(self.group != MISSING)

        def tables() -> Iterator[CellValues]:
            for rows in split_by(known, given[known]) if len(known) else ():
                cells = Partition(self.design[rows], self.group[rows], self.groups)
                yield from (CellValues(rows, self.design[rows], cells, sides) for sides in values(rows))

        return paired.largest_difference(self.design, len(self.group), tables)


_Found = tuple[dict[str, Metric], int, dict[str, np.ndarray], np.ndarray]


def _classifiers(first: Predictions, second: Predictions, both: _Matched, group_codes: np.ndarray) -> _Found:
    classes, codes = recode(first.classes, second.classes)
    target, design, order = first.target, both.design, both.order
    require_equal(first, codes[second.target[order]] != target, "target", both.ids)
    ours, theirs = first.prediction, codes[second.prediction[order]]
    right, known = (ours == target, theirs == target), both.group != MISSING
    cell, count = both.group * len(classes) + target, both.groups * len(classes)
    filled = np.bincount(cell[known], minlength=count).reshape(both.groups, -1) > 0

    def outcomes(rows: np.ndarray) -> Iterator[Both]:
        seen = np.isin(np.arange(len(classes)), [ours[rows], theirs[rows]])
        seen[seen.argmin()] = True  # One outcome that never occurs stands for all such.
        for code in [0] if len(classes) == 2 else np.flatnonzero(seen):
            yield ours[rows] == code, theirs[rows] == code

    def balanced(hits: Both, rows: np.ndarray) -> Metric:
        return paired.mean_rate_difference(design[rows], (hits[0][rows], hits[1][rows]), cell[rows], count)

    rows = np.flatnonzero(known)
    wrong = ~right[0][rows], ~right[1][rows]
    errors = CellValues(rows, design[rows], Partition(design[rows], cell[rows], count), wrong, gaps=False)
    worst_error = paired.largest_difference(design, len(target), lambda: [errors])
    found = {
        "accuracy": paired.mean_rate_difference(design, right),
        "balanced_accuracy": balanced(right, known),
        "worst_group_accuracy": _complement(_bounded(worst_error, filled.all())),
        "auc": _auc(first, second, both, codes),
        "deo": _bounded(both.largest_gap(target, outcomes), filled.all()),
        "dp": _bounded(both.largest_gap(np.zeros_like(target), outcomes), filled.any(axis=1).all()),
    }
    shared, shown = {}, group_codes[second.cf_group[order]]
    for edit, (key, name) in EDIT_METRICS.items():
        at = both.pairs(first.paired[edit], second.paired[edit][order], name)
        other = at & (shown != first.cf_group) & (np.minimum(shown, first.cf_group) != MISSING)
        if edit == "cf" and other.any():
            both.notes.append(f"Pairs whose edits show different groups ({other.sum():,}) are left out of CD.")
            at &= ~other
        if (at & (first.undecided[edit] | second.undecided[edit][order])).any():
            at = np.zeros_like(known)
        shared[edit] = at
        found[key] = paired.mean_rate_difference(design[at], (first.flipped[edit][at], second.flipped[edit][order][at]))
    flips = first.flipped["cf"], second.flipped["cf"][order]
    found["cd_balanced"] = balanced(flips, shared["cf"] & known)
    names = np.array(classes, object)
    change = np.select([ours == theirs, right[1], right[0]], ["flip only", "now right", "now wrong"], "still wrong")
    columns = {"target": names[target], "first": names[ours], "second": names[theirs], "change": change}
    if shared["cf"].any():
        sides = zip(("first_flips", "second_flips"), flips, strict=True)
        columns |= {name: np.where(shared["cf"], flipped.astype(object), np.array(None)) for name, flipped in sides}
    return found, int(shared["cf"].sum()), columns, (ours != theirs) | (shared["cf"] & (flips[0] != flips[1]))


def _regressors(first: Measurements, second: Measurements, both: _Matched) -> _Found:
    target, design, order = first.target, both.design, both.order
    require_equal(first, ~np.isclose(target, second.target[order], rtol=1e-6, atol=0), "target", both.ids)
    ours, theirs = first.prediction, second.prediction[order]
    errors = np.abs(ours - target), np.abs(theirs - second.target[order])
    changes = first.changes["cf"], second.changes["cf"][order]
    at = both.pairs(~np.isnan(changes[0]), ~np.isnan(changes[1]), "The counterfactual change")
    gap = both.largest_gap(np.zeros(len(target), int), lambda rows: [(ours[rows], theirs[rows])])
    if len(np.unique(both.group[both.group != MISSING])) < both.groups:
        gap |= {"low": None, "high": None}
    found = {
        "mse": paired.mean_difference(design, (errors[0] ** 2, errors[1] ** 2)),
        "mae": paired.mean_difference(design, errors),
        "prediction_gap": gap,
        "cf_change": paired.mean_difference(design[at], (changes[0][at], changes[1][at])),
    }
    change = np.select([errors[1] < errors[0], errors[1] > errors[0]], ["nearer", "farther"], "as far")
    return found, int(at.sum()), {"target": target, "first": ours, "second": theirs, "change": change}, ours != theirs


def _auc(first: Predictions, second: Predictions, both: _Matched, codes: np.ndarray) -> Metric:
    if first.score is None or second.score is None or first.score_of is None or second.score_of is None:
        return paired.undefined()
    positive = first.target == first.score_of
    if positive.all() or not positive.any():
        return paired.undefined()
    theirs = second.score[both.order] * (1 if codes[second.score_of] == first.score_of else -1)
    ranks = placements(first.score, positive, both.design), placements(theirs, positive, both.design)
    return paired.auc_difference(both.design, ranks, positive)


def _bounded(figure: Metric, complete: bool | np.bool_) -> Metric:
    """A change in a largest rate or gap, within ±1. An empty cell could hold either model's largest, at any size."""
    if figure["low"] is None or figure["high"] is None:
        return figure
    low, high = (max(figure["low"], -1), min(figure["high"], 1)) if complete else (-1, 1)
    return figure | metric(figure["value"], low, high)


def _complement(figure: dict[str, Any]) -> Metric:
    """The change in an accuracy, from that in its error rate."""
    if figure["value"] is None:
        return figure
    return paired.difference(1 - figure["first"], 1 - figure["second"], -figure["high"], -figure["low"])


def match_rows(first: Sampling, second: Sampling, notes: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """For each row of the first, its position in the second, and its id if both have ids."""
    if "id" not in first.table or "id" not in second.table:
        advice = f"Give both a column id, or name one with {first.table.option('id')}."
        if len(first.table) != len(second.table):
            raise UserError(
                f"The first has {len(first.table):,} rows and the second {len(second.table):,}. {SAME_SAMPLES}"
            )
        notes.append(f"Without ids in both, the rows are matched by position. {advice}")
        return np.arange(len(first.table)), None
    ours, theirs = _ids(first.table), _ids(second.table)
    order = theirs.get_indexer(ours)
    if len(ours) != len(theirs) or (order == MISSING).any():
        extras = {"first": ours[order == MISSING], "second": theirs[~theirs.isin(ours)]}
        found = (f"{len(ids):,} only in the {side} ({some(ids, 3)})" for side, ids in extras.items() if len(ids))
        raise UserError(f"The ids differ: {', and '.join(found)}. {SAME_SAMPLES}")
    return order, ours.to_numpy()


def recode(ours: list[str], theirs: list[str]) -> tuple[list[str], np.ndarray]:
    """Our labels followed by those that only they have, and the new code of each of theirs, and last of MISSING."""
    known = Vocabulary(ours)
    names = ours + [name for name in theirs if known.find(name) == MISSING]
    return names, np.array([*map(Vocabulary(names).find, theirs), MISSING])


def require_equal(first: Sampling, differs: np.ndarray, what: str, ids: np.ndarray | None) -> None:
    """Refuse samples of which the two say different things."""
    if ids is None:
        where, remedy = "in this row", f"{SAME_SAMPLES} If only the order differs, give both a column id."
    else:
        where, remedy = f"for the id {ids[differs.argmax()]!r}", SAME_SAMPLES
    first.table.refuse(differs, f"the second has another {what} {where}", remedy)


def shared_design(first: Sampling, second: Sampling, order: np.ndarray, ids: np.ndarray | None) -> Design:
    """The weights that both give, and the people that either does."""
    ours, theirs = first.design, second.design[order]
    our_weight, their_weight = (np.ones(len(order)) if side.weight is None else side.weight for side in (ours, theirs))
    require_equal(first, ~np.isclose(our_weight, their_weight, rtol=1e-4, atol=0), "weight", ids)
    if ours.person is None:
        return replace(ours, person=theirs.person)
    if theirs.person is not None:
        require_equal(first, pd.factorize(ours.person)[0] != pd.factorize(theirs.person)[0], "person", ids)
    return ours


def _ids(table: PredictionTable) -> pd.Index:
    values = ("" if pd.isna(value) else value for value in table.frame["id"].tolist())
    ids = pd.Index([value.strip() if isinstance(value, str) else spell(value) for value in values], dtype=object)
    table.refuse(np.asarray(ids == ""), "the id is empty", "A comparison matches samples by id.")
    table.refuse(ids.duplicated(), "the id is repeated", "A comparison matches samples by id.")
    return ids
