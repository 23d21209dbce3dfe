"""A deferring system's two halves, and how it divides the cases between them."""

from typing import Any

import numpy as np

from cfvision.audit import gaps
from cfvision.audit.classification import conditional_gaps, is_near_constant
from cfvision.audit.handover import Handover
from cfvision.audit.intervals import Metric, metric, rate
from cfvision.audit.predictions import Predictions, cross_count
from cfvision.utils.vocabulary import MISSING


def deferral_metrics(data: Predictions, intervals: bool) -> dict[str, Any]:
    """The model and the decision-maker alone, and the deferral rates. The audit's other metrics are the system's."""
    if not data.handovers:
        return {}
    own, after = data.handovers["prediction"], data.handovers["cf_prediction"]
    before, paired = data.handovers["cf_reference"].otherwise(own), data.paired["cf"]
    counts = cross_count(data.group, own.deferred.astype(int), len(data.groups), 2)
    sizes, decided = counts.sum(axis=1), int((own.decision != MISSING).sum())
    if 0 < decided < sizes.sum():
        data.notes.append(f"The decision-maker is measured on the {decided:,} samples that have a decision.")
    # Where only the system's answers are given, the model's are known for the cases that it kept: a biased sample.
    whole = (own.model != MISSING).all()
    model_pairs = paired & ((before.model != MISSING) & (after.model != MISSING))[paired].all()
    halves = {
        "model": _alone(data, own.model if whole else None, before.model, after.model, model_pairs, intervals),
        "decision_maker": _alone(data, own.decision, before.decision, after.decision, paired, intervals),
    }
    unmoved = Handover(after.deferred, after.model, own.decision, after.given)
    answered = paired & ~before.unanswered & ~unmoved.unanswered
    return {f"{half}_{name}": figure for half, figures in halves.items() for name, figure in figures.items()} | {
        "kept_accuracy": _share(own.given == data.target, ~own.deferred, intervals),
        "deferral_rate": rate(counts[:, 1].sum(), sizes.sum(), intervals),
        "deferral_gap": gaps.rate_gap(counts, gaps.count_comparisons(sizes[:, None], 2), intervals),
        "deferral_flip_rate": _share(before.deferred != after.deferred, paired, intervals),
        "cd_same_decision": _share(before.system != unmoved.system, paired & answered[paired].all(), intervals),
        "deferral": {
            "groups": [
                {"group": name, "n": int(size), "deferred": int(passed), "rate": rate(passed, size, intervals)}
                for name, size, passed in zip(data.groups, sizes, counts[:, 1], strict=True)
            ],
            "model_near_constant": is_near_constant(data.target, own.model) if whole else None,
            "decisions": decided,
            "unanswered": int(own.unanswered.sum()),
            "undecided_pairs": int(data.undecided["cf"].sum()),
            "ranges": _ranges(data, own.unanswered),
        },
    }


def _share(hits: np.ndarray, rows: np.ndarray, intervals: bool) -> Metric:
    return rate((hits & rows).sum(), rows.sum(), intervals)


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
        by_target = conditional_gaps(data.group[rows], answers[rows], data.target[rows], data.count(rows), intervals)
        figures = {"accuracy": _share(answers == data.target, rows, intervals), "deo": gaps.largest(by_target)}
    return figures | {"cd": _share(before != after, paired & (before != MISSING) & (after != MISSING), intervals)}


def _ranges(data: Predictions, unanswered: np.ndarray) -> dict[str, list[float] | None]:
    """Bounds on the system's figures for these samples, whatever the missing decisions would have been."""
    right = (data.prediction == data.target) & ~unanswered
    pairs, undecided = data.paired["cf"].sum(), data.undecided["cf"]
    flips = (data.flipped["cf"] & ~undecided).sum()
    return {
        "accuracy": [float(right.mean()), float((right | unanswered).mean())],
        "deo": _deo_range(data, unanswered),
        "cd": [float(flips / pairs), float((flips + undecided.sum()) / pairs)] if pairs else None,
    }


def _deo_range(data: Predictions, unanswered: np.ndarray) -> list[float] | None:
    slack, ends = data.count(unanswered), []
    for target in np.flatnonzero((data.sizes > 0).sum(axis=0) > 1):
        rows, present = (data.target == target) & ~unanswered, data.sizes[:, target] > 0
        sizes = data.sizes[present, target, None]
        low = cross_count(data.group[rows], data.prediction[rows], *data.sizes.shape)[present] / sizes
        high = low + slack[present, target, None] / sizes
        lowest, second = np.sort(low, axis=0)[:2]
        others = np.where(low == lowest, second, lowest)  # The lowest rate of any other group.
        ends.append([max(0, (low.max(axis=0) - high.min(axis=0)).max()), (high - others).max()])
    return np.max(ends, axis=0).tolist() if ends else None
