"""FairFace (Kärkkäinen and Joo, 2021)."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.inputs.sources import Files
from cfvision.data.reading.locating import has_column, hub_folders, locate, read_hub_copy
from cfvision.data.reading.splits import Draw
from cfvision.data.region import Faces
from cfvision.errors import UserError, fold, some
from cfvision.utils.tables import read_table

SIZE = 97_698
FOLDERS = ("fairface", "fairface-dataset")
PADDINGS = ("0.25", "1.25")
LABELS = {"train": "fairface_label_train.csv", "test": "fairface_label_val.csv"}
VOCABULARY = {
    "age": ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70"),
    "gender": ("Female", "Male"),
    "race": ("Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern", "Southeast Asian", "White"),
}
WHERE = "Get the images and both label files from https://github.com/joojs/fairface."


@dataclass(kw_only=True)
class FairFace(DataSet):
    """`age`, `gender`, `race`, and `age_30_plus` derived from the age.

    FairFace's `val` is the test split here, and a tenth of its `train` validates.

    Attributes:
        padding: Which of the two published crops to look for, and to record.
    """

    padding: float = 0.25

    published = True
    terms_of_use = "FairFace (Kärkkäinen and Joo) is licensed CC BY 4.0."

    def read(self, root: Path | None, run_seed: int) -> Samples:
        def holds(place: Path) -> bool:
            return (place / LABELS["train"]).exists() or has_column(place, "race")

        folder = locate(root, FOLDERS, holds, f"FairFace ({LABELS['train']}, or parquet shards)", WHERE)
        samples, known = self._files(folder) if (folder / LABELS["train"]).exists() else self._hub_copy(folder)
        table = samples.table
        table["age_30_plus"] = table["age"].isin(VOCABULARY["age"][4:]).astype(int).astype(str)
        padding = f"FairFace padding {self.padding}" + ("" if known else ", as data.padding says")
        share = 1 / (1 + 2 * self.padding)  # The unpadded face's share of the side.
        side = 1.79 * share  # Of an editor's frame.
        frame = 0.5 - side / 2, 0.5 - 0.505 * side, side
        return replace(
            samples,
            orders=VOCABULARY,
            notes=(padding, *subset_note(len(table), SIZE)),
            face=Faces(0.5, 0.5 + 0.03 * share, 0.6 * share, 0.69 * share, frame=frame),
            draw=Draw(self.seed, val_share=0.1, stratified=False),
            reading={"splits": "its own val is the test split"},
        )

    def _files(self, folder: Path) -> tuple[Samples, bool]:
        """The samples, and whether their folder's name says which crop they are."""
        parts = []
        for split, name in LABELS.items():
            table = read_table(folder / name, ("file", *VOCABULARY), ("service_test",))
            table.insert(0, "id", table.pop("file").str.replace("\\", "/"))
            parts.append(_spelled(table, folder / name).assign(split=split))
        table = pd.concat(parts, ignore_index=True)
        crops = {padding: folder / f"fairface-img-margin{padding.replace('.', '')}-trainval" for padding in PADDINGS}
        present = {padding: path for padding, path in crops.items() if path.is_dir()}
        named = self._crop(present, unnamed=(folder / "train").is_dir())
        return Samples(table, Files([f"{named or folder}/{name}" for name in table["id"]])), named is not None

    def _hub_copy(self, folder: Path) -> tuple[Samples, bool]:
        crops = {path.name: path for path in hub_folders(folder) if path.name in PADDINGS}
        named = self._crop(crops, unnamed=False)
        listing = read_hub_copy([named] if named else hub_folders(folder), {"train", "val"})
        assert listing.split is not None
        if lacking := set(VOCABULARY) - set(listing.table):
            raise UserError(f"The parquet files in {folder} lack the columns {some(sorted(lacking))}.")
        table = _spelled(listing.table, folder).assign(id=listing.names, split=listing.split.replace("val", "test"))
        return Samples(table, listing.images, unread=listing.unread), named is not None

    def _crop(self, crops: dict[str, Path], unnamed: bool) -> Path | None:
        if crops and str(self.padding) not in crops and not unnamed:
            padding, path = next(iter(crops.items()))
            raise UserError(f"{path} holds the crop {padding}, and not {self.padding}. Pass --data.padding {padding}.")
        return crops.get(str(self.padding))


def _spelled(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The labels as the data set's authors spell them."""
    for column, labels in VOCABULARY.items():
        known = {fold(label): label for label in labels}
        read = table[column].map({text: known.get(fold(text)) for text in table[column].unique()})
        if read.isna().any():
            line = read.isna().idxmax()
            raise UserError(f"{path}, line {line}: {column} is {table[column][line]!r}, not one of {some(labels, 9)}.")
        table[column] = read
    return table
