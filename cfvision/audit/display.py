"""Audits and comparisons as lines of text and tables, which the terminal and a notebook both show."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from textwrap import fill
from typing import NamedTuple

import pandas as pd

from cfvision.audit.flags import cell_warnings, quality_notes
from cfvision.audit.glossary import (
    ARROWS,
    BESIDE_CD,
    ENDS,
    METRICS,
    SUMS,
    amount_text,
    bound_split,
    direction,
    figure_text,
    label,
    meaning,
    named,
    scale,
    subject,
    with_interval,
)
from cfvision.audit.verdict import Result, deo_sentence, verdict
from cfvision.errors import some
from cfvision.utils.terminal import print_table

MOST_ROWS, MOST_SAMPLES = 60, 10
LINE = 120
SIDES = ("first", "second")
LEADING = (
    *("accuracy", "worst_group_accuracy", "mse", "mae"),
    *("cd", *BESIDE_CD, "cd_balanced", "cd_unseen", "cd_unseen_balanced"),
    *("cf_change", "group_only_change", "noop_change", "unseen_change"),
    *("deo", "prediction_gap", "deferral_rate"),
)
ALWAYS_SHOWN = ("deo", "dp", *SUMS, "cd", "prediction_gap", "cf_change")
BY_ATTRIBUTE = ("worst_group_accuracy", "deo", "dp", "prediction_gap", "worst_group_residual")
NO_PAIRS = "CD needs pairs: make them with `cfvision edit` and pass --pairs DIR, or add a column `cf_prediction`."
HEADINGS = {"n": "Samples", "attribute": "Grouped by"}


class TextTable(NamedTuple):
    """The arguments of `print_table`."""

    header: list[str]
    rows: list[list[str]]
    title: str = ""
    labels: int = 1


Block = list[str] | TextTable
"""Some paragraphs, or a table."""


def print_audit(result: Result, everything: bool = False) -> None:
    """Print the verdict, the leading metrics and any warnings. `everything` adds the rest, the groups and the cells."""
    result = named(result)
    _print_blocks([*summary(result), *(_details(result) if everything else ()), remarks(result)])


def print_comparison(result: Result) -> None:
    """Print the differences, the first samples that changed, and what qualifies either model's figures."""
    _print_blocks(comparison_blocks(result))


def _print_blocks(blocks: Iterable[Block]) -> None:
    for number, block in enumerate(filter(None, blocks)):
        if number:
            print()
        if isinstance(block, TextTable):
            print_table(*block)
        else:
            print(*block, sep="\n")


def as_html(blocks: Iterable[Block]) -> str:
    """The same for a notebook."""
    parts = []
    for block in blocks:
        if isinstance(block, TextTable):
            table = pd.DataFrame(block.rows, columns=block.header).to_html(index=False)
            parts.append(f"<p><b>{escape(block.title)}</b></p>{table}")
        else:
            parts += [f"<p>{escape(text)}</p>" for text in block]
    return "".join(parts)


def summary(result: Result) -> list[Block]:
    """The verdict, the leading metrics and the gaps of each attribute alone, for an audit whose groups are named."""
    target, columns = subject(result)
    split = f"Split: {result['data']['split']}. " if "data" in result else ""
    title = _sizes(result)
    if result.get("positive") is not None:
        title += f", positive class {result['positive']}"
    if "deferral" in result:
        title += "; the model and the decision-maker as one system"
    blocks: list[Block] = [
        [f"{split}Target: {target}. Group: {', '.join(columns)}."],
        [fill(text, LINE) for text in verdict(result)],
        metric_table(result, LEADING, title),
    ]
    if cells := deo_sentence(result):
        blocks.append([fill(f"Behind the DEO: {cells}", LINE)])
    if "by_attribute" in result:
        entries = [{**result, "attribute": " × ".join(columns)}, *result["by_attribute"]]
        entries = [entry | {"groups": len(entry["groups"])} for entry in entries]
        blocks.append(_records("", entries, "attribute", "groups", *(name for name in BY_ATTRIBUTE if name in result)))
    return blocks


