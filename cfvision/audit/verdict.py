"""Who is served worst, and whether edits change the answer more than a placebo does: the figures, and the sentences.

A group's *shortfall* is the accuracy of all other groups less its own, over all classes or within one. Its interval
holds for all groups or cells at once, so it holds for the one that is picked. A shortfall is *clear* if that interval
lies above 0. The worst is the largest clear one, and a small group competes with its interval's lower end alone.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cfvision.audit.design import Counts, cross_count
from cfvision.audit.flags import SMALL_CELL
from cfvision.audit.glossary import amount_text
from cfvision.audit.intervals import TAIL, metric, rate_bounds, rates
from cfvision.audit.predictions import Predictions
from cfvision.utils.vocabulary import MISSING

Result = Mapping[str, Any]


def worst_served(data: Predictions, intervals: bool) -> dict[str, Any]:
    """Each group's figures, and the group and the cell that fall furthest behind. Those two need intervals."""
    count, known = len(data.groups), data.group != MISSING
    paired = known & data.paired["cf"]
    right = data.design[known].counts((data.target == data.prediction)[known], data.group[known], count)
    flips, pairs = data.design[paired].counts(data.flipped["cf"][paired], data.group[paired], count)
    undecided = data.count(data.undecided["cf"]).any(axis=1)
    columns = {
        "group": data.groups,
        "n": data.sizes.sum(axis=1).tolist(),
        "accuracy": rates(*right, intervals),
        "pairs": data.count(paired).sum(axis=1).tolist(),
        "cd": rates(flips, np.where(undecided, 0, pairs), intervals),
    }
    by_group = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not intervals:
        return {"by_group": by_group, "worst_served": []}
    found = []
    weights = cross_count(data.group, data.target, count, len(data.classes), data.design.weight)
    if worst := _largest_shortfall((right[0][:, None], right[1][:, None]), weights.sum(axis=1, keepdims=True)):
        group, _, figures = worst
        found.append({"group": data.groups[group], "target": None, "n": by_group[group]["n"]} | figures)
    if worst := _largest_shortfall(data.correct_counts, weights):
        group, target, figures = worst
        cell = {"group": data.groups[group], "target": data.classes[target], "n": int(data.sizes[group, target])}
        found.append(cell | figures)
    return {"by_group": by_group, "worst_served": found}


def _largest_shortfall(counts: Counts, weights: np.ndarray) -> tuple[int, int, dict[str, Any]] | None:
    """The row, column and figures of the worst entry. Arrays are (groups, classes), and `weights` holds totals."""
    filled = weights > 0
    compared = filled & (filled.sum(axis=0) > 1)
    if not compared.any():
        return None
    hits, sizes = counts[0], np.where(filled, counts[1], 1)

    def of_others(values: np.ndarray) -> np.ndarray:
        return np.asarray((values.sum(axis=0) - values)[compared])

    others = (of_others(weights * hits / sizes) / of_others(weights)).clip(0, 1)
    others_size = of_others(weights) ** 2 / of_others(weights**2 / sizes)  # Kish's, or a plain sample's own size.
    accuracy, size, tail = (hits / sizes)[compared], sizes[compared], TAIL / compared.sum()
    low, high = rate_bounds(hits[compared], size, tail)
    others_low, others_high = rate_bounds(others * others_size, others_size, tail)
    shortfall = others - accuracy
    least = shortfall - np.hypot(others - others_low, high - accuracy)
    most = shortfall + np.hypot(others_high - others, accuracy - low)
    rank = np.where(np.minimum(size, others_size) >= SMALL_CELL, shortfall, least)
    worst = np.lexsort((rank, shortfall >= 0, least > 0))[-1]
    group, target = np.argwhere(compared)[worst]
    figures = {"accuracy": float(accuracy[worst]), "others": float(others[worst])}
    return group, target, figures | {"shortfall": metric(shortfall[worst], least[worst], most[worst])}


