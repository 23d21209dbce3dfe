"""A pair folder: `pairs.json` says what was edited, and `pairs.csv` lists each edit."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from cfvision.data.inputs.cache import file_hashes
from cfvision.data.manifest import Role
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import check_format, file_hash, read_versioned, stable_hash
from cfvision.utils.tables import read_table

FORMAT, REVIEW_FORMAT = 2, 2
BUSY_SECONDS = 30
INFO, TABLE, REVIEW = "pairs.json", "pairs.csv", "review.sqlite"
SCREENING, JOURNAL, ORIGINALS = "screening.csv", "journal", "originals"
SUMMARY, SUMMARY_FORMAT = "screening.json", 2
LEARNED_EDITOR = "cfvision.editing.learned.editor.LearnedEditor"
STATUSES = ("ok", "declined", "blocked", "failed")
SIDES = {"edited": "hash", "factual": "factual_hash", "placebo": "placebo_hash"}
"""The column of each image's path, which is also its folder, and the column of its hash."""
OPTIONAL_COLUMNS = ("factual", "placebo", "source", "source_hash", "split", "group", "target", "value", "hash")


@dataclass(frozen=True)
class PairFolder:
    """The content of a pair folder.

    Attributes:
        path: The folder.
        info: `pairs.json`: `role`, `attribute` (the column that the edit changes), `data`, `terms` and `recipe`.
        table: `pairs.csv` as text. `id` joins the manifest; `edited`, `factual` and `placebo` are paths within the
            folder; `value` is the attribute's value after the edit; `hash` is the SHA-256 of the edited file.
            Optional columns that the file lacks are empty.
    """

    path: Path
    info: dict[str, Any]
    table: pd.DataFrame

    @classmethod
    def open(cls, path: Path) -> "PairFolder":
        """Read a folder. Without `pairs.json`, its edits are taken to change the sensitive attribute."""
        if (path / JOURNAL).is_dir() and not (path / TABLE).is_file():
            raise UserError(
                f"The edits in {path} are unfinished. Run its `cfvision edit` command again, every shard, "
                "or its `cfvision import-pairs`."
            )
        if not (path / TABLE).is_file():
            raise UserError(f"{path} is not a pair folder: it has no {TABLE}. `cfvision edit` makes one.")
        info = {"role": "cf"} | (read_versioned(path / INFO, FORMAT) if (path / INFO).exists() else {})
        info["role"] = choose(str(info["role"]), get_args(Role), f"role in {path / INFO}:")
        table = read_table(path / TABLE, ("id", "edited", "status"), OPTIONAL_COLUMNS)
        table = table.assign(**{name: "" for name in OPTIONAL_COLUMNS if name not in table})
        spelt = {text: choose(text, STATUSES, f"status in {path / TABLE}:") for text in table["status"].unique()}
        table["status"] = table["status"].map(spelt)
        for side in SIDES:
            table[side] = table[side].str.replace("\\", "/")
        if len(repeated := table["id"][table["id"].duplicated()]):
            raise UserError(f"{path / TABLE} lists these ids more than once: {some(repeated)}.")
        return cls(path, info, table)

    @property
    def usable(self) -> pd.DataFrame:
        """The edits that were made."""
        return self.table[self.table["status"] == "ok"]

    def digest(self) -> str:
        """A hash of the usable pairs' images as they are now. While they are as listed, the list alone decides it."""
        pairs = self.usable.reindex(columns=["id", *SIDES, *SIDES.values()], fill_value="")
        found = {}
        for side in SIDES:
            names = [name for name in pairs[side] if name]
            hashes = dict(zip(names, file_hashes([str(self.path / name) for name in names]), strict=True))
            found[side] = [hashes.get(name, "") for name in pairs[side]]
        edits = pairs[["id", "edited"]].assign(hash=found.pop("edited")).to_dict("list")
        return stable_hash(edits, *(hashes for side, hashes in found.items() if hashes != list(pairs[SIDES[side]])))

    def state(self) -> str:
        """A hash of all that decides which pairs count, and what they show."""
        kept = self.kept()
        return stable_hash(self.digest(), None if kept is None else sorted(kept))

    def kept(self) -> set[str] | None:
        """The ids that reviewers kept, with both images unchanged since. None if the folder has no review.

        A review's export holds kept pairs alone, so there an altered image is an error.
        """
        if (self.path / REVIEW).exists():
            return self._reviewed("kept")
        if "review" not in self.info:
            return None
        listed = self.usable.reindex(columns=["id", "hash", "factual_hash"], fill_value="")
        kept = self._both_unchanged(list(listed.itertuples(index=False, name=None)))
        if altered := sorted(set(self.usable["id"]) - kept):
            raise UserError(
                f"{len(altered):,} pairs in {self.path} lack an image, or are not the images that were reviewed: "
                f"{some(altered)}. Restore the export."
            )
        return kept

    def rejected(self) -> set[str]:
        """The ids that the folder's own review rejected, with both images unchanged since."""
        return self._reviewed("rejected") if (self.path / REVIEW).exists() else set()

    def lost(self) -> set[str]:
        """The ids whose edit was blocked, failed or rejected. An export lists those of the folder that it came from."""
        return (set(self.table["id"]) - set(self.usable["id"])) | self.rejected() | set(self.info.get("lost", ()))

    def randomly_reviewed(self) -> bool:
        """Whether the pairs that its review has decided are a random sample."""
        if not (self.path / REVIEW).exists():
            return bool(self.info.get("review", {}).get("random_sample"))
        with self._review() as database:
            return is_random_sample(database)

    @contextmanager
    def _review(self) -> Iterator[sqlite3.Connection]:
        path = self.path / REVIEW
        try:
            with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as database:
                check_review(database, path)
                yield database
        except sqlite3.DatabaseError as error:
            raise review_error(path, error) from None

    def _reviewed(self, outcome: str) -> set[str]:
        with self._review() as database:
            rows = [row[:-1] for row in database.execute("SELECT * FROM outcomes WHERE outcome = ?", (outcome,))]
        if rows and len(rows[0]) == 2:  # Votes that name the edit alone: see `review.migrations`.
            rows = [(*edit, original) for edit, original in self.presumed_originals(rows).items()]
        return self._both_unchanged(rows)

    def _both_unchanged(self, rows: list[tuple[str, str, str | None]]) -> set[str]:
        """The ids among these (id, hash, factual_hash) whose two files have those hashes now."""
        originals = self._original_hashes({row[0] for row in rows})
        return self.unchanged({row[:2] for row in rows if row[2] is not None and originals.get(row[0]) == row[2]})

    def _original_hashes(self, ids: set[str]) -> dict[str, str | None]:
        """The SHA-256 of each original as it is now: empty for a pair that has none, and None for a missing file."""
        hashes: dict[str, str | None] = {}
        for pair_id, name in self.table.loc[self.table["id"].isin(ids), ["id", "factual"]].to_numpy():
            path = self.path / (name or attached_original(pair_id))
            absent = None if name else ""
            hashes[pair_id] = file_hash(path) if path.is_file() else absent
        return hashes

    def presumed_originals(self, edits: list[tuple[str, str]]) -> dict[tuple[str, str], str | None]:
        """For each (id, hash), the hash of the original that `pairs.csv` lists beside that edit, or else of today's."""
        rows = self.table.reindex(columns=["id", "hash", "factual_hash"], fill_value="").to_numpy()
        listed = {(pair_id, edit): original for pair_id, edit, original in rows if original}
        present = self._original_hashes({edit[0] for edit in edits if edit not in listed})
        return {edit: listed.get(edit) or present.get(edit[0], "") for edit in edits}

    def unchanged(self, hashes: set[tuple[str, str]]) -> set[str]:
        """The ids among these (id, hash) whose edited file has that hash now."""
        rows = self.usable[self.usable["id"].isin({pair_id for pair_id, _ in hashes})]
        files = zip(rows["id"], (self.path / name for name in rows["edited"]), strict=True)
        return {pair_id for pair_id, path in files if path.is_file() and (pair_id, file_hash(path)) in hashes}


