"""Agreement between reviewers, on nominal answers.

`counts` has a row for each item and a column for each answer, and holds how many reviewers gave it. `weights` says
how often each row occurs, and may hold several sets of weights along its first axis.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cfvision.audit.intervals import TAIL, Metric, metric
from cfvision.review.store import HUMAN

DRAWS = 2000
PRIOR = 0.5
"""The weight of each imagined item in an interval: one that splits its panel, and one unanimous for each answer."""

Coefficient = Callable[[np.ndarray, np.ndarray], np.ndarray]


def fleiss_kappa(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fleiss' κ. Where items differ in their number of votes, each item weighs the same."""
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
        own = pd.get_dummies(given["answer"], dtype=float)
        counted = own.mul(given["kind"] == HUMAN, axis=0)
        others = counted.groupby(given["id"]).transform("sum") - counted
        shares = others.div(others.sum(axis=1), axis=0).dropna()
        own, reviewer = own.loc[shares.index], given["reviewer"][shares.index]
        agreement = (own * shares).sum(axis=1).groupby(reviewer)
        chance = (own.groupby(reviewer).mean() * shares.groupby(reviewer).mean()).sum(axis=1)
        with_two = (others.loc[shares.index].sum(axis=1) >= 2).groupby(reviewer).sum()
        figures = {"compared": agreement.size(), "with_two": with_two, "agreement": agreement.mean(), "chance": chance}
        parts.append(pd.DataFrame(figures))
    return pd.concat(parts).groupby(level=0).agg(over_questions)
