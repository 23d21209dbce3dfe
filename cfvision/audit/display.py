"""An audit's result on the terminal."""

from collections.abc import Mapping
from typing import Any

from cfvision.errors import some
from cfvision.utils.terminal import print_table

Result = Mapping[str, Any]
MOST_ROWS = 60
SMALL_CELL = 30
# Shown as percentages.
RATES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "worst_group_accuracy": "Worst-group accuracy",
    "auc": "AUC",
    "average_precision": "Average precision",
    "deo": "DEO",
    "deo_mean": "DEO, mean over targets",
    "dp": "Demographic parity gap",
    "disparate_impact": "Disparate impact ratio",
    "separation": "Separation",
    "sufficiency": "Sufficiency",
    "cd": "CD",
    "noop_flip_rate": "CD of a no-change edit",
    "cd_balanced": "CD, cell-balanced",
    "rfp": "RFP",
    "cd_same_decision": "CD if decisions ignore the edit",
    "deferral_rate": "Deferral rate",
    "deferral_gap": "Gap in deferral rate",
    "deferral_flip_rate": "Edits that change who decides",
    "kept_accuracy": "Accuracy on the cases kept",
    "model_accuracy": "Model alone: accuracy",
    "model_deo": "Model alone: DEO",
    "model_cd": "Model alone: CD",
    "decision_maker_accuracy": "Decision-maker alone: accuracy",
    "decision_maker_deo": "Decision-maker alone: DEO",
    "decision_maker_cd": "Decision-maker alone: CD",
}
# Shown in their own units.
AMOUNTS = {
    "wasserstein": "Wasserstein cost",
    "score_gap": "Score gap (logits)",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "prediction_gap": "Gap in mean prediction",
    "worst_group_residual": "Worst group's mean residual",
    "cf_change": "Counterfactual change",
    "noop_change": "Change under a no-change edit",
    "g_change": "Change with the correlated attribute",
}
ALWAYS_SHOWN = ("deo", "dp", "separation", "sufficiency", "cd", "prediction_gap", "cf_change")


def print_audit(result: Result) -> None:
    """Print the metrics with their intervals, the cells, CD by direction, and any warnings."""
    title = f"{result['n']:,} samples, {result['pairs']:,} counterfactual pairs"
    if result.get("positive") is not None:
        title += f", positive class {result['positive']}"
    if "deferral" in result:
        title += "; the model and the decision-maker as one system"
    rows = [
        [label, *figure_text(result[name], percent=name in RATES)]
        for name, label in (RATES | AMOUNTS).items()
        if name in result and (result[name]["value"] is not None or name in ALWAYS_SHOWN)
    ]
    print_table(["Metric", "Value", "95% interval"], rows, title)
    if result["regression"]:
        _print_groups(result)
    else:
        _print_cells(result)
        _print_directions(result)
        _print_deferrals(result)
    if lines := [f"Warning: {text}" for text in warnings(result)] + [f"Note: {text}" for text in result["notes"]]:
        print("", *lines, sep="\n")


def warnings(result: Result) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if result["near_constant"]:
        found.append("The predictions are nearly constant, so small gaps are no evidence of a fair model.")
    if result["empty_cells"]:
        found.append(f"Empty cells are left out of every comparison: {some(map(_name, result['empty_cells']), 10)}.")
    if small := [f"{_name(cell)} ({cell['n']})" for cell in result["cells"] if 0 < cell["n"] < SMALL_CELL]:
        found.append(f"Cells of under {SMALL_CELL} samples inflate the gaps, so read the intervals: {some(small)}.")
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


def _print_groups(result: Result) -> None:
    header = ["Group", "Samples", "Mean prediction", "95% interval", "Mean residual", "95% interval"]
    rows = [
        [
            cell["group"],
            f"{cell['n']:,}",
            *figure_text(cell["mean_prediction"], False),
            *figure_text(cell["mean_residual"], False),
        ]
        for cell in result["cells"]
    ]
    print()
    print_table(header, rows, "Groups")


def figure_text(figure: Result, percent: bool = True) -> tuple[str, str]:
    """A value and its interval, as text."""
    if figure["value"] is None:
        return "undefined", ""
    value, low, high = (
        f"{100 * number:.1f}" if percent and number is not None else amount_text(number)
        for number in (figure["value"], figure["low"], figure["high"])
    )
    return value + "%" * percent, "" if low == high == "?" else f"{low} to {high}"


def amount_text(number: float | None, undefined: str = "?") -> str:
    """A number to four digits, or in full where it is large, as a salary is."""
    if number is None:
        return undefined
    return f"{number:,.0f}" if 999.95 <= abs(number) < 1e12 else f"{number:.4g}"


def _name(cell: Result) -> str:
    return f"group {cell['group']}" + (f" × target {cell['target']}" if "target" in cell else "")