def attached_original(pair_id: str) -> str:
    """Where `review attach` puts the original of a pair that has no factual image."""
    return f"{ORIGINALS}/{stable_hash(pair_id)[:24]}.png"


def check_review(database: sqlite3.Connection, path: Path) -> None:
    """Refuse a review that this release cannot read."""
    check_format(database.execute("PRAGMA user_version").fetchone()[0] or None, REVIEW_FORMAT, path)


def is_random_sample(database: sqlite3.Connection) -> bool:
    """Whether a review's decided pairs are a random sample.

    They must have been served at random, and no pair may be undecided with as many votes as have decided others:
    disputed pairs take longer.
    """
    if database.execute("SELECT value FROM settings WHERE name = 'sample'").fetchone() != ("random",):
        return False
    disputed = (
        "SELECT 1 FROM outcomes JOIN counted USING (id, hash, factual_hash), rule "
        "WHERE outcome = 'pending' AND round = 1 GROUP BY id, hash, factual_hash HAVING count(*) > reviewers - keep"
    )
    return database.execute(disputed).fetchone() is None


def review_error(path: Path, error: sqlite3.DatabaseError) -> UserError:
    """SQLite's complaint, with its usual cause on a cluster."""
    locks = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_IOERR"))
    hint = " Another command may be using it, or its file system may lack locks: try a local disk." if locks else ""
    return UserError(f"Cannot use {path}: {error}.{hint}")
