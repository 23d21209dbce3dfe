"""`cfvision predict`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json

if TYPE_CHECKING:
    import pandas as pd

    from cfvision.training.trained import TrainedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="IMAGES",
        help="images, folders, or a table of images and, if needed, groups; for a table's run, a CSV of rows",
    )
    parser.add_argument("--group", metavar="NAME", help="the group of all the inputs, for a method that needs it")
    parser.add_argument(
        "--data.white", dest="white", type=int, metavar="N", help="the level of white in deep grey (default: the run's)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the CSV here, and not to standard output")
    parser.add_argument("--overwrite", action="store_true", help="let --out replace a file that cfvision did not write")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from cfvision.training.folder import RunFolder
    from cfvision.utils.guard import require_replaceable, write_guarded
    from cfvision.utils.tables import table_text

    if args.white is not None and args.white < 1:
        raise UserError(f"--data.white is {args.white}, and must be at least 1.")
    folder = RunFolder(args.run).require_finished()
    if args.out:
        require_replaceable(args.out, overwrite=args.overwrite, inputs=[*args.inputs, *folder.records])

    from cfvision.training.trained import load_run

    trained = load_run(args.run)
    table = _for_images(args, trained) if trained.model.task.images else _for_rows(args, trained)
    if args.out:
        write_guarded(args.out, table_text(table), args.overwrite, loose=True)
        log.info(f"The predictions are in {args.out}.")
    if args.json:
        print_json({"predictions": table.to_dict("records")})
    elif not args.out:
        print(table_text(table), end="")


def _for_images(args: argparse.Namespace, trained: "TrainedModel") -> "pd.DataFrame":
    from cfvision.data.new_inputs import list_images

    data = trained.config.data | ({"white": args.white} if args.white else {})
    listed, images = list_images(args.inputs, args.group, trained.schema, data, trained.needs_groups)
    groups = list(listed["group"]) if trained.needs_groups and listed["group"].any() else None
    return listed[["image"]].join(trained.predict(images, groups))


def _for_rows(args: argparse.Namespace, trained: "TrainedModel") -> "pd.DataFrame":
    from cfvision.data.new_inputs import read_new_rows

    rows = read_new_rows(args.inputs, trained.config.data, trained.schema)
    return rows.table.filter(["id"]).reset_index(names="line").join(trained.predict(rows, args.group or None))
