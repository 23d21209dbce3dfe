"""Audits and comparisons as text, for the terminal, a notebook and the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import fill

from cfvision.audit.flags import cell_warnings, quality_notes
from cfvision.audit.glossary import (
    AMOUNTS,
    ARROWS,
    BESIDE_CD,
    ENDS,
    RATES,
    SUMS,
    amount_text,
    bound_split,
    direction,
    label,
    meaning,
    named,
    scale,
    subject,
)
from cfvision.audit.verdict import Result, deo_sentence, verdict
from cfvision.errors import some
from cfvision.utils.terminal import print_table

TitledRows = tuple[list[str], list[list[str]], str]
"""A table's header, rows and title."""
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


def print_audit(result: Result, everything: bool = False) -> None:
    """Print the verdict, the leading metrics and any warnings. `everything` adds the rest, the groups and the cells."""
    target, columns = subject(result)
    split = f"Split: {result['data']['split']}. " if "data" in result else ""
    print(f"{split}Target: {target}. Group: {', '.join(columns)}.")
    result = named(result)
    print("", *(fill(text, LINE) for text in verdict(result)), "", sep="\n")
    _print_metrics(*metric_table(result, LEADING))
    if cells := deo_sentence(result):
        print(fill(f"Behind the DEO: {cells}", LINE))
    _print_attributes(result)
    if everything:
        print()
        further = [name for name in RATES | AMOUNTS if name not in LEADING]
        _print_metrics(*metric_table(result, further)[:2], "Further metrics")
        print()
        print_table(*group_table(result))
        if not result["regression"]:
            _print_cells(result)
            _print_directions(result)
            _print_deferrals(result)
    if lines := remarks(result):
        print("", *lines, sep="\n")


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


def metric_table(result: Result, names: Sequence[str]) -> TitledRows:
    """Those of these metrics that are worth a row."""
    title = f"{result['n']:,} samples, {result['pairs']:,} counterfactual pairs"
    if result.get("positive") is not None:
        title += f", positive class {result['positive']}"
    title += _sampling_text(result)
    if "deferral" in result:
        title += "; the model and the decision-maker as one system"
    rows = []
    for name in names:
        if name in result and (result[name]["value"] is not None or name in ALWAYS_SHOWN):
            value, interval = figure_text(result[name], percent=scale(name) == 100)
            rows.append([label(name) + ARROWS[direction(name)], value, interval, meaning(name)])
    return ["Metric", "Value", "95% interval", "Meaning (↑ higher is better, ↓ lower)"], rows, title


def group_table(result: Result) -> TitledRows:
    """A row for each group."""
    if result["regression"]:
        groups, titles = result["cells"], {"mean_prediction": "Mean prediction", "mean_residual": "Mean residual"}
    else:
        groups, titles = result["by_group"], {"accuracy": "Accuracy"} | ({"cd": "CD"} if result["pairs"] else {})
    header, rows = ["Group", "Samples"], [[group["group"], f"{group['n']:,}"] for group in groups]
    for name, title in titles.items():
        header += [title, "95% interval"]
        for row, group in zip(rows, groups, strict=True):
            row += figure_text(group[name], percent=not result["regression"])
    return header, rows, "Groups"


def print_achieved(achieved: Mapping[str, Mapping[str, float | None]]) -> None:
    """Print what a run's parts reported for each split. A bound stands only under the split where it is imposed."""
    splits = [split for split in ("train", "val", "test") if split in achieved]

    def text(name: str, split: str) -> str:
        if bound_split(name) in splits and bound_split(name) != split:
            return ""
        value, low, high = (achieved[split].get(name + end) for end in ("", *ENDS))
        if value is None and ".expected_" in name:
            return ""
        return amount_text(value, "n/a") + ("" if low is None else f" ({amount_text(low)} to {amount_text(high)})")

    if names := [name for name in achieved.get("test", ()) if not name.endswith(ENDS)]:
        print()
        print_table(["bounds and achieved values", *splits], [[n, *(text(n, s) for s in splits)] for n in names])
    for name in names:
        if bound_split(name) == "val" or ".expected_" in name:
            print(f"{name}: {meaning(name)}.")


def warnings(result: Result) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if result["near_constant"]:
        found.append("The predictions are nearly constant, so small gaps are no evidence of a fair model.")
    if result.get("worse_than_chance"):
        found.append("The predictions are worse than chance, so small gaps are no evidence of a fair model.")
    found += map(sentence, cell_warnings(result))
    return found + (_deferral_warnings(result["deferral"]) if "deferral" in result else [])


def _sampling_text(result: Result) -> str:
    """What a title adds on repeated people and on weights."""
    people = f", {result['people']:,} people" if result.get("people") else ""
    return people + (f", weighted by {result['weight']}" if result.get("weight") else "")


def sentence(clause: str) -> str:
    """A clause by itself."""
    return f"{clause[0].upper()}{clause[1:]}."


def _print_metrics(header: list[str], rows: list[list[str]], title: str) -> None:
    first, second, third, _ = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    print(title)
    for name, value, interval, text in (header, *rows):
        print(f"{name:{first}}  {value:>{second}}  {interval:>{third}}  {text}")


def _print_attributes(result: Result) -> None:
    """The gaps of the intersections, and of each attribute alone."""
    if "by_attribute" not in result:
        return
    names = [name for name in BY_ATTRIBUTE if name in result]
    entries = [{**result, "attribute": " × ".join(subject(result)[1])}, *result["by_attribute"]]
    rows = [
        [entry["attribute"], len(entry["groups"])]
        + [text for name in names for text in figure_text(entry[name], scale(name) == 100)]
        for entry in entries
    ]
    print()
    print_table(["Grouped by", "Groups", *(text for name in names for text in (label(name), "95% interval"))], rows)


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


