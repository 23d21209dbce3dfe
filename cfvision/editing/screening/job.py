"""Screen a pair folder: draw the pairs, assemble the judges, and write what they find."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.inputs.images import open_image
from cfvision.data.manifest import CHANGE_GROUP, Manifest
from cfvision.data.pairs.checks import require_fitting
from cfvision.data.pairs.folder import SCREENING, SUMMARY, PairFolder
from cfvision.data.reading.splits import SPELLINGS, lottery
from cfvision.data.region import Ellipse, Faces, region_mask
from cfvision.editing import faces
from cfvision.editing.kinds import LEARNED
from cfvision.editing.learned.folder import REGION, EditorFolder
from cfvision.editing.plan import named_samples
from cfvision.editing.screening.judges import Judge, Pair, Scorer, Viewer, fit_probes
from cfvision.editing.screening.report import PERSON, SHEET, write_report
from cfvision.editing.screening.scores import Panel, score_pairs
from cfvision.errors import UserError, choose, fold
from cfvision.utils.guard import require_replaceable
from cfvision.utils.terminal import log

if TYPE_CHECKING:
    from cfvision.editing.screening.encoder import ImageEncoder

PROBE_SIDE, FACE_SIDE = 224, 112


def screen_folder(
    folder: PairFolder,
    manifest: Manifest | None,
    encoder: "ImageEncoder | None",
    limit: int | None = None,
    region: str | None = None,
    attribute: Judge | None = None,
    target: Judge | None = None,
    min_similarity: float = 0.5,
) -> pd.DataFrame:
    """Write a folder's scores, their summary and a contact sheet, and return the scores.

    With the data, its splits and labels count, and a probe is fitted in place of each judge that is not given.
    """
    require_replaceable(*(folder.path / name for name in (SCREENING, SUMMARY, SHEET)))
    if manifest:
        require_fitting(manifest, folder)
        folder = _labelled(folder, manifest)
    _check(folder, attribute, target, encoder, min_similarity)
    drawn = _draw(folder, limit)
    pairs, face = drawn[drawn["status"] == "ok"], manifest.face if manifest else None
    of_faces = bool(folder.info.get("aligned")) or isinstance(face, Faces)
    panel = Panel(attribute, target, faces=of_faces, min_similarity=min_similarity)
    if of_faces:
        panel = replace(panel, distance=_recogniser(face))
    if encoder:
        viewer = Viewer(encoder, min(PROBE_SIDE, *open_image(folder.path / pairs["edited"].iloc[0]).size))
        if manifest:
            viewer = _with_region(viewer, folder, face, region)
            columns = [folder.info["attribute"]] if "own_value" in pairs else []
            if not target or (columns and not attribute):
                *of_attribute, of_target = fit_probes(manifest, [*columns, manifest.schema.target], viewer, pairs["id"])
                panel = replace(
                    panel, attribute=attribute or next(iter(of_attribute), None), target=target or of_target
                )
        panel = replace(panel, embed=lambda files: viewer.embed_pairs(files)[:, :, -1], encoder=encoder.name)
    scores = score_pairs(folder, pairs, panel)
    write_report(folder, scores, _held_out(drawn), limit)
    return scores


def _draw(folder: PairFolder, limit: int | None) -> pd.DataFrame:
    """The rows of `pairs.csv` or, of too many, a random draw of so many pairs and of the lost edits among them."""
    rows = folder.table.assign(split=folder.table["split"].map(lambda name: SPELLINGS.get(fold(name), "")))
    if limit is None or len(folder.usable) <= limit:
        return rows
    rows = _held_out(rows)
    shuffled = rows.iloc[np.argsort(lottery(rows["id"], 0, "screening"))]
    return shuffled[(shuffled["status"] == "ok").cumsum() <= limit].sort_index()


def _held_out(rows: pd.DataFrame) -> pd.DataFrame:
    """The test rows, on which CD is measured; if those hold no pair, the validation rows; or else all."""
    for split in "test", "val":
        if (rows["status"][rows["split"] == split] == "ok").any():
            return rows[rows["split"] == split]
    return rows


def _check(
    folder: PairFolder, attribute: Judge | None, target: Judge | None, encoder: "ImageEncoder | None", least: float
) -> None:
    if not (attribute or target or encoder):
        raise UserError("Screening needs a model: pass --data, --attribute-run, --target-run or --encoder.")
    if not -1 <= least <= 1:
        raise UserError(f"--min-similarity is {least}, and a cosine is from -1 to 1.")
    if folder.usable.empty:
        raise UserError(f"{folder.path} has no usable edit to screen.")
    if (folder.usable["factual"] == "").any():
        raise UserError(f"Some pairs in {folder.path} have no `factual` image. `cfvision import-pairs` adds them.")
    if attribute and folder.info["role"] == "noop":
        raise UserError(f"The edits in {folder.path} change no attribute. Leave out --attribute-run.")
    for what, judge in {"attribute": attribute, "target": target}.items():
        column = folder.info.get(what)
        if judge and column and fold(judge.column) != fold(column):
            raise UserError(
                f"{judge.name} predicts {judge.column}, and the {what} of these pairs is {column}. "
                f"Train a run with --target {column}."
            )


def _labelled(folder: PairFolder, manifest: Manifest) -> PairFolder:
    """The folder's pairs of this data, with its labels and, if it has that column, the attribute's `own_value`."""
    rows = manifest.find(folder.table["id"])
    table, rows = folder.table[rows >= 0].copy(), rows[rows >= 0]
    table[["split", "group", "target"]] = named_samples(manifest).loc[rows, ["split", "group", "target"]].to_numpy()
    if manifest.people is not None:
        table[PERSON] = manifest.people[rows]
    info = folder.info | {"target": manifest.schema.target, "group": ",".join(manifest.schema.group_columns)}
    if info["role"] in CHANGE_GROUP:
        attribute = info.get("attribute") or manifest.schema.group_columns[0]
        info["attribute"] = choose(attribute, manifest.attributes, "column")
    if info.get("attribute") == manifest.schema.target:
        raise UserError(f"The edits in {folder.path} change {manifest.schema.target}. Choose another --target.")
    if info.get("attribute") in manifest.attributes:
        codes, values = manifest.column(info["attribute"])
        table["own_value"] = np.array([*values, ""])[codes[rows]]
        if len(values) == 2:
            other = np.array([values[1], values[0], ""])[codes[rows]]
            table["value"] = table["value"].mask(table["value"] == "", other)
    return replace(folder, info=info, table=table)


def _with_region(viewer: Viewer, folder: PairFolder, face: Ellipse | None, region: str | None) -> Viewer:
    """By default a learned editor's own region, else the face for an edit of the group, else the whole image."""
    if folder.info.get("aligned") and region in ("face", None):
        faces.require_detector(face)
        return Viewer(viewer.encoder, FACE_SIDE, faces.INNER_FACE.mask(FACE_SIDE), aligned=True, face=face)
    recipe = folder.info.get("recipe") or {}
    mask = region_mask(region, face if region or folder.info["role"] in CHANGE_GROUP else None, viewer.side)
    if region is None and recipe.get("editor_class") == LEARNED.editor_class:
        editor = EditorFolder(Path(recipe["editor"]).expanduser())
        if editor.finished:
            mask = editor.mask()
        else:
            log.warning(
                f"The editor {editor.path} is not found, so the judge sees the data's usual region. "
                f"If the editor has another, pass its {REGION} as --region."
            )
    return replace(viewer, mask=None if mask.min() == 1 else mask)


def _recogniser(face: Ellipse | None) -> Scorer | None:
    try:
        faces.landmark_models(), faces.recogniser()
    except faces.NoFaceModels as error:
        log.warning(f"`same_person` and `valid` are left undefined. {error}")
        return None

    def distances(pairs: Sequence[Pair]) -> NDArray[np.floating]:
        return np.array([faces.person_distance(open_image(factual), open_image(edit), face) for factual, edit in pairs])

    return distances
