"""Model-labelled scores for pairs, which filter training pairs and order a review.

A model never decides which pairs evaluate itself. Validation and test pairs always pass. A target classifier, the
kind of model that they will evaluate, does not even move them in the review's order, since a review may stop early.
A pair with no recorded split is judged, and training applies that to its own split alone.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.labels import label_key
from cfvision.data.pairs.folder import SCREENING, PairFolder
from cfvision.data.splits import SPELLINGS
from cfvision.errors import UserError, fold, some
from cfvision.utils.csvio import write_table
from cfvision.utils.files import file_hash
from cfvision.utils.terminal import duration, progress, say

CHUNK = 64
FORECAST_SECONDS = 30
SCORES = ("attribute_changed", "target_kept", "similarity")

Scorer = Callable[[Sequence[Path]], NDArray[np.floating]]
"""From n image files to an array with a row for each."""


@dataclass(frozen=True)
class Judge:
    """A trained model.

    Attributes:
        name: What to call it in the record.
        column: The column that it predicts.
        classes: That column's labels.
        probabilities: Gives an array of shape (n, classes).
    """

    name: str
    column: str
    classes: Sequence[str]
    probabilities: Scorer


@dataclass(frozen=True)
class Encoder:
    """An image encoder, whose `embed` gives an array of shape (n, width)."""

    name: str
    embed: Scorer


def screen(
    folder: PairFolder,
    attribute: Judge | None = None,
    target: Judge | None = None,
    encoder: Encoder | None = None,
    min_similarity: float = 0.5,
) -> pd.DataFrame:
    """Score a folder's usable pairs with the models given, and write `screening.csv`.

    The scores are P(new value | edit), P(target | edit), and the cosine between the two sides' embeddings. A training
    pair passes if the edit is classed as its new value, is classed as its target or else as its original is, and is
    similar enough. `priority` is the product of the scores that count for the pair.
    """
    pairs = folder.usable
    _check(folder, attribute, target, encoder, min_similarity)
    edited, factual = ([folder.path / name for name in pairs[side]] for side in ("edited", "factual"))
    split = pairs["split"].map(lambda name: SPELLINGS.get(fold(name), ""))
    training, evaluation = (split == "train").to_numpy(), split.isin(["val", "test"]).to_numpy()
    scores: dict[str, NDArray[np.floating]] = {name: np.full(len(pairs), np.nan) for name in SCORES}
    passed, priority = np.ones(len(pairs), bool), np.ones(len(pairs))
    wanted = _positions(pairs["value"], attribute) if attribute else None
    own = _positions(pairs["target"], target) if target else None
    if attribute:
        after = _apply(attribute.probabilities, edited, "Attribute")
        scores["attribute_changed"] = after[np.arange(len(pairs)), wanted]
        passed &= after.argmax(1) == wanted
        priority *= scores["attribute_changed"]
    if target:
        before, after = (_apply(target.probabilities, files, "Target") for files in (factual, edited))
        scores["target_kept"] = after[np.arange(len(pairs)), own]
        passed &= (after.argmax(1) == own) | (after.argmax(1) == before.argmax(1))
        priority *= np.where(training, scores["target_kept"], 1)
    if encoder:
        scores["similarity"] = _cosine(*(_apply(encoder.embed, files, "Similarity") for files in (factual, edited)))
        passed &= scores["similarity"] >= min_similarity
        priority *= scores["similarity"].clip(0)
    models = {"attribute_model": attribute, "target_model": target, "encoder": encoder}
    table = pairs[["id", "split", "group", "target"]].assign(
        split=split,
        hash=[file_hash(path) for path in edited],
        passed=np.where(passed | evaluation, "true", "false"),
        **{name: values.round(6) for name, values in {"priority": priority, **scores}.items()},
        labelled="model-labelled",
        **{name: model.name if model else "" for name, model in models.items()},
        min_similarity=min_similarity if encoder else np.nan,
    )
    write_table(folder.path / SCREENING, table)
    return table


def _check(
    folder: PairFolder, attribute: Judge | None, target: Judge | None, encoder: Encoder | None, least: float
) -> None:
    if not (attribute or target or encoder):
        raise UserError("Screening needs a model: --attribute-run, --target-run or --encoder.")
    if not -1 <= least <= 1:
        raise UserError(f"--min-similarity is {least}, and a cosine is from -1 to 1.")
    if folder.usable.empty:
        raise UserError(f"{folder.path} has no usable edit to screen.")
    if (target or encoder) and (folder.usable["factual"] == "").any():
        raise UserError(f"Some pairs in {folder.path} have no `factual` image to compare the edit with.")
    if attribute and folder.info["role"] == "noop":
        raise UserError(f"The edits in {folder.path} change no attribute. Leave out --attribute-run.")
    for what, model in {"attribute": attribute, "target": target}.items():
        column = folder.info.get(what)
        if model and column and fold(model.column) != fold(column):
            raise UserError(
                f"{model.name} predicts {model.column}, and the {what} of these pairs is {column}. "
                f"Train a run with --target {column}."
            )


def _positions(labels: pd.Series, model: Judge) -> NDArray[np.intp]:
    """Where each label stands among a model's classes."""
    positions = pd.Index([label_key(name) for name in model.classes]).get_indexer(labels.map(label_key))
    if (positions < 0).any():
        unknown = map(repr, labels[positions < 0].unique())
        raise UserError(f"{model.name} knows the classes {some(model.classes)}, and the pairs have {some(unknown)}.")
    return np.asarray(positions)


def _apply(scorer: Scorer, files: list[Path], title: str) -> NDArray[np.floating]:
    parts, started = [], time.monotonic()
    with progress() as bar:
        task = bar.add_task(title, total=len(files))
        for start in range(0, len(files), CHUNK):
            parts.append(scorer(files[start : start + CHUNK]))
            bar.advance(task, len(parts[-1]))
            if not start and (seconds := (time.monotonic() - started) * (len(files) / CHUNK - 1)) > FORECAST_SECONDS:
                say(bar, f"{title}: scoring {len(files):,} images will take about {duration(seconds)} more.")
    return np.concatenate(parts)


def _cosine(left: NDArray[np.floating], right: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.asarray((left * right).sum(1) / (np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)))
