"""What the organiser's page shows, summed up in the background so that no request waits long for a large review."""

import json
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, Field

from cfvision.review.next_steps import Step, next_steps, unshowable
from cfvision.review.pairs import PairSet
from cfvision.review.status import OUTCOMES, summarise
from cfvision.review.store import HUMAN, Snapshot, take_snapshot
from cfvision.review.tables import headline, tables

PAGE = 24
VOTE_FILTERS = {
    "disputed": "Disputed",
    "unanimous": "Unanimous",
    "disputed-2": "Disputed in round 2",
    "reason": "With a reason",
    "comment": "With a comment",
}
WAIT_SECONDS = 3
FREE_SECONDS, REST = 1, 10
"""For each second beyond the first that summing up takes, the reviewers then have the server to themselves for ten."""


class Filters(BaseModel):
    """Which pairs to show. An empty value asks for all, and one that is not on offer finds none."""

    outcome: str = ""
    cell: str = ""
    votes: str = ""
    reviewer: str = ""
    step: str = ""
    search: str = ""
    page: int = Field(1, ge=1)


class PairIndex:
    """A snapshot arranged so that a page of any selection is quick to find."""

    def __init__(self, snapshot: Snapshot, steps: Sequence[Step], problems: Mapping[str, str]) -> None:
        self._snapshot, self._problems = snapshot, problems
        self._steps = {step.name: step for step in steps if len(step.pairs)}
        self._ids, table = snapshot.outcomes.index, snapshot.pairs.table
        votes = snapshot.all_votes
        votes["position"] = self._ids.get_indexer(votes["id"])
        self._votes = votes[votes["position"] >= 0]
        self._worded = self._votes[(self._votes["reason"] != "") | (self._votes["comment"] != "")]
        self._dissent = {
            "disputed": self._minority(snapshot.round(1), "verdict"),
            "disputed-2": self._minority(snapshot.round(2), "answers"),
        }
        group, target = (
            f"{snapshot.pairs.info.get(column) or column} = " + table[column].replace("", "?")
            for column in ("group", "target")
        )
        self._cells = (group + ", " + target).where((table["group"] != "") | (table["target"] != ""), "")

    def _minority(self, votes: pd.DataFrame, column: str) -> pd.Series:
        """By position, the share of votes that differ from the commonest. It is missing below two votes."""
        counts = votes.groupby(["id", column]).size().groupby(level=0).agg(["max", "sum"])
        return (1 - counts["max"] / counts["sum"])[counts["sum"] > 1].reindex(self._ids).reset_index(drop=True)

    def choices(self) -> dict[str, list[tuple[str, str]]]:
        """The values that each filter offers, with their labels."""
        return {
            "outcome": [(outcome, outcome.capitalize()) for outcome in OUTCOMES],
            "cell": [(cell, cell) for cell in sorted(self._cells.unique()) if cell],
            "votes": list(VOTE_FILTERS.items()),
            "reviewer": [(name, name) for name in sorted(self._votes["reviewer"].unique())],
            "step": [(name, step.title) for name, step in self._steps.items()],
        }

    def page(self, filters: Filters) -> dict[str, Any]:
        """One page of pairs, in the order of `pairs.csv`. Disputed ones come with the most divided first."""
        positions = self._select(filters)
        if filters.votes in self._dissent:
            positions = self._dissent[filters.votes][positions].sort_values(ascending=False, kind="stable").index
        pages = max(1, math.ceil(len(positions) / PAGE))
        page = min(filters.page, pages)
        shown = positions[(page - 1) * PAGE : page * PAGE]
        votes = self._votes[self._votes["position"].isin(shown)].to_dict("records")
        pairs = [self._pair(position, [vote for vote in votes if vote["position"] == position]) for position in shown]
        return {"total": len(positions), "page": page, "pages": pages, "pairs": pairs}

    def _select(self, filters: Filters) -> pd.Index:
        positions, votes, worded = pd.RangeIndex(len(self._ids)), self._votes, self._worded
        keep = positions >= 0
        if filters.outcome:
            keep &= (self._snapshot.outcomes == filters.outcome).to_numpy()
        if filters.cell:
            keep &= (self._cells == filters.cell).to_numpy()
        if filters.step:
            keep &= self._ids.isin(self._steps[filters.step].pairs if filters.step in self._steps else [])
        if filters.reviewer:
            keep &= positions.isin(votes["position"][votes["reviewer"] == filters.reviewer])
            worded = worded[worded["reviewer"] == filters.reviewer]
        if filters.votes in self._dissent:
            keep &= (self._dissent[filters.votes] > 0).to_numpy()
        elif filters.votes in ("reason", "comment"):
            keep &= positions.isin(worded["position"][worded[filters.votes] != ""])
        elif filters.votes:
            keep &= (self._dissent["disputed"] == 0).to_numpy() & (filters.votes == "unanimous")
        if text := filters.search.strip():
            found = (worded["reason"] + "\n" + worded["comment"]).str.contains(text, case=False, regex=False)
            keep &= self._ids.str.contains(text, case=False, regex=False) | positions.isin(worded["position"][found])
        return positions[keep]

    def _pair(self, position: int, votes: list[dict[str, Any]]) -> dict[str, Any]:
        pair_id, pairs = self._ids[position], self._snapshot.pairs
        images = pairs.images(pair_id)
        votes = sorted(votes, key=lambda vote: (vote["outdated"], vote["kind"] != HUMAN, vote["round"]))
        return {
            "id": pair_id,
            "outcome": self._snapshot.outcomes.iloc[position],
            "about": " · ".join(filter(None, [self._cells.iloc[position], pairs.table["split"].iloc[position]])),
            "paired": pairs.has_original(pair_id),
            "fingerprint": images.fingerprint if images else "",
            "problem": self._problems.get(pair_id, ""),
            "votes": [_vote(vote) for vote in votes],
        }


