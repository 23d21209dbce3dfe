"""A pair folder while it is written.

Each process appends to a journal of its own, one line for each finished edit, after that edit's images are on disk.
So shards share no file, and a kill costs only the edits in progress. `pairs.csv` is merged from the journals once
they cover the whole plan: nothing can train on, or audit with, part of a job by mistake.
"""

import json
import os
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from PIL import Image

from cfvision.config.presets import differences
from cfvision.data.pairs.folder import FORMAT, INFO, JOURNAL, SIDES, TABLE, PairFolder
from cfvision.editing.compute import Shard
from cfvision.editing.plan import file_name
from cfvision.errors import UserError, some
from cfvision.utils.files import atomic, file_hash, read_versioned, write_json
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import write_table

Record = dict[str, str]
COLUMNS = (
    *("id", "edited", "status", "reason", "factual", "source", "split", "group", "target", "value", "prompt", "seed"),
    *("size", "steps", "text_guidance", "image_guidance", "scheduler", "precision", "editor", "revision"),
    *("strength", "placebo", "source_hash", *SIDES.values()),
)


class PairWriter:
    """The folder that a job writes to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journals = path / JOURNAL
        # Names sort by starting time, so that a later run's record replaces an earlier one's.
        self.journal = self.journals / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"

    def stored_info(self) -> dict[str, Any]:
        """What `pairs.json` says, or nothing for a new folder."""
        if (self.path / INFO).exists():
            return read_versioned(self.path / INFO, FORMAT)
        require_vacant(self.path, TABLE, *SIDES)
        return {}

    def check(self, info: dict[str, Any]) -> None:
        """Refuse a folder that was begun with other settings. The editor may have moved, if its weights are equal."""
        stored = self.stored_info()
        if stored and (changes := differences(_decisive(stored), _decisive(info))):
            named = [change for change in changes if not change.startswith("plan ")]
            raise UserError(
                f"{self.path} was begun with other settings: {some(named, 4) or 'the images or labels differ'}. "
                "Repeat those settings to carry on, or use another --out."
            )

    @contextmanager
    def claim(self, info: dict[str, Any], shard: Shard) -> Iterator[None]:
        """Fix the folder's settings, and hold a shard so that no other process makes the same edits."""
        self.journals.mkdir(parents=True, exist_ok=True)
        name = f"{shard.index}-of-{shard.count}"
        with ExitStack() as held:
            with self._lock("folder"):
                self.check(info)
                clashes = [other for other in self._running() if other == name or not other.endswith(f"-{shard.count}")]
                if clashes:
                    raise UserError(
                        f"Another process is editing shard {some(clashes)} of {self.path}. Processes that run side "
                        "by side each need their own --shard I/N, with the same N."
                    )
                held.enter_context(self._lock(name))
                if not (self.path / INFO).exists():
                    write_json(self.path / INFO, info)
            yield

    def records(self) -> dict[str, Record]:
        """The latest record of every finished edit, by id. For the same edit, a user's changes to `pairs.csv` hold."""
        records: dict[str, Record] = {}
        for journal in sorted(self.journals.glob("*.jsonl")):
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError):  # A line that a kill cut short: that edit is made again.
                    record = dict.fromkeys(COLUMNS, "") | json.loads(line)
                    records[record["id"]] = record
        if (self.path / TABLE).exists():
            for row in PairFolder.open(self.path).table.to_dict("records"):
                if records.get(row["id"], row)["hash"] == row["hash"]:
                    records[row["id"]] = dict.fromkeys(COLUMNS, "") | row
        return records

    def damaged(self, records: list[Record]) -> set[str]:
        """The ids whose images are missing, or are not the ones recorded."""

        def intact(record: Record) -> bool:
            files = [(self.path / record[side], record[column]) for side, column in SIDES.items() if record[side]]
            return all(path.is_file() and file_hash(path) == digest for path, digest in files)

        with ThreadPoolExecutor() as pool:
            return {record["id"] for record, good in zip(records, pool.map(intact, records), strict=True) if not good}

    def add(
        self,
        record: Record,
        factual: Image.Image | None,
        edited: Image.Image | None,
        placebo: Image.Image | None = None,
    ) -> None:
        """Save a pair, if there is one, and then its record. All sides are encoded alike, with no metadata."""
        record = {column: record.get(column, "") for column in COLUMNS}
        for side, image in {"factual": factual, "edited": edited, "placebo": placebo}.items():
            if image is not None and edited is not None:
                record[side] = f"{side}/{file_name(record['id'])}"
                with atomic(self.path / record[side]) as partial:
                    Image.frombytes("RGB", image.size, image.tobytes()).save(partial, format="PNG", compress_level=3)
                    record[SIDES[side]] = file_hash(partial)
        with self.journal.open("a", encoding="utf-8") as journal:
            journal.write(json.dumps(record) + "\n")
            journal.flush()
            os.fsync(journal.fileno())

    def merge(self, ids: list[str]) -> pd.DataFrame:
        """Return the finished edits in the plan's order, and write them as `pairs.csv` if none is missing."""
        with self._lock("folder"):
            records = self.records()
            rows = [records[name] for name in ids if name in records]
            columns = list(dict.fromkeys(chain(COLUMNS, *rows)))  # A user may have added some.
            table = pd.DataFrame(rows, columns=columns, dtype=object).fillna("")
            if len(table) == len(ids):
                write_table(self.path / TABLE, table)
            if not self._running():
                for side in SIDES:
                    for leftover in self.path.glob(f"{side}/*/.partial-*"):
                        leftover.unlink()
        return table

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.journals / f"{name}.lock")

    def _running(self) -> list[str]:
        """The shards that live processes hold. The system frees a dead process's lock."""
        running = []
        for path in sorted(self.journals.glob("*-of-*.lock")):
            try:
                with FileLock(path, blocking=False):
                    pass
            except Timeout:
                running.append(path.stem)
        return running


def _decisive(info: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what the folder holds."""
    recipe = info.get("recipe") or {}
    settings = {name: value for name, value in recipe.items() if name not in ("editor", "revision", "note", "edits")}
    settings["placebo"] = settings.get("placebo") or None
    prompts = [f"{rule.get('when')}: {rule.get('prompt')}" for rule in recipe.get("edits", [])]
    described = {name: info.get(name) for name in ("data", "target", "group", "revision", "precision", "plan")}
    return settings | described | {"prompts": {str(number): text for number, text in enumerate(prompts, 1)}}
