"""CelebA (Liu, Luo, Wang and Tang, 2015), in the official, Kaggle and torchvision layouts."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from cfvision.config.presets import Settings
from cfvision.data.dataset import FACE_EDITOR, DataSet, Samples, first_existing, locate, subset_note
from cfvision.data.datasets.celeba_lists import read_attributes, read_list
from cfvision.data.manifest import SPLITS
from cfvision.data.pairs.authors import celeba_edits
from cfvision.data.region import Ellipse
from cfvision.data.sources import Files
from cfvision.errors import UserError, some

SIZE = 202_599
FOLDERS = ("celeba", "celeba-dataset", "celeba_dataset")
ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv", "Anno/list_attr_celeba.txt")
PARTITION = ("list_eval_partition.txt", "list_eval_partition.csv", "Eval/list_eval_partition.txt")
IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")
WHERE = "Get the aligned images and both list files from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
FACE = Ellipse(0.5, 0.635, 0.25, 0.31)


@dataclass(kw_only=True)
class CelebA(DataSet):
    """Forty attributes as 0 or 1, with the official split. A sample's id is its file name."""

    terms = "CelebA (Liu, Luo, Wang and Tang) is for non-commercial research only, and may not be redistributed."
    editor: ClassVar[Settings] = FACE_EDITOR | {"keep": ["Smiling", "Young"]}

    def read(self, root: Path | None, run_seed: int) -> Samples:
        folder = locate(
            root, FOLDERS, lambda place: first_existing(place, *ATTRIBUTES), f"CelebA ({ATTRIBUTES[0]})", WHERE
        )
        table = read_attributes(_need(folder, ATTRIBUTES))
        table.insert(1, "split", _splits(_need(folder, PARTITION), table["id"]))
        images = _need(folder, IMAGES)
        files = Files([f"{images}/{name}" for name in table["id"]])
        return Samples(
            table, files, edits=celeba_edits(folder, table, files), notes=subset_note(len(table), SIZE), face=FACE
        )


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
