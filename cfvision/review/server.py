"""The web application. Every route lies under a private link, the page's own script and style included."""

import io
import socket
import sqlite3
from ipaddress import ip_address
from typing import Annotated, Any, Literal, TypeVar

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from markdown_it import MarkdownIt
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfvision.config.presets import shipped
from cfvision.data.images import open_image
from cfvision.errors import UserError
from cfvision.review.gate import NO_LINK, Gate
from cfvision.review.snapshot import take_snapshot
from cfvision.review.status import summarise
from cfvision.review.store import MAX_COMMENT, Person, reading
from cfvision.review.tables import comments_table, headline, tables
from cfvision.review.task_queue import Conflict, TaskQueue
from cfvision.review.votes_file import votes_table
from cfvision.utils.csvio import table_text
from cfvision.utils.terminal import log

MAX_REQUEST_BYTES = 16 * 1024
MAX_SHOWN_SIDE = 2048
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Shown(BaseModel):
    """A pair, as the page was given it."""

    model_config = ConfigDict(extra="forbid")
    key: str
    hash: str


class Ballot(Shown):
    """A vote. It names no reviewer: the link does."""

    verdict: str = ""
    answers: dict[str, str] = {}
    reason: str = ""
    comment: str = Field("", max_length=MAX_COMMENT)


Body = TypeVar("Body", bound=BaseModel)


def create_app(queue: TaskQueue) -> ASGIApp:
    """The reviewers' and the organiser's pages for one review."""
    app, gate = FastAPI(openapi_url=None, docs_url=None, redoc_url=None), Gate(queue)
    _add_reviewer_routes(app, gate, queue)
    _add_organiser_routes(app, gate, queue)
    files = {path.name: path for path in (shipped("annotation") / "page").iterdir() if path.suffix in MEDIA_TYPES}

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
            cast = _parse(Ballot, body)
            queue.vote(person, cast.key, cast.hash, cast.verdict, cast.answers, cast.reason, cast.comment.strip())
            return JSONResponse(queue.state(person))

        return gate.change(token, work)

    @app.post("/review/{token}/undo")
    def undo(token: str, body: Annotated[bytes, Depends(_body)]) -> Response:
        with gate.enter(token) as person:
            shown = _parse(Shown, body)
            return JSONResponse(queue.state(person, first=queue.undo(person, shown.key, shown.hash)))

    @app.get("/review/{token}/image/{key}/{image_hash}/{side}")
    def image(token: str, key: str, image_hash: str, side: Literal["factual", "edited"]) -> Response:
        """Send pixels alone: encoding them anew drops metadata, and lets no other kind of file through."""
        with gate.enter(token):
            pairs, pair_id = queue.pairs, queue.order.ids[queue.locate(key, image_hash)]
        try:
            picture = open_image(pairs.file(pair_id, side))
        except UserError as problem:
            with gate.enter(token):
                queue.set_aside(key, problem)
            raise Conflict("This image cannot be shown.") from None
        if pairs.hash(pair_id) != image_hash:
            raise Conflict("This image has been replaced.")
        picture.thumbnail((MAX_SHOWN_SIDE, MAX_SHOWN_SIDE))
        picture.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return Response(encoded.getvalue(), media_type="image/png")


def _add_organiser_routes(app: FastAPI, gate: Gate, queue: TaskQueue) -> None:
    """These read through a connection of their own, so that reviewers need not wait for the statistics."""

    @app.get("/organise/{token}/status")
    def status(token: str) -> Response:
        with gate.enter(token, "organise"):
            pairs = queue.pairs
        snapshot = take_snapshot(pairs)
        summary = summarise(snapshot)
        shown = [table._asdict() for table in (*tables(summary), comments_table(snapshot.votes)) if table.rows]
        return JSONResponse(summary | {"headline": headline(summary), "tables": shown})

    @app.get("/organise/{token}/votes.csv")
    def votes(token: str) -> Response:
        with gate.enter(token, "organise"):
            pairs = queue.pairs
        with reading(pairs) as store:
            text = table_text(votes_table(store.votes(), store.questionnaire()))
        return Response(text, media_type="text/csv", headers={"content-disposition": "attachment; filename=votes.csv"})


async def _body(request: Request) -> bytes:
    """Read a request, and stop at the limit whatever length it declares."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"A request may hold at most {MAX_REQUEST_BYTES:,} bytes.")
    return body


def _parse(model: type[Body], body: bytes) -> Body:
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


def address(listener: socket.socket) -> str:
    """Where links lead. Beyond loopback, this warns that nothing is encrypted."""
    host, port = listener.getsockname()[:2]
    if not (number := ip_address(host)).is_loopback:
        log.warning("Links and images will cross the network unencrypted. An SSH tunnel to the default host is safer.")
    name = socket.gethostname() if number.is_unspecified else f"[{host}]" if number.version == 6 else host
    return f"http://{name}:{port}"


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until interrupted. There is no access log, since every path holds a link."""
    config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, timeout_keep_alive=60)
    uvicorn.Server(config).run([listener])
