"""A diagnosis on the terminal."""

from cfvision.audit.display import figure_text
from cfvision.audit.verdict import Result
from cfvision.errors import some
from cfvision.utils.terminal import print_table

MOST_ROWS = 15
BOUNDS = {
    "theorem": "Theorem 4.1: RFP, in the worst target",
    "with_skew": "Tightened: skew × RFP",
    "with_cd": "Without CD = 0: CD + skew × RFP",
}
VERDICTS = {True: "holds", False: "FAILS", None: "assumed"}


def print_diagnosis(result: Result) -> None:
    """Print the gaps, the ranking, the bounds with their conditions, and any remarks."""
    rows = [[name.upper(), *figure_text(result[name])] for name in ("cd", "deo", "rfp")]
    title = f"{result['target']} by {result['group']}, on the test split"
    print_table(["Metric", "Value", "95% interval"], rows, title)
    _print_ranking(result)
    if result["bound"]:
        _print_bound(result)
    else:
        print("\nRFP and Theorem 4.1's bound need images with G changed. Pass a folder of them as --pairs.")
    lines = [f"Note: {text}" for text in result["notes"]]
    for reason in dict.fromkeys(result["skipped"].values()):
        names = [name for name, why in result["skipped"].items() if why == reason]
        lines.append(f"Not ranked ({reason}): {some(names, 8)}.")
    lines += [f"Warning: {text}" for text in result["warnings"]]
    if lines:
        print("", *lines, sep="\n")


def _print_ranking(result: Result) -> None:
    entries = result["attributes"]
    if not entries:
        print("\nThe data set has no attribute to rank. Add label columns to it; the run need not be trained again.")
        return
    value, interval = figure_text(result["gap"])
    print(f"\nOn {result['scored_rows']:,} validation samples, the gap averaged over targets is {value} ({interval}).")
    rows = []
    for entry in entries[:MOST_ROWS]:
        rows.append([entry["attribute"], *figure_text(entry["score"]), *figure_text(entry["remaining"])])
    print_table(["Attribute", "Accounts for", "95% interval", "Gap within its values", "95% interval"], rows)
    rest = f" --json has all {len(entries):,}." if len(entries) > MOST_ROWS else ""
    print(f"The order is that of the lower ends, which small cells cannot inflate.{rest}")
    if result["suspect"]:
        print(f"First suspect: {result['suspect']}. It goes with the model's answers; only edits show what is used.")
    elif result["gap"]["low"]:
        print("No attribute clearly accounts for the gap. The model may read the group itself, or G may have no label.")
    else:
        print("These samples show no clear gap to account for.")


def _print_bound(result: Result) -> None:
    bound = result["bound"]
    rows = [["Measured DEO", *figure_text(result["deo"])]]
    rows += [[label, *figure_text(bound[name])] for name, label in BOUNDS.items()]
    print()
    title = f"DEO and its bounds, from {result['g_pairs']:,} pairs with {bound['attribute'] or 'G'} changed"
    print_table(["", "Value", "95% interval"], rows, title)
    print()
    print("Conditions:")
    for row in bound["conditions"]:
        print(f"  {VERDICTS[row['holds']]:<8}{row['condition']}: {row['evidence']}.")
    holds = {row["name"]: row["holds"] for row in bound["conditions"]}
    if holds["binary"] is False:
        print("G has more than two values, so none of these bounds applies.")
    elif not holds["zero_cd"]:
        state = "not known to be 0" if holds["zero_cd"] is None else "not 0"
        print(f"CD is {state}, so the first two bounds need not hold.")
    if any(bound[name]["value"] is None for name in BOUNDS):
        print(
            "Every bound needs G pairs of each target. The second also needs two-valued labels for G.\n"
            "The third needs exactly two groups, and both kinds of pair in every cell."
        )
    if (ceiling := bound["with_cd"]["high"]) is not None and (result["deo"]["low"] or 0) > ceiling:
        print("DEO exceeds even the last bound, so a condition fails: the group and this G do not explain the gap.")
