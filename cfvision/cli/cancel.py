"""`cfvision cancel`."""

import argparse
from pathlib import Path

from cfvision.utils.terminal import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the --out of the command that launched them")


def run(args: argparse.Namespace) -> None:
    from cfvision.experiments.launch import cancel
    from cfvision.experiments.launch.ledger import Ledger

    if cancel(Ledger.of(args.folder)[0], args.folder):
        log.info("Cancelled. Checkpoints are kept, and the launching command carries on from them.")
    else:
        log.info(f"No job that was launched for {args.folder} is queued or running.")
