"""A learned editor's folder, and the data that it suits. Reading one needs no torch."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel

from cfvision.data.inputs.copies import require_unseen
from cfvision.data.inputs.sources import ImageSource, Rows, array_hash
from cfvision.data.manifest import Manifest
from cfvision.data.region import Mask
from cfvision.editing.learned.settings import EditorSettings
from cfvision.errors import UserError, choose, fold
from cfvision.utils.files import read_versioned
from cfvision.utils.tables import read_table
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import label_key

FORMAT = 2
INFO, REGION, SAMPLES, SHEETS = "editor.json", "region.png", "samples.csv", "sheets"
LOOKED_UP = 200  # Of the data's training images, to see whether the editor has learned from this data.
SEXES = {"male": ("male", "m", "man", "men"), "female": ("female", "f", "woman", "women")}


def pixel_hash(pixels: np.ndarray) -> str:
    """What an image is known by, whatever its file is called."""
    return array_hash(pixels)[:20]


class EditorInfo(BaseModel):
    """`editor.json`. Format 1 lacks the last two fields.

    Attributes:
        attribute: The column that the editor changes.
        values: That column's labels.
        kept: The columns that it has learned to keep.
        data: The data set's name, beside its `terms` and `notes`.
        identity: All that decided the editor.
        aligned: Whether it edits aligned faces, and not the central square of an image.
        classes: The number of values, and then of each kept column's.
    """

    format: int = FORMAT
    attribute: str
    values: list[str]
    kept: list[str]
    data: str
    terms: str
    notes: list[str]
    settings: EditorSettings
    precision: str
    identity: dict[str, Any]
    aligned: bool = False
    classes: list[int] = []


@dataclass(frozen=True)
class EditorFolder:
    """The files of one editor. `editor.json` is written first, and the generator's weights last."""

    path: Path

    @property
    def checkpoint(self) -> Path:
        """The state of an unfinished fit."""
        return self.path / "last.ckpt"

    @property
    def weights(self) -> Path:
        """The finished generator."""
        return self.path / "generator.pt"

    @property
    def critic(self) -> Path:
        """The discriminator, with which an editor of faces chooses the strength of each edit."""
        return self.path / "discriminator.pt"

    @property
    def started(self) -> bool:
        """Whether the folder holds an editor."""
        return (self.path / INFO).is_file()

    @property
    def finished(self) -> bool:
        """Whether it is fitted."""
        return self.weights.exists()

    def info(self) -> EditorInfo:
        """What the editor is."""
        return EditorInfo(**read_versioned(self.path / INFO, FORMAT))

    def mask(self) -> Mask:
        """The region that it may change."""
        with Image.open(self.path / REGION) as image:
            return np.asarray(image, np.float32) / np.float32(255)

    def require_finished(self) -> "EditorFolder":
        """Refuse an editor that is still being fitted."""
        if not self.finished:
            raise UserError(f"The editor in {self.path} is unfinished. Repeat its `cfvision fit-editor` command.")
        return self

    def require_suitable(self, manifest: Manifest, framed_alike: bool) -> None:
        """Refuse data whose test images the editor has learned from, or which may be framed unlike its own."""
        info, test = self.info(), manifest.rows("test")
        learned = set(read_table(self.path / SAMPLES, ("hash",))["hash"])
        held_out = manifest.frame.iloc[test].assign(hash=_pixel_hashes(manifest, test, info.settings.size))
        require_unseen(f"The editor {self.path}", learned, held_out, "Fit one with these data settings.")
        if not (info.aligned or framed_alike or info.data == manifest.name != "custom"):
            training = manifest.rows("train")[:LOOKED_UP]
            if learned.isdisjoint(_pixel_hashes(manifest, training, info.settings.size)):
                raise UserError(
                    f"The editor {self.path} edits one fixed place, and has learned from other images than these. "
                    "If these are framed as those were, pass --framed-alike. For photographs of faces, fit an editor "
                    "with --region face, which finds each face."
                )
        if fold(manifest.schema.target) not in map(fold, info.kept):
            log.warning(f"The editor has not learned to keep {manifest.schema.target}. Check with `cfvision screen`.")

    def match_values(self, column: str, values: list[str], stated: dict[str, str]) -> dict[str, int]:
        """The editor's index of each of a column's values: as stated, or else by what the labels say."""
        info = self.info()
        same_column = fold(column) == fold(info.attribute)
        meanings = [_meaning(info.attribute, value, same_column) for value in info.values]
        stated = {choose(ours, values, f"value of {column} in --values:"): theirs for ours, theirs in stated.items()}
        indices = {}
        for value in values:
            if value in stated:
                indices[value] = info.values.index(choose(stated[value], info.values, "value of the editor:"))
            elif (meaning := _meaning(column, value, same_column)) and meaning in meanings:
                indices[value] = meanings.index(meaning)
        if len(set(indices.values())) < len(indices):
            raise UserError(f"Two values of {column} stand for one of the editor's. Check --values.")
        return indices


def perceived_sex(column: str, value: str) -> str | None:
    """`male` or `female`, where a label says so: in words, or as 0 or 1 in a column such as `Male`."""
    key = {"yes": "1", "no": "0", "-1": "0"}.get(label_key(value), label_key(value))
    for sex, other in ("male", "female"), ("female", "male"):
        if key in SEXES[sex]:
            return sex
        if key in ("0", "1") and column.casefold().removeprefix("is_") == sex:
            return sex if key == "1" else other
    return None


def _meaning(column: str, value: str, same_column: bool) -> str | None:
    """What a label stands for. A code such as 1 means nothing outside its own column."""
    key = label_key(value)
    is_word = key[:1].isalpha() and key not in ("yes", "no")
    return perceived_sex(column, value) or (key if same_column or is_word else None)


def _pixel_hashes(manifest: Manifest, rows: Rows, size: int) -> list[str]:
    assert isinstance(manifest.inputs, ImageSource)
    hashes = [""] * len(rows)
    for position, row in enumerate(rows):
        with suppress(UserError):  # The job records an unreadable image as a failed edit.
            hashes[position] = pixel_hash(manifest.inputs.pixels(row, size))
    return hashes
