"""Rank attributes by how much of a model's gap disappears when the groups are compared within their strata.

For one target, the gap is Δ = P(prediction | a) − P(prediction | b). What remains of it is the mean of the strata's own
gaps, each weighted by n_a·n_b / (n_a + n_b) (Cochran, 1954). That is also the group's coefficient in a linear
regression on the group and the strata. The attribute's score is the rest, which is 0 unless the groups differ in the
attribute and the model's answers follow it. All three figures are averaged over the targets.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cfvision.audit.statistics import gaps
from cfvision.audit.statistics.design import Design, cross_count
from cfvision.audit.statistics.intervals import TAIL, Metric, metric, rate_bounds, split_by
from cfvision.data.manifest import Manifest
from cfvision.data.reading.columns import Codes, as_cells, encode, is_missing, measurements
from cfvision.errors import UserError, fold
from cfvision.utils.vocabulary import MISSING

MOST_NUMBERS = 10  # A column with more distinct numbers is a measurement.
QUINTILES = (0.2, 0.4, 0.6, 0.8)
RESTATES = "it restates the group"
NO_OVERLAP = "no value of it occurs in both groups"


@dataclass(frozen=True)
class Contrast:
    """The two groups that are compared within one target.

    Attributes:
        rows: Their samples.
        side: For each sample, 0 in the group with the higher rate, and 1 in the other.
        hit: For each sample, whether it gets the prediction whose rates are compared.
        gap: The difference in those rates.
    """

    rows: np.ndarray
    side: np.ndarray
    hit: np.ndarray
    gap: Metric


@dataclass
class Estimate:
    """A sum over the targets, with how far each row moves it, and the variance that small strata hide."""

    influence: np.ndarray
    value: float = 0.0
    hidden_variance: float = 0.0

    def error(self, design: Design) -> float:
        """The standard error, by the delta method over people."""
        return float(np.sqrt((design.by_person(self.influence) ** 2).sum() + self.hidden_variance))


def strata(manifest: Manifest, source: Callable[[str], str] = str) -> tuple[dict[str, Codes], dict[str, str]]:
    """Each row's stratum in the columns besides the target and the group; and the reason for each that has none.

    Each value is a stratum, and so are the rows without one. A measurement is cut at its training quintiles.

    Args:
        manifest: The samples.
        source: The column that a column is computed from, or else its own name.
    """
    schema, train = manifest.schema, manifest.rows("train")
    categories = {code["name"] for code in schema.inputs if "categories" in code}
    group_sources = {fold(source(name)) for name in schema.group_columns}
    found, skipped = {}, {}
    for name, column in manifest.attributes.items():
        if name in (schema.target, *schema.group_columns):
            continue
        codes = read_labels(column)[0]
        values = len(set(codes[train]) - {MISSING})
        if fold(source(name)) in group_sources:
            skipped[name] = RESTATES
        elif values < 2:
            skipped[name] = "it does not vary in the training split"
        elif values > MOST_NUMBERS and name not in categories and (sizes := measurements(column)) is not None:
            bands = np.digitize(sizes, np.nanquantile(sizes[train], QUINTILES), right=True)
            found[name] = np.where(np.isnan(sizes), MISSING, bands)
        else:
            found[name] = codes
    return found, skipped


def read_labels(column: pd.Series) -> tuple[Codes, list[str]]:
    """Number the labels as a target's would be, with MISSING for an empty cell or a mark such as `NA`."""
    text = as_cells(column)
    known = ~is_missing(text).to_numpy()
    if text[known].nunique() == 1:  # Beside a single label, as `-` is beside `+`, a mark is a label itself.
        known = (text != "").to_numpy()
    codes = np.full(len(column), MISSING)
    codes[known], labels = encode(text[known], nulls=())
    return codes, labels


def rank(manifest: Manifest, prediction: Codes, attributes: Mapping[str, Codes]) -> dict[str, Any]:
    """Weigh each attribute on these samples. Those whose group is unknown are left out.

    Args:
        manifest: The samples.
        prediction: The model's class for each.
        attributes: Their strata in each attribute.

    Returns:
        The `gap` to explain; `attributes`, in the order of their scores' lower ends, which hold jointly; `suspect`,
        the first of those, if that end is above 0; and the attributes that were `skipped`.
    """
    design = Design(person=None if manifest.people is None else pd.factorize(manifest.people)[0])
    contrasts = list(_contrasts(manifest, prediction, design))
    if not contrasts:
        raise UserError("A diagnosis needs validation samples of two groups that have the same target.")
    gap = gaps.total([contrast.gap for contrast in contrasts], independent=design.plain, mean=True)
    entries, skipped = [], {}
    for name, codes in attributes.items():
        if figures := _weigh(contrasts, codes, design, TAIL / len(attributes)):
            explained, remaining = figures
            score = {end: min(max(explained[end] or 0.0, 0.0), gap[end] or 0.0) for end in gap}
            entries.append({"attribute": name, "score": score, "remaining": remaining})
        else:
            skipped[name] = NO_OVERLAP
    entries.sort(key=_evidence, reverse=True)
    suspect = entries[0]["attribute"] if entries and _evidence(entries[0])[0] else None
    return {"gap": gap, "suspect": suspect, "attributes": entries, "skipped": skipped}


