"""Hand out pairs and take votes, so that each pair gets its panel and no more.

The store is the truth. The queue keeps counts in memory only to find open pairs quickly, and reloads them when
another process changes the store or the folder.

A vote or undo names its pair, both images, and the reviewer's revision as the page knew it. It takes effect only at
that revision, and uses the revision up even if it is refused. So a late or repeated request, or one from a tab that is
behind, changes nothing. It is answered as done if what it asks for is already so, and refused otherwise.
"""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from cfvision.data.manifest import SPLITS
from cfvision.data.pairs.folder import TABLE
from cfvision.errors import UserError, choose
from cfvision.review.pairs import ATTACHED_LABELS, LABELS, PairHashes, PairSet
from cfvision.review.questionnaire import ORIGINAL
from cfvision.review.store import MAX_COMMENT, VERDICTS, Person, Store, Vote, pack
from cfvision.utils.files import stable_seed
from cfvision.utils.terminal import log

BLOCK = 200
AHEAD = 3
"""The pair on screen, and those that the page loads behind it."""
HOLD_SECONDS = 300
RECHECKED = 500
"""How many pairs are checked for replaced or restored files whenever a reviewer has nothing to do."""
STALE = "This page was out of date, perhaps because the review is open in another tab. It has caught up now."
SAME_IMAGES = "id = ? AND hash = ? AND factual_hash = ?"


class Order:
    """The pairs to serve: test before validation before training, and otherwise at random.

    Nothing that a model says of a pair moves it, so a review that stops early has seen a random sample of its split.
    The order falls into shared blocks, each shuffled anew for every reviewer. In wholly independent orders, a large set
    would get one vote on most pairs before it got five on any.

    Attributes:
        ids: The pairs in that shared order.
        keys: What the page calls each pair. It tells neither a file's name nor a place in the order.
    """

    def __init__(self, pairs: PairSet, salt: str, splits: Sequence[str] = ()) -> None:
        split = pairs.table["split"].str.lower()
        if splits:
            split = split[split.isin([choose(name, filter(None, split.unique()), "split") for name in splits])]
        if split.empty:
            raise UserError(f"{pairs.path} has no pair with the status ok, so there is nothing to review.")
        ranks = split.map({name: rank for rank, name in enumerate(SPLITS)}).fillna(len(SPLITS))
        keys = [hashlib.sha256(f"{salt}{pair_id}".encode()).hexdigest()[:20] for pair_id in split.index]
        frame = pd.DataFrame({"split": ranks, "key": keys}).sort_values(["split", "key"], ascending=False)
        self.ids: list[str] = frame.index.tolist()
        self.keys: list[str] = frame["key"].tolist()
        self._salt = salt

    def walk(self, person: int, wanted: NDArray[np.bool_]) -> Iterator[int]:
        """The positions marked in `wanted`, in this person's own order, which a restart does not change."""
        start = 0
        while wanted[start:].any():
            start += int(wanted[start:].argmax()) // BLOCK * BLOCK
            size = min(BLOCK, len(wanted) - start)
            block = start + np.random.default_rng(stable_seed(self._salt, person, start)).permutation(size)
            yield from block[wanted[block]].tolist()
            start += size


class PairRequest(BaseModel):
    """What a vote or undo applies to. It names no reviewer: the link does."""

    model_config = ConfigDict(extra="forbid")
    key: str
    fingerprint: str
    revision: int


class Ballot(PairRequest):
    """A vote."""

    verdict: str = ""
    answers: dict[str, str] = {}
    reason: str = ""
    comment: str = Field("", max_length=MAX_COMMENT)


class Conflict(Exception):
    """A request that was sound when the page made it, and no longer is. Nothing was saved."""


