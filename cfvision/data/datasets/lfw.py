"""Labeled Faces in the Wild (Huang et al., 2007), with the attributes of Kumar et al. (2009)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from cfvision.config.presets import Settings
from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.datasets.lfw_lists import image_path, read_attributes, read_people
from cfvision.data.inputs.sources import Files
from cfvision.data.pairs.authors import lfw_edits
from cfvision.data.reading.locating import first_existing, locate
from cfvision.data.reading.splits import Draw, drawn_note
from cfvision.data.region import Faces
from cfvision.errors import UserError, some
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
    terms = "LFW (Huang, Ramesh, Berg and Learned-Miller) holds news photographs, and is offered for research."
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
