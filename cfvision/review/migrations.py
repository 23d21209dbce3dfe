"""Reviews and exports that earlier releases stored.

Format 1 bound a vote to the edit alone. Its original is taken from `PairFolder.presumed_originals`, which is also how
training reads such a review without changing it.
"""

import sqlite3
from pathlib import Path
from typing import Any

from cfvision.data.pairs.folder import REVIEW_FORMAT, TABLE, PairFolder
from cfvision.errors import UserError, some
from cfvision.utils.files import check_format

SUMMARY_FORMAT = 2
TABLES_OF_FORMAT_1 = ("votes", "people", "settings", "rule")


def is_old(db: sqlite3.Connection) -> bool:
    """Whether a review has an earlier format."""
    return bool(db.execute("PRAGMA user_version").fetchone()[0] < REVIEW_FORMAT)


def upgrade_store(db: sqlite3.Connection, folder: PairFolder, schema: str, for_good: bool) -> None:
    """Move an earlier review's rows into today's schema, within the caller's transaction.

    Args:
        for_good: The result will be saved, so a vote whose original is missing must not be bound to none.
    """
    if not is_old(db):
        return
    originals = folder.presumed_originals(db.execute("SELECT DISTINCT id, hash FROM votes").fetchall())
    if for_good and (missing := sorted({pair_id for (pair_id, _), found in originals.items() if found is None})):
        raise UserError(
            f"This cfvision binds the votes in {folder.path} to their originals, and these pairs lack theirs: "
            f"{some(missing)}. Restore the files, or empty those pairs' `factual` cells in {TABLE}."
        )
    votes, people, settings, rule = (db.execute(f"SELECT * FROM {name}").fetchall() for name in TABLES_OF_FORMAT_1)
    drops = ["DROP VIEW outcomes", "DROP VIEW counted", *(f"DROP TABLE {name}" for name in TABLES_OF_FORMAT_1)]
    for statement in (*drops, *schema.split(";\n")):  # `executescript` would end the transaction.
        db.execute(statement)
    people = [(*row, 0) for row in people]
    votes = [(*row[:3], originals[row[1:3]] or "", *row[3:]) for row in votes]
    for name, rows in (("settings", settings), ("rule", rule), ("people", people), ("votes", votes)):
        if rows:
            db.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    db.execute(f"PRAGMA user_version = {REVIEW_FORMAT}")


def upgrade_summary(summary: dict[str, Any], path: Path) -> dict[str, Any]:
    """An export's figures. Those that its release did not compute are None."""
    check_format(summary.get("format", 1), SUMMARY_FORMAT, path)
    reviewers = [dict.fromkeys(("chance", "kappa", "flag")) | row for row in summary["reviewers"]]
    added = {"without_reason": None, "random_sample": None, "columns": {"group": "group", "target": "target"}}
    return added | summary | {"format": SUMMARY_FORMAT, "reviewers": reviewers}
