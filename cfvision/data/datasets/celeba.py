"""CelebA (Liu, Luo, Wang and Tang, 2015), in the official, Kaggle, torchvision and Hugging Face layouts."""

import io
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from cfvision.config.presets import Settings
from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.inputs.images import image_files
from cfvision.data.inputs.sources import Encoded, Files, with_files
from cfvision.data.manifest import SPLITS
from cfvision.data.pairs.authors import CELEBA_EDITS, CELEBA_FACTUAL, CELEBA_KEPT, authors_edits
from cfvision.data.pairs.edits import Edits
from cfvision.data.reading.locating import first_existing, has_column, hub_folders, locate, read_hub_copy
from cfvision.data.reading.people import person_keys
from cfvision.data.region import Faces
from cfvision.errors import UserError, some
from cfvision.utils.tables import read_table_text

SIZE = 202_599
FOLDERS = ("celeba", "celeba-dataset", "celeba_dataset")
ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv", "Anno/list_attr_celeba.txt")
PARTITION = ("list_eval_partition.txt", "list_eval_partition.csv", "Eval/list_eval_partition.txt")
IDENTITIES = ("identity_CelebA.txt", "Anno/identity_CelebA.txt")
HUB_VALUES = {"False": "0", "True": "1", "-1": "0", "0": "0", "1": "1"}
IMAGES = ("img_align_celeba/img_align_celeba", "img_align_celeba", "Img/img_align_celeba")
WHERE = "Get the aligned images and both list files from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html."
BLANKS = str.maketrans(dict.fromkeys(',;|"', " "))
FACE = Faces(0.5, 0.635, 0.25, 0.31, frame=(25 / 178, 48 / 178, 128 / 178))


@dataclass(kw_only=True)
class CelebA(DataSet):
    """Forty attributes as 0 or 1, with the official split. A sample's id is its file name."""

    published = True
    terms_of_use = "CelebA (Liu, Luo, Wang and Tang) is for non-commercial research only, and may not be redistributed."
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


def celeba_edits(folder: Path, samples: pd.DataFrame, originals: Encoded) -> list[Edits]:
    """CelebA-CF, for samples with the columns `id` and `split`. A sample without a factual image is its own."""
    found = []
    for edits in authors_edits(folder / CELEBA_KEPT, CELEBA_EDITS, samples, _listed_ids, str):
        if not isinstance(originals, Files) and not samples["id"].str.endswith(".jpg").any():
            raise UserError(
                f"The edits in {folder} go by file name, and these parquet files store no names. Use a copy that does, "
                "or the folder img_align_celeba."
            )
        factual = {path.name: str(path) for path in image_files(folder / CELEBA_FACTUAL)}
        images = originals.take(pd.Index(samples["id"]).get_indexer(edits.ids))
        found.append(replace(edits, factual=with_files(images, [factual.get(name, "") for name in edits.ids])))
    return found


def _listed_ids(path: Path) -> pd.Series:
    return read_attributes(path)["id"]


def _hub_copy(folder: Path) -> Samples:
    """Attributes come as truth values, or as -1 and 1."""
    places = hub_folders(folder)
    listing = read_hub_copy(places, set(SPLITS))
    table = pd.DataFrame({"id": listing.names, "split": listing.split})
    for name, column in listing.table.items():
        if set(column.unique()) <= set(HUB_VALUES):
            table[name] = pd.Categorical(column.map(HUB_VALUES), ["0", "1"])
    reading, people = {"images": listing.about, "splits": "the names of the files"}, listing.table.get("celeb_id")
    if people is not None:
        reading["people"] = "the column celeb_id"
    edits = celeba_edits(places[0], table, listing.images) or celeba_edits(folder, table, listing.images)
    samples = Samples(table, listing.images, edits=edits, face=FACE, people=people, reading=reading)
    return replace(samples, notes=subset_note(len(table), SIZE), unread=listing.unread)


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


def read_list(path: Path) -> tuple[list[str], pd.DataFrame]:
    """The words of a list file's header, which may leave out the first, and the values by file name."""
    text = read_table_text(path).translate(BLANKS)
    first = re.search(r"^[ \t]*\S+\.(jpe?g|png)[ \t]", text, re.MULTILINE | re.IGNORECASE)
    if not first:
        raise UserError(f"{path} has no line that starts with an image's file name.")
    header = text[: first.start()].strip().rpartition("\n")[2].split()
    try:
        return header, pd.read_csv(
            io.StringIO(text[first.start() :]), sep=r"\s+", header=None, index_col=0, low_memory=False
        )
    except pd.errors.ParserError as error:
        raise UserError(f"The rows of {path} differ in length: {str(error).strip()}.") from None


def read_attributes(path: Path) -> pd.DataFrame:
    """`id`, and each attribute as "0" or "1". The file may hold -1 and 1, or 0 and 1."""
    header, values = read_list(path)
    if len(header) - values.shape[1] not in (0, 1):
        raise UserError(f"{path} names {len(header)} attributes, but its rows hold {values.shape[1]} values.")
    values = values.apply(pd.to_numeric, errors="coerce")
    if len(bad := values.index[~values.isin([-1, 0, 1]).all(axis=1)]):
        raise UserError(f"{path} has a missing value, or one other than -1, 0 and 1, for {some(bad)}.")
    columns = {
        name: pd.Categorical.from_codes((values[column] > 0).to_numpy("int8"), ["0", "1"])
        for name, column in zip(header[-values.shape[1] :], values, strict=True)
    }
    return pd.DataFrame({"id": values.index.to_numpy(object)} | columns)
