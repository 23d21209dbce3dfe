"""What the organiser's page shows, summed up in the background so that no request waits long for a large review."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from cfvision.review.browse import PairIndex
from cfvision.review.next_steps import next_steps, unshowable
from cfvision.review.pairs import PairSet
from cfvision.review.snapshot import take_snapshot
from cfvision.review.status import summarise
from cfvision.review.tables import headline, tables

WAIT_SECONDS = 3
FREE_SECONDS, REST = 1, 10
"""For each second beyond the first that summing up takes, the reviewers then have the server to themselves for ten."""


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
