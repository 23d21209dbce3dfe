"""Rank attributes by score = max(0, 2·AUC − 1) × skew.

An attribute can open a gap between groups only if the model sees it and the groups differ in it, so each factor alone
counts for nothing. The order is that of the scores' lower ends: a skew is a maximum of gaps, which one small cell can
inflate for any attribute. Nothing here reads the test split.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cfvision.audit import gaps
from cfvision.audit.design import PLAIN, Design
from cfvision.audit.intervals import Metric, metric, split_by
from cfvision.data.inputs.sources import Rows
from cfvision.data.manifest import Manifest
from cfvision.data.reading.splits import subsample
from cfvision.diagnosis.attributes import UNKNOWN, AttributeQuestion
from cfvision.diagnosis.probes import auc_within_cells, fit_probes
from cfvision.errors import UserError
from cfvision.utils.vocabulary import MISSING

MOST_ROWS = 20_000  # To fit on, and again to score on.


def rank(
    manifest: Manifest, asked: Sequence[AttributeQuestion], features: Callable[[Rows], np.ndarray]
) -> dict[str, Any]:
    """Fit probes on training rows, score them on validation rows, and measure skews on all the labels of both.

    Samples whose group is unknown are in no cell, and are left out.

    Returns:
        `attributes`, best first, each by its best question; `suspect`, the first, if its score's interval excludes 0;
        and the numbers of `fitted_rows` and `scored_rows`.
    """
    cells, shape = cell_codes(manifest)
    design, known = people_design(manifest), np.flatnonzero(cells != MISSING)
    drawn = known[subsample(manifest.frame.iloc[known], {"train": MOST_ROWS, "val": MOST_ROWS, "test": 0}, seed=0)]
    fitted, scored = (np.intersect1d(drawn, manifest.rows(split)) for split in ("train", "val"))
    labelled = np.union1d(manifest.rows("train"), manifest.rows("val"))
    entries: list[dict[str, Any]] = []
    if asked:
        if not len(fitted) or not len(scored):
            raise UserError("The probes need samples with a known group in both the training and the validation split.")
        answers = np.column_stack([question.answers[fitted] for question in asked])
        scores = features(scored) @ fit_probes(features(fitted), answers, cells[fitted])
        for question, score in zip(asked, scores.T, strict=True):
            auc = auc_within_cells(score, question.answers[scored], cells[scored], design[scored].person)
            counts = count_answers(question.answers[labelled], cells[labelled], shape, design[labelled])
            skew = largest_skew(counts, len(asked))
            about = {"attribute": question.attribute, "value": question.value}
            entries.append(about | {"score": _score(auc, skew), "auc": auc, "skew": skew})
    best: dict[str, dict[str, Any]] = {}
    for entry in sorted(entries, key=_evidence, reverse=True):
        best.setdefault(entry["attribute"], entry)
    return {
        "suspect": next((name for name, entry in best.items() if entry["score"]["low"]), None),
        "attributes": list(best.values()),
        "fitted_rows": len(fitted),
        "scored_rows": len(scored),
    }


def cell_codes(manifest: Manifest) -> tuple[np.ndarray, tuple[int, int]]:
    """Each row's group × target cell, or MISSING without a group; and the numbers of groups and classes."""
    shape = len(manifest.schema.groups), len(manifest.schema.classes)
    target, group = manifest.label_arrays
    return np.where(group == MISSING, MISSING, group * shape[1] + target), shape


def people_design(manifest: Manifest) -> Design:
    """Which rows share a person."""
    return Design(person=None if manifest.people is None else pd.factorize(manifest.people)[0])


def count_answers(answers: np.ndarray, cells: np.ndarray, shape: tuple[int, int], design: Design = PLAIN) -> np.ndarray:
    """The noes and yeses of each cell, as (groups, classes, 2), in as many independent rows as they are worth."""
    group, target = np.divmod(cells, shape[1])
    counts, known = np.zeros((*shape, 2)), np.flatnonzero((answers != UNKNOWN) & (cells != MISSING))
    for rows in filter(len, split_by(known, target[known])):
        counts[:, target[rows[0]]] = design[rows].table(group[rows], answers[rows], shape[0], 2)[0]
    return counts


def largest_skew(counts: np.ndarray, questions: int) -> Metric:
    """The largest gap in P(yes | group, target), like DEO. The lower ends of this many questions hold jointly."""
    comparisons = questions * gaps.count_comparisons(counts.sum(axis=2), 2)
    return gaps.largest([gaps.rate_gap(table, comparisons, intervals=True) for table in counts.swapaxes(0, 1)], 1)


def _evidence(entry: dict[str, Any]) -> tuple[float, float]:
    score = entry["score"]
    return (-1, -1) if score["value"] is None else (score["low"], score["value"])


def _score(auc: Metric, skew: Metric) -> Metric:
    ends = zip(auc.values(), skew.values(), strict=True)
    return metric(*(None if area is None or gap is None else max(0, 2 * area - 1) * gap for area, gap in ends))
