"""Join the folders given as `--pairs` to a manifest."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cfvision.data.datasets.celeba import celeba_edits
from cfvision.data.datasets.lfw import lfw_edits
from cfvision.data.inputs.copies import require_twins_apart
from cfvision.data.inputs.sources import Encoded, Files, PartlyFiles, with_files
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.authors import CELEBA_EDITS, LFW_EDITS
from cfvision.data.pairs.checks import require_fitting
from cfvision.data.pairs.edits import NOT_REVIEWED, Edits, attach
from cfvision.data.pairs.folder import INFO, REVIEW, SCREENING, TABLE, PairFolder
from cfvision.data.pairs.quality import describe_folder
from cfvision.errors import UserError, some
from cfvision.utils.tables import read_table
from cfvision.utils.terminal import log

PLACEBOS = "the placebos of the counterfactual pairs"


def attach_pairs(manifest: Manifest, folders: Sequence[Path], screened: bool = False) -> Manifest:
    """Give the manifest the twins in these folders. They replace any twins of the same role that came with the data.

    The placebos in a folder serve as no-change pairs, unless a folder of those is given.

    Args:
        manifest: The samples.
        folders: Pair folders, or folders in the layout of CelebA-CF or LFW-CF.
        screened: Train only on the pairs that passed screening. Evaluation pairs are never screened.
    """
    if not folders:
        return manifest
    found = [_open(manifest, folder, screened) for folder in folders]
    if not any(edits.role == "noop" for edits in found):
        found += [edits.placebos for edits in found if edits.placebos]
    for role in dict.fromkeys(edits.role for edits in found):
        manifest = attach(manifest, _join(manifest, [edits for edits in found if edits.role == role]))
    require_twins_apart(manifest)
    return manifest


def require_folders(folders: Sequence[Path]) -> None:
    """Refuse a mistyped pair folder, before the data is read."""
    if absent := [folder for folder in folders if not folder.is_dir()]:
        raise UserError(f"{absent[0]} holds no pairs: there is no such folder. `cfvision edit` makes a pair folder.")


def _open(manifest: Manifest, folder: Path, screened: bool) -> Edits:
    ours = (folder / TABLE).exists() or (folder / INFO).exists()
    options = [_pair_folder(manifest, folder, screened)] if ours else _authors(manifest, folder)
    for edits in options:
        if not edits.conflict(manifest):
            return edits
    raise UserError(f"The pairs in {folder} do not fit this run: {options[0].conflict(manifest)}.")


def _authors(manifest: Manifest, folder: Path) -> list[Edits]:
    named = folder.name.startswith((CELEBA_EDITS, LFW_EDITS))
    places = [folder, folder / "celeba", folder / "lfw-py"]
    if named:
        places.insert(0, folder.parent)
    if folder.is_dir() and isinstance(files := manifest.inputs, Encoded):
        read = lfw_edits if "person" in manifest.attributes else celeba_edits
        for place in places:
            if found := [edits for edits in read(place, manifest.frame, files) if edits.ids]:
                meant = [edits for edits in found if named and folder.name.endswith(f"_{edits.attribute}")]
                return meant or found
    raise UserError(
        f"{folder} holds no pairs of {manifest.name}: no {TABLE}, and no {CELEBA_EDITS}* or {LFW_EDITS}* folder "
        "with edits of its images. `cfvision edit` makes a pair folder."
    )


def _pair_folder(manifest: Manifest, path: Path, screened: bool) -> Edits:
    folder = PairFolder.open(path)
    require_fitting(manifest, folder)
    table = folder.usable
    split = table["id"].map(manifest.frame.set_index("id")["split"])
    if absent := split.isna().sum():
        log.info(f"{absent:,} of the {len(table):,} edits in {path} belong to samples outside this data.")
    use, training, origin = split.notna(), split == "train", NOT_REVIEWED
    if (kept := folder.kept()) is not None:
        _require_files(folder, table[use & ~table["id"].isin(kept)])
        origin = _review_note(folder, set(table["id"][use & ~training]), kept)
        use &= training | table["id"].isin(kept)
    if screened and training.any():
        use &= ~training | table["id"].isin(_passed(folder))
    table = table[use]
    edited = Files([path / name for name in table["edited"]])
    factual = [str(path / name) if name else "" for name in table["factual"]]
    sources = list(table["source_hash"])
    edits = Edits(
        role=folder.info["role"],
        attribute=folder.info.get("attribute"),
        ids=list(table["id"]),
        edited=edited,
        values=list(table["value"]),
        factual=_factual_side(manifest, list(table["id"]), factual) if any(factual) else None,
        origin=origin,
        folders=(describe_folder(manifest, folder),),
        copies_inputs=all(sources) and sources == manifest.inputs.take(manifest.find(table["id"])).hashes,
    )
    if len(rows := np.flatnonzero(table["placebo"] != "")):
        placebos = Files([path / name for name in table["placebo"].iloc[rows]])
        originals = edits.factual and edits.factual.take(rows)
        ids = list(table["id"].iloc[rows])
        noop = Edits("noop", None, ids, placebos, None, originals, PLACEBOS, copies_inputs=edits.copies_inputs)
        return replace(edits, placebos=noop)
    return edits


def _require_files(folder: PairFolder, table: pd.DataFrame) -> None:
    """An edit whose file is gone would otherwise pass for one that reviewers have yet to decide."""
    if gone := [name for name in (*table["edited"], *table["factual"]) if name and not (folder.path / name).is_file()]:
        raise UserError(
            f"{len(gone):,} images of the reviewed pairs in {folder.path} are missing: {some(gone)}. "
            f"Restore them, or set their status in {TABLE} to failed."
        )


def _review_note(folder: PairFolder, candidates: set[str], kept: set[str]) -> str:
    """What an audit says of a review. An export holds kept pairs alone, so its counts are those of its review."""
    if (folder.path / REVIEW).exists():
        total, good, pending = len(candidates), len(candidates & kept), len(candidates - kept - folder.rejected())
        what = "validation and test edits"
    else:
        total, good, pending = (folder.info["review"][name] for name in ("pairs", "kept", "pending"))
        what = "edits"
    note = f"reviewed: {good:,} of {total:,} {what} kept"
    if pending:
        note += f", and {pending:,} still undecided"
        if not folder.randomly_reviewed():
            note += "; the decided ones may not be a random sample"
    return note


def _passed(folder: PairFolder) -> set[str]:
    """The ids whose edit, as it is now, passed screening."""
    if not (folder.path / SCREENING).exists():
        raise UserError(f"`screened` is set, but {folder.path} has not been screened. Run `cfvision screen` on it.")
    scores = read_table(folder.path / SCREENING, ("id", "hash", "passed"))
    scored = folder.unchanged(set(zip(scores["id"], scores["hash"], strict=True)))
    if unscored := sorted(set(folder.usable["id"]) - scored):
        raise UserError(
            f"{len(unscored):,} edits in {folder.path} are missing, or have changed since they were screened: "
            f"{some(unscored)}. Run `cfvision screen` again, with --limit all."
        )
    return set(scores["id"][scores["passed"].str.lower() == "true"])


def _factual_side(manifest: Manifest, ids: list[str], paths: list[str]) -> Encoded:
    """These files, with the sample's own image for a pair whose path is empty."""
    if all(paths):
        return Files(paths)
    if not isinstance(manifest.inputs, Encoded):
        lacking = [sample for sample, path in zip(ids, paths, strict=True) if not path]
        raise UserError(f"These pairs have no factual image, though others do: {some(lacking)}.")
    return with_files(manifest.inputs.take(manifest.find(ids)), paths)


