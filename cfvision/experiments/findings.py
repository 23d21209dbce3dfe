"""Which method is best, by how much and how surely, in words. It describes the test split, and selects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cfvision.audit.display import sentence
from cfvision.audit.flags import Record, data_flags, is_ranked, method_flags, setting_name, with_words
from cfvision.audit.glossary import direction, is_cd, label, scale
from cfvision.experiments.cells import best_rows, number_text, shown_columns
from cfvision.experiments.results import ROW, SETTING, Results

CAUTION = (
    "An interval over seeds covers the randomness of training on this test split. "
    "None allows for the number of methods compared."
)


@dataclass(frozen=True)
class Finding:
    """For one data set and backbone: a sentence on the winners, and the details behind it."""

    headline: str
    details: list[str]


def findings(results: Results) -> list[Finding]:
    """A finding for each data set and backbone that has a finished row."""
    names = shown_columns(results)
    settings = (rows.to_dict("records") for _, rows in results.table.groupby(SETTING, sort=False))
    return [_finding(results, rows, names) for rows in settings if any(row["seeds"] for row in rows)]


def _finding(results: Results, rows: Sequence[Record], names: Sequence[str]) -> Finding:
    baseline = [row for row in rows if row["method"] == results.spec.baseline]
    ranks = {name: ranked for name in names if (ranked := best_rows(rows, name))}
    wins: dict[str, list[str]] = {}
    details = []
    for name, (best, second, *rest) in ranks.items():
        value = number_text(best[name], name)
        equals = [row for row in (best, second, *rest) if number_text(row[name], name) == value]
        leads = [_lead(results, best, second, name)]
        leads += [_lead(results, best, row, name) for row in baseline if row in rest]
        verb = "tie" if len(equals) > 1 else "is best" if leads[0][1] else "leads, but not surely,"
        wins.setdefault(f"{_listed([_name(row) for row in equals])} {verb}", []).append(label(name))
        opening = f"{label(name)} ({direction(name)} is better): {_name(best)} has {value}{'%' * (scale(name) == 100)}."
        details.append(" ".join([opening, *(text for text, _ in leads)]))
    if unranked := [_name(row) for row in rows if not is_ranked(row)]:
        details.append(f"Not ranked: {_listed(unranked)}.")
    if any(map(is_cd, ranks)):
        details += map(sentence, results.pair_clauses[rows[0]["data"]])
    verdict = "; ".join(f"{who} on {_listed(metrics)}" for who, metrics in wins.items())
    setting = with_words(setting_name(rows[0]), data_flags(*rows))
    return Finding(f"{setting}: {verdict or 'there are no two methods to rank'}.", details)


def _lead(results: Results, best: Record, rival: Record, name: str) -> tuple[str, bool]:
    """A sentence on how far the best row is from another on the seeds that both have, and whether its lead is sure."""
    found = _figure(results.differences_from(rival["method"], [name]), best, name)
    if found is None:
        return f"It shares no finished seed with {_name(rival)}.", False
    sign = 1 if found["difference"] >= 0 else -1
    low, high = sorted([sign * found["low"], sign * found["high"]])
    side, unit = "higher" if sign > 0 else "lower", " points" * (scale(name) == 100)
    text = f"That is {number_text(abs(found['difference']), name)}{unit} {side} than {_name(rival)}"
    if found["seeds"] > 1:
        sure = bool(low > 0) and side == direction(name)
        interval = f"95% interval over {found['seeds']} seeds: {number_text(low, name)} to {number_text(high, name)}"
        return f"{text} ({interval}), which {'holds across seeds' if sure else 'may be chance'}.", sure
    ours, theirs = (_figure(results.all_intervals, row, name) for row in (best, rival))
    apart = ours and theirs and (ours["low"] > theirs["high"] or ours["high"] < theirs["low"])
    beyond = ", beyond the test split's sampling error; another seed may differ" if apart else ", which may be chance"
    return f"{text} on one seed{beyond}.", False


def _figure(frame: pd.DataFrame, row: Record, name: str) -> Record | None:
    own = frame[(frame[[*ROW, "metric"]] == [*(row[key] for key in ROW), name]).all(axis=1)]
    return own.to_dict("records")[0] if len(own) else None


def _name(row: Record) -> str:
    return with_words(row["method"], method_flags(row))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
