"""`review.sqlite`: the questionnaire, the reviewers and their votes.

The journal is SQLite's rollback journal, synced at every commit. Its write-ahead log would be faster, but needs
shared memory, which processes on different nodes of a network file system do not have.
"""

import json
import secrets
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock

from cfvision.data.pairs.folder import BUSY_SECONDS, REVIEW, REVIEW_FORMAT, check_review, is_random_sample, review_error
from cfvision.errors import UserError, choose
from cfvision.review.migrations import is_old, upgrade_store
from cfvision.review.pairs import PairHashes, PairSet
from cfvision.review.questionnaire import Questionnaire, load_questionnaire

SCHEMA = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
HUMAN, MODEL = "human", "model-labelled"
ORGANISER = "organiser"
VERDICTS = ("correct", "incorrect")
MAX_NAME, MAX_COMMENT = 200, 2000


class Person(NamedTuple):
    """A row of `people`. See schema.sql."""

    person: int
    name: str
    folded: str
    round: int
    kind: str
    nonce: str | None
    prepared: int
    discarded: int
    revision: int


class Vote(NamedTuple):
    """A row of `votes`. See schema.sql."""

    id: str
    hash: str
    factual_hash: str
    person: int
    verdict: str = ""
    answers: str = ""
    reason: str = ""
    comment: str = ""
    batch: str = ""


def fold_name(name: str) -> str:
    """What spellings of a name share, so that `Ann` and `ann` are one voter."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def pack(answers: Mapping[str, str]) -> str:
    """Round 2's answers as text, equal whenever the answers are."""
    return json.dumps(dict(answers), sort_keys=True) if answers else ""


