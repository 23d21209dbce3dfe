"""Each pair's scores, and the verdicts that follow from them.

A model never decides which pairs evaluate itself, so validation and test pairs always pass. A pair with no recorded
split is judged, and training applies that to its own split alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.inputs.images import open_image, square
from cfvision.data.pairs.folder import PairFolder
from cfvision.editing.faces import SAME_PERSON
from cfvision.editing.screening.judges import CHUNK, Judge, Pair, Scorer
from cfvision.errors import UserError, some
from cfvision.utils.files import file_hash
from cfvision.utils.terminal import progress
from cfvision.utils.vocabulary import label_key

SCORES = ("attribute_changed", "target_kept", "similarity", "person_distance", "size")
VERDICTS = ("changed", "kept", "same_person", "valid", "attribute_right", "target_right")


@dataclass(frozen=True)
class Panel:
    """The models that score pairs, of which any may be absent.

    Attributes:
        attribute: The judge of the column that the edits change.
        target: The judge of the target.
        embed: Embeds each side as a whole, and `encoder` is its name.
        distance: A face recogniser's distance between the two sides, of shape (n,). It is NaN without a face.
        faces: Whether the pairs are of faces, so that none is valid unless its person is known to stay.
        min_similarity: The least cosine between the embeddings at which a training pair passes.
    """

    attribute: Judge | None = None
    target: Judge | None = None
    embed: Scorer | None = None
    encoder: str = ""
    distance: Scorer | None = None
    faces: bool = False
    min_similarity: float = 0.5


def score_pairs(folder: PairFolder, pairs: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    """The rows of `screening.csv` for some of a folder's pairs.

    A training pair passes if the judge's answer moved to the new value, the edit is classed as its target or else as
    its original is, the person stays, and the two sides are similar enough.
    """
    files = [(folder.path / factual, folder.path / edit) for factual, edit in pairs[["factual", "edited"]].to_numpy()]
    table = pairs[["id", "split", "group", "target", "value"]].assign(hash=[file_hash(edit) for _, edit in files])
    table[[*SCORES, *VERDICTS]] = np.nan
    attribute, target, every, passed = panel.attribute, panel.target, np.arange(len(pairs)), np.ones(len(pairs), bool)
    wanted = _positions(pairs["value"], attribute) if attribute else None
    label = _positions(pairs["target"], target) if target else None
    scorers = {
        "attribute": attribute.score if attribute else None,
        "target": target.score if target else None,
        "embeddings": panel.embed,
        "distance": panel.distance,
        "size": _sizes,
    }
    found = _apply({name: scorer for name, scorer in scorers.items() if scorer}, files)
    table["size"] = found["size"]
    if attribute:
        before, after = found["attribute"][:, :, -1].T
        table["attribute_changed"] = found["attribute"][every, 1, wanted]
        table["changed"] = (after == wanted) & (before != wanted)
        if "own_value" in pairs:
            table["attribute_right"] = before == _positions(pairs["own_value"], attribute)
        elif len(attribute.classes) == 2:
            table["attribute_right"] = before != wanted
        passed &= table["changed"].to_numpy()
    if target:
        before, after = found["target"][:, :, -1].T
        table["target_kept"] = found["target"][every, 1, label]
        table["kept"], table["target_right"] = after == before, before == label
        passed &= (after == label) | (after == before)
    if panel.embed:
        unit = found["embeddings"] / np.linalg.norm(found["embeddings"], axis=2, keepdims=True)
        table["similarity"] = unit.prod(axis=1).sum(axis=1)
        passed &= table["similarity"].to_numpy() >= panel.min_similarity
    if panel.distance:
        table["person_distance"], table["same_person"] = found["distance"], found["distance"] < SAME_PERSON
        passed &= table["same_person"].to_numpy()
    if attribute and target and (panel.distance or not panel.faces):
        valid = table["changed"] & table["kept"] & table["same_person"].ne(False)
        table["valid"] = valid.astype(object).where(table["attribute_right"].ne(False))
    return table.assign(
        passed=np.where(passed | pairs["split"].isin(["val", "test"]), "true", "false"),
        labelled="model-labelled",
        attribute_model=attribute.name if attribute else "",
        target_model=target.name if target else "",
        encoder=panel.encoder,
        min_similarity=panel.min_similarity if panel.embed else np.nan,
    ).round(6)


def _sizes(pairs: Sequence[Pair]) -> NDArray[np.floating]:
    """The mean absolute change of a pixel, from 0 to 1."""
    sizes = []
    for factual, edited in pairs:
        edit = open_image(edited)
        before, after = (np.asarray(square(image, min(edit.size)), float) for image in (open_image(factual), edit))
        sizes.append(np.abs(after - before).mean() / 255)
    return np.array(sizes)


def _positions(labels: pd.Series, judge: Judge) -> NDArray[np.intp]:
    """Where each label stands among a judge's classes."""
    positions = pd.Index([label_key(name) for name in judge.classes]).get_indexer(labels.map(label_key))
    if (positions < 0).any():
        unknown = map(repr, labels[positions < 0].unique())
        raise UserError(f"{judge.name} knows the classes {some(judge.classes)}, and the pairs have {some(unknown)}.")
    return np.asarray(positions)


def _apply(scorers: dict[str, Scorer], pairs: list[Pair]) -> dict[str, NDArray[np.floating]]:
    """All scorers take one chunk in turn, so that they can share its embeddings."""
    parts: dict[str, list[NDArray[np.floating]]] = {name: [] for name in scorers}
    with progress() as bar:
        for start in bar.track(range(0, len(pairs), CHUNK), description="Scoring pairs"):
            for name, scorer in scorers.items():
                parts[name].append(scorer(pairs[start : start + CHUNK]))
    return {name: np.concatenate(chunks) for name, chunks in parts.items()}
