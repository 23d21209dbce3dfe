"""The web application. Every route lies under a private link, the page's own script and style included."""

import io
import json
import re
import socket
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from markdown_it import MarkdownIt
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfvision.config.presets import shipped
from cfvision.data.inputs.images import open_image
from cfvision.errors import UserError
from cfvision.review.pairs import PairSet, PairSide
from cfvision.review.store import Person, take_snapshot
from cfvision.review.votes_file import votes_table
from cfvision.review.web import links
from cfvision.review.web.dashboard import Dashboard, Filters
from cfvision.review.web.task_queue import Ballot, Conflict, PairRequest, TaskQueue
from cfvision.utils.tables import table_text
from cfvision.utils.terminal import log

NO_LINK = "This link is not valid, or has been revoked. Ask the organiser for a new one."

Work = Callable[[Person], Response]
MAX_REQUEST_BYTES = 16 * 1024
MAX_SHOWN_SIDE, THUMBNAIL_SIDE = 2048, 320
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-cfvision": "review",  # The pages tell our replies from a proxy's by this.
}

Body = TypeVar("Body", bound=BaseModel)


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


def create_app(queue: TaskQueue) -> ASGIApp:
    """The reviewers' and the organiser's pages for one review."""
    app, gate = FastAPI(openapi_url=None, docs_url=None, redoc_url=None, redirect_slashes=False), Gate(queue)
    _add_reviewer_routes(app, gate, queue)
    _add_organiser_routes(app, gate, queue)
    files = {path.name: path for path in (shipped("annotation") / "page").iterdir() if path.suffix in MEDIA_TYPES}

    @app.get("/{area}/{token}")
    def add_slash(area: str, token: str) -> Response:
        """The address is relative, as all of ours are, so that it holds behind a proxy's prefix."""
        with gate.enter(token, area):
            return RedirectResponse(f"./{quote(token)}/")

    @app.get("/{area}/{token}/")
    @app.get("/{area}/{token}/page/{name}")
    def page(area: str, token: str, request: Request) -> Response:
        with gate.enter(token, area):
            name = request.path_params.get("name", f"{area}.html")
        if name not in files or not name.startswith((area, "shared")):
            raise HTTPException(404, "There is no such file.")
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])

    for kind, status in ((UserError, 400), (Conflict, 409), (sqlite3.Error, 503)):
        app.add_exception_handler(kind, _refusal(status))
    app.add_exception_handler(HTTPException, _http_refusal)
    return _with_headers(app)


def _add_reviewer_routes(app: FastAPI, gate: Gate, queue: TaskQueue) -> None:
    @app.get("/review/{token}/brief")
    def brief(token: str) -> Response:
        with gate.enter(token) as person:
            settings = queue.questionnaire.round(person.round).model_dump()
        settings["guidelines"] = MarkdownIt("commonmark", {"html": False}).render(settings["guidelines"])
        about = {"title": queue.questionnaire.title, "name": person.name, "round": person.round}
        return JSONResponse(settings | about | {"prepared": bool(person.prepared)})

    @app.post("/review/{token}/prepared")
    def prepared(token: str) -> Response:
        with gate.enter(token) as person:
            queue.store.db.execute("UPDATE people SET prepared = 1 WHERE person = ?", (person.person,))
            return JSONResponse(queue.state(person))

    @app.get("/review/{token}/next")
    def upcoming(token: str) -> Response:
        with gate.enter(token) as person:
            return JSONResponse(queue.state(person))

    @app.post("/review/{token}/vote")
    def vote(token: str, body: Annotated[bytes, Depends(_body)]) -> Response:
        def work(person: Person) -> Response:
            queue.vote(person, _parse(Ballot, body))
            return JSONResponse(queue.state(person))

        return gate.change(token, work)

    @app.post("/review/{token}/undo")
    def undo(token: str, body: Annotated[bytes, Depends(_body)]) -> Response:
        def work(person: Person) -> Response:
            return JSONResponse(queue.state(person, first=queue.undo(person, _parse(PairRequest, body))))

        return gate.change(token, work)

    @app.get("/review/{token}/image/{key}/{fingerprint}/{side}")
    def image(token: str, key: str, fingerprint: str, side: PairSide) -> Response:
        with gate.enter(token):
            position, images = queue.locate(key, fingerprint)
            pairs, pair_id = queue.pairs, queue.order.ids[position]
        try:
            reply = _pixels(pairs, pair_id, side, MAX_SHOWN_SIDE)
        except UserError as problem:
            with gate.enter(token):
                queue.set_aside(pair_id, images, problem)
            raise Conflict("This image cannot be shown.") from None
        if pairs.images(pair_id) != images:
            raise Conflict("This image has been replaced.")
        return reply


