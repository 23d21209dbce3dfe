"""`cfvision compare`."""

import argparse
from pathlib import Path

from cfvision.cli.audit import add_column_arguments, column_keywords
from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="RUN_OR_FILE", help="the model to start from")
    parser.add_argument("second", type=Path, metavar="RUN_OR_FILE", help="differences are this one less the first")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="write all the samples that changed")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace a file that cfvision did not write")
    runs = parser.add_argument_group("for a run")
    runs.add_argument("--split", choices=["test", "val"], default="test")
    add_root_argument(runs)
    add_column_arguments(parser)


def run(args: argparse.Namespace) -> None:
    import pandas as pd

    from cfvision.audit.display import print_comparison
    from cfvision.experiments.compare import compare
    from cfvision.utils.guard import write_guarded
    from cfvision.utils.tables import table_text

    if args.out:
        _check_out(args)
    result = compare(args.first, args.second, split=args.split, root=args.root, **column_keywords(args))
    if args.out:
        changed = pd.DataFrame(result["changed"], columns=result["changed_columns"])
        write_guarded(args.out, table_text(changed), args.overwrite, loose=True)
        log.info(f"The {len(result['changed']):,} samples that changed are in {args.out}.")
    if args.json:
        print_json(result)
    else:
        print_comparison(result)


def _check_out(args: argparse.Namespace) -> None:
    from cfvision.training.folder import RunFolder
    from cfvision.utils.guard import require_replaceable

    if args.out.suffix.lower() != ".csv":
        raise UserError(f"--out takes a file that ends in .csv, and not {args.out}.")
    inputs = [path for source in (args.first, args.second) for path in (source, *RunFolder(source).records)]
    require_replaceable(args.out, overwrite=args.overwrite, inputs=inputs)