def _join(manifest: Manifest, parts: list[Edits]) -> Edits:
    """Make one set of several folders with one role, such as training pairs and reviewed test pairs."""
    if len(parts) == 1:
        return parts[0]
    if len(attributes := sorted({part.attribute for part in parts if part.attribute})) > 1:
        raise UserError(f"Pair folders with one role must change one attribute, and these change {some(attributes)}.")
    ids = pd.Series([sample for part in parts for sample in part.ids])
    if len(repeated := ids[ids.duplicated()]):
        raise UserError(f"{len(repeated):,} samples are edited in more than one pair folder: {some(repeated)}.")
    edited: list[str] = []
    factual: list[str] = []
    values: list[str] = []
    for part in parts:
        rows = range(len(part.ids))
        edited += map(part.edited.name, rows)
        factual += part.factual.paths if isinstance(part.factual, Files | PartlyFiles) else [""] * len(rows)
        values += part.values or [""] * len(rows)
    attribute, origin = next(iter(attributes), None), _joint_origin(manifest, parts)
    folders = tuple(folder for part in parts for folder in part.folders)
    copies = all(part.copies_inputs for part in parts)
    originals = _factual_side(manifest, list(ids), factual)
    return Edits(parts[0].role, attribute, list(ids), Files(edited), values, originals, origin, folders, copies)


def _joint_origin(manifest: Manifest, parts: list[Edits]) -> str:
    """How the test pairs were checked and, if that differs, the validation pairs."""

    def origins(split: str) -> str:
        ids = set(manifest.frame["id"].iloc[manifest.rows(split)])
        return "; ".join(dict.fromkeys(part.origin for part in parts if not ids.isdisjoint(part.ids)))

    test, val = origins("test"), origins("val")
    if test and val and test != val:
        return f"{test} (test split); {val} (validation split)"
    return test or val or "; ".join(dict.fromkeys(part.origin for part in parts))
