"""Kept pairs in the folders of CelebA-CF and LFW-CF (Jung et al., 2024), as `data.pairs.authors` reads them."""

import re
import shutil
from pathlib import Path

import pandas as pd

from cfvision.data.datasets.lfw import image_path
from cfvision.data.pairs import authors
from cfvision.errors import UserError, fold, some
from cfvision.review.pairs import CELL_COLUMNS, PairSet
from cfvision.utils.files import write_text

FOLDERS = {"celeba-cf": "celeba", "lfw-cf": "lfw-py"}
IDS = {"celeba-cf": r"\d{6}\.(jpg|png)", "lfw-cf": r"\w[\w'.-]*_\d{4}"}
NAME = r"\w[\w '.-]*"
SIGNS = {"celeba-cf": {"1": "1", "0": "-1", "-1": "-1"}, "lfw-cf": {"1": "1", "0": "0", "-1": "0"}}


def fitting_layout(pairs: PairSet) -> str | None:
    """The layout of the data set that these pairs come from, going by their ids where `pairs.json` does not say."""
    for layout, pattern in IDS.items():
        data = layout.removesuffix("-cf")
        if pairs.info.get("data", data) == data and pairs.table.index.str.fullmatch(pattern).all():
            return layout
    return None


def plan_layout(pairs: PairSet, kept: pd.Index, layout: str) -> pd.DataFrame:
    """The binary labels of the kept pairs that the layout can hold, or an error that says why it cannot be written."""
    if pairs.info["role"] != "cf":
        raise UserError(f"The {layout} layout holds edits of the sensitive attribute, and these are not.")
    if len(odd := kept[~kept.str.fullmatch(IDS[layout])]):
        raise UserError(f"The {layout} layout needs that data set's ids, and these are not: {some(odd)}.")
    ids = kept[pairs.table.loc[kept, "split"].str.lower().isin(["test", ""])]
    ids = ids[ids.str.endswith("_0001")] if layout == "lfw-cf" else ids
    if ids.empty:
        raise UserError(f"The {layout} layout holds test pairs (for LFW, of a person's first image), and none is kept.")
    labels = pairs.labels.loc[ids].drop(columns=list(CELL_COLUMNS), errors="ignore")
    usable = [name for name in labels if re.fullmatch(NAME, name) and labels[name].isin(SIGNS[layout]).all()]
    if fold(_attribute(pairs)) not in map(fold, usable) or not all(map(pairs.has_original, ids)):
        raise UserError(
            f"The {layout} layout needs each pair's original, and its {_attribute(pairs)} as 0 or 1. "
            f"Run `cfvision review attach {pairs.path} --data NAME --root DIR` first."
        )
    return labels[usable].apply(lambda column: column.map(SIGNS[layout]))


def write_layout(pairs: PairSet, labels: pd.DataFrame, layout: str, out: Path) -> None:
    """Copy the images byte for byte, under the names that the layout gives them, and list them with their labels."""
    folder, rows = out / FOLDERS[layout], list(zip(labels.index, labels.to_numpy().tolist(), strict=True))
    if layout == "celeba-cf":
        edits, factual, listing = authors.CELEBA_EDITS, authors.CELEBA_FACTUAL, authors.CELEBA_KEPT
        lines = [",".join(name.replace(" ", "_") for name in labels)] + [",".join([i, *row]) for i, row in rows]
    else:
        edits, factual, listing = authors.LFW_EDITS, authors.LFW_FACTUAL, authors.LFW_KEPT
        lines = ["\t".join(["person", "imagenum", *labels])]
        lines += ["\t".join([i.rpartition("_")[0].replace("_", " "), "1", *row]) for i, row in rows]
    write_text(folder / listing, "\n".join(lines) + "\n")
    for pair_id in labels.index:
        name = pair_id if layout == "celeba-cf" else image_path(pair_id)
        copy(pairs.file(pair_id, "edited"), folder / f"{edits}{_attribute(pairs)}" / name)
        copy(pairs.file(pair_id, "factual"), folder / factual / name)


def copy(source: Path, target: Path) -> None:
    """Copy a file, making its folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _attribute(pairs: PairSet) -> str:
    return str(pairs.info.get("attribute") or "Male")
