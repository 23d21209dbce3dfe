"""`cfvision diagnose`."""

import argparse
from pathlib import Path

from cfvision.cli.options import add_root_argument
from cfvision.utils.terminal import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument(
        "--pairs",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="pairs with G changed, for RFP and the bound, or with the group changed, for CD; may repeat",
    )
    add_root_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from cfvision.diagnosis.display import print_diagnosis
    from cfvision.diagnosis.run import diagnose

    (print_json if args.json else print_diagnosis)(diagnose(args.run, args.pairs, args.root))
