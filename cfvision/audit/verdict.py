"""An audit's answer in sentences: who is served worst, and whether edits change more than a placebo does."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from cfvision.audit.flags import SMALL_CELL
from cfvision.audit.glossary import figure_text, with_interval

Result = Mapping[str, Any]


def verdict(result: Result) -> list[str]:
    """The answer in two or three sentences, for an audit whose groups and classes are named."""
    if result["regression"]:
        return _regression_verdict(result)
    clear, unclear = [], []
    for place, worst in enumerate(result["worst_served"]):
        scope = "Over all classes" if worst["target"] is None else "Within one class"
        for part in result.get("by_attribute", ()):  # Larger groups can show what their intersections cannot.
            if not _is_clear(worst) and part["worst_served"][place:] and _is_clear(part["worst_served"][place]):
                scope, worst = f"{scope}, by {part['attribute']} alone", part["worst_served"][place]
        if _is_clear(worst):
            clear.append(f"{scope}, the worst served is {_evidence(worst)}.")
        else:
            unclear.append(f"{scope}, no group is clearly served worse than the rest.")
    if unclear and not clear and (worst := result["worst_served"][0])["shortfall"]["value"] > 0:
        unclear[0] += f" The closest case is {_evidence(worst)}."
    return clear + unclear + edit_sentences(result)[:1]


def _is_clear(worst: Result) -> bool:
    return bool(worst["shortfall"]["low"] > 0)


def _evidence(worst: Result) -> str:
    name = worst["group"] if worst["target"] is None else f"{worst['group']} on {worst['target']}"
    rates = f"{worst['accuracy']:.1%} of {worst['n']:,} samples right against {worst['others']:.1%} in other groups"
    return f"{name}, with {rates}: {_points(worst['shortfall'])}"


def edit_sentences(result: Result) -> list[str]:
    """CD against the placebo, and then the further figures that stand beside it. There are none without a CD."""
    if result.get("cd", {}).get("value") is None:
        return []
    cd = with_interval(result["cd"])
    sentences = [f"Edits of {edited_attribute(result)} change {cd} of the predictions{_placebo(result)}."]
    for name, lead in ("blur_flip_rate", "The pairs' blur alone changes"), ("cd_screened", "Screened edits change"):
        if result.get(name, {}).get("value") is not None:
            sentences.append(f"{lead} {with_interval(result[name])} of the predictions.")
    return sentences


def deo_sentence(result: Result) -> str:
    """Which two cells make the DEO, if it is defined and above 0."""
    if not (cells := result.get("deo_cells")) or not result["deo"]["value"]:
        return ""
    higher, lower = (f"{cell['rate']:.1%} of {cell['n']:,} in {cell['group']}" for cell in cells)
    text = f"Where the truth is {cells[0]['target']}, it predicts {cells[0]['prediction']} for {higher}, but {lower}."
    if min(cell["n"] for cell in cells) < SMALL_CELL:
        text += " So few samples can give a large gap by chance."
    return text


def edited_attribute(result: Result) -> str:
    """What the pairs change. It need not be what the audit groups by."""
    if attribute := result.get("pair_quality", {}).get("pairs", {}).get("attribute"):
        return str(attribute)
    columns = result["data"]["group_columns"] if "data" in result and not result["regrouped"] else []
    return str(columns[0]) if len(columns) == 1 else "the sensitive attribute"


def _placebo(result: Result) -> str:
    """What a sentence on CD adds. Either edit may have samples that the other lacks, which the gap leaves out."""
    if (placebo := result["noop_flip_rate"]["value"]) is None:
        return "; no placebo was measured"
    text, excess = f", and a placebo edit {placebo:.1%}", result["cd_excess"]
    if excess["low"] is None:
        return text
    more = "clearly more" if excess["low"] > 0 else "not clearly more"
    return f"{text}. On the samples that have both, CD is {more} than the placebo's rate: {_points(excess)}"


def _points(gap: Result) -> str:
    value, interval = figure_text(gap)
    return f"a gap of {value.removesuffix('%')} points (95% interval {interval})"


def _regression_verdict(result: Result) -> list[str]:
    sentences, amount = [], partial(with_interval, percent=False)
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
