"""The figures of a review, as plain data: progress, keep rates, agreement and reliability."""

import json
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from cfvision.audit.statistics.intervals import TAIL, Metric, metric, rate
from cfvision.review.migrations import SUMMARY_FORMAT
from cfvision.review.questionnaire import ORIGINAL, Question, Questionnaire
from cfvision.review.store import HUMAN, MODEL, Person, Snapshot

OUTCOMES = ("kept", "rejected", "pending")
VERDICT = "verdict"
NEAR_CHANCE = 0.1
"""A κ below this is flagged, as is one below half of the median of the round's other reviewers."""
ENOUGH_DISAGREEMENTS = 10
"""Nobody is flagged until chance alone would have them disagree on this many pairs that two others judged too.

Nor is anybody unless two others do better than chance: of two people who disagree, either may be right.
"""
DRAWS = 2000
PRIOR = 0.5
"""The weight of each imagined item in an interval: one that splits its panel, and one unanimous for each answer."""

Coefficient = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
        if compared := figures.get(person.name):
            size, chance = int(compared["compared"]), compared["chance"]
            row |= {"compared": size, "agreement": rate(compared["agreement"] * size, size, True)}
            kappa = (compared["agreement"] - chance) / (1 - chance) if chance < 1 else None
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


def fleiss_kappa(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fleiss' κ. Where items differ in their number of votes, each item weighs the same.

    `counts` has a row for each item and a column for each answer, and holds how many reviewers gave it. `weights` says
    how often each row occurs, and may hold several sets of weights along its first axis.
    """
    total = weights.sum(-1, keepdims=True)
    observed = (weights / total) @ _agreeing(counts)
    expected = (((weights / total) @ (counts / counts.sum(1, keepdims=True))) ** 2).sum(-1)
    return np.asarray((observed - expected) / (1 - expected))


def krippendorff_alpha(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Krippendorff's α, in which each vote weighs the same."""
    totals = weights @ counts
    votes = totals.sum(-1)
    observed = weights @ (counts.sum(1) * (1 - _agreeing(counts)))
    return np.asarray(1 - (votes - 1) * observed / (votes**2 - (totals**2).sum(-1)))


def _agreeing(counts: np.ndarray) -> np.ndarray:
    """For each item, the share of its pairs of votes that agree."""
    votes = counts.sum(1)
    return np.asarray((counts * (counts - 1)).sum(1) / (votes * (votes - 1)))


def estimate(coefficient: Coefficient, counts: np.ndarray) -> Metric:
    """A coefficient over the items with two votes or more. It is undefined if all votes are the same answer.

    The interval is a Bayesian bootstrap over items. The imagined items keep it from closing up on a few unanimous ones.
    """
    counts = counts[counts.sum(1) >= 2]
    counts = counts[:, counts.any(0)]
    if counts.shape[1] < 2:
        return metric()
    rows, weights = np.unique(counts, axis=0, return_counts=True)
    value = float(coefficient(rows, weights))
    panel, answers = int(np.median(counts.sum(1))), counts.shape[1]
    split = np.bincount(np.arange(panel) % answers, minlength=answers)
    rows = np.vstack([rows, split, panel * np.eye(answers)])
    shares = np.random.default_rng(0).dirichlet(np.append(weights, [PRIOR] * (answers + 1)), DRAWS)
    low, high = np.quantile(coefficient(rows, shares * len(counts)), [TAIL, 1 - TAIL])
    return metric(value, min(low, value), max(high, value))


def tally(items: pd.Series, answers: pd.Series) -> pd.DataFrame:
    """The counts of these votes. A missing answer is no vote."""
    return answers.groupby([items, answers]).size().unstack(fill_value=0)


def with_the_rest(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare each reviewer with the other people who judged the same pairs.

    Args:
        answers: A row for each answer, with `id`, `question`, `answer`, `reviewer` and `kind`. A model is compared with
            the people, and nobody with a model.

    Returns:
        By reviewer: `compared`, the number of such pairs, and `with_two`, of those with two others or more;
        `agreement`, the mean share of the others who gave the same answer; and `chance`, what that would be on average
        with the reviewer's own answers shuffled among the pairs.
    """
    over_questions = {"compared": "max", "with_two": "max", "agreement": "mean", "chance": "mean"}
    parts = [pd.DataFrame({name: [] for name in over_questions})]
    for _, given in answers.dropna().groupby("question"):
        chosen = pd.get_dummies(given["answer"], dtype=float)
        counted = chosen.mul(given["kind"] == HUMAN, axis=0)
        others = counted.groupby(given["id"]).transform("sum") - counted
        shares = others.div(others.sum(axis=1), axis=0).dropna()
        chosen, reviewer = chosen.loc[shares.index], given["reviewer"][shares.index]
        agreement = (chosen * shares).sum(axis=1).groupby(reviewer)
        chance = (chosen.groupby(reviewer).mean() * shares.groupby(reviewer).mean()).sum(axis=1)
        with_two = (others.loc[shares.index].sum(axis=1) >= 2).groupby(reviewer).sum()
        figures = {"compared": agreement.size(), "with_two": with_two, "agreement": agreement.mean(), "chance": chance}
        parts.append(pd.DataFrame(figures))
    return pd.concat(parts).groupby(level=0).agg(over_questions)


def answer_columns(votes: pd.DataFrame, questionnaire: Questionnaire) -> pd.DataFrame:
    """Round 2's answers, with a column for each question about the edit and then about the original."""
    names = [prefix + question.name for prefix in ("", ORIGINAL) for question in questionnaire.questions]
    answers = {text: json.loads(text or "{}") for text in votes["answers"].unique()}
    columns = {name: votes["answers"].map({text: row.get(name) for text, row in answers.items()}) for name in names}
    return pd.DataFrame(columns, index=votes.index, dtype=object)


def reliability(snapshot: Snapshot) -> dict[str, Any] | None:
    """The figures of Jung et al. (2024, Table 1), or None without a round 2.

    Only pairs with a whole panel count: the first to reach a majority would be the easy ones. `others_kept` is the mean
    of its attributes' rates. Their errors may all fall on the same pairs, so its interval counts pairs, not answers.
    """
    questionnaire = snapshot.questionnaire
    if questionnaire.reliability is None:
        return None
    votes = snapshot.round(2)
    votes = votes[votes.groupby("id")["id"].transform("size") >= questionnaire.reliability.reviewers]
    answers = answer_columns(votes, questionnaire)
    attributes = [_attribute(snapshot, question, votes["id"], answers) for question in questionnaire.questions]
    others = [row for row in attributes if not row["changes"]]
    size = min((row["pairs"] for row in others), default=0)
    return {
        "pairs": int(votes["id"].nunique()),
        "changed": next(row["rate"] for row in attributes if row["changes"]),
        "others_kept": rate(np.mean([row["rate"]["value"] for row in others]) * size, size, True) if size else metric(),
        "attributes": attributes,
    }


def _attribute(snapshot: Snapshot, question: Question, ids: pd.Series, answers: pd.DataFrame) -> dict[str, Any]:
    """One attribute's rate, over the pairs whose original has a label. An edit with no majority has failed."""
    before = _majority(ids, answers[ORIGINAL + question.name]) | snapshot.pairs.original_answers(question)
    after = _majority(ids, answers[question.name])
    judged = [pair_id for pair_id in ids.unique() if pair_id in before]
    if question.changes:
        values, column = snapshot.pairs.table["value"], str(snapshot.pairs.info.get("attribute"))
        wanted = values.map({value: question.option(value, column) or "" for value in values.unique()}).to_dict()
        hits = sum(after.get(i, before[i]) != before[i] and wanted[i] in ("", after[i]) for i in judged)
    else:
        hits = sum(after.get(i) == before[i] for i in judged)
    row = {"name": question.name, "changes": question.changes, "pairs": len(judged)}
    return row | {"rate": rate(hits, len(judged), True)}


def _majority(ids: pd.Series, answers: pd.Series) -> dict[str, str]:
    """The answer of more than half of a pair's reviewers, where there is one."""
    if answers.isna().all():
        return {}
    counts = tally(ids, answers)
    return dict(counts.idxmax(axis=1)[2 * counts.max(axis=1) > ids.value_counts()[counts.index]])
