"""`cfvision doctor`."""

import argparse
import json
import os
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from cfvision.doctor import findings, select_checks
from cfvision.doctor.isolation import Worker
from cfvision.errors import UserError, some
from cfvision.utils.terminal import log, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groups = ", ".join(dict.fromkeys(check.name.partition("/")[0] for check in select_checks()))
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help=f"where to save {findings.FILE} (default: the cache folder)")
    add("--json", action="store_true", help="print the result as JSON")
    add(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help=f"run these checks or groups: {groups}; and compile, which runs only if named",
    )
    add("--accelerator", choices=("auto", "cpu", "cuda", "mps"), default="auto", help="default: the best one present")
    add("--time-limit", type=int, default=300, metavar="SECONDS", help="after which a check counts as hung (300)")


def run(args: argparse.Namespace) -> None:
    from cfvision.utils.files import cache_folder
    from cfvision.utils.guard import require_replaceable, write_guarded

    if args.time_limit < 1:
        raise UserError(f"--time-limit is {args.time_limit}, and must be at least 1 second.")
    checks, path = select_checks(args.only), (args.out or cache_folder()) / findings.FILE
    require_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"Cannot write in {path.parent}. Choose another --out.")
    show = log.info if args.json else partial(print, flush=True)
    results = []
    with (
        tempfile.TemporaryDirectory(prefix="cfvision-doctor-", ignore_cleanup_errors=True) as scratch,
        Worker(Path(scratch), args.accelerator, args.time_limit) as worker,
    ):
        about = worker.start()
        show(findings.heading(about))
        for check in checks:
            results.append(worker.run(check))
            show(str(results[-1]))
    summary = findings.summary(about, results)
    write_guarded(path, json.dumps(summary, indent=2, allow_nan=False))
    counts = Counter(result.status for result in results)
    show(f"{', '.join(f'{count} {status}' for status, count in counts.items())}. The result is in {path}.")
    if args.json:
        print_json(summary)
    _keep_rates(summary["rates"])
    if failed := summary["failed"]:
        raise UserError(f"Failed: {some(failed, len(failed))}. {path} holds what each printed.")


def _keep_rates(rates: list[dict[str, Any]]) -> None:
    if rates:
        from cfvision.experiments.rates import Rate, save_rates

        log.info(f"Dry runs will read the backbones' rates from {save_rates(Rate(**rate) for rate in rates)}.")
