"""The figures of a review, as plain data."""

from statistics import median
from typing import Any

import pandas as pd

from cfvision.audit.intervals import rate
from cfvision.review.agreement import estimate, fleiss_kappa, krippendorff_alpha, tally, with_the_rest
from cfvision.review.migrations import SUMMARY_FORMAT
from cfvision.review.reliability import answer_columns, reliability
from cfvision.review.snapshot import Snapshot
from cfvision.review.store import HUMAN, MODEL, Person

OUTCOMES = ("kept", "rejected", "pending")
VERDICT = "verdict"
NEAR_CHANCE = 0.1
"""A κ below this is flagged, as is one below half of the median of the round's other reviewers."""
ENOUGH_DISAGREEMENTS = 10
"""Nobody is flagged until chance alone would have them disagree on this many pairs that two others judged too.

Nor is anybody unless two others do better than chance: of two people who disagree, either may be right.
"""


def summarise(snapshot: Snapshot) -> dict[str, Any]:
    """Progress, keep rates, agreement and reliability. Rates are fractions, and an undefined one is None."""
    questionnaire, votes, table = snapshot.questionnaire, snapshot.votes, snapshot.pairs.table
    answers, first = _answers(snapshot), snapshot.round(1)
    given = first.loc[first[VERDICT] == "incorrect", "reason"].value_counts()
    reasons = given.groupby(questionnaire.filtering.listed_reason).sum().sort_values(ascending=False, kind="stable")
    cells = snapshot.outcomes.groupby([table["group"], table["target"]])
    return {
        "format": SUMMARY_FORMAT,
        **_counts(snapshot.outcomes),
        "random_sample": snapshot.random_sample,
        "title": questionnaire.title,
        "columns": {name: snapshot.pairs.info.get(name) or name for name in ("group", "target")},
        "rule": {"reviewers": questionnaire.filtering.reviewers, "keep": questionnaire.filtering.keep},
        "votes": {
            "human": int((votes["kind"] == HUMAN).sum()),
            "model_labelled": int((votes["kind"] == MODEL).sum()),
            "outdated": len(snapshot.outdated),
        },
        "rounds": [_progress(snapshot, number) for number in (1, 2) if number == 1 or questionnaire.reliability],
        "cells": [
            {"group": group or None, "target": target or None} | _counts(cell) for (group, target), cell in cells
        ],
        "reasons": {reason: int(count) for reason, count in reasons.items() if reason},
        "without_reason": int(reasons.get("", 0)),
        "agreement": [_agreement(answers, name) for name in (VERDICT, *(q.name for q in questionnaire.questions))],
        "reviewers": _reviewers(snapshot, answers),
        "reliability": reliability(snapshot),
    }


def _counts(outcomes: pd.Series) -> dict[str, Any]:
    """The keep rate is over decided pairs."""
    counts = {outcome: int((outcomes == outcome).sum()) for outcome in OUTCOMES}
    decided = counts["kept"] + counts["rejected"]
    return {"pairs": len(outcomes), **counts, "keep_rate": rate(counts["kept"], decided, True)}


def _progress(snapshot: Snapshot, number: int) -> dict[str, int]:
    panel, votes = snapshot.questionnaire.round(number).reviewers, snapshot.round(number)["id"].value_counts()
    pairs = len(snapshot.outcomes if number == 1 else snapshot.kept)
    progress = {"round": number, "panel": panel, "pairs": pairs, "complete": int((votes >= panel).sum())}
    return progress | {"votes": int(votes.clip(upper=panel).sum()), "needed": pairs * panel}


def _answers(snapshot: Snapshot) -> pd.DataFrame:
    """A row for each verdict, and for each answer about a kept edit."""
    first, second = snapshot.round(1, models=True), snapshot.round(2, models=True)
    columns = answer_columns(second, snapshot.questionnaire)
    parts = [first.assign(question=VERDICT, answer=first[VERDICT])]
    parts += [second.assign(question=q.name, answer=columns[q.name]) for q in snapshot.questionnaire.questions]
    return pd.concat(parts, ignore_index=True)[["id", "reviewer", "kind", "question", "answer"]]


def _agreement(answers: pd.DataFrame, question: str) -> dict[str, Any]:
    given = answers[(answers["question"] == question) & (answers["kind"] == HUMAN)]
    counts = tally(given["id"], given["answer"]).to_numpy(int)
    return {
        "round": 1 if question == VERDICT else 2,
        "question": question,
        "pairs": int((counts.sum(1) >= 2).sum()),
        "fleiss_kappa": estimate(fleiss_kappa, counts),
        "krippendorff_alpha": estimate(krippendorff_alpha, counts),
    }


def _reviewers(snapshot: Snapshot, answers: pd.DataFrame) -> list[dict[str, Any]]:
    """Each reviewer's agreement with the rest. `kappa` is 0 at the level of chance, and 1 at full agreement."""
    figures, cast = with_the_rest(answers).to_dict("index"), snapshot.votes["reviewer"].value_counts()
    rows: list[dict[str, Any]] = []
    for person in snapshot.people:
        if not person.round:
            continue
        row: dict[str, Any] = {"votes": int(cast.get(person.name, 0)), "compared": 0, "agreement": rate(0, 0, True)}
        chance = kappa = None
        if own := figures.get(person.name):
            size, chance = int(own["compared"]), own["chance"]
            row |= {"compared": size, "agreement": rate(own["agreement"] * size, size, True)}
            kappa = (own["agreement"] - chance) / (1 - chance) if chance < 1 else None
        rows.append(_about(person) | row | {"chance": chance, "kappa": kappa, "flag": None})
    judged = [row for row in rows if row["kind"] == HUMAN and row["kappa"] is not None]
    for row in judged:
        others = [other["kappa"] for other in judged if other is not row and other["round"] == row["round"]]
        has_majority = sum(kappa >= NEAR_CHANCE for kappa in others) >= 2
        if not has_majority or figures[row["name"]]["with_two"] * (1 - row["chance"]) < ENOUGH_DISAGREEMENTS:
            continue
        if row["kappa"] < NEAR_CHANCE:
            row["flag"] = "near chance" if row["kappa"] > -NEAR_CHANCE else "below chance"
        elif row["kappa"] < median(others) / 2:
            row["flag"] = "far below the others"
    return rows


def is_near_chance(row: dict[str, Any]) -> bool:
    """Whether a reviewer, on enough pairs, agrees with the rest no better than by chance."""
    if row["kappa"] is None:
        return False
    return bool(row["kappa"] < NEAR_CHANCE and row["compared"] * (1 - row["chance"]) >= ENOUGH_DISAGREEMENTS)


def _about(person: Person) -> dict[str, Any]:
    link = "none" if person.nonce is None else "active" if person.nonce else "revoked"
    about = {"name": person.name, "round": person.round, "kind": person.kind}
    return about | {"link": link, "discarded": bool(person.discarded)}
