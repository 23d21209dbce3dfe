"""Which method is best, by how much and how surely, in words. It describes the test split, and selects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cfvision.audit.display import sentence
from cfvision.audit.flags import Record, data_flags, is_ranked, method_flags, setting_name, with_words
from cfvision.audit.glossary import direction, is_cd, label, meaning, scale
from cfvision.errors import some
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
    ranks = {name: ranked for name in names if (ranked := best_rows(rows, name))}
    wins: dict[str, list[str]] = {}
    details = []
    for name, ranked in ranks.items():
        verdict, detail = _contest(results, ranked, name)
        wins.setdefault(verdict, []).append(_in_sentence(label(name)))
        details.append(detail)
    if unranked := [_name(row) for row in rows if not is_ranked(row)]:
        details.append(f"Not ranked: {_listed(unranked)}.")
    if any(map(is_cd, ranks)):
        details += map(sentence, results.pair_clauses[rows[0]["data"]])
    verdicts = "; ".join(f"{verdict} on {_listed(metrics)}" for verdict, metrics in wins.items())
    setting = with_words(setting_name(rows[0]), data_flags(*rows))
    return Finding(f"{setting}: {verdicts or 'there are no two methods to rank'}.", details)


def _contest(results: Results, ranked: Sequence[Record], name: str) -> tuple[str, str]:
    """A verdict on one figure, and the sentences behind it. A row is best only if its lead over every other holds."""
    best, *rivals = ranked
    value, behind = number_text(best[name], name), results.differences_from(best["method"], [name])
    gaps = [_figure(behind, rival, name) for rival in rivals]
    holds = [bool(gap and (gap["high"] < 0 if direction(name) == "higher" else gap["low"] > 0)) for gap in gaps]
    about = f"{label(name)} ({_in_sentence(meaning(name))}; {direction(name)} is better)"
    texts, doubts = [f"{about}: {_name(best)} has {value}{'%' * (scale(name) == 100)}."], []
    for rival, gap, sure in zip(rivals, gaps, holds, strict=True):
        if rival is rivals[0] or rival["method"] == results.spec.baseline:
            texts.append(_lead(results, best, rival, gap, sure))
        elif holds[0] and not sure:
            doubts.append(_name(rival))
    if doubts:
        texts.append(f"Its lead over {some(doubts)} may be chance.")
    equals = [_name(row) for row in ranked if number_text(row[name], name) == value]
    if len(equals) > 1:
        verb = "tie"
    elif all(holds):
        verb = "is best"
    elif best["seeds"] == 1 and all(_apart(results, best, rival, name) for rival in rivals):
        verb = "leads clearly, for this one seed,"
    else:
        verb = "leads, but not surely,"
    return f"{_listed(equals)} {verb}", " ".join(texts)


def _lead(results: Results, best: Record, rival: Record, gap: Record | None, sure: bool) -> str:
    """How far the best row is from a rival. `gap` is the rival less the best, on the seeds that both have."""
    if gap is None:
        return f"It shares no finished seed with {_name(rival)}."
    name, sign = gap["metric"], 1 if gap["difference"] >= 0 else -1
    size = number_text(abs(gap["difference"]), name) + " points" * (scale(name) == 100)
    text = f"That is {size} {'lower' if sign > 0 else 'higher'} than {_name(rival)}"
    if gap["seeds"] > 1:
        ends = " to ".join(number_text(end, name) for end in sorted([sign * gap["low"], sign * gap["high"]]))
        verdict = "holds across seeds" if sure else "may be chance"
        return f"{text} (95% interval over {gap['seeds']} seeds: {ends}), which {verdict}."
    if _apart(results, best, rival, name):
        return f"{text} on one seed, beyond the test split's sampling error. Another seed may differ."
    return f"{text} on one seed, which may be chance."


def _apart(results: Results, best: Record, rival: Record, name: str) -> bool:
    """Whether the whole interval of the best row's first seed is better than the rival's."""
    ours, theirs = (_figure(results.all_intervals, row, name) for row in (best, rival))
    lower, higher = (ours, theirs) if direction(name) == "lower" else (theirs, ours)
    return bool(lower and higher and lower["high"] < higher["low"])


def _in_sentence(text: str) -> str:
    return text[0].lower() + text[1:] if text[1].islower() else text


def _figure(frame: pd.DataFrame, row: Record, name: str) -> Record | None:
    own = frame[(frame[[*ROW, "metric"]] == [*(row[key] for key in ROW), name]).all(axis=1)]
    return own.to_dict("records")[0] if len(own) else None


def _name(row: Record) -> str:
    return with_words(row["method"], method_flags(row))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
