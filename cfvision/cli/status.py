"""`cfvision status`."""

import argparse
from collections import Counter
from pathlib import Path

from cfvision.errors import UserError, choose, some
from cfvision.utils.terminal import print_json

SHOWN = 20
ORDER = ("failed", "stopped", "running", "queued", "to do", "done")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out of `reproduce` or `edit --cluster`")
    parser.add_argument("--all", action="store_true", help=f"list every run, not only the first {SHOWN} of each state")
    parser.add_argument("--log", metavar="RUN", help="print a run's log; any unique part of its name will do")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from cfvision.experiments.launch import tally, time_left
    from cfvision.experiments.launch.ledger import Ledger

    ledger, tasks = Ledger.of(args.folder)
    if args.log:
        name = _named(args.log, [task.name for task in tasks])
        if not ledger.log(name).exists():
            raise UserError(f"{name} has not started, so it has no log.")
        print(ledger.log(name).read_text(encoding="utf-8", errors="replace"), end="")
        return
    states, logs = ledger.states(tasks), {path.stem: str(path) for path in ledger.path.glob("*.log")}
    rows = []
    for task in tasks:
        state = states[task.name]
        folder = str(task.run.path) if task.kind == "run" and task.run else task.folder
        row = {"name": task.name, "kind": task.kind, "label": task.label, "folder": folder, "log": logs.get(task.name)}
        rows.append(row | {"state": state.word, "detail": state.detail, "job": state.job or None})
    left = time_left(ledger, tasks, states)
    if args.json:
        counts = dict.fromkeys(ORDER, 0) | Counter(state.word for state in states.values())
        print_json({"counts": counts, "time_left": left and vars(left), "runs": rows})
        return
    width = max((len(task.name) for task in tasks), default=0)
    for word in ORDER:
        alike = [row for row in rows if row["state"] == word]
        for row in alike if args.all else alike[:SHOWN]:
            print(f"{word:8} {row['name']:{width}}  {row['label']}" + (f" (job {row['job']})" if row["job"] else ""))
            for line in filter(None, [row["detail"], row["log"] if word in ORDER[:3] else None]):
                print(" " * 8, line)
        if len(alike) > SHOWN and not args.all:
            print(f"{word:8} and {len(alike) - SHOWN:,} more (--all lists them)")
    print(f"\n{len(tasks):,} in all: {tally(states)}.")
    if left:
        print(left)


def _named(part: str, names: list[str]) -> str:
    found = [name for name in names if part in name]
    if len(found) > 1 and part not in found:
        raise UserError(f"{len(found):,} runs have {part!r} in their name: {some(found)}.")
    return found[0] if len(found) == 1 else choose(part, names, "run")
