"""A pair folder as a review sees it: confined paths, current hashes, and the originals' labels."""

import os
import re
from functools import cache, cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Literal, NamedTuple

import pandas as pd

from cfvision.data.pairs.folder import ORIGINALS, SIDES, PairFolder, attached_original
from cfvision.errors import UserError, fold, some
from cfvision.review.questionnaire import Question
from cfvision.utils.files import file_hash, stable_hash
from cfvision.utils.tables import read_table

LABELS = "labels.csv"
ATTACHED_LABELS = f"{ORIGINALS}/{LABELS}"
"""Where `attach` puts its labels if `labels.csv` is the user's. Its columns replace those of that file."""
CELL_COLUMNS = ("split", "group", "target")
PairSide = Literal["edited", "factual"]


class PairHashes(NamedTuple):
    """What a vote is bound to: the SHA-256 of the edit, and of the original if the pair has one."""

    hash: str
    factual_hash: str

    @property
    def fingerprint(self) -> str:
        """One name for both, which the pages use."""
        return stable_hash(*self)[:32]


class PairSet:
    """The usable pairs of a folder.

    Attributes:
        table: The rows of `pairs.csv` whose status is `ok`, indexed by id, with gaps filled by what was attached.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = PairFolder.open(path)
        self.info = self.folder.info
        self.table = self.folder.usable.set_index("id")
        given, attached = (_read_labels(path / name, self.table.index) for name in (LABELS, ATTACHED_LABELS))
        self._listed = attached.join(given.drop(columns=attached.columns, errors="ignore"))
        for name in self._listed.columns.intersection(CELL_COLUMNS):
            self.table[name] = self.table[name].where(self.table[name] != "", self._listed[name])
        if (path / ORIGINALS).is_dir():
            for pair_id in self.table.index[self.table["factual"] == ""]:
                if (path / attached_original(pair_id)).is_file():
                    self.table.loc[pair_id, "factual"] = attached_original(pair_id)
        self.root = path.resolve()
        self._files = {side: self.table[side].to_dict() for side in SIDES}
        self._hashes: dict[tuple[str, str], tuple[tuple[int, ...], str]] = {}

    def __contains__(self, pair_id: str) -> bool:
        return pair_id in self._files["edited"]

    def has_original(self, pair_id: str) -> bool:
        """Whether the folder names an unedited image for this pair."""
        return bool(self._files["factual"][pair_id])

    def file(self, pair_id: str, side: str) -> Path:
        """A pair's `edited`, `factual` or `placebo` image. A path or link that leads out of the folder is refused."""
        name = self._files[side][pair_id]
        if not name:
            raise UserError(f"Pair {pair_id} has no `{side}` image in {self.path / 'pairs.csv'}.")
        path = (self.root / name).resolve()
        if not path.is_relative_to(self.root):
            raise UserError(f"The {side} image of {pair_id}, {name}, lies outside {self.path}. Copy it in.")
        if not path.is_file():
            raise UserError(f"The {side} image of {pair_id}, {self.path / name}, is missing.")
        return path

    def images(self, pair_id: str) -> PairHashes | None:
        """The hashes of a pair's files as they are now, or None if the pair or either file is gone."""
        if pair_id not in self:
            return None
        try:
            original = self._hash(pair_id, "factual") if self.has_original(pair_id) else ""
            return PairHashes(self._hash(pair_id, "edited"), original)
        except (UserError, OSError):
            return None

    def _hash(self, pair_id: str, side: PairSide) -> str:
        """An original outside the folder cannot be served, but imported votes may be about it."""
        name = os.path.join(self.root, self._files[side][pair_id])  # noqa: PTH118 (a Path is several times slower)
        stat = os.stat(name)  # noqa: PTH116
        stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if (known := self._hashes.get((pair_id, side))) is None or known[0] != stamp:
            path = Path(name) if side == "factual" and S_ISREG(stat.st_mode) else self.file(pair_id, side)
            known = self._hashes[pair_id, side] = stamp, file_hash(path)
        return known[1]

    def is_current(self, rows: pd.DataFrame) -> pd.Series:
        """Whether each row's `id`, `hash` and `factual_hash` name the images that are in the folder now."""
        present = {pair_id: self.images(pair_id) for pair_id in rows["id"].unique()}
        named = zip(*(rows[column].tolist() for column in ("id", *PairHashes._fields)), strict=True)
        return pd.Series([present[row[0]] == row[1:] for row in named], rows.index, bool)

    def absent(self) -> dict[str, str]:
        """The pairs with a file that `file` refuses, and why. Listing each folder once spares most files a check."""
        plain, problems = cache(self._plain_files), {}
        for side in "edited", "factual":
            for pair_id, name in self._files[side].items():
                folder, slash, file = name.rpartition("/")
                if (name or side == "edited") and file not in plain(folder + slash):
                    try:
                        self.file(pair_id, side)
                    except UserError as problem:
                        problems[pair_id] = str(problem)
        return problems

    def _plain_files(self, folder: str) -> set[str]:
        path = (self.root / folder).resolve()
        if not (path.is_relative_to(self.root) and os.access(path, os.R_OK) and path.is_dir()):
            return set()
        with os.scandir(path) as entries:
            return {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The originals' labels as text, by id: those of `labels.csv`, or else the group and the target."""
        labels = pd.DataFrame(index=self.table.index)
        changed = self.info.get("attribute") if self.info["role"] == "cf" else None
        if columns := str(self.info.get("group") or changed or ""):
            for name in columns.split(","):  # A group of several columns is written as `Male=1 & Young=0`.
                pattern = f"(?:^| & ){re.escape(name)}=(.*?)(?: & |$)" if "," in columns else "(.*)"
                labels[name] = self.table["group"].str.extract(pattern, expand=False).fillna("")
        if self.info.get("target"):
            labels[str(self.info["target"])] = self.table["target"]
        labels = self._listed.join(labels.drop(columns=self._listed.columns, errors="ignore"))
        return labels.loc[:, (labels != "").any()]

    def original_answers(self, question: Question) -> dict[str, str]:
        """The option that the labels give each original, where they give one."""
        columns = {fold(name): name for name in self.labels.columns}
        answers: dict[str, str] = {}
        for name in (*question.columns, question.name):
            if fold(name) in columns:
                cells = self.labels[columns[fold(name)]]
                options = {cell: question.option(cell, name) for cell in cells.unique()}
                answers = cells.map(options).dropna().to_dict() | answers
        return answers


def _read_labels(path: Path, ids: pd.Index) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(index=ids)
    listed = read_table(path, ("id",), CELL_COLUMNS).drop_duplicates()
    if len(repeated := listed["id"][listed["id"].duplicated()]):
        raise UserError(f"{path} gives different labels for the same id: {some(repeated)}.")
    return listed.set_index("id").reindex(ids, fill_value="")
