"""How good the edits behind a CD are: what a judge saw in them, and which were lost."""

from collections.abc import Mapping
from typing import Any

from cfvision.errors import some

# The keys of a run's `data` that describe pairs, and what their edits are called.
KINDS = {"pairs": "the edits behind CD", "unseen_pairs": "the unseen editor's edits"}
MOST_CELLS = 8


def has_lost_edits(result: Mapping[str, Any]) -> bool:
    """Whether some planned edits gave no pair."""
    return any(lost for pairs in result.get("pair_quality", {}).values() for lost, _ in pairs["lost"].values())


def quality_notes(result: Mapping[str, Any]) -> list[str]:
    """Clauses on each editor's screening and lost edits."""
    notes = []
    for kind, pairs in result.get("pair_quality", {}).items():
        edits = f"{KINDS[kind]} ({pairs['editor']})" if pairs["editor"] else KINDS[kind]
        screening = pairs["screening"] or {}
        person = (screening.get("same_person") or {}).get("value") is not None
        if screening:
            shares = [f"{_share(screening['changed'])} changed the group"]
            shares += [f"{_share(screening['same_person'])} kept the person"] if person else []
            shares[-1] += f" and {_share(screening['target_kept'])} kept the target"
            notes.append(f"of {edits}, {', '.join(shares)}, all model-labelled")
        else:
            notes.append(f"{edits} were not screened")
        if kept := pairs.get("kept"):
            cells = sorted(kept, key=lambda cell: kept[cell][0] / kept[cell][1])
            which = "changed the group and kept the person" if person else "changed the group"
            notes.append(f"the screened CD is on the scored pairs that {which}: {_by_cell(kept, cells)}")
        if lost := {cell: counts for cell, counts in pairs["lost"].items() if counts[0]}:
            total, planned = map(sum, zip(*pairs["lost"].values(), strict=True))
            cells = sorted(lost, key=lambda cell: -lost[cell][0] / lost[cell][1])
            notes.append(f"{total:,} of {planned:,} of {KINDS[kind]} were lost: {_by_cell(lost, cells)}")
    return notes


def _by_cell(counts: Mapping[str, list[int]], cells: list[str]) -> str:
    return some((f"{counts[cell][0]:,} of {counts[cell][1]:,} in {cell}" for cell in cells), MOST_CELLS)


def _share(figure: Mapping[str, float | None] | None) -> str:
    if not figure or figure["value"] is None:
        return "an unknown share"
    low, high = figure["low"], figure["high"]
    return f"{figure['value']:.1%}" + ("" if low is None or high is None else f" ({100 * low:.1f} to {100 * high:.1f})")
