"""`cfvision review`."""

import argparse
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.cli.options import add_data_arguments, data_settings
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json, print_table

if TYPE_CHECKING:
    from cfvision.review.pairs import PairSet
    from cfvision.review.store import Person, Store

Action = Callable[[argparse.Namespace], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, function: Action, summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(action=function)
        if name != "demo":
            command.add_argument("pairs", type=Path, metavar="PAIRS_DIR")
        return command

    demo = action("demo", _demo, "try the review on drawn portraits")
    demo.add_argument("--out", type=Path, default=Path("runs/review-demo"), metavar="DIR", help="default: %(default)s")
    demo.add_argument("--pairs", type=int, default=24, metavar="N", help="how many to draw (%(default)s)")
    demo.add_argument("--panel", type=int, default=1, metavar="N", help="reviewers a pair (%(default)s)")
    demo.set_defaults(questionnaire=None, round1=[], round2=[], split=[])

    attach = action("attach", _attach, "copy the originals' labels, and any missing originals, from the data set")
    add_data_arguments(attach)

    serve = action("serve", _serve, "serve the review pages, and print a private link for each reviewer")
    for name in ("--round1", "--round2"):
        serve.add_argument(name, nargs="+", default=[], metavar="NAME", help="reviewers (default: a numbered panel)")
    serve.add_argument("--split", nargs="+", default=[], metavar="NAME", help="default: all, test first")
    for command in (demo, serve):
        command.add_argument("--host", default="127.0.0.1", help="default: %(default)s, this machine alone")
        command.add_argument("--port", type=int, default=8765, help="default: %(default)s; 0 takes any free one")
        command.add_argument("--url", help="the address that links start with, if a reverse proxy is in front")

    invite = action("invite", _invite, "print a reviewer's link, making one if they are new or were revoked")
    invite.add_argument("name", metavar="NAME")
    invite.add_argument("--round", type=int, choices=[1, 2], help="default: their own, or 1")
    revoke = action("revoke", _revoke, "end a link at once")
    revoke.add_argument("name", metavar="NAME")
    revoke.add_argument("--discard-votes", action="store_true", help="also stop counting their votes, until restored")
    action("restore", _restore, "count a reviewer's discarded votes again").add_argument("name", metavar="NAME")

    load = action("import", _import, "add votes from a CSV with the columns id, reviewer and verdict")
    load.add_argument("file", type=Path, metavar="FILE")
    load.add_argument("--column", action="append", default=[], metavar="OURS=THEIRS", help="a column's name there")
    load.add_argument("--model", action="store_true", help="a model cast these votes, so they never count")
    load.add_argument("--current-images", action="store_true", help="rows without a hash are about today's images")
    for command in (serve, load):
        command.add_argument("--questionnaire", metavar="NAME | FILE", help="default: the one that fits the pairs")

    status = action("status", _status, "show progress, keep rates, agreement and reliability")
    status.add_argument("--json", action="store_true", help="print JSON")
    votes = action("votes", _votes, "write every vote as a CSV")
    votes.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    export = action("export", _export, "write the kept pairs as a benchmark, with a datasheet")
    export.add_argument("--out", type=Path, required=True, metavar="DIR")


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _open(args: argparse.Namespace, started: bool = False) -> "PairSet":
    from cfvision.review.pairs import PairSet
    from cfvision.review.store import has_review

    pairs = PairSet(args.pairs)
    if started and not has_review(pairs):
        raise UserError(f"{args.pairs} has no review yet. `cfvision review serve` or `review import` starts one.")
    return pairs


def _demo(args: argparse.Namespace) -> None:
    from cfvision.review.demo import start_demo
    from cfvision.review.web.server import listen

    with listen(args.host, args.port) as listener:
        pairs = start_demo(args.out, args.pairs, args.panel)
        log.info(f"Drawn pairs are in {args.out}; a third are spoiled on purpose. Open a link of round 1 first.")
        _run_server(args, pairs, listener)


def _serve(args: argparse.Namespace) -> None:
    from cfvision.review.web.server import listen

    pairs = _open(args)
    with listen(args.host, args.port) as listener:
        _run_server(args, pairs, listener)


def _run_server(args: argparse.Namespace, pairs: "PairSet", listener: socket.socket) -> None:
    from cfvision.review.store import reading, writing
    from cfvision.review.web import links, server
    from cfvision.review.web.task_queue import Order, TaskQueue

    with writing(pairs, args.questionnaire) as store:
        Order(pairs, "", args.split)  # Refuses an empty selection before a review is started.
        links.invite_panels(store, args.round1, args.round2)
        store.remember("address", server.address(listener, args.url))
    with reading(pairs) as store:
        queue = TaskQueue(pairs, store, args.split)
        app = server.create_app(queue)
        _name_gaps(pairs, store)
        _print_links(pairs, store, [person for person in store.people() if person.nonce])
        log.info(f"Serving {len(queue.order.ids):,} pairs. A link is its holder's password. Stop with Ctrl-C.")
        server.run(app, listener)


def _name_gaps(pairs: "PairSet", store: "Store") -> None:
    remedy = f"`cfvision review attach {pairs.path} --data NAME --root DIR`"
    if alone := (pairs.table["factual"] == "").sum():
        log.warning(f"{alone:,} pairs have no original, so their edit is shown alone. {remedy} copies them in.")
    elif names := [q.name for q in store.questionnaire().questions if not pairs.original_answers(q)]:
        log.info(f"Round 2 will also ask for the original's {', '.join(names)}, unless {remedy} finds those labels.")


def _print_links(pairs: "PairSet", store: "Store", people: list["Person"]) -> None:
    from cfvision.review.web import links

    key, address = links.read_key(pairs.path), store.setting("address")
    rows = [[person.name, person.round or "", address + links.link(key, person)] for person in people]
    print_table(["name", "round", "link"], rows, labels=3)


def _attach(args: argparse.Namespace) -> None:
    from cfvision.data.loading import load_manifest
    from cfvision.data.pairs.folder import PairFolder
    from cfvision.review.attach import attach_data

    info = PairFolder.open(args.pairs).info
    for name in ("data", "target", "group"):
        setattr(args, name, getattr(args, name) or info.get(name))
    listing, copied = attach_data(args.pairs, load_manifest(data_settings(args), args.root))
    log.info(f"Wrote {listing}" + (f", and copied {copied:,} originals." if copied else "."))


def _invite(args: argparse.Namespace) -> None:
    from cfvision.review.store import writing
    from cfvision.review.web import links

    pairs = _open(args, started=True)
    with writing(pairs) as store:
        if not store.setting("address"):
            raise UserError("Start `cfvision review serve` first, so that the link has an address.")
        known = store.find(args.name)
        person = links.invite(store, args.name, args.round or (known.round if known else 1))
        _print_links(pairs, store, [person])


def _revoke(args: argparse.Namespace) -> None:
    from cfvision.review.store import writing
    from cfvision.review.web import links

    with writing(_open(args, started=True)) as store:
        person = links.revoke(store, args.name, args.discard_votes)
    log.info(f"{person.name} has no link now. Their votes {'no longer' if person.discarded else 'still'} count.")


def _restore(args: argparse.Namespace) -> None:
    from cfvision.review.store import writing
    from cfvision.review.web import links

    with writing(_open(args, started=True)) as store:
        person = links.restore(store, args.name)
    log.info(f"The votes of {person.name} count again. `review invite` gives them a new link.")


def _import(args: argparse.Namespace) -> None:
    from cfvision.review.votes_file import import_votes

    if not all("=" in column for column in args.column):
        raise UserError("Write --column as OURS=THEIRS, such as --column reviewer=Name.")
    columns = dict(column.split("=", 1) for column in args.column)
    counts = import_votes(_open(args), args.file, args.questionnaire, columns, args.model, args.current_images)
    print(f"Added {counts['added']:,} votes; {counts['repeated']:,} rows repeated a vote.")
    if counts["reworded"]:
        log.warning(f"{counts['reworded']:,} of those rows give another reason or comment, which was not stored.")
    if counts["outdated"]:
        log.warning(f"{counts['outdated']:,} rows are about an earlier version of their images, and do not count.")
    if counts["discarded"]:
        log.warning(f"{counts['discarded']:,} rows are by reviewers whose votes were discarded, and do not count.")


def _status(args: argparse.Namespace) -> None:
    from cfvision.review.migrations import upgrade_summary
    from cfvision.review.next_steps import next_steps, unshowable
    from cfvision.review.status import summarise
    from cfvision.review.store import has_review, take_snapshot
    from cfvision.review.tables import headline, tables

    pairs = _open(args)
    if "review" in pairs.info and not has_review(pairs):
        log.info(f"{pairs.path} is an export. These are the figures of the review that it came from.")
        summary, steps = upgrade_summary(pairs.info["review"], pairs.path), []
    else:
        snapshot = take_snapshot(pairs)
        summary = summarise(snapshot)
        steps = next_steps(snapshot, summary, unshowable(snapshot))
    if args.json:
        print_json(summary | {"next_steps": [step.plain() for step in steps]})
        return
    print(headline(summary))
    for step in steps:
        print(f"\n{step.title}. {step.text}" + (f"\n    {step.command}" if step.command else ""))
    for table in tables(summary):
        print()
        print_table(table.header, table.rows, table.title, table.labels)
        if table.note:
            print(table.note)


def _votes(args: argparse.Namespace) -> None:
    from cfvision.review.store import take_snapshot
    from cfvision.review.votes_file import votes_table
    from cfvision.utils.guard import require_vacant
    from cfvision.utils.tables import table_text, write_table

    if args.out:  # Not even an earlier copy of the votes is replaced, since some may have been withdrawn.
        require_vacant(args.out.parent, args.out.name)
    snapshot = take_snapshot(_open(args, started=True))
    table = votes_table(snapshot.all_votes, snapshot.questionnaire)
    if args.out:
        write_table(args.out, table)
        log.info(f"Wrote {len(table):,} votes to {args.out}, of which {len(snapshot.outdated):,} are marked outdated.")
    else:
        print(table_text(table), end="")


def _export(args: argparse.Namespace) -> None:
    from cfvision.review.export import DATASHEET, export

    pairs = _open(args, started=True)
    review = export(pairs, args.out)
    print(f"Wrote {review['kept']:,} kept pairs to {args.out}. See {args.out / DATASHEET}.")
    if layout := review["layout"]:
        print(f"{args.out / layout['folder']} holds the {layout['pairs']:,} that fit the {layout['name']} layout.")
    if review["pending"]:
        log.warning(f"{review['pending']:,} pairs are undecided and were left out. `review status` says why.")
    if terms := pairs.info.get("terms"):
        log.info(terms)