def _print_cells(result: Result) -> None:
    cells = result["cells"]
    if len(cells) > MOST_ROWS:
        cells = sorted((cell for cell in cells if cell["n"]), key=lambda cell: cell["accuracy"]["value"])
    header = ["Group", "Target", "Samples", "Accuracy", "95% interval"]
    rows = [[cell["group"], cell["target"], f"{cell['n']:,}", *figure_text(cell["accuracy"])] for cell in cells]
    if result["pairs"]:
        header += ["Pairs", "CD", "95% interval"]
        rows = [[*row, f"{cell['pairs']:,}", *figure_text(cell["cd"])] for row, cell in zip(rows, cells, strict=True)]
    _print_worst(header, rows, "Cells")


def _print_directions(result: Result) -> None:
    edits = result["cd_by_direction"]
    if len(edits) > MOST_ROWS:
        edits = sorted(edits, key=lambda edit: -(edit["value"] or 0))
    rows = [[edit["from"], edit["to"] or "(not given)", f"{edit['pairs']:,}", *figure_text(edit)] for edit in edits]
    if rows:
        _print_worst(["From", "To", "Pairs", "CD", "95% interval"], rows, "CD by direction of edit")


def _print_deferrals(result: Result) -> None:
    if "deferral" in result:
        rows = [
            [entry["group"], f"{entry['n']:,}", f"{entry['deferred']:,}", *figure_text(entry["rate"])]
            for entry in result["deferral"]["groups"]
        ]
        print()
        print_table(["Group", "Samples", "Deferred", "Rate", "95% interval"], rows, "Deferrals")


def _print_worst(header: list[str], rows: list[list[str]], title: str) -> None:
    if len(rows) > MOST_ROWS:
        title += f": the worst {MOST_ROWS} of {len(rows):,} (--json has all)"
    print()
    print_table(header, rows[:MOST_ROWS], title, labels=2)


def figure_text(figure: Result, percent: bool = True) -> tuple[str, str]:
    """A value and its interval, as text."""
    if figure["value"] is None:
        return "undefined", ""
    value, low, high = (
        f"{100 * number:z.1f}" if percent and number is not None else amount_text(number)
        for number in (figure["value"], figure["low"], figure["high"])
    )
    interval = "" if low == high == "?" else f"{low} to {high}"
    return f"{value}%" if percent else value, interval


def print_comparison(result: Result) -> None:
    """Print the differences, the first samples that changed, and what qualifies either model's figures."""
    for side in SIDES:
        print(f"{side.capitalize() + ':':8}{result[side]['source'] or 'a data frame'}")
    print_table(*difference_table(result))
    _print_changed(result)
    if lines := comparison_remarks(result):
        print("", *lines, sep="\n")


def difference_table(result: Result) -> TitledRows:
    """A comparison's metrics."""
    title = f"{result['n']:,} samples, {result['pairs']:,} counterfactual pairs in both{_sampling_text(result)}"
    names = [name for name in RATES | AMOUNTS if name in result and result[name]["value"] is not None]
    header = ["Metric", "First", "Second", "Difference", "95% interval", "The second is"]
    return header, [_difference_row(name, result[name]) for name in names], title


def comparison_remarks(result: Result) -> list[str]:
    """What each side's edits do beside a placebo, and the warnings and notes of the comparison and of each side."""
    lines = [f"{side.capitalize()}: {text}" for side in SIDES for text in result[side]["edits"]]
    lines += [f"Note: {text}" for text in result["notes"]]
    for kind, word in ("warnings", "Warning"), ("notes", "Note"):
        for text in dict.fromkeys(text for side in SIDES for text in result[side][kind]):
            sides = [side for side in SIDES if text in result[side][kind]]
            lines.append(f"{word} ({sides[0] if len(sides) == 1 else 'both'}): {text}")
    return lines


def _difference_row(name: str, figure: Result) -> list[str]:
    value, low, high = figure["value"], figure["low"], figure["high"]
    outcome = "not clearly different"
    if low is not None and high is not None and (low > 0 or high < 0):
        outcome = "higher" if low > 0 else "lower"
        if direction(name):
            outcome = "better" if outcome == direction(name) else "worse"
    if scale(name) == 100:
        texts = [f"{figure[side]:.1%}" for side in SIDES]
        texts += [f"{100 * value:+.1f}", f"{100 * low:+.1f} to {100 * high:+.1f}"]
    else:
        texts = [*(amount_text(figure[key]) for key in (*SIDES, "value")), f"{amount_text(low)} to {amount_text(high)}"]
    return [label(name) + ARROWS[direction(name)], *texts, outcome]


def _print_changed(result: Result) -> None:
    changed = result["changed"]
    if not changed:
        print("\nNo sample's prediction changed.")
        return
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(row["change"] for row in changed).most_common())
    rows = [["" if cell is None else cell for cell in row.values()] for row in changed[:MOST_SAMPLES]]
    title = f"Samples that changed: {len(changed):,} ({kinds})"
    print()
    print_table(result["changed_columns"], rows, title, labels=len(rows[0]))
    if len(changed) > MOST_SAMPLES:
        print(f"These are the first {MOST_SAMPLES}. --out FILE.csv writes them all.")