class TaskQueue:
    """The live state of a review. Callers take turns: it has no lock of its own."""

    def __init__(self, pairs: PairSet, store: Store, splits: Sequence[str] = ()) -> None:
        self.pairs, self.store, self._splits = pairs, store, splits
        self._holds: dict[int, tuple[int, float, set[str]]] = {}
        self._folder_stamp = self._stamp()
        store.db.execute("PRAGMA journal_mode = PERSIST")  # As durable as a new journal for each vote, and quicker.
        self._unreadable: dict[str, tuple[PairHashes, str]] = {}
        self._warned: set[str] = set()
        self._rechecked = 0
        with store.transaction():
            store.remember("splits", json.dumps(list(splits)))
            store.remember("unreadable", "{}")
        self._load()

    def _stamp(self) -> list[int]:
        paths = [self.pairs.path / name for name in (TABLE, LABELS, ATTACHED_LABELS)]
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]

    def _version(self) -> int:
        return int(self.store.db.execute("PRAGMA data_version").fetchone()[0])

    def catch_up(self) -> None:
        """Take in an import, a discarded reviewer or regenerated edits."""
        if (stamp := self._stamp()) != self._folder_stamp:
            self.pairs = PairSet(self.pairs.path)
        elif self._version() == self._store_version:
            return
        self._load()
        self._folder_stamp = stamp

    def forget(self) -> None:
        """Count afresh at the next `catch_up`, because changes already counted were rolled back."""
        self._store_version = -1

    def _load(self) -> None:
        with self.store.transaction("DEFERRED"):
            version, self.questionnaire = self._version(), self.store.questionnaire()
            votes = self.store.db.execute("SELECT id, hash, factual_hash, person, round FROM counted").fetchall()
            outcomes = {row[:3]: row[3] for row in self.store.db.execute("SELECT * FROM outcomes")}
        self._originals = {q.name: self.pairs.original_answers(q) for q in self.questionnaire.questions}
        self.order = Order(self.pairs, self.store.setting("salt"), self._splits)
        self._by_key = {key: position for position, key in enumerate(self.order.keys)}
        self._by_id = {pair_id: position for position, pair_id in enumerate(self.order.ids)}
        size = len(self._by_id)
        self._voted: dict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(size, bool))
        self._places = {1: np.full(size, self.questionnaire.filtering.reviewers, np.int32), 2: np.zeros(size, np.int32)}
        self._voters: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._broken = np.zeros(size, bool)
        self._pending = np.ones(size, bool)
        voters = defaultdict(list)
        for row in votes:
            voters[row[:3]].append(row[3:])
        self._counted = {pair_id: self.pairs.images(pair_id) for pair_id, _, _ in voters if pair_id in self._by_id}
        for seen, panel in voters.items():
            if self._counted.get(seen[0]) == seen[1:]:
                self._count(self._by_id[seen[0]], panel, outcomes.get(seen, "pending"))
        self._store_version = version

    def _count(self, position: int, voters: list[tuple[int, int]], outcome: str) -> None:
        """Record who voted on a pair, and how many places each round has left. A tie opens one more."""
        for person, _ in self._voters[position]:
            self._voted[person][position] = False
        for person, _ in voters:
            self._voted[person][position] = True
        self._voters[position], self._pending[position] = voters, outcome == "pending"
        first = sum(round == 1 for _, round in voters)
        fewest = 1 if outcome == "pending" else 0
        self._places[1][position] = max(self.questionnaire.filtering.reviewers - first, fewest)
        second = self.questionnaire.reliability
        self._places[2][position] = second.reviewers - (len(voters) - first) if second and outcome == "kept" else 0

    def _recount(self, position: int, images: PairHashes) -> None:
        seen = self.order.ids[position], *images
        with self.store.transaction("DEFERRED"):
            voters = self.store.db.execute(f"SELECT person, round FROM counted WHERE {SAME_IMAGES}", seen).fetchall()
            outcome = self.store.db.execute(f"SELECT outcome FROM outcomes WHERE {SAME_IMAGES}", seen).fetchone()
        self._count(position, voters, outcome[0] if outcome else "pending")
        self._counted[seen[0]] = images

    def _recheck_files(self) -> None:
        """Look at the next few pairs, so that files replaced or restored by hand are found without a restart."""
        start = self._rechecked if self._rechecked < len(self.order.ids) else 0
        self._rechecked = start + RECHECKED
        for position, pair_id in enumerate(self.order.ids[start : self._rechecked], start):
            replaced = pair_id in self._counted and self._counted[pair_id] != self.pairs.images(pair_id)
            if (replaced or self._broken[position]) and (images := self._showable(position)):
                self._recount(position, images)

    def locate(self, key: str, fingerprint: str) -> tuple[int, PairHashes]:
        """The position of the pair that a page means, if its images are still those that the page was given."""
        position = self._by_key.get(key)
        images = None if position is None else self.pairs.images(self.order.ids[position])
        if position is None or images is None or images.fingerprint != fingerprint:
            raise Conflict("The images of that pair have been replaced or withdrawn.")
        return position, images

    def set_aside(self, pair_id: str, images: PairHashes, problem: UserError) -> None:
        """Stop handing out images that cannot be decoded, and tell the organiser."""
        self._unreadable[pair_id] = images, str(problem)
        self.store.remember("unreadable", json.dumps(self._unreadable))

    def _showable(self, position: int) -> PairHashes | None:
        """A pair's images, unless they cannot be shown."""
        pair_id = self.order.ids[position]
        try:
            edited = self.pairs.file(pair_id, "edited")
            if self.pairs.has_original(pair_id):
                self.pairs.file(pair_id, "factual")
            if (images := self.pairs.images(pair_id)) is None:
                raise UserError(f"{edited} or its original cannot be read.")
            if pair_id in self._unreadable and self._unreadable[pair_id][0] == images:
                raise UserError(self._unreadable[pair_id][1])
        except UserError as problem:
            if str(problem) not in self._warned:
                self._warned.add(str(problem))
                log.warning("A pair cannot be shown and is left out: %s", problem)
            images = None
        self._broken[position] = images is None
        return images

    def state(self, person: Person, first: int | None = None) -> dict[str, Any]:
        """A reviewer's next pairs, which are held for them a while, with their progress and latest vote."""
        withdrawn = self._withdrawn(person)
        if not (tasks := self._tasks(person, withdrawn, first)):
            self._recheck_files()
            tasks = self._tasks(person, withdrawn, first)
        keys = {task["key"] for task in tasks} | {self.order.keys[position] for position in withdrawn}
        self._holds[person.person] = person.round, time.monotonic() + HOLD_SECONDS, keys
        wanted = self._wanted(person)
        wanted[list(withdrawn)] = True
        left = int(np.count_nonzero(wanted))
        return {
            "tasks": tasks,
            "done": int(np.count_nonzero(self._voted[person.person])),
            "left": left,
            "finished": not left and (person.round == 1 or not self._pending.any()),
            "last": self._last(person),
            "revision": self.store.named(person.name).revision,
        }

    def _wanted(self, person: Person) -> NDArray[np.bool_]:
        return (self._places[person.round] > 0) & ~self._voted[person.person] & ~self._broken

    def _withdrawn(self, person: Person) -> dict[int, dict[str, Any]]:
        """What a reviewer had entered for each pair whose vote they undid, by position and latest first."""
        query = "SELECT id, hash, factual_hash, answers, comment FROM withdrawn WHERE person = ? ORDER BY rowid DESC"
        drafts = {}
        for pair_id, *seen, answers, comment in self.store.db.execute(query, (person.person,)).fetchall():
            position = self._by_id.get(pair_id)
            if position is None or self._voted[person.person][position] or self._showable(position) != tuple(seen):
                continue
            drafts[position] = {"answers": json.loads(answers or "{}"), "comment": comment}
        return drafts

    def _tasks(self, person: Person, withdrawn: dict[int, dict[str, Any]], first: int | None) -> list[dict[str, Any]]:
        """The pairs that they undid, whether or not these still need a vote, and then those with a free place."""
        now, places = time.monotonic(), self._places[person.round]
        held = Counter(
            key
            for other, (round, until, keys) in self._holds.items()
            if other != person.person and round == person.round and until > now
            for key in keys
        )
        ahead = self.order.walk(person.person, self._wanted(person))
        free = (p for p in ahead if p not in withdrawn and places[p] > held[self.order.keys[p]])
        positions = chain(sorted(withdrawn, key=lambda position: position != first), free)
        return list(islice(filter(None, (self._task(p, person, withdrawn.get(p)) for p in positions)), AHEAD))

    def _task(self, position: int, person: Person, draft: dict[str, Any] | None) -> dict[str, Any] | None:
        pair_id = self.order.ids[position]
        if (images := self._showable(position)) is None:
            return None
        if self._counted.get(pair_id, images) != images:
            self._recount(position, images)
        if self._voted[person.person][position] or not (draft or self._places[person.round][position] > 0):
            return None
        labels = {name: known[pair_id] for name, known in self._originals.items() if pair_id in known}
        return {
            "key": self.order.keys[position],
            "fingerprint": images.fingerprint,
            "paired": self.pairs.has_original(pair_id),
            "labels": labels if person.round == 2 else {},
            "draft": draft,
        }

    def _last(self, person: Person) -> dict[str, str] | None:
        """The latest vote that they cast on the page, which is the one that an undo may name."""
        query = "SELECT id, hash, factual_hash FROM votes WHERE person = ? AND batch = '' ORDER BY vote DESC LIMIT 1"
        if (row := self.store.db.execute(query, (person.person,)).fetchone()) is None:
            return None
        key = self.order.keys[self._by_id[row[0]]] if row[0] in self._by_id else ""
        return {"key": key, "fingerprint": PairHashes(*row[1:]).fingerprint}

    def _use_revision(self, person: Person, change: PairRequest) -> bool:
        """Whether the page knew the reviewer's present revision. No other request can then take effect at it."""
        if change.revision == person.revision:
            self.store.db.execute("UPDATE people SET revision = revision + 1 WHERE person = ?", (person.person,))
        return change.revision == person.revision

    def vote(self, person: Person, ballot: Ballot) -> None:
        """Store a vote. The caller holds a transaction, and commits it after a `Conflict` too."""
        fresh, db = self._use_revision(person, ballot), self.store.db
        position, images = self.locate(ballot.key, ballot.fingerprint)
        pair_id, given = self.order.ids[position], (ballot.verdict, pack(ballot.answers), ballot.reason)
        vote = Vote(pair_id, *images, person.person, *given, ballot.comment.strip())
        self._check(person, pair_id, ballot)
        query = f"SELECT verdict, answers, reason, comment FROM votes WHERE {SAME_IMAGES} AND person = ?"
        if earlier := db.execute(query, vote[:4]).fetchone():
            if earlier != (*given, vote.comment):
                raise Conflict("You had already answered that pair, perhaps in another tab, and that answer stands.")
            return
        if not fresh:
            raise Conflict(STALE)
        self._recount(position, images)
        if self._places[person.round][position] <= 0 and position not in self._withdrawn(person):
            raise Conflict("That pair no longer needs a vote.")
        self.store.add([vote])
        db.execute("DELETE FROM withdrawn WHERE person = ? AND id = ?", (person.person, pair_id))
        self._recount(position, images)

    def _check(self, person: Person, pair_id: str, ballot: Ballot) -> None:
        answers = ballot.answers
        if person.round == 1:
            reasons = ("", *self.questionnaire.filtering.reasons) if ballot.verdict == "incorrect" else ("",)
            if ballot.verdict not in VERDICTS or ballot.reason not in reasons or answers:
                raise UserError("Round 1 takes `correct`, or `incorrect` with one of the listed reasons or none.")
            return
        if not person.prepared:
            raise UserError("Round 2 starts with the worked examples.")
        asked = {q.name: q.options for q in self.questionnaire.questions}
        if self.pairs.has_original(pair_id):
            unlabelled = [name for name in asked if pair_id not in self._originals[name]]
            asked |= {ORIGINAL + name: asked[name] for name in unlabelled}
        listed = set(answers) == set(asked) and all(answers[name] in asked[name] for name in asked)
        if ballot.verdict or ballot.reason or not listed:
            raise UserError(f"Round 2 takes one listed option for each of: {', '.join(asked)}.")

    def undo(self, person: Person, change: PairRequest) -> int:
        """Withdraw a reviewer's latest vote, and return its position. The transaction is as for `vote`."""
        fresh, db = self._use_revision(person, change), self.store.db
        position, images = self.locate(change.key, change.fingerprint)
        if position in self._withdrawn(person):
            return position
        if not fresh or self._last(person) != change.model_dump(exclude={"revision"}):
            raise Conflict(STALE)
        if not self._showable(position):
            raise Conflict("That pair cannot be shown again, so your vote stands.")
        vote = self.order.ids[position], *images, person.person
        clause = f"FROM votes WHERE {SAME_IMAGES} AND person = ?"
        db.execute(f"REPLACE INTO withdrawn SELECT person, id, hash, factual_hash, answers, comment {clause}", vote)
        db.execute(f"DELETE {clause}", vote)
        self._recount(position, images)
        return position
