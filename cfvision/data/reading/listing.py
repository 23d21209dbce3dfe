"""The files behind `--root`, in any layout that people publish: label files, parquet shards, or folders."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cfvision.data.inputs.images import SUFFIXES, visible_files
from cfvision.data.inputs.sources import Encoded, Files
from cfvision.data.reading.image_paths import IMAGE_COLUMNS, ImagePaths
from cfvision.data.reading.splits import SPELLINGS, split_in_name
from cfvision.errors import UserError, fold, some
from cfvision.utils.guard import is_ours
from cfvision.utils.numbers import Origin, joint_mark
from cfvision.utils.tables import PARQUET, Sheet, is_table, read_sheet

PERSON_FOLDER = re.compile(r"(?:^|/)((?:patient|subject|person)[_-]?\d+)/", re.IGNORECASE)
SIDECAR = re.compile(
    r"(?i).*\.(txt|md|json|xml|xmp|aae|ya?ml|html?|ini|db|log|py|ipynb|csv|zip|onnx|pt2?)|icon\r|readme"
)
"""Files that lie among images, and are plainly none."""
DEPTH = 3
SHARD = re.compile(r"(?P<name>.*?)(?P<number>\d+(?=-of-)|(?<!\d)0\d{3,}(?=\.))(?:-of-(?P<count>\d+)(?:-\w+)?)?\.\w+")


@dataclass(frozen=True)
class Listing:
    """A row for each image.

    Attributes:
        table: The columns as text, less that of the images.
        names: What each image is called. They differ from each other unless a file is listed twice.
        images: The images.
        split: Each row's split, if the files' or folders' names give it.
        folders: The folder of each row's label file, from which its other paths start.
        column: The column of the images, if there is one.
        about: Where the images are, in words.
        origin: What the label files show of their numbers.
        unread: The files that belong to the data and gave no rows, in words.
    """

    table: pd.DataFrame
    names: pd.Series
    images: Encoded
    split: pd.Series | None
    folders: pd.Series
    column: str | None
    about: str
    origin: Origin
    unread: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    """The settings that say where a label file's images are: see `Custom`."""

    image: str | None = None
    folders: Sequence[str] = ()
    suffix: str = ""
    white: int | None = None
    pattern: str | None = None

    def read(
        self, files: dict[Path, str | None], root: Path, required: Sequence[str], optional: Sequence[str]
    ) -> Listing:
        """Read label files with their splits. None of the columns given here is taken for the images', but `id`."""
        if holds_images(next(iter(files))):
            return self._shards(files, root, [*optional, *required])
        headings = [self.image] if self.image else IMAGE_COLUMNS
        sheets = {path: read_sheet(path, required, [*headings, *optional]) for path in files}
        tables = {path: sheet.rows for path, sheet in sheets.items()}
        if empty := [path for path in tables if tables[path].empty]:
            raise UserError(f"{empty[0]} has a header, and lists no samples.")
        (table, origin), split = stack(sheets, files, root)
        finders = [ImagePaths(path, self.folders, self.suffix, self.pattern) for path in files]
        column = finders[0].column(next(iter(tables.values())), self.image, {*required, *optional} - {"id"})
        paths = []
        for finder, rows in zip(finders, tables.values(), strict=True):
            paths += finder(rows.rename(columns=fold)[fold(column)])
        folders = pd.Series([path.parent for path, rows in tables.items() for _ in range(len(rows))], table.index)
        names = (table[column] if column == "id" else table.pop(column)).str.replace("\\", "/")
        if folders.nunique() > 1:
            names = folders.map(lambda folder: folder.relative_to(root).as_posix()) + "/" + names
        if (people := names.str.extract(PERSON_FOLDER)[0]).notna().all() and "person" not in map(fold, table):
            table["person"] = people.astype(object)
        about, unread = f"the column {column}, whose first is {paths[0]}", absent_shards(files)
        return Listing(table, names, Files(paths, self.white), split, folders, column, about, origin, unread)

    def read_folders(self, root: Path) -> Listing:
        """Images in `[split/]class/group/`. Each level of folders is also a column: `folder1`, `folder2` and so on."""
        paths, others = [], []
        for path in visible_files(root):
            if path.suffix.lower() in SUFFIXES and not (path.parent == root and is_ours(path)):
                paths.append(path)
            elif path.parent != root and not SIDECAR.fullmatch(path.name):
                others.append(path.relative_to(root))
        unread = [f"{len(others):,} files are not JPEG, PNG or the like: {some(others, 3)}"] if others else []
        if not paths:
            raise UserError(
                some([f"{root} holds no table of labels, and no images in a folder for each class", *unread])
            )
        names = pd.Series([path.relative_to(root).as_posix() for path in paths], dtype=object)
        levels = pd.DataFrame([name.split("/")[:-1] for name in names], dtype=object)
        if len(shallow := names[levels.isna().any(axis=1)]) or levels.empty:
            raise UserError(
                f"{root} holds no table of labels, so its folders must give them. But not every image lies in a "
                f"folder for its class and group, as {some(shallow if len(shallow) else names, 3)} show."
            )
        split = None
        for level in levels:
            if (named := levels[level].map(lambda name: SPELLINGS.get(fold(name)))).notna().all():
                split, levels = named, levels.drop(columns=level)
                break
            if level == 0 and named.notna().any():
                raise UserError(f"{root} has folders named after splits beside others: {some(levels[0].unique(), 10)}.")
        table = levels.set_axis([f"folder{number}" for number in range(1, levels.shape[1] + 1)], axis=1)
        folders, about = pd.Series(root, table.index), f"the files below {root}"
        return Listing(table, names, Files(paths, self.white), split, folders, None, about, Origin(str(root)), unread)

    def _shards(self, files: dict[Path, str | None], root: Path, known: Sequence[str]) -> Listing:
        from cfvision.data.reading.shards import read_shards

        parts, images = read_shards(list(files), self.image, self.white)
        tables, spelling = dict(zip(files, parts, strict=True)), {fold(name): name for name in known}
        origin = Origin(str(root), decimal=".")
        (table, _), split = stack({path: Sheet(rows, origin) for path, rows in tables.items()}, files, root)
        stored = table.pop(images.column).str.replace("\\", "/")
        places = [f"{path.relative_to(root).with_suffix('')}/{line}" for path in files for line in tables[path].index]
        options = [stored, stored if split is None else split + "/" + stored] if (stored != "").all() else []
        names = next((option for option in options if option.is_unique), pd.Series(places, table.index, object))
        table = table.rename(columns=lambda name: spelling.get(fold(name), name))
        about = f"the column {images.column} of {len(files):,} parquet files"
        folders = pd.Series(root, table.index)
        return Listing(table, names, images, split, folders, images.column, about, origin, absent_shards(files))


