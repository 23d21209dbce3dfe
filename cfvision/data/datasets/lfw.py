"""Labeled Faces in the Wild (Huang et al., 2007), with the attributes of Kumar et al. (2009)."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import pandas as pd

from cfvision.config.presets import Settings
from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.inputs.sources import Encoded, Files
from cfvision.data.pairs.authors import LFW_EDITS, LFW_FACTUAL, LFW_KEPT, authors_edits
from cfvision.data.pairs.edits import Edits
from cfvision.data.reading.locating import first_existing, locate
from cfvision.data.reading.splits import Draw, drawn_note
from cfvision.data.region import Faces
from cfvision.errors import UserError, some
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_sheet, read_table_text
from cfvision.utils.terminal import log

SIZE = 13_143
FOLDERS = ("lfw-py", "lfw", "lfw_home", "lfw-dataset")
ATTRIBUTES = ("lfw_attributes_binary.txt", "lfw_attributes.txt")
ALIGNMENTS = {
    "lfw_funneled": "funneled",
    "lfw-funneled": "funneled",
    "lfw-deepfunneled": "deep-funneled",
    "lfw": "not funneled",
}
PEOPLE = {
    "train": ("peopleDevTrain_new.txt", "peopleDevTrain.txt"),
    "val": ("peopleDevValid_new.txt",),
    "test": ("peopleDevTest.txt",),
}
WHERE = (
    "LFW's own host is gone; scikit-learn's fetch_lfw_people downloads the images from a mirror. Put beside them "
    "lfw_attributes.txt from Columbia's PubFig page, or the text files of github.com/sumin-yu/CKD."
)
FACE = Faces(0.5, 0.53, 0.19, 0.25)


@dataclass(kw_only=True)
class LFW(DataSet):
    """Seventy-three attributes as 0 or 1. No person appears in two splits."""

    published = True
    terms_of_use = "LFW (Huang, Ramesh, Berg and Learned-Miller) holds news photographs, and is offered for research."
    editor: ClassVar[Settings] = {"keep": ["Smiling"]}

    def read(self, root: Path | None, run_seed: int) -> Samples:
        folder = locate(
            root, FOLDERS, lambda place: first_existing(place, *ATTRIBUTES), f"LFW ({' or '.join(ATTRIBUTES)})", WHERE
        )
        images = first_existing(folder, *ALIGNMENTS)
        if images is None:
            raise UserError(f"{folder} has no folder of images: none of {some(ALIGNMENTS)}. {WHERE}")
        alignment = ALIGNMENTS[images.name]
        images = first_existing(images, images.name) or images
        table = read_attributes(first_existing(folder, *ATTRIBUTES) or folder)
        notes = (f"LFW images are {alignment}", *subset_note(len(table), SIZE))
        given = self._splits(folder, table["person"])
        table.insert(1, "split", Draw(self.seed)(given, table["person"]))
        if unlisted := table["split"].isna().sum():
            log.info(f"{unlisted:,} LFW images show people in none of the split files, and are left out.")
        table = table.dropna(subset="split")
        files = Files([f"{images}/{image_path(sample)}" for sample in table["id"]])
        return Samples(
            table,
            files,
            edits=lfw_edits(folder, table, files),
            notes=(*notes, *drawn_note(given)),
            face=FACE,
            people=table["person"],
            reading={"splits": "the peopleDev files", "people": "the column person"},
        )

    def _splits(self, folder: Path, person: pd.Series) -> pd.Series:
        """The splits that the files give, or `train` where none of them does."""
        files = {name: path for name, names in PEOPLE.items() if (path := first_existing(folder, *names))}
        people = {name: read_people(path) & set(person) for name, path in files.items()}
        if "train" in files and files["train"].name == "peopleDevTrain.txt":  # It includes the validation people.
            people["train"] -= people.get("val", set())
        split = pd.Series(None if "train" in files else "train", index=person.index, dtype=object)
        seen: set[str] = set()
        for name, members in people.items():
            if shared := members & seen:
                raise UserError(f"The split files in {folder} list these people twice: {some(sorted(shared))}.")
            seen |= members
            split[person.isin(members)] = name
        return split


def lfw_edits(folder: Path, samples: pd.DataFrame, originals: Encoded) -> list[Edits]:
    """LFW-CF, for samples with the columns `id` and `split`. The factual side must be funneled, as the edits are."""
    found = []
    for edits in authors_edits(folder / LFW_KEPT, LFW_EDITS, samples, _first_images, image_path):
        if (folder / LFW_FACTUAL).is_dir():
            edits = replace(edits, factual=Files([folder / LFW_FACTUAL / image_path(name) for name in edits.ids]))
        elif Path(originals.name(0)).parent.parent.name not in (LFW_FACTUAL, "lfw-funneled"):
            raise UserError(f"{folder} holds edits of funneled images. Put the folder {LFW_FACTUAL} beside them.")
        found.append(edits)
    return found


def _first_images(path: Path) -> pd.Series:
    """The authors evaluate on each person's first image."""
    ids = read_attributes(path)["id"]
    return ids[ids.str.endswith("_0001")]


def read_attributes(path: Path) -> pd.DataFrame:
    """`id` (as `First_Last_0001`), `person`, and each attribute as "0" or "1".

    Columbia's file holds classifier scores, where above zero means present, and its header opens with a lone `#`.
    """
    text = re.sub(r"^#[\t,;]", "", read_table_text(path), flags=re.MULTILINE)
    table, origin = read_sheet(path, ("person", "imagenum"), text=text)
    numbers = table.drop(columns="person").apply(read_numbers, args=(origin,))
    if (blank := numbers.isna().any(axis=1)).any():
        raise UserError(f"{path}, line {blank.idxmax()}: a value is missing.")
    person = table["person"].str.replace(" ", "_")
    ids = person + numbers.pop("imagenum").map("_{:04.0f}".format).astype(object)
    return pd.concat({"id": ids, "person": person}, axis=1).join((numbers > 0).astype(int).astype(str))


def read_people(path: Path) -> set[str]:
    """The names in a `people*.txt` file. Its count line is often wrong, and is not used."""
    lines = read_table_text(path).splitlines()
    return {re.split(r"[\t,;]|\s+\d+$", line.strip())[0].strip('" ').replace(" ", "_") for line in lines}


def image_path(sample: str) -> str:
    """An id's file, within a folder of LFW images."""
    return f"{sample.rpartition('_')[0]}/{sample}.jpg"
