"""CelebA (Liu, Luo, Wang and Tang, 2015), in the official, Kaggle, torchvision and Hugging Face layouts."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from cfvision.config.presets import Settings
from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.datasets.celeba_lists import read_attributes, read_list
from cfvision.data.inputs.sources import Files
from cfvision.data.manifest import SPLITS
from cfvision.data.pairs.authors import celeba_edits
from cfvision.data.reading.locating import first_existing, has_column, hub_folders, locate, read_hub_copy
from cfvision.data.reading.people import person_keys
from cfvision.data.region import Faces
from cfvision.errors import UserError, some

SIZE = 202_599
FOLDERS = ("celeba", "celeba-dataset", "celeba_dataset")
ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv", "Anno/list_attr_celeba.txt")
PARTITION = ("list_eval_partition.txt", "list_eval_partition.csv", "Eval/list_eval_partition.txt")
IDENTITIES = ("identity_CelebA.txt", "Anno/identity_CelebA.txt")
HUB_VALUES = {"False": "0", "True": "1", "-1": "0", "0": "0", "1": "1"}
IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")
WHERE = "Get the aligned images and both list files from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
FACE = Faces(0.5, 0.635, 0.25, 0.31, frame=(25 / 178, 48 / 178, 128 / 178))


@dataclass(kw_only=True)
class CelebA(DataSet):
    """Forty attributes as 0 or 1, with the official split. A sample's id is its file name."""

    published = True
    terms = "CelebA (Liu, Luo, Wang and Tang) is for non-commercial research only, and may not be redistributed."
    editor: ClassVar[Settings] = {"keep": ["Smiling", "Young"]}

    def read(self, root: Path | None, run_seed: int) -> Samples:
        def holds(place: Path) -> bool:
            return bool(first_existing(place, *ATTRIBUTES) or has_column(place, "Blond_Hair"))

        folder = locate(root, FOLDERS, holds, f"CelebA ({ATTRIBUTES[0]}, or parquet shards)", WHERE)
        if hub_folders(folder) and not first_existing(folder, *IMAGES):
            return _hub_copy(folder)
        table = read_attributes(_need(folder, ATTRIBUTES))
        table.insert(1, "split", _splits(_need(folder, PARTITION), table["id"]))
        images = _need(folder, IMAGES)
        files, reading = Files([f"{images}/{name}" for name in table["id"]]), {"splits": "the official ones"}
        people = None
        if path := first_existing(folder, *IDENTITIES):
            names = read_list(path)[1].iloc[:, 0].astype(str)
            people = person_keys(table["id"].map(names[~names.index.duplicated()]).fillna(""), table["id"])
            reading["people"] = path.name
        edits, notes = celeba_edits(folder, table, files), subset_note(len(table), SIZE)
        return Samples(table, files, edits=edits, notes=notes, face=FACE, people=people, reading=reading)


def _hub_copy(folder: Path) -> Samples:
    """Attributes come as truth values, or as -1 and 1."""
    listing = read_hub_copy(hub_folders(folder), set(SPLITS))
    table = pd.DataFrame({"id": listing.names, "split": listing.split})
    for name, column in listing.table.items():
        if set(column.unique()) <= set(HUB_VALUES):
            table[name] = pd.Categorical(column.map(HUB_VALUES), ["0", "1"])
    reading, people = {"images": listing.about, "splits": "the names of the files"}, listing.table.get("celeb_id")
    if people is not None:
        reading["people"] = "the column celeb_id"
    notes = subset_note(len(table), SIZE)
    return Samples(table, listing.images, notes=notes, face=FACE, people=people, reading=reading, unread=listing.unread)


def _need(folder: Path, names: tuple[str, ...]) -> Path:
    if found := first_existing(folder, *names):
        return found
    archive = folder / "img_align_celeba.zip"
    if names is IMAGES and archive.exists():
        if zipfile.is_zipfile(archive):
            raise UserError(f"Unzip {archive} in its folder first.")
        raise UserError(f"{archive} is not a zip file. A download over its quota saves a web page instead. {WHERE}")
    raise UserError(f"{folder} has none of {some(names)}. {WHERE}")


def _splits(path: Path, ids: pd.Series) -> np.ndarray:
    listed = read_list(path)[1].iloc[:, 0]
    partition = listed[~listed.index.duplicated()].reindex(ids)
    if (unknown := ~partition.isin([0, 1, 2])).any():
        raise UserError(
            f"{path} gives no split (0, 1 or 2) for {unknown.sum():,} images: {some(ids[unknown.to_numpy()])}."
        )
    return np.array(SPLITS)[partition.to_numpy(int)]
