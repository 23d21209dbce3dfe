"""Time `reproduce --dry-run` and `status` on a table of 10,000 runs, each as a command of its own.

For `status`, the ledger is filled as in the middle of a job: half of the runs done and a tenth failed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from cfvision.experiments.launch.ledger import Ledger, WorkItem


def timed(title: str, *arguments: object) -> str:
    """Run Python with these arguments, and print how long it took."""
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{title}: {seconds:.1f} s of CPU, {time.monotonic() - began:.1f} s in all")
    return done.stdout


def fill_ledger(out: Path, names: list[str]) -> None:
    """Record these runs as launched, without training any."""
    tasks = [WorkItem(name, "run", name, str(out / "runs" / name)) for name in names]
    ledger = Ledger(out / "runs" / "jobs")
    ledger.enrol(out, tasks)
    submission = ledger.add("local", out, [[task] for task in tasks])
    for task in tasks[::2]:
        Path(task.folder).mkdir()
        (Path(task.folder) / "done").touch()
    for task in tasks[1::10]:
        ledger.note(task.name, submission, "failed", "A made-up failure.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--data", default="portraits", help="any data set with training pairs")
    args = parser.parse_args()
    grid = {"terms.ckd.weight": list(range(1, args.runs // args.seeds))}
    table = {"data": [args.data], "methods": {"erm": None, "ckd": {"grid": grid}}, "seeds": list(range(args.seeds))}
    with tempfile.TemporaryDirectory() as name:
        path, out = Path(name) / "table.yaml", Path(name) / "out"
        path.write_text(yaml.safe_dump(table | {"search": "all_seeds"}))
        timed("Imports alone", "-c", "import cfvision.experiments.reproduce")
        timed("Planning", "-m", "cfvision", "reproduce", path, "--out", out, "--dry-run")
        listed = timed("Listing", "-m", "cfvision", "reproduce", path, "--out", out, "--list")
        fill_ledger(out, [line.split()[2] for line in listed.splitlines() if line.startswith("to do")])
        print(json.loads(timed("Status", "-m", "cfvision", "status", out, "--json"))["counts"])


if __name__ == "__main__":
    main()
