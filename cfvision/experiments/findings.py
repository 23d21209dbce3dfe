"""Which method is best, by how much and how surely, in words. It describes the test split, and selects nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cfvision.audit.display import sentence
from cfvision.audit.flags import Figures, flags_of, is_ranked, method_flags, setting_name, with_words
from cfvision.audit.glossary import direction, is_cd, label, meaning, scale
from cfvision.errors import some
from cfvision.experiments.cells import number_text, ties
from cfvision.experiments.notes import in_sentence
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
    names = results.columns
    settings = (rows.to_dict("records") for _, rows in results.table.groupby(SETTING, sort=False))
    return [_finding(results, rows, names) for rows in settings if any(row["seeds"] for row in rows)]


def _finding(results: Results, rows: Sequence[Figures], names: Sequence[str]) -> Finding:
    ranks = {name: ranked for name in names if (ranked := results.ranking(rows, name))}
    wins: dict[str, list[str]] = {}
    details = []
    for name, ranked in ranks.items():
        verdict, detail = _contest(results, ranked, name)
        wins.setdefault(verdict, []).append(in_sentence(label(name)))
        if absent := [_name(row) for row in rows if is_ranked(row) and pd.isna(row[name])]:
            detail += f" There is no such figure for {some(absent)}."
        details.append(detail)
    if unranked := [_name(row) for row in rows if not is_ranked(row)]:
        details.append(f"Not ranked: {_listed(unranked)}.")
    if any(map(is_cd, ranks)):
        details += map(sentence, results.pair_clauses[rows[0]["data"]])
    verdicts = "; ".join(f"{verdict} on {_listed(metrics)}" for verdict, metrics in wins.items())
    flags = [flag for flag in flags_of(*rows) if flag.of_data or flag.column == "unfinished"]  # Any row may yet win.
    setting = with_words(setting_name(rows[0]), flags)
    return Finding(f"{setting}: {verdicts or 'there are no two methods to rank'}.", details)


def _contest(results: Results, ranked: Sequence[Figures], name: str) -> tuple[str, str]:
    """A verdict on one figure, and the sentences behind it. A row is best only if its lead over every other holds."""
    best, value = ranked[0], number_text(ranked[0][name], name)
    leaders = [_name(row) for row in ranked if ties(row, best, name)]
    rivals, tie = [row for row in ranked if not ties(row, best, name)], len(leaders) > 1
    behind = results.differences_from(best["method"], [name])
    gaps = [next(iter(_rows_of(behind, rival).to_dict("records")), None) for rival in rivals]
    holds = [_holds(results, best, rival, gap) for rival, gap in zip(rivals, gaps, strict=True)]
    about = f"{label(name)} ({in_sentence(meaning(name))}; {direction(name)} is better)"
    unit = "%" if scale(name) == 100 else ""
    texts, doubts = [f"{about}: {_listed(leaders)} {'have' if tie else 'has'} {value}{unit}."], []
    for rival, gap, sure in zip(rivals, gaps, holds, strict=True):
        if rival is rivals[0] or rival["method"] == results.spec.baseline:
            texts.append(f"{_name(best) if tie else 'It'} {_lead(results, best, rival, gap, sure)}")
        elif best["seeds"] > 1 and not sure:
            doubts.append(_name(rival))
    if doubts:
        texts.append(f"Its lead over {some(doubts)} may be chance.")
    if tie:
        verb = "tie"
    elif all(holds):
        verb = "is best"
    elif best["seeds"] == 1 and all(_apart(results, best, rival, name) for rival in rivals):
        verb = "leads clearly, for this one seed,"
    else:
        verb = "leads, but not surely,"
    return f"{_listed(leaders)} {verb}", " ".join(texts)


def _holds(results: Results, best: Figures, rival: Figures, gap: Figures | None) -> bool:
    """Whether a lead holds across seeds. `gap` is the rival less the best, on the seeds that both have."""
    if gap is None or gap["seeds"] < 2:
        return False
    if not _varies(gap):
        return _apart(results, best, rival, gap["metric"])
    return bool(gap["high"] < 0 if direction(gap["metric"]) == "higher" else gap["low"] > 0)


def _varies(gap: Figures) -> bool:
    """Whether the seeds differ. Counts of samples can coincide, and an interval of no width would prove any lead."""
    return bool(gap["high"] - gap["low"] > 1e-9 * abs(gap["difference"]))


def _lead(results: Results, best: Figures, rival: Figures, gap: Figures | None, sure: bool) -> str:
    """How far the best row is from a rival, as a sentence without its subject."""
    if gap is None:
        return f"shares no finished seed with {_name(rival)}."
    name, seeds, sign = gap["metric"], gap["seeds"], 1 if gap["difference"] >= 0 else -1
    size = number_text(abs(gap["difference"]), name) + (" points" if scale(name) == 100 else "")
    text = f"is {size} {'lower' if sign > 0 else 'higher'} than {_name(rival)}"
    if _varies(gap):
        if seeds < max(best["seeds"], rival["seeds"]):
            text += " on the seeds that both have"
        ends = " to ".join(number_text(end, name) for end in sorted([sign * gap["low"], sign * gap["high"]]))
        verdict = "holds across seeds" if sure else "may be chance"
        return f"{text} (95% interval over {seeds} seeds: {ends}), which {verdict}."
    if seeds > 1:
        return f"{text} on each of {seeds} seeds, {'beyond sampling error' if sure else 'which may be chance'}."
    if _apart(results, best, rival, name):
        return f"{text} on one seed, beyond the test split's sampling error. Another seed may differ."
    return f"{text} on one seed, which may be chance."


def _apart(results: Results, best: Figures, rival: Figures, name: str) -> bool:
    """Whether the best row's whole interval is better than the rival's, on the first seed that both have."""
    shared = _rows_of(results.selected, best).merge(_rows_of(results.selected, rival)[["seed", "run"]], on="seed")
    if shared.empty:
        return False
    ours, theirs = (results.run_intervals(run).get(name, {}) for run in shared.loc[0, ["run_x", "run_y"]])
    lower, higher = (ours, theirs) if direction(name) == "lower" else (theirs, ours)
    top, bottom = lower.get("high"), higher.get("low")
    return top is not None and bottom is not None and top < bottom


def _rows_of(frame: pd.DataFrame, row: Figures) -> pd.DataFrame:
    return frame[(frame[ROW] == [row[key] for key in ROW]).all(axis=1)]


def _name(row: Figures) -> str:
    return with_words(row["method"], method_flags(row))


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