def _vote(vote: Mapping[str, Any]) -> dict[str, Any]:
    uncounted = "on earlier images" if vote["outdated"] else "" if vote["kind"] == HUMAN else vote["kind"]
    shown = {name: vote[name] for name in ("reviewer", "verdict", "reason", "comment")}
    return shown | {"answers": json.loads(vote["answers"] or "{}"), "uncounted": uncounted}


class Overview(NamedTuple):
    """A review at one moment: its figures, and its pairs."""

    status: dict[str, Any]
    pairs: PairIndex


class Dashboard:
    """Keeps the latest overview."""

    def __init__(self) -> None:
        self.latest: Overview | None = None
        self._worker, self._lock = ThreadPoolExecutor(1), threading.Lock()
        self._job: Future[None] | None = None
        self._due = 0.0

    def refresh(self, pairs: PairSet) -> Overview | None:
        """A new overview if it is due and soon ready, and otherwise the latest, which at first is None."""
        with self._lock:
            if self._job is None or (self._job.done() and time.monotonic() >= self._due):
                self._job = self._worker.submit(self._sum_up, pairs)
            job = self._job
        if wait([job], WAIT_SECONDS).done:
            job.result()
        return self.latest

    def _sum_up(self, pairs: PairSet) -> None:
        moment, start = time.time(), time.thread_time()
        snapshot = take_snapshot(pairs)
        summary, problems = summarise(snapshot), unshowable(snapshot)
        steps = next_steps(snapshot, summary, problems)
        index = PairIndex(snapshot, steps, problems)
        shown = {
            "time": moment,
            "headline": headline(summary),
            "next_steps": [step.plain() for step in steps],
            "tables": [table._asdict() for table in tables(summary)],
            "choices": index.choices(),
        }
        if self.latest:  # The first also hashes every image with a vote.
            self._due = time.monotonic() + REST * (time.thread_time() - start - FREE_SECONDS)
        self.latest = Overview(summary | shown, index)