class Store:
    """One connection to a review. Threads may take turns with it."""

    def __init__(self, path: Path | str) -> None:
        self.db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.db.executescript("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON;")

    def close(self) -> None:
        """Close the connection."""
        self.db.close()

    def start(self, questionnaire: Questionnaire) -> None:
        """Lay out an empty review."""
        self.db.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version = {REVIEW_FORMAT}; COMMIT;")
        with self.transaction():
            self.remember("salt", secrets.token_hex(16))
            self.remember("sample", "random")  # Until votes are imported: somebody else chose their pairs.
            self._save(questionnaire)

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        """All of the enclosed changes reach the disk, or none. `DEFERRED` gives reads one moment's state."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute(f"BEGIN {mode}")
        try:
            yield
            self.db.commit()
        finally:
            self.db.rollback()

    def setting(self, name: str) -> str:
        """A stored setting, or empty text."""
        row = self.db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return str(row[0]) if row else ""

    def remember(self, name: str, value: str) -> None:
        """Store a setting."""
        self.db.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))

    def questionnaire(self) -> Questionnaire:
        """The questionnaire that this review uses."""
        return Questionnaire.model_validate_json(self.setting("questionnaire"))

    def adopt(self, questionnaire: Questionnaire) -> None:
        """Change the questionnaire. A round that has votes cannot change, or the rule could be picked to suit them."""
        with self.transaction():
            old = self.questionnaire()
            voted = {row[0] for row in self.db.execute("SELECT DISTINCT round FROM votes JOIN people USING (person)")}
            for number, name in enumerate(("filtering", "reliability"), 1):
                if number in voted and getattr(old, name) != getattr(questionnaire, name):
                    raise UserError(
                        f"Round {number} has votes under another questionnaire, so its `{name}` section cannot change. "
                        "Leave out --questionnaire, or start a new review in a copy of the pairs."
                    )
            self._save(questionnaire)

    def _save(self, questionnaire: Questionnaire) -> None:
        rule = questionnaire.filtering
        self.remember("questionnaire", questionnaire.model_dump_json())
        self.db.execute("REPLACE INTO rule (rowid, reviewers, keep) VALUES (1, ?, ?)", (rule.reviewers, rule.keep))

    def people(self) -> list[Person]:
        """Everyone, by round and then in the order they came."""
        return [Person(*row) for row in self.db.execute("SELECT * FROM people ORDER BY round, person")]

    def find(self, name: str) -> Person | None:
        """The person of this name, if any."""
        row = self.db.execute("SELECT * FROM people WHERE folded = ?", (fold_name(name),)).fetchone()
        return row and Person(*row)

    def named(self, name: str) -> Person:
        """The person of this name, or an error that lists the nearest."""
        people = {person.name: person for person in self.people()}
        return self.find(name) or people[choose(name, people, "reviewer")]

    def enrol(self, name: str, round: int, kind: str = HUMAN) -> Person:
        """Find or add a person. Nobody takes part in both rounds, and nobody is both human and model."""
        if not 0 < len(fold_name(name)) <= MAX_NAME or any(unicodedata.category(c) == "Cc" for c in name):
            raise UserError(f"A reviewer's name is one line of 1 to {MAX_NAME} characters, not {name[:40]!r}.")
        if round and fold_name(name) == ORGANISER:
            raise UserError(f"The name {name!r} belongs to the organiser's link. Give this reviewer another.")
        if self.find(name) is None:
            row = name.strip(), fold_name(name), round, kind
            self.db.execute("INSERT INTO people (name, folded, round, kind) VALUES (?, ?, ?, ?)", row)
        person = self.named(name)
        if person.round != round:
            raise UserError(f"{name} is in round {person.round}, and round {round} needs other reviewers.")
        if person.kind != kind:
            raise UserError(f"The votes of {name} are {person.kind}, and cannot also be {kind}.")
        return person

    def add(self, votes: Iterable[Vote]) -> None:
        """Store new votes."""
        marks = ", ".join("?" * len(Vote._fields))
        self.db.executemany(f"INSERT INTO votes ({', '.join(Vote._fields)}) VALUES ({marks})", votes)

    def frame(self, query: str) -> pd.DataFrame:
        """The rows of a query."""
        cursor = self.db.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description], dtype=object)

    def votes(self) -> pd.DataFrame:
        """Every vote that was not discarded, with its `reviewer`, `kind` and `round`, oldest first."""
        return self.frame(
            "SELECT id, name AS reviewer, kind, round, verdict, answers, reason, comment, hash, factual_hash, time "
            "FROM votes JOIN people USING (person) WHERE NOT discarded ORDER BY vote"
        )


def has_review(pairs: PairSet) -> bool:
    """Whether a review was started in the folder."""
    return (pairs.path / REVIEW).exists()


@contextmanager
def reading(pairs: PairSet, frozen: bool = False) -> Iterator[Store]:
    """Open a folder's review, and change no file: a missing or older review gets a stand-in in memory.

    Args:
        frozen: Read a copy in memory in any case. Votes wait while the file is read, and copying is the quickest way.
    """
    if not has_review(pairs):
        with closing(Store(":memory:")) as store:
            store.start(load_questionnaire(None, pairs.info))
            yield store
        return
    with _connect(pairs) as store:
        if not frozen and not is_old(store.db):
            yield store
            return
        with closing(Store(":memory:")) as copy:
            with store.transaction("DEFERRED"):
                store.setting("salt")  # Takes the lock with a time limit, where `backup` would wait for ever.
                store.db.backup(copy.db)
            with copy.transaction():
                upgrade_store(copy.db, pairs.folder, SCHEMA, for_good=False)
            yield copy


@contextmanager
def _connect(pairs: PairSet) -> Iterator[Store]:
    path = pairs.path / REVIEW
    try:
        with closing(Store(path)) as store:
            check_review(store.db, path)
            yield store
    except sqlite3.DatabaseError as error:
        raise review_error(path, error) from None


@contextmanager
def writing(pairs: PairSet, questionnaire: str | None = None) -> Iterator[Store]:
    """Change a folder's review in one transaction. A new review appears only once that has succeeded."""
    if has_review(pairs):
        with _connect(pairs) as store, store.transaction():
            upgrade_store(store.db, pairs.folder, SCHEMA, for_good=True)
            if questionnaire:
                store.adopt(load_questionnaire(questionnaire, pairs.info))
            yield store
        return
    partial = pairs.path / f".partial-{secrets.token_hex(6)}.sqlite"
    try:
        with closing(Store(partial)) as store:
            store.start(load_questionnaire(questionnaire, pairs.info))
            with store.transaction():
                yield store
        with FileLock(pairs.path / ".review.lock"):
            if has_review(pairs):
                raise UserError(f"Another command has just started a review in {pairs.path}. Run this one again.")
            partial.replace(pairs.path / REVIEW)
    except sqlite3.DatabaseError as error:
        raise review_error(pairs.path / REVIEW, error) from None
    finally:
        partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class Snapshot:
    """The state of a review.

    Attributes:
        votes: The votes on the images that are in the folder now, by people and models. Discarded ones are left out.
        outdated: The votes on images that have since been replaced or removed.
        outcomes: `kept`, `rejected` or `pending` for every usable pair, by id.
        splits: The splits that were last served, or none for all.
        unreadable: The pairs whose present images the server could not decode, and why.
        random_sample: Whether the decided pairs are known to be a random sample.
    """

    pairs: PairSet
    questionnaire: Questionnaire
    people: list[Person]
    votes: pd.DataFrame
    outdated: pd.DataFrame
    outcomes: pd.Series
    splits: list[str]
    unreadable: dict[str, str]
    random_sample: bool

    @property
    def kept(self) -> pd.Index:
        """The ids of the kept pairs."""
        return self.outcomes.index[self.outcomes == "kept"]

    @property
    def all_votes(self) -> pd.DataFrame:
        """The votes on present and on earlier images, oldest first, with `outdated` to tell them apart."""
        return pd.concat([self.votes.assign(outdated=False), self.outdated.assign(outdated=True)]).sort_index()

    def round(self, number: int, models: bool = False) -> pd.DataFrame:
        """People's votes in one round, and models' if asked for. Round 2 is about kept pairs alone."""
        votes = self.votes[(self.votes["round"] == number) & ((self.votes["kind"] == HUMAN) | models)]
        return votes if number == 1 else votes[votes["id"].isin(self.kept)]


def take_snapshot(pairs: PairSet) -> Snapshot:
    """Read a folder's review, and compare its votes with the images that are there now."""
    with reading(pairs, frozen=True) as store:
        questionnaire, people, votes = store.questionnaire(), store.people(), store.votes()
        outcomes = store.frame("SELECT * FROM outcomes")
        splits, failed = json.loads(store.setting("splits") or "[]"), json.loads(store.setting("unreadable") or "{}")
        random = is_random_sample(store.db)
    current = pairs.is_current(votes)
    outcomes = outcomes.merge(votes.loc[current, ["id", *PairHashes._fields]].drop_duplicates("id"))
    by_id = outcomes.set_index("id")["outcome"].reindex(pairs.table.index, fill_value="pending")
    unreadable = {pair_id: why for pair_id, (seen, why) in failed.items() if pairs.images(pair_id) == tuple(seen)}
    return Snapshot(pairs, questionnaire, people, votes[current], votes[~current], by_id, splits, unreadable, random)
