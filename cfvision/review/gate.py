"""Who may use the queue, and when."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.responses import Response

from cfvision.errors import UserError
from cfvision.review import links
from cfvision.review.store import Person
from cfvision.review.task_queue import Conflict, TaskQueue

NO_LINK = "This link is not valid, or has been revoked. Ask the organiser for a new one."

Work = Callable[[Person], Response]


class Gate:
    """Lets one request at a time use the queue, and only with a valid link of the right kind."""

    def __init__(self, queue: TaskQueue) -> None:
        self.queue, self._key, self._lock = queue, links.read_key(queue.pairs.path), threading.RLock()
        self._waiting: deque[tuple[str, Work, Future[Response]]] = deque()
        self._writer = ThreadPoolExecutor(1)

    @contextmanager
    def enter(self, token: str, area: str = "review") -> Iterator[Person]:
        """Yield the link's holder, with the queue up to date and theirs alone."""
        with self._lock:
            person = links.holder(self.queue.store, self._key, token)
            if person is None or area != ("review" if person.round else "organise"):
                raise HTTPException(403, NO_LINK)
            try:
                self.queue.catch_up()
            except UserError as problem:  # Its text names files and pairs, so it is for the organiser.
                raise HTTPException(503, "The review is paused." if person.round else str(problem)) from None
            yield person

    def change(self, token: str, work: Work) -> Response:
        """Make a reviewer's change, and return its result once it is on disk. Changes that wait share one sync."""
        reply: Future[Response] = Future()
        self._waiting.append((token, work, reply))
        self._writer.submit(self._commit_waiting)
        return reply.result()

    def _commit_waiting(self) -> None:
        """A refusal fails its own change alone. Any other error undoes them all, and the pages send them again."""
        with self._lock:
            if not (batch := [self._waiting.popleft() for _ in range(len(self._waiting))]):
                return
            try:
                with self.queue.store.transaction():
                    results = [self._attempt(token, work) for token, work, _ in batch]
            except Exception as error:
                self.queue.forget()
                results = [error] * len(batch)
        for (_, _, reply), result in zip(batch, results, strict=True):
            if isinstance(result, Exception):
                reply.set_exception(result)
            else:
                reply.set_result(result)

    def _attempt(self, token: str, work: Work) -> Response | Exception:
        try:
            with self.enter(token) as person:
                return work(person)
        except (HTTPException, UserError, Conflict) as refusal:
            return refusal
