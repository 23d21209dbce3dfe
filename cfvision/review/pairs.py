"""A pair folder as a review sees it: confined paths, current hashes, and the originals' labels."""

import re
from functools import cached_property
from pathlib import Path

import pandas as pd

from cfvision.data.pairs.folder import PairFolder
from cfvision.errors import UserError, fold, some
from cfvision.review.questionnaire import Question
from cfvision.utils.csvio import read_table
from cfvision.utils.files import file_hash, stable_hash

LABELS, ORIGINALS = "labels.csv", "originals"
CELL_COLUMNS = ("split", "group", "target")


def attached_original(pair_id: str) -> str:
    """Where `review attach` puts the original of a pair that has no factual image."""
    return f"{ORIGINALS}/{stable_hash(pair_id)[:24]}.png"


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
        self._listed = _read_labels(path / LABELS).reindex(self.table.index, fill_value="")
        for name in self._listed.columns.intersection(CELL_COLUMNS):
            self.table[name] = self.table[name].where(self.table[name] != "", self._listed[name])
        if (path / ORIGINALS).is_dir():
            for pair_id in self.table.index[self.table["factual"] == ""]:
                if (path / attached_original(pair_id)).is_file():
                    self.table.loc[pair_id, "factual"] = attached_original(pair_id)
        self.root = path.resolve()
        self._files = {side: self.table[side].to_dict() for side in ("edited", "factual")}
        self._hashes: dict[str, tuple[tuple[int, ...], str]] = {}

    def __contains__(self, pair_id: str) -> bool:
        return pair_id in self._files["edited"]

    def has_original(self, pair_id: str) -> bool:
        """Whether the folder names an unedited image for this pair."""
        return bool(self._files["factual"][pair_id])

    def file(self, pair_id: str, side: str) -> Path:
        """A pair's `edited` or `factual` image. A path or link that leads out of the folder is refused."""
        name = self._files[side][pair_id]
        if not name:
            raise UserError(f"Pair {pair_id} has no `{side}` image in {self.path / 'pairs.csv'}.")
        path = (self.root / name).resolve()
        if not path.is_relative_to(self.root):
            raise UserError(f"The {side} image of {pair_id}, {name}, lies outside {self.path}. Copy it in.")
        if not path.is_file():
            raise UserError(f"The {side} image of {pair_id}, {self.path / name}, is missing.")
        return path

    def hash(self, pair_id: str) -> str | None:
        """The SHA-256 of the edited file as it is now, or None if the pair or its file is gone."""
        if pair_id not in self:
            return None
        try:
            stat = (self.root / self._files["edited"][pair_id]).stat()
            stamp = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
            if pair_id not in self._hashes or self._hashes[pair_id][0] != stamp:
                self._hashes[pair_id] = stamp, file_hash(self.file(pair_id, "edited"))
        except (UserError, OSError):
            return None
        return self._hashes[pair_id][1]

    def current(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows whose `id` and `hash` name an image that is in the folder now."""
        hashes = {pair_id: self.hash(pair_id) for pair_id in rows["id"].unique()}
        return rows[rows["id"].map(hashes) == rows["hash"]]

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


def _read_labels(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame()
    listed = read_table(path, ("id",), CELL_COLUMNS).drop_duplicates()
    if len(repeated := listed["id"][listed["id"].duplicated()]):
        raise UserError(f"{path} gives different labels for the same id: {some(repeated)}.")
    return listed.set_index("id")