def holds_images(path: Path) -> bool:
    """Whether a file is parquet with the images in it."""
    if path.suffix.lower() not in PARQUET:
        return False
    from cfvision.data.reading.shards import image_columns

    return bool(image_columns(path))


def label_files(root: Path | None, columns: str) -> dict[Path, str | None]:
    """Each file, with the split that its name gives, if there are several. Empty if a folder holds no table.

    Args:
        root: A file, or a folder. The tables nearest its top count.
        columns: What the table must hold, for a message.
    """
    if root is None or not root.exists():
        seen = f"{root} does not exist" if root else "None was given"
        raise UserError(f"--root must be a table with {columns}, or its folder. {seen}.")
    if root.is_file():
        return {root: None}
    for depth in range(1, DEPTH + 1):
        if found := [path for path in visible_files(root, depth) if _is_label_file(path)]:
            break
    if len(found) < 2:
        return dict.fromkeys(found)
    splits = {path: split_in_name(path.relative_to(root)) for path in found}
    named = [split for split in splits.values() if split]
    if all(path.suffix.lower() in PARQUET for path in found):
        fitting = len(named) in (0, len(found))  # A split may have several shards.
    else:
        fitting = len(set(named)) == len(found)
    folders = {
        tuple(part for part in path.relative_to(root).parent.parts if not split_in_name(Path(part))) for path in found
    }
    if fitting and len(folders) == 1:
        return splits
    names = some(path.relative_to(root) for path in found)
    raise UserError(f"{root} holds {names}. Give as --root one of them, or a folder with just the files of each split.")


def stack(sheets: dict[Path, Sheet], splits: dict[Path, str | None], root: Path) -> tuple[Sheet, pd.Series | None]:
    """Several files' rows as one table, indexed by line and file.

    Each row's split comes with it if any file's name gives one. It is `train` for a file whose name does not.
    """
    first = next(iter(sheets))
    table, origin = sheets[first]
    if len(sheets) > 1:
        spelling, parts = {fold(name): name for name in table}, []
        for path, (rows, _) in sheets.items():
            if differing := set(map(fold, rows)) ^ set(spelling):
                raise UserError(f"{path} and {first} differ in the columns {some(sorted(differing))}.")
            lines = pd.Index([f"{line} of {path.relative_to(root)}" for line in rows.index], object, name="line")
            parts.append(rows.rename(columns=lambda name: spelling[fold(name)]).set_axis(lines))
        decimal = joint_mark(*(sheet.origin.decimal for sheet in sheets.values()))
        table, origin = pd.concat(parts), replace(origin, name=str(root), decimal=decimal)
    split = [splits[path] or "train" for path, sheet in sheets.items() for _ in range(len(sheet.rows))]
    return Sheet(table, origin), pd.Series(split, table.index, object) if any(splits.values()) else None


def absent_shards(paths: Collection[Path]) -> list[str]:
    """Say which sets of files such as `train-00001-of-00003.parquet` or `0001.parquet` are incomplete."""
    sets: dict[tuple[Path, str, str | None], set[int]] = defaultdict(set)
    for path in paths:
        if match := SHARD.fullmatch(path.name):
            sets[path.parent, match["name"], match["count"]].add(int(match["number"]))
    faults = []
    for (_, name, count), numbers in sets.items():
        expected = int(count) if count else max(numbers) - min(numbers) + 1
        if absent := max(0, expected - len(numbers)):
            faults.append(f"{absent:,} of the shards {name}* are missing; there are only {some(sorted(numbers))}")
    return faults


def _is_label_file(path: Path) -> bool:
    """Predictions that a command wrote among the data are none."""
    return is_table(path) and (path.suffix.lower() in PARQUET or not is_ours(path))
