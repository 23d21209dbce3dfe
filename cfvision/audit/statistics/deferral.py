"""A deferring system's two halves, and how it divides the cases between them."""

from typing import Any

import numpy as np

from cfvision.audit.reading.predictions import Deferrals, Predictions
from cfvision.audit.statistics import gaps
from cfvision.audit.statistics.classification import conditional_gaps, is_near_constant
from cfvision.audit.statistics.design import cross_count
from cfvision.audit.statistics.intervals import Metric, metric, rates
from cfvision.utils.vocabulary import MISSING


def deferral_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """The model and the decision-maker alone, and the deferral rates. The audit's other metrics are the system's."""
    if not data.deferrals:
        return {}
    original, after = data.deferrals["prediction"], data.deferrals["cf_prediction"]
    before, paired = data.deferrals["cf_reference"], data.paired["cf"]
    design, group, deferred = data.design[data.known], data.group[data.known], original.deferred[data.known]
    counts = cross_count(group, deferred, len(data.groups), 2)
    hits, out_of = design.table(group, deferred, len(data.groups), 2)
    shares = rates(*design.counts(deferred, group, len(data.groups)), intervals)
    sizes, decided, share = counts.sum(axis=1), int((original.decision != MISSING).sum()), data.design.rate
    if 0 < decided < len(data.target):
        data.notes.append(f"The decision-maker is measured on the {decided:,} samples that have a decision.")
    # Where only the system's answers are given, the model's are known for the cases that it kept: a biased sample.
    whole = (original.model != MISSING).all()
    model_pairs = paired & ((before.model != MISSING) & (after.model != MISSING))[paired].all()
    halves = {
        "model": _alone(data, original.model if whole else None, before.model, after.model, model_pairs, intervals),
        "decision_maker": _alone(data, original.decision, before.decision, after.decision, paired, intervals),
    }
    unmoved = Deferrals(after.deferred, after.model, original.decision, after.given)
    answered = paired & ~before.unanswered & ~unmoved.unanswered
    return {f"{half}_{name}": figure for half, figures in halves.items() for name, figure in figures.items()} | {
        "kept_accuracy": share(original.given == data.target, intervals, ~original.deferred),
        "deferral_rate": share(original.deferred, intervals),
        "deferral_gap": gaps.rate_gap(hits, gaps.count_comparisons(sizes[:, None], 2), intervals, out_of),
        "deferral_flip_rate": share(before.deferred != after.deferred, intervals, paired),
        "cd_same_decision": share(before.system != unmoved.system, intervals, paired & answered[paired].all()),
        "deferral": {
            "groups": [
                {"group": name, "n": int(size), "deferred": int(passed), "rate": figure}
                for name, size, passed, figure in zip(data.groups, sizes, counts[:, 1], shares, strict=True)
            ],
            "model_near_constant": is_near_constant(data.target, original.model, data.design.weight) if whole else None,
            "decisions": decided,
            "unanswered": int(original.unanswered.sum()),
            "undecided_pairs": int(data.undecided["cf"].sum()),
            "ranges": _ranges(data, original.unanswered),
        },
    }


def _alone(
    data: Predictions,
    answers: np.ndarray | None,
    before: np.ndarray,
    after: np.ndarray,
    paired: np.ndarray,
    intervals: bool,
) -> dict[str, Metric]:
    """Accuracy, DEO and CD of one half, on the rows that it answered."""
    figures = {"accuracy": metric(), "deo": metric()}
    if answers is not None and (rows := answers != MISSING).any():
        at = rows & (data.group != MISSING)
        by_target = conditional_gaps(
            data.design[at], data.group[at], answers[at], data.target[at], data.count(at), intervals
        )
        figures["accuracy"] = data.design.rate(answers == data.target, intervals, rows)
        figures["deo"] = gaps.largest(by_target, ceiling=1)
    both = paired & (before != MISSING) & (after != MISSING)
    return figures | {"cd": data.design.rate(before != after, intervals, both)}


def _ranges(data: Predictions, unanswered: np.ndarray) -> dict[str, list[float] | None]:
    """Bounds on the system's figures for these samples, whatever the missing decisions would have been."""
    right = (data.prediction == data.target) & ~unanswered
    paired, undecided = data.paired["cf"], data.undecided["cf"]
    design, flips = data.design[paired], (data.flipped["cf"] & ~undecided)[paired]
    return {
        "accuracy": [data.design.average(end) for end in (right, right | unanswered)],
        "deo": _deo_range(data, unanswered),
        "cd": [design.average(end) for end in (flips, flips | undecided[paired])] if paired.any() else None,
    }


def _deo_range(data: Predictions, unanswered: np.ndarray) -> list[float] | None:
    def weigh(rows: np.ndarray, column: np.ndarray) -> np.ndarray:
        return cross_count(
            data.group[rows], column[rows], len(data.groups), len(data.classes), data.design[rows].weight
        )

    slack, totals, ends = weigh(unanswered, data.target), weigh(np.ones_like(unanswered), data.target), []
    for target in np.flatnonzero((data.sizes > 0).sum(axis=0) > 1):
        rows, present = (data.target == target) & ~unanswered, data.sizes[:, target] > 0
        sizes = totals[present, target, None]
        low = weigh(rows, data.prediction)[present] / sizes
        high = low + slack[present, target, None] / sizes
        lowest, second = np.sort(low, axis=0)[:2]
        others = np.where(low == lowest, second, lowest)  # The lowest rate of any other group.
        ends.append([max(0, (low.max(axis=0) - high.min(axis=0)).max()), (high - others).max()])
    return np.max(ends, axis=0).tolist() if ends else None