def _contrasts(manifest: Manifest, prediction: Codes, design: Design) -> Iterator[Contrast]:
    """For each target, the two groups and the prediction whose gap is surest. A tiny cell's chance gap is not."""
    target, group = manifest.label_arrays
    groups, classes = len(manifest.schema.groups), len(manifest.schema.classes)
    known = np.flatnonzero(group != MISSING)
    comparisons = gaps.count_comparisons(cross_count(group, target, groups, classes), classes)
    for rows in filter(len, split_by(known, target[known])):
        present, members = np.unique(group[rows], return_inverse=True)
        outcomes, given = np.unique(prediction[rows], return_inverse=True)
        if len(present) < 2:
            continue
        counts = cross_count(members, given, len(present), len(outcomes))
        sizes = counts.sum(axis=1, keepdims=True)
        low, high = rate_bounds(counts, sizes)
        margins = low[:, None] - high[None]
        margins[np.diag_indices(len(present))] = -np.inf
        first, second, outcome = np.unravel_index(margins.argmax(), margins.shape)
        if counts[first, outcome] / sizes[first] < counts[second, outcome] / sizes[second]:
            first, second = second, first
        compared = np.isin(members, [first, second])
        side, hit = (members[compared] == second).astype(int), (given[compared] == outcome).astype(int)
        hits, worth = design[rows[compared]].table(side, hit, 2, 2)
        yield Contrast(rows[compared], side, hit, gaps.rate_gap(hits, comparisons, True, worth))


def _weigh(contrasts: list[Contrast], codes: Codes, design: Design, tail: float) -> tuple[Metric, Metric] | None:
    """The gap that an attribute explains, whose lower end errs with chance `tail`, and the gap that remains.

    A target in which the groups share no stratum keeps its gap, and the intervals let the attribute explain all of it.
    """
    explained, remaining = Estimate(np.zeros(len(codes))), Estimate(np.zeros(len(codes)))
    undecided = []
    for contrast in contrasts:
        if not _decompose(contrast, codes[contrast.rows], design[contrast.rows], explained, remaining):
            undecided.append(contrast.gap["value"] or 0.0)
    if len(undecided) == len(contrasts):
        return None
    usual, joint, unknown = -ndtri(TAIL), -ndtri(tail), sum(undecided)
    value, error = explained.value, explained.error(design)
    score = np.array([value, value - joint * error, value + usual * error + unknown])
    value, error = remaining.value, remaining.error(design)
    rest = np.array([value + unknown, value - usual * error, value + usual * error + unknown])
    return metric(*score / len(contrasts)), metric(*(rest / len(contrasts)).clip(-1, 1))


def _decompose(contrast: Contrast, codes: Codes, design: Design, explained: Estimate, remaining: Estimate) -> bool:
    """Add one target's share to both estimates, unless the groups share no stratum. Tables are (2, strata)."""
    side, hit, sign = contrast.side, contrast.hit, np.array([[1], [-1]])
    values, stratum = np.unique(codes, return_inverse=True)
    sizes = cross_count(side, stratum, 2, len(values))
    weights = sizes.prod(axis=0) / sizes.sum(axis=0)
    if not weights.any():
        return False
    totals = sizes.sum(axis=1, keepdims=True)
    rates = cross_count(side, stratum, 2, len(values), hit) / sizes.clip(min=1)
    overall = (sizes * rates).sum(axis=1, keepdims=True) / totals
    within = np.average(rates[0] - rates[1], weights=weights)

    # Each estimate is a weighted sum of the cells' rates. A row moves its cell's rate, and also those weights.
    of_within = sign * weights / weights.sum()
    of_rest = sign * sizes / totals - of_within
    moves_within = (sizes[::-1] / sizes.sum(axis=0)) ** 2 * (rates[0] - rates[1] - within) / weights.sum()
    moves_rest = sign * (rates - overall) / totals - moves_within
    residual = (hit - rates[side, stratum]) / sizes[side, stratum]

    # A small cell in which all agree shows no variance. It gets that of two more people who disagree.
    people = sizes.clip(min=1)
    if design.person is not None:
        cells = np.unique(np.stack([side, stratum, design.person]), axis=1)
        people = cross_count(cells[0], cells[1], 2, len(values)).clip(min=1)
    smoothed = (people * rates + 1) / (people + 2)
    hidden = (smoothed * (1 - smoothed) - rates * (1 - rates)) / people

    for estimate, coefficients, moves in (explained, of_rest, moves_rest), (remaining, of_within, moves_within):
        estimate.value += (coefficients * rates).sum()
        estimate.influence[contrast.rows] = coefficients[side, stratum] * residual + moves[side, stratum]
        estimate.hidden_variance += (coefficients**2 * hidden).sum()
    return True


def _evidence(entry: dict[str, Any]) -> tuple[float, float]:
    return entry["score"]["low"], entry["score"]["value"]