def _add_organiser_routes(app: FastAPI, gate: Gate, queue: TaskQueue) -> None:
    """These read through a connection of their own, so that reviewers need not wait for the statistics."""
    dashboard = Dashboard()

    def enter(token: str) -> PairSet:
        with gate.enter(token, "organise"):
            return queue.pairs

    @app.get("/organise/{token}/status")
    def status(token: str) -> Response:
        overview = dashboard.refresh(enter(token))
        return JSONResponse(overview and overview.status)

    @app.get("/organise/{token}/pairs")
    def browse(token: str, request: Request) -> Response:
        pairs, filters = enter(token), _parse(Filters, json.dumps(dict(request.query_params)))
        overview = dashboard.latest or dashboard.refresh(pairs)
        return JSONResponse(overview and overview.pairs.page(filters))

    @app.get("/organise/{token}/image/{side}")
    def image(token: str, side: PairSide, id: str, small: bool = False) -> Response:
        if id not in (pairs := enter(token)):
            raise HTTPException(404, "There is no such pair.")
        return _pixels(pairs, id, side, THUMBNAIL_SIDE if small else MAX_SHOWN_SIDE)

    @app.get("/organise/{token}/votes.csv")
    def votes(token: str) -> Response:
        snapshot = take_snapshot(enter(token))
        text = table_text(votes_table(snapshot.all_votes, snapshot.questionnaire))
        return Response(text, media_type="text/csv", headers={"content-disposition": "attachment; filename=votes.csv"})


def _pixels(pairs: PairSet, pair_id: str, side: PairSide, longest: int) -> Response:
    """Send pixels alone: encoding them anew drops metadata, and lets no other kind of file through."""
    picture = open_image(pairs.file(pair_id, side))
    picture.thumbnail((longest, longest))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG", compress_level=1)
    return Response(encoded.getvalue(), media_type="image/png")


async def _body(request: Request) -> bytes:
    """Read a request, and stop at the limit whatever length it declares."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"A request may hold at most {MAX_REQUEST_BYTES:,} bytes.")
    return body


def _parse(model: type[Body], body: bytes | str) -> Body:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{' '.join(map(str, fault['loc'])) or 'The request'}: {fault['msg']}.") from None


def _refusal(status: int) -> Any:
    return lambda request, error: PlainTextResponse(str(error), status)


def _http_refusal(request: Request, error: Any) -> Response:
    return PlainTextResponse(NO_LINK if error.detail == "Not Found" else error.detail, error.status_code)


def _with_headers(app: ASGIApp) -> ASGIApp:
    extra = [(name.encode(), value.encode()) for name, value in HEADERS.items()]

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *extra]
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped


def listen(host: str, port: int) -> socket.socket:
    """Take a port; 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits 40 ms for an ACK.
    return listener


def address(listener: socket.socket, url: str | None = None) -> str:
    """Where links lead: to a proxy's `url`, or else here. Beyond loopback, this warns that nothing is encrypted."""
    host, port = listener.getsockname()[:2]
    if not (number := ip_address(host)).is_loopback:
        log.warning("Links and images will cross the network unencrypted. An SSH tunnel to the default host is safer.")
    if url is not None:
        if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url):
            raise UserError(f"--url is {url!r}, and must be the proxy's address, such as https://example.org/faces.")
        return url.rstrip("/")
    name = socket.gethostname() if number.is_unspecified else f"[{host}]" if number.version == 6 else host
    return f"http://{name}:{port}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until interrupted. There is no access log, since every path holds a link."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, timeout_keep_alive=60)
    uvicorn.Server(config).run([listener])