def verdict(result: Result) -> list[str]:
    """The answer in two or three sentences, for an audit whose groups and classes are named."""
    if result["regression"]:
        return _regression_verdict(result)
    sentences = []
    for worst in result["worst_served"]:
        scope, name = "Overall", worst["group"]
        if worst["target"] is not None:
            scope, name = "Within one class", f"{name} on {worst['target']}"
        rates = f"{worst['accuracy']:.1%} of {worst['n']:,} samples right against {worst['others']:.1%} in other groups"
        evidence = f"{name}, with {rates}: {_points(worst['shortfall'])}"
        if worst["shortfall"]["low"] > 0:
            sentences.append(f"{scope}, the worst served is {evidence}.")
        else:
            nearest = f"; the nearest is {evidence}" if worst["shortfall"]["value"] > 0 else ""
            sentences.append(f"{scope}, no group is clearly served worse than the rest{nearest}.")
    return sentences + edit_sentences(result)[:1]


def edit_sentences(result: Result) -> list[str]:
    """CD against the placebo, and then the further figures that stand beside it. There are none without a CD."""
    if result.get("cd", {}).get("value") is None:
        return []
    sentences = [f"Edits of {edited_attribute(result)} change {_share(result['cd'])}{_placebo(result)}."]
    for name, lead in ("blur_flip_rate", "The pairs' blur alone changes"), ("cd_screened", "Screened edits change"):
        if result.get(name, {}).get("value") is not None:
            sentences.append(f"{lead} {_share(result[name])}.")
    return sentences


def deo_sentence(result: Result) -> str:
    """Which two cells make the DEO, if it is defined and above 0."""
    if not (cells := result.get("deo_cells")) or not result["deo"]["value"]:
        return ""
    higher, lower = (f"{cell['rate']:.1%} of {cell['n']:,} in {cell['group']}" for cell in cells)
    text = f"Samples of {cells[0]['target']} are predicted as {cells[0]['prediction']} for {higher}, and {lower}."
    if min(cell["n"] for cell in cells) < SMALL_CELL:
        text += " So few samples can give a large gap by chance."
    return text


def edited_attribute(result: Result) -> str:
    """What the pairs change. It need not be what the audit groups by."""
    if attribute := result.get("pair_quality", {}).get("pairs", {}).get("attribute"):
        return str(attribute)
    columns = result["data"]["group_columns"] if "data" in result and not result["regrouped"] else []
    return str(columns[0]) if len(columns) == 1 else "the sensitive attribute"


def exceeds_placebo(result: Result) -> bool | None:
    """Whether CD is clearly above the placebo's rate on the same samples, or None if that was not measured."""
    low = result.get("cd_excess", {}).get("low")
    return None if low is None else bool(low > 0)


def _placebo(result: Result) -> str:
    """What a sentence on CD adds."""
    if (placebo := result["noop_flip_rate"]["value"]) is None:
        return "; no placebo was measured"
    if (exceeds := exceeds_placebo(result)) is None:
        return f", and a placebo edit {placebo:.1%}"
    more = "clearly more" if exceeds else "not clearly more"
    return f", which is {more} than a placebo edit's {placebo:.1%}: on the same samples, {_points(result['cd_excess'])}"


def _points(gap: Result) -> str:
    value, low, high = (f"{100 * gap[key]:z.1f}" for key in ("value", "low", "high"))
    return f"a gap of {value} points (95% interval {low} to {high})"


def _share(rate: Result) -> str:
    ends = "" if rate["low"] is None else f" ({100 * rate['low']:.1f} to {100 * rate['high']:.1f})"
    return f"{rate['value']:.1%}{ends} of the predictions"


def _regression_verdict(result: Result) -> list[str]:
    def amount(figure: Result) -> str:
        return f"{amount_text(figure['value'])} ({amount_text(figure['low'])} to {amount_text(figure['high'])})"

    sentences = []
    if len(groups := [cell for cell in result["cells"] if cell["mae"]["low"] is not None]) > 1:
        worst = max(groups, key=lambda cell: cell["mae"]["value" if cell["n"] >= SMALL_CELL else "low"])
        sentences.append(
            f"Errors are largest in {worst['group']}: their mean size is {amount(worst['mae'])} on {worst['n']:,} "
            f"samples, against {amount(result['mae'])} on all, with 95% intervals."
        )
    if result["cf_change"]["value"] is not None:
        text = f"Edits of {edited_attribute(result)} move a prediction by {amount(result['cf_change'])} on average"
        placebo = result["noop_change"]
        sentences.append(f"{text}." if placebo["value"] is None else f"{text}, and a placebo by {amount(placebo)}.")
    return sentences
