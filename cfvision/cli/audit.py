"""`cfvision audit`, and the options for reading predictions, which `compare` shares."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.model_options import (
    add_data_choice,
    add_model_arguments,
    model_settings,
    print_model,
    require_no_model,
)
from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import print_json

if TYPE_CHECKING:
    from cfvision.training.folder import RunFolder

FOR_RUNS = ("group", "weight", "identity", "positive", "missing", "decimal")
FOR_FILES = ("target", "prediction", "score", "score_of", "id", "classes", "regression")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, nargs="?", metavar="RUN_DIR | PREDICTIONS_FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--all", action="store_true", help="also print the further metrics, and each cell")
    runs = parser.add_argument_group("for a run")
    runs.add_argument("--split", choices=["test", "val"], default="test")
    runs.add_argument("--pairs", type=Path, action="append", metavar="DIR", help="measure on these pairs; may repeat")
    add_root_argument(runs)
    add_column_arguments(parser)
    add_data_choice(add_model_arguments(parser))
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a page here, with the predictions and the JSON")
    parser.add_argument(
        "--photographs",
        action="store_true",
        help="put the pairs that flipped in the page, if the data's terms allow it",
    )
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    if args.model:
        result = _audit_model(args)
    else:
        source = require_no_model(args, args.source)
        _check_out(args)
        result = _audit_run(args) if source.is_dir() else _audit_file(args)
    _show(result, args.json, args.all)


def print_run(folder: "RunFolder") -> None:
    """Print the audit of a run's test split."""
    from cfvision.training.evaluation.current import current_audit

    _show(current_audit(folder).result)


def _show(result: dict[str, Any], as_json: bool = False, everything: bool = False) -> None:
    from cfvision.audit.display import print_achieved, print_audit

    if as_json:
        print_json(result)
        return
    if "model" in result:
        print_model(result["model"])
    print_audit(result, everything)
    print_achieved(result.get("achieved", {}))
    if not everything:
        print("\n`cfvision audit ... --all` adds the further metrics, each group and each cell.")


def _check_out(args: argparse.Namespace) -> None:
    """Refuse a page that cannot be written, before any work is done."""
    if args.photographs and not (args.out and args.source.is_dir()):
        raise UserError("--photographs needs --out, and a run or --model: a predictions file has no images.")
    if args.out:
        from cfvision.audit.page import AuditFolder

        AuditFolder(args.out).require_writable(args.source)


def _audit_model(args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.utils.vocabulary import split_names

    if unused := column_keywords(args).keys() - {*FOR_RUNS, "target", "classes", "command_line"}:
        raise UserError(f"--{min(unused).replace('_', '-')} is for a predictions file, and not for --model.")
    names = "split", "out", "photographs", "weight", "identity", "decimal"
    settings = {name: getattr(args, name) for name in names} | {"data.positive": args.positive}
    if args.missing is not None:
        settings["data.missing"] = split_names(args.missing)
    settings |= model_settings(args, args.source)

    from cfvision.training.evaluation.outside import audit_model

    return audit_model(args.model, args.data, **settings)


def _audit_file(args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.audit.page import AuditFolder
    from cfvision.audit.result import encode, measure

    if args.pairs or args.split != "test":
        raise UserError(f"--pairs and --split need a run folder, and {args.source} is not one.")
    data = encode(args.source, **column_keywords(args))
    result = measure(data)
    if result["pairs"]:
        result["notes"].insert(0, "a predictions file does not record whether its pairs were reviewed")
    if args.out:  # The page's copy of the file has the columns that count, named by their roles.
        AuditFolder(args.out).write(result, data, data.table.frame, args.source.name)
    return result


def _audit_run(args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.audit.page import AuditFolder, Gallery
    from cfvision.training.evaluation.current import current_audit, open_run
    from cfvision.training.evaluation.regroup import with_data_columns

    folder = open_run(args.source)
    audited = current_audit(folder, args.split, args.root, args.pairs or (), **column_keywords(args))
    if args.out:
        pictures = None
        if args.photographs:
            from cfvision.training.evaluation.outside_views import run_pictures

            pictures = run_pictures(folder, audited.pairs, args.root)
        table = with_data_columns(audited.predictions, audited.keywords)
        gallery = Gallery(pictures, folder.record.terms)
        AuditFolder(args.out).write(audited.result, audited.encoded(), table, folder.path.resolve().name, gallery)
    return audited.result


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `FOR_RUNS` and `FOR_FILES`."""
    both = parser.add_argument_group("columns of a predictions file, or of a run's data")
    both.add_argument("--group", metavar="COLUMN[,COLUMN]", help="the columns whose combinations are the groups")
    both.add_argument("--weight", metavar="COLUMN", help="each sample's weight")
    both.add_argument("--identity", metavar="COLUMN | none", help="each sample's person (default: a column `identity`)")
    both.add_argument("--positive", metavar="LABEL", help="the positive class, unless it is 1, yes or true")
    both.add_argument("--missing", metavar="LABEL,LABEL", help="what stands for an unknown group, such as NA")
    both.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark, if the numbers do not show it")
    files = parser.add_argument_group("for a predictions file")
    files.add_argument("--target", metavar="COLUMN", help="the true labels")
    files.add_argument("--prediction", metavar="COLUMN", help="the model's labels")
    files.add_argument("--score", metavar="COLUMN", help="the model's probability of the positive class")
    files.add_argument("--score-of", metavar="LABEL | predicted", help="the score's class, if not the positive one")
    files.add_argument("--id", metavar="COLUMN", help="each sample's unique name")
    files.add_argument("--classes", metavar="LABEL,LABEL", help="every class, where some never occur as a target")
    files.add_argument("--regression", action="store_true", default=None, help="the target and prediction are numbers")


def column_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `audit` that were given as options."""
    given = {name: value for name in FOR_RUNS + FOR_FILES if (value := getattr(args, name)) is not None}
    if "classes" in given:
        given["classes"] = [name.strip() for name in given["classes"].split(",")]
    return given | {"command_line": True}
