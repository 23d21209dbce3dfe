"""Hand out pairs and take votes, so that each pair gets its panel and no more.

The store is the truth. The queue keeps counts in memory only to find open pairs quickly, and reloads them when
another process changes the store or the folder.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfvision.data.pairs.folder import SCREENING, TABLE
from cfvision.errors import UserError
from cfvision.review.order import Order
from cfvision.review.pairs import LABELS, PairSet
from cfvision.review.questionnaire import ORIGINAL
from cfvision.review.store import VERDICTS, Person, Store, Vote, pack
from cfvision.utils.terminal import log

AHEAD = 3
"""The pair on screen, and those that the page loads behind it."""
HOLD_SECONDS = 300


class Conflict(Exception):
    """A request that was sound when the page made it, and no longer is. Nothing was saved."""


class TaskQueue:
    """The live state of a review. Callers take turns: it has no lock of its own."""

    def __init__(self, pairs: PairSet, store: Store, splits: Sequence[str] = ()) -> None:
        self.pairs, self.store, self._splits = pairs, store, splits
        self._holds: dict[int, tuple[int, float, list[str]]] = {}
        self._folder_stamp = self._stamp()
        store.db.execute("PRAGMA journal_mode = PERSIST")  # As durable as a new journal for each vote, and quicker.
        self._load()

    def _stamp(self) -> list[int]:
        paths = [self.pairs.path / name for name in (TABLE, LABELS, SCREENING)]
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
            votes = self.store.db.execute("SELECT id, hash, person, round FROM counted").fetchall()
            outcomes = {row[:2]: row[2] for row in self.store.db.execute("SELECT id, hash, outcome FROM outcomes")}
        self._originals = {q.name: self.pairs.original_answers(q) for q in self.questionnaire.questions}
        self.order = Order(self.pairs, self.store.setting("salt"), self._splits)
        self._by_key = {key: position for position, key in enumerate(self.order.keys)}
        self._by_id = {pair_id: position for position, pair_id in enumerate(self.order.ids)}
        size = len(self._by_id)
        self._voted: dict[int, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(size, bool))
        self._places = {1: np.full(size, self.questionnaire.filtering.reviewers, np.int32), 2: np.zeros(size, np.int32)}
        self._voters: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._broken = np.zeros(size, bool)
        voters = defaultdict(list)
        for pair_id, image_hash, person, round in votes:
            voters[pair_id, image_hash].append((person, round))
        for (pair_id, image_hash), panel in voters.items():
            if pair_id in self._by_id and self.pairs.hash(pair_id) == image_hash:
                self._count(self._by_id[pair_id], panel, outcomes.get((pair_id, image_hash), "pending"))
        self._store_version = version

    def _count(self, position: int, voters: list[tuple[int, int]], outcome: str) -> None:
        """Record who voted on a pair, and how many places each round has left. A tie opens one more."""
        for person, _ in self._voters[position]:
            self._voted[person][position] = False
        for person, _ in voters:
            self._voted[person][position] = True
        self._voters[position] = voters
        first = sum(round == 1 for _, round in voters)
        self._places[1][position] = max(self.questionnaire.filtering.reviewers - first, outcome == "pending")
        second = self.questionnaire.reliability
        self._places[2][position] = second.reviewers - (len(voters) - first) if second and outcome == "kept" else 0

    def _recount(self, position: int, image_hash: str) -> None:
        image = self.order.ids[position], image_hash
        with self.store.transaction("DEFERRED"):
            db = self.store.db
            voters = db.execute("SELECT person, round FROM counted WHERE id = ? AND hash = ?", image).fetchall()
            outcome = db.execute("SELECT outcome FROM outcomes WHERE id = ? AND hash = ?", image).fetchone()
        self._count(position, voters, outcome[0] if outcome else "pending")

    def locate(self, key: str, image_hash: str) -> int:
        """The position of the pair that a page means, if its edit is still the one that the page was given."""
        position = self._by_key.get(key)
        if position is None or self.pairs.hash(self.order.ids[position]) != image_hash:
            raise Conflict("This image has been replaced or withdrawn.")
        return position

    def set_aside(self, key: str, problem: UserError) -> None:
        """Stop handing out a pair that cannot be shown, and tell the organiser."""
        if key in self._by_key:
            self._broken[self._by_key[key]] = True
            log.warning("A pair cannot be shown and is left out: %s", problem)

    def state(self, person: Person, first: int | None = None) -> dict[str, Any]:
        """A reviewer's next pairs, which are held for them a while, with their progress and latest vote."""
        now, places = time.monotonic(), self._places[person.round]
        held = Counter(
            key
            for other, (round, until, keys) in self._holds.items()
            if other != person.person and round == person.round and until > now
            for key in keys
        )
        wanted = (places > 0) & ~self._voted[person.person] & ~self._broken
        tasks = [self._task(first, person)] if first is not None and wanted[first] else []
        ahead = self.order.walk(person.person, wanted)
        free = (p for p in ahead if p != first and places[p] > held[self.order.keys[p]])
        tasks += islice(filter(None, (self._task(position, person) for position in free)), AHEAD - len(tasks))
        shown = [task for task in tasks if task]
        self._holds[person.person] = person.round, now + HOLD_SECONDS, [task["key"] for task in shown]
        done, left = np.count_nonzero(self._voted[person.person]), np.count_nonzero(wanted & ~self._broken)
        return {"tasks": shown, "done": int(done), "left": int(left), "last": self._last(person)}

    def _task(self, position: int, person: Person) -> dict[str, Any] | None:
        pair_id, key = self.order.ids[position], self.order.keys[position]
        try:
            if has_original := self.pairs.has_original(pair_id):
                self.pairs.file(pair_id, "factual")
            if (image_hash := self.pairs.hash(pair_id)) is None:
                raise UserError(f"{self.pairs.file(pair_id, 'edited')} cannot be read.")
        except UserError as problem:
            self.set_aside(key, problem)
            return None
        if self._voters.get(position):  # The edit may have been regenerated since those votes.
            self._recount(position, image_hash)
        if self._places[person.round][position] <= 0:
            return None
        labels = {name: known[pair_id] for name, known in self._originals.items() if pair_id in known}
        return {"key": key, "hash": image_hash, "paired": has_original, "labels": labels if person.round == 2 else {}}

    def _last(self, person: Person) -> dict[str, str] | None:
        query = "SELECT id, hash FROM votes WHERE person = ? AND batch = '' ORDER BY vote DESC LIMIT 1"
        row = self.store.db.execute(query, (person.person,)).fetchone()
        if row is None or row[0] not in self._by_id or self.pairs.hash(row[0]) != row[1]:
            return None
        return {"key": self.order.keys[self._by_id[row[0]]], "hash": row[1]}

    def vote(
        self,
        person: Person,
        key: str,
        image_hash: str,
        verdict: str = "",
        answers: Mapping[str, str] | None = None,
        reason: str = "",
        comment: str = "",
    ) -> None:
        """Store a vote. The same vote sent again counts once."""
        position = self.locate(key, image_hash)
        vote = Vote(self.order.ids[position], image_hash, person.person, verdict, pack(answers or {}), reason, comment)
        self._check(person, vote, answers or {})
        with self.store.transaction():
            query = "SELECT verdict, answers FROM votes WHERE id = ? AND hash = ? AND person = ?"
            if earlier := self.store.db.execute(query, vote[:3]).fetchone():
                if earlier != (vote.verdict, vote.answers):
                    raise Conflict("You had already answered this pair, and that answer stands.")
                return
            self._recount(position, image_hash)
            if self._places[person.round][position] <= 0:
                raise Conflict("This pair no longer needs a vote.")
            self.store.add([vote])
        self._recount(position, image_hash)

    def _check(self, person: Person, vote: Vote, answers: Mapping[str, str]) -> None:
        if person.round == 1:
            reasons = ("", *self.questionnaire.filtering.reasons) if vote.verdict == "incorrect" else ("",)
            if vote.verdict not in VERDICTS or vote.reason not in reasons or answers:
                raise UserError("Round 1 takes `correct`, or `incorrect` with one of the listed reasons or none.")
            return
        if not person.prepared:
            raise UserError("Round 2 starts with the worked examples.")
        asked = {q.name: q.options for q in self.questionnaire.questions}
        if self.pairs.has_original(vote.id):
            unlabelled = [name for name in asked if vote.id not in self._originals[name]]
            asked |= {ORIGINAL + name: asked[name] for name in unlabelled}
        if vote.verdict or vote.reason or set(answers) != set(asked) or any(answers[n] not in asked[n] for n in asked):
            raise UserError(f"Round 2 takes one listed option for each of: {', '.join(asked)}.")

    def undo(self, person: Person, key: str, image_hash: str) -> int:
        """Withdraw a reviewer's own vote on a pair, and return its position. Sent again, it withdraws no other."""
        position = self.locate(key, image_hash)
        vote = self.order.ids[position], image_hash, person.person
        self.store.db.execute("DELETE FROM votes WHERE id = ? AND hash = ? AND person = ? AND batch = ''", vote)
        self._recount(position, image_hash)
        return position
