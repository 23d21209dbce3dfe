"""A review's figures as text, for the terminal, the organiser's page and the datasheet alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cfvision.audit.glossary import label_name
from cfvision.audit.statistics.intervals import Metric
from cfvision.review.status import OUTCOMES
from cfvision.review.store import MODEL

Summary = Mapping[str, Any]


class SummaryTable(NamedTuple):
    """Rows of text, whose first `labels` columns are words and the rest figures. `flagged` rows deserve a look."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    note: str = ""
    flagged: Sequence[int] = ()


def headline(summary: Summary) -> str:
    """The outcome so far, and any votes that do not count."""
    text = "{pairs:,} pairs: {kept:,} kept, {rejected:,} rejected, {pending:,} pending. ".format(**summary)
    if 0 < summary["pending"] < summary["pairs"]:
        sample = "are a random sample of their split" if summary["random_sample"] else "may not be a random sample"
        text += f"The pairs decided so far {sample}. "
    text += "A pair is kept with {keep} of {reviewers} votes.".format(**summary["rule"])
    text += " People have cast {human:,} votes on these images.".format(**summary["votes"])
    uncounted = {"model_labelled": "model-labelled votes", "outdated": "votes on replaced or missing images"}
    if parts := [f"{words} ({summary['votes'][key]:,})" for key, words in uncounted.items() if summary["votes"][key]]:
        text += f" Not counted: {', '.join(parts)}."
    return text


def tables(summary: Summary) -> list[SummaryTable]:
    """Every table that has something to show."""
    makers = _progress, _keep_rates, _reviewers, _reliability, _agreement, _reasons
    return [table for make in makers if (table := make(summary)).rows]


def _figure(figure: Metric, percent: bool = True) -> str:
    if figure["value"] is None:
        return "n/a"
    value, low, high = (f"{100 * x:.1f}" if percent else f"{x:.2f}" for x in figure.values() if x is not None)
    return f"{value}{'%' if percent else ''} [{low}, {high}]"


def _progress(summary: Summary) -> SummaryTable:
    rows = [
        [name, "{votes:,} of {needed:,}".format(**row), "{complete:,} of {pairs:,}".format(**row)]
        for name, row in zip(("1, filtering", "2, reliability"), summary["rounds"], strict=False)
    ]
    return SummaryTable("Progress", ["Round", "Votes", "Pairs with a whole panel"], rows)


def _keep_rates(summary: Summary) -> SummaryTable:
    cells = summary["cells"] if len(summary["cells"]) > 1 else []
    rows = []
    for cell in (*cells, {**summary, "group": "All", "target": ""}):
        names = [cell[key] and label_name(summary["columns"][key], cell[key]) for key in ("group", "target")]
        counts = [f"{cell[outcome]:,}" for outcome in OUTCOMES]
        rows.append([*(name or "" for name in names), *counts, _figure(cell["keep_rate"])])
    header = ["Group", "Target", "Kept", "Rejected", "Pending", "Keep rate [95%]"]
    return SummaryTable("Keep rates, among decided pairs", header, rows, 2)


def _reliability(summary: Summary) -> SummaryTable:
    figures, rows = summary["reliability"], []
    if figures and figures["pairs"]:
        for row in figures["attributes"]:
            name = f"{row['name']} {'changed' if row['changes'] else 'kept'}"
            rows.append([name, f"{row['pairs']:,}", _figure(row["rate"])])
        if len(rows) > 1:
            rows.append(["other attributes kept, mean", "", _figure(figures["others_kept"])])
    return SummaryTable("Reliability of kept pairs, by round 2's majority", ["Attribute", "Pairs", "Rate [95%]"], rows)


def _agreement(summary: Summary) -> SummaryTable:
    rows = [
        [str(row["round"]), row["question"], f"{row['pairs']:,}"]
        + [_figure(row[name], percent=False) for name in ("fleiss_kappa", "krippendorff_alpha")]
        for row in summary["agreement"]
        if row["pairs"]
    ]
    return SummaryTable(
        "Agreement", ["Round", "Question", "Pairs", "Fleiss' κ [95%]", "Krippendorff's α [95%]"], rows, 2
    )


def _reviewers(summary: Summary) -> SummaryTable:
    """Within each round, those who agree least come first."""
    people = sorted(summary["reviewers"], key=lambda row: (row["round"], row["kappa"] is None, row["kappa"]))
    rows = []
    for row in people:
        notes = {
            row["flag"]: row["flag"],
            MODEL: row["kind"] == MODEL,
            "link revoked": row["link"] == "revoked",
            "votes discarded": row["discarded"],
        }
        about = [row["name"], str(row["round"]), ", ".join(note for note, applies in notes.items() if applies)]
        chance = "n/a" if row["chance"] is None else f"{row['chance']:.1%}"
        kappa = "n/a" if row["kappa"] is None else f"{row['kappa']:z.2f}"
        rows.append([*about, f"{row['votes']:,}", kappa, _figure(row["agreement"]), chance])
    header = ["Reviewer", "Round", "Remarks", "Votes", "κ", "Agrees with the rest [95%]", "By chance"]
    note = "κ is 0 for answers that ignore the images, and 1 for full agreement with the other reviewers."
    return SummaryTable(
        "Reviewers", header, rows, 3, note, [number for number, row in enumerate(people) if row["flag"]]
    )


def _reasons(summary: Summary) -> SummaryTable:
    counts = [*summary["reasons"].items(), ("No reason given", summary["without_reason"])]
    rows = [[reason, f"{count:,}"] for reason, count in counts if count]
    if rows and summary["without_reason"] is not None:
        rows.append(["All incorrect votes", f"{sum(count for _, count in counts):,}"])
    note = "Other stands for reasons in a reviewer's own words." if "Other" in summary["reasons"] else ""
    return SummaryTable("Reasons for incorrect", ["Reason", "Votes"], rows, note=note)