def _details(result: Result) -> list[Block]:
    further = [name for name in METRICS if name not in LEADING]
    blocks: list[Block] = [metric_table(result, further, "Further metrics"), group_table(result)]
    if result["regression"]:
        return blocks
    cells, of_pairs = result["cells"], ("pairs", "cd") if result["pairs"] else ()
    if len(cells) > MOST_ROWS:
        cells = sorted((cell for cell in cells if cell["n"]), key=lambda cell: cell["accuracy"]["value"])
    blocks.append(_worst("Cells", cells, "group", "target", "n", "accuracy", *of_pairs))
    if any(edit["to"] for edit in result["cd_by_direction"]):
        edits = [edit | {"to": edit["to"] or "(not given)", "cd": edit} for edit in result["cd_by_direction"]]
        edits.sort(key=lambda edit: -(edit["value"] or 0))
        blocks.append(_worst("CD by direction of edit", edits, "from", "to", *of_pairs))
    if "deferral" in result:
        groups = [group | {"deferral_rate": group["rate"]} for group in result["deferral"]["groups"]]
        blocks.append(_records("Deferrals", groups, "group", "n", "deferred", "deferral_rate"))
    return blocks


def metric_table(result: Result, names: Sequence[str], title: str = "") -> TextTable:
    """Those of these metrics that are worth a row."""
    rows = [["Metric", "Value", "95% interval", "Meaning (↑ higher is better, ↓ lower)"]]
    for name in names:
        if name in result and (result[name]["value"] is not None or name in ALWAYS_SHOWN):
            value, interval = figure_text(result[name], percent=scale(name) == 100)
            rows.append([label(name) + ARROWS[direction(name)], value, interval, meaning(name)])
    _, first, second, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *rows = ([name, value.rjust(first), ends.rjust(second), text] for name, value, ends, text in rows)
    return TextTable(header, rows, title, labels=4)


def group_table(result: Result) -> TextTable:
    """A row for each group."""
    if result["regression"]:
        return _records("Groups", result["cells"], "group", "n", "mean_prediction", "mean_residual")
    return _records("Groups", result["by_group"], "group", "n", "accuracy", *(["cd"] if result["pairs"] else []))


def _records(title: str, records: Sequence[Result], *keys: str) -> TextTable:
    """A row for each record. Its names come first, and then its counts and its figures."""
    header, rows = [], [list[str]() for _ in records]
    for key in keys:
        header.append(label(key) if key in METRICS else HEADINGS.get(key, key.replace("_", " ").capitalize()))
        for row, value in zip(rows, (record[key] for record in records), strict=True):
            if isinstance(value, Mapping):
                row += figure_text(value, scale(key) == 100)
            else:
                row.append(value if isinstance(value, str) else f"{value:,}")
        if rows and len(rows[0]) > len(header):
            header.append("95% interval")
    return TextTable(header, rows, title)


def _worst(title: str, records: Sequence[Result], *keys: str) -> TextTable:
    if len(records) > MOST_ROWS:
        title += f": the worst {MOST_ROWS} of {len(records):,} (--json has all)"
    return _records(title, records[:MOST_ROWS], *keys)._replace(labels=2)


def _sizes(result: Result, pairs: str = "counterfactual pairs") -> str:
    people = f", {result['people']:,} people" if result.get("people") else ""
    weights = f", weighted by {result['weight']}" if result.get("weight") else ""
    return f"{result['n']:,} samples, {result['pairs']:,} {pairs}{people}{weights}"


def remarks(result: Result) -> list[str]:
    """An audit's warnings and notes, each marked as such."""
    return [f"Warning: {text}" for text in warnings(result)] + [f"Note: {text}" for text in notes(result)]


def notes(result: Result) -> list[str]:
    """What qualifies an audit's figures, short of a warning."""
    found = [*map(sentence, quality_notes(result)), *result["notes"]]
    if result.get("cd_group_only", {}).get("value") is not None:
        found.append("This model is given the group, so its predictions can change even where an edit changes nothing.")
    if unused := result.get("unused_columns"):
        found.append(
            f"Columns that are not used: {some(unused, 20)}. If one holds each row's person, weight or score, name it "
            "with --identity, --weight or --score."
        )
    return found if result["pairs"] else [*found, NO_PAIRS]


def warnings(result: Result) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if result["near_constant"]:
        found.append("The predictions are nearly constant, so small gaps are no evidence of a fair model.")
    if result.get("worse_than_chance"):
        found.append("The predictions are worse than chance, so small gaps are no evidence of a fair model.")
    found += map(sentence, cell_warnings(result))
    return found + (_deferral_warnings(result["deferral"]) if "deferral" in result else [])


