"""From a label file's column of names to the image files."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from cfvision.data.inputs.images import SUFFIXES, visible_files
from cfvision.errors import UserError, choose, some
from cfvision.utils.vocabulary import spell

IMAGE_COLUMNS = ("image", "path", "file", "filename", "image_path", "file_name")
PROBED, DEPTH = 50, 3
FIELD = re.compile(r"\{(?::0(\d\d?)d?)?\}")
OPTIONS = "Say where they are with --data.folder DIR, and give --data.suffix .jpg if their names lack one."


@dataclass
class ImagePaths:
    """Finds the images that one label file names.

    A name is a path from the file's folder or, failing that, from the one above. Failing that too, it is the name,
    with or without a suffix, of the one such image in the folders below.

    Attributes:
        table: The label file.
        folders: The folders to look in instead. A relative one starts at the file's own, if it is there.
        suffix: What to add to each name.
        pattern: Where each name stands in its file's: `img_{}.png`, or `{:06d}.jpg` for six digits.
    """

    table: Path
    folders: Sequence[str] = ()
    suffix: str = ""
    pattern: str | None = None

    def __post_init__(self) -> None:
        beside = self.table.parent
        self.bases = [beside / name if (beside / name).is_dir() else Path(name).expanduser() for name in self.folders]
        if absent := [base for base in self.bases if not base.is_dir()]:
            raise UserError(f"data.folder is {absent[0]}, and there is no such folder, here or in {beside}.")
        self.bases = [base.absolute() for base in self.bases] or [beside]
        self.suffix = f".{self.suffix}" if self.suffix.isalnum() else self.suffix
        if self.pattern and not FIELD.search(self.pattern):
            raise UserError(f"data.pattern is {self.pattern}, and needs {{}} or {{:06d}} where a row's name goes.")

    def column(self, table: pd.DataFrame, setting: str | None, others: Collection[str] = ()) -> str:
        """The column of images: the one named, one with a usual heading, or the one whose cells name files."""
        names = [name for name in table if name not in others]
        if setting:
            return choose(setting, names, "column of images")
        found = [name for name in IMAGE_COLUMNS if name in names][:1]
        distinct = [name for name in names if 2 * table[name].nunique() > len(table)]
        found = found or [name for name in distinct if self._base(table[name])]
        found = found or [name for name in distinct if table[name].is_unique and self._search(_probe(table[name]))]
        if len(found) != 1:
            fault = f"Each of {some(found)} names images" if found else f"None of {some(names, 20)} names an image here"
            advice = next(filter(None, (self._pattern_advice(table[name]) for name in distinct if not found)), OPTIONS)
            raise UserError(f"{self.table}: {fault}. Name the column with --data.image COLUMN. {advice}")
        return found[0]

    def __call__(self, column: pd.Series) -> list[str]:
        """Each row's file. A few may be absent."""
        if (column == "").any():
            raise UserError(f"{self.table}, line {(column == '').idxmax()}: the image is empty.")
        names = [self._name(cell) for cell in column]
        if len(self.bases) == 1 and (base := self._base(column)):
            return [str(base / name) for name in names]
        found = self._search(column.tolist())
        if not found:
            advice = self._pattern_advice(column)
            if advice or not any(PurePosixPath(cell).suffix.lower() in SUFFIXES for cell in _probe(column)):
                raise UserError(f"No image that {self.table} lists is found, such as {names[0]}. {advice or OPTIONS}")
        for name, paths in found.items():
            if len(paths) > 1:
                raise UserError(f"The image {name} of {self.table} could be {' or '.join(paths[:2])}. {OPTIONS}")
        return [found[name][0] if name in found else str(self.bases[0] / name) for name in names]

    def _name(self, cell: str) -> str:
        name = cell.replace("\\", "/")
        if self.pattern:
            stem = spell(name.rpartition(".")[0] if PurePosixPath(name).suffix.lower() in SUFFIXES else name)
            name = FIELD.sub(lambda field: stem.zfill(int(field[1] or 0)), self.pattern)
        return name if name.lower().endswith(self.suffix.lower()) else name + self.suffix

    def _pattern_advice(self, column: pd.Series) -> str:
        """The pattern under which most of the names would be found, if the images' own names suggest one."""
        cells, files = _probe(column), [name for name in self._images if PurePosixPath(name).suffix.lower() in SUFFIXES]
        for name in files[:: max(1, len(files) // 5)]:
            for digits in re.finditer(r"\d+", name):
                for field in "{}", f"{{:0{len(digits[0])}d}}":
                    trial = copy(self)
                    trial.pattern = name[: digits.start()] + field + name[digits.end() :]
                    if 2 * len(trial._search(cells)) > len(cells):
                        return f"There is {name}: if the numbers correspond, pass --data.pattern '{trial.pattern}'."
        return ""

    def _base(self, column: pd.Series) -> Path | None:
        names = [self._name(cell) for cell in _probe(column)]
        for base in self.bases if self.folders else [self.bases[0], self.bases[0].absolute().parent]:
            if any(os.path.isfile(base / name) for name in names):  # noqa: PTH113  Path's fails on a long name.
                return base
        return None

    def _search(self, cells: Sequence[str]) -> dict[str, list[str]]:
        """For each name that is found, the files whose path ends in it."""
        found = {}
        for name in map(self._name, cells):
            ending = "/" + name.removeprefix("./")
            paths = self._images.get(name.rpartition("/")[2], [])
            if paths := [path for path in paths if path.endswith(ending) or path.rpartition(".")[0].endswith(ending)]:
                found[name] = paths
        return found

    @cached_property
    def _images(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for path in (path for base in self.bases for path in visible_files(base, DEPTH)):
            if path.suffix.lower() in SUFFIXES:
                images[path.name].append(path.absolute().as_posix())
                images[path.stem].append(path.absolute().as_posix())
        return images


def _probe(column: pd.Series) -> list[str]:
    return [cell for cell in column.iloc[:: max(1, len(column) // PROBED)] if cell]
