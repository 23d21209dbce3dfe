"""`cfvision diagnose`."""

import argparse
from pathlib import Path

from cfvision.cli import model_options
from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, nargs="?", metavar="RUN_DIR")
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
    models = model_options.add_model_arguments(parser)
    model_options.add_data_choice(models)
    models.add_argument("--target", metavar="COLUMN", help="the column that it predicts")
    models.add_argument("--group", metavar="COLUMN[,COLUMN]", help="the columns whose combinations are the groups")
    models.add_argument("--classes", metavar="CLASS,CLASS", help=model_options.CLASSES_HELP)
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    from cfvision.diagnosis.display import print_diagnosis
    from cfvision.diagnosis.run import diagnose, diagnose_model

    if args.model:
        result = diagnose_model(args.model, args.data, **model_options.model_settings(args, args.run))
    elif args.target or args.group or args.classes:
        raise UserError("--target, --group and --classes go with --model. A run knows its own.")
    else:
        result = diagnose(model_options.require_no_model(args, args.run), args.pairs, args.root)
    if args.json:
        print_json(result)
        return
    if args.model:
        model_options.print_model(result["model"])
    print_diagnosis(result)