def _deferral_warnings(deferral: Result) -> list[str]:
    spans = {name: f"{ends[0]:.1%} to {ends[1]:.1%}" for name, ends in deferral["ranges"].items() if ends}
    found = []
    if all(not entry["deferred"] for entry in deferral["groups"]):
        found.append("No case is deferred, so the system is the model alone.")
    elif all(entry["deferred"] == entry["n"] for entry in deferral["groups"]):
        found.append("Every case is deferred, so the system is the decision-maker alone.")
    if deferral["model_near_constant"]:
        found.append("The model alone is nearly constant, so its own small gaps are no evidence that it is fair.")
    if deferral["unanswered"]:
        found.append(
            f"{deferral['unanswered']:,} deferred cases have no decision, so their prediction stands in. Answered, "
            f"they could give an accuracy of {spans['accuracy']}"
            + (f" and a DEO of {spans['deo']}." if "deo" in spans else ".")
        )
    if deferral["undecided_pairs"]:
        found.append(
            f"The system's CD is undefined: {deferral['undecided_pairs']:,} pairs need a decision that nobody made. "
            f"It could be {spans['cd']}."
        )
    return found


def sentence(clause: str) -> str:
    """A clause by itself."""
    return f"{clause[0].upper()}{clause[1:]}."


def achieved_table(achieved: Mapping[str, Mapping[str, float | None]]) -> TextTable:
    """What a run's parts reported for each split. A bound stands only under the split where it is imposed."""
    splits = [split for split in ("train", "val", "test") if split in achieved]

    def text(name: str, split: str) -> str:
        value, low, high = (achieved[split].get(name + end) for end in ("", *ENDS))
        if value is None or (bound_split(name) in splits and bound_split(name) != split):
            return ""
        return with_interval({"value": value, "low": low, "high": high}, percent=False)

    names = [name for name in achieved.get("test", ()) if not name.endswith(ENDS)]
    rows = [[name, *(text(name, split) for split in splits)] for name in names]
    return TextTable(["bounds and achieved values", *splits], rows)


def print_achieved(achieved: Mapping[str, Mapping[str, float | None]]) -> None:
    """Print that table, and explain what is easily taken for a guarantee on test data."""
    if (table := achieved_table(achieved)).rows:
        print()
        print_table(*table)
    for name, *_ in table.rows:
        if bound_split(name) == "val" or ".expected_" in name:
            print(f"{name}: {meaning(name)}.")


def comparison_blocks(result: Result) -> list[Block]:
    """The differences, the first samples that changed, each side's placebo, and all warnings and notes."""
    sources = [f"{side.capitalize() + ':':8}{result[side]['source'] or 'a data frame'}" for side in SIDES]
    lines = [f"{side.capitalize()}: {text}" for side in SIDES for text in result[side]["edits"]]
    lines += [f"Note: {text}" for text in result["notes"]]
    for kind, word in ("warnings", "Warning"), ("notes", "Note"):
        for text in dict.fromkeys(text for side in SIDES for text in result[side][kind]):
            sides = [side for side in SIDES if text in result[side][kind]]
            lines.append(f"{word} ({sides[0] if len(sides) == 1 else 'both'}): {text}")
    return [sources, TextTable(*difference_table(result)), _changed(result), lines]


def difference_table(result: Result) -> tuple[list[str], list[list[str]], str]:
    """The header, rows and title of a comparison's metrics."""
    names = [name for name in METRICS if name in result and result[name]["value"] is not None]
    header = ["Metric", "First", "Second", "Difference", "95% interval", "The second is"]
    rows = [_difference_row(name, result[name]) for name in names]
    return header, rows, _sizes(result, "counterfactual pairs in both")


def _difference_row(name: str, figure: Result) -> list[str]:
    value, low, high = figure["value"], figure["low"], figure["high"]
    outcome = "not clearly different"
    if low is not None and high is not None and (low > 0 or high < 0):
        outcome = "higher" if low > 0 else "lower"
        if direction(name):
            outcome = "better" if outcome == direction(name) else "worse"
    if scale(name) == 100:
        texts = [f"{figure[side]:.1%}" for side in SIDES]
        texts += [f"{100 * value:+z.1f}", f"{100 * low:+z.1f} to {100 * high:+z.1f}"]
    else:
        texts = [*(amount_text(figure[key]) for key in (*SIDES, "value")), f"{amount_text(low)} to {amount_text(high)}"]
    return [label(name) + ARROWS[direction(name)], *texts, outcome]


def _changed(result: Result) -> Block:
    if not (changed := result["changed"]):
        return ["No sample's prediction changed."]
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(row["change"] for row in changed).most_common())
    rows = [["" if cell is None else str(cell) for cell in row.values()] for row in changed[:MOST_SAMPLES]]
    title = f"Samples that changed: {len(changed):,} ({kinds})"
    if len(changed) > MOST_SAMPLES:
        title += f". These are the first {MOST_SAMPLES}; --out FILE.csv writes them all."
    return TextTable(result["changed_columns"], rows, title, labels=len(rows[0]))
