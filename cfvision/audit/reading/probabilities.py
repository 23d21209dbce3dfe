"""The `score` column, checked against the predictions for what it is the probability of."""

import numpy as np

from cfvision.audit.reading.samples import Sampling
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import MISSING, Vocabulary

CONFIDENCE = "predicted"


def read_score(
    samples: Sampling, classes: Vocabulary, prediction: np.ndarray, positive: int | None, score_of: object
) -> tuple[np.ndarray | None, int | None]:
    """The scores, unless they are unfit, and the class whose probability they are, unless that is unknown."""
    table, notes = samples.table, samples.notes
    score = table.numbers("score")
    if np.isnan(score).all():
        return None, None
    if "deferred" in table:
        notes.append("score is not used: a deferring system has no score on the cases that it passes on.")
        return None, None
    if len(classes.names) > 2:
        notes.append(f"score is not used: it needs two classes, and there are {len(classes.names):,}.")
        return None, None
    table.refuse(np.isnan(score), "score is empty", "Give every row a score, or leave the column out.")
    outside = (score < 0) | (score > 1)
    remedy = "Expected a probability, from 0 to 1. Pass logits through a sigmoid."
    table.refuse(outside, f"score is {score[outside.argmax()]:g}", remedy)
    if score_of is None and table.score_of and classes.find(table.score_of) != MISSING:
        score_of = table.score_of
    if score_of is None:
        fit = len(classes.names) < 2 or _is_probability(samples, classes.names, score, prediction, positive)
        return (score, positive) if fit else (None, None)
    if (named := classes.find(score_of)) != MISSING:
        return score, named
    if score_of != CONFIDENCE:
        raise UserError(f"{table.option('score_of', score_of)} is not one of {some([*classes.names, CONFIDENCE])}.")
    if low := np.count_nonzero(score < 0.5):
        notes.append(f"Confidences below 0.5 ({low:,}) are read as favouring the class that was not predicted.")
    named = len(classes.names) - 1 if positive is None else positive
    return np.where(prediction == named, score, 1 - score), named


def _is_probability(
    samples: Sampling, classes: list[str], score: np.ndarray, prediction: np.ndarray, positive: int | None
) -> bool:
    """Catch a confidence in whichever class was predicted, or a score of the other class. Stray rows hide neither."""
    table, notes = samples.table, samples.notes
    if _is_confidence(score, prediction, samples.group, positive):
        notes.append(
            "score is not used: it is mostly above 0.5 whichever class is predicted, as a confidence is. "
            f"If it is one, pass {table.option('score_of', CONFIDENCE)}; "
            "if it is one class's probability, name that class there."
        )
        return False
    if positive is None:
        notes.append(
            "AUC needs the class whose probability score is: "
            f"pass {table.option('positive')} or {table.option('score_of')}."
        )
        return True
    chosen, name, other = prediction == positive, classes[positive], classes[1 - positive]
    if chosen.all() or not chosen.any():
        return True
    called, rest = score.compress(chosen), score.compress(~chosen)
    advice = f"If it is the probability of {other!r}, pass {table.option('score_of', other)}."
    if called.max() < rest.min():
        raise UserError(
            f"score should be the probability of the positive class, {name!r}, but is lower wherever that class is "
            f"predicted. {advice}"
        )
    if called.mean() < rest.mean():
        notes.append(
            f"score is not used: it is lower on average where the positive class, {name!r}, is predicted. {advice}"
        )
        return False
    return True


def _is_confidence(score: np.ndarray, prediction: np.ndarray, group: np.ndarray, positive: int | None) -> bool:
    """Whether scores are mostly high for each predicted class, and no threshold for each group explains that."""
    sizes, high = np.bincount(prediction, minlength=2), np.bincount(prediction, score > 0.5, 2)
    if (2 * high <= sizes)[sizes > 0].any():
        return False
    if not sizes.all():
        return positive is not None and not sizes[positive]
    for scored in (0, 1) if positive is None else (positive,):
        chosen = prediction == scored
        lowest = np.full(group.max() + 2, np.inf)  # The last is for the unknown group.
        np.minimum.at(lowest, group[chosen], score[chosen])
        rest, thresholds = score[~chosen], lowest[group[~chosen]]
        if (rest <= thresholds).all() and (rest == thresholds).mean() < 0.5:
            return False
    return True
