"""`cfvision audit`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.columns import FOR_RUNS, add_column_arguments, column_keywords, refuse_file_options
from cfvision.cli.model_options import (
    add_data_choice,
    add_model_arguments,
    model_settings,
    print_model,
    require_no_model,
)
from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json

if TYPE_CHECKING:
    from cfvision.training.folder import RunFolder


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
        _audit_model(args)
        return
    source = require_no_model(args, args.source)
    _check_out(args)
    if source.is_dir():
        _audit_run(args)
    else:
        _audit_file(args)


def stored_audit(folder: "RunFolder", split: str = "test", **keywords: Any) -> dict[str, Any]:
    """The audit of a run's saved predictions, with the quality of its pairs and what its parts reported.

    The parts' figures are for the run's own groups, with no weights, so they are left out beside any others.
    """
    result = folder.audit(split, **keywords)
    return result | {"achieved": {} if result["regrouped"] or result["weight"] else folder.achieved()}


def print_run(folder: "RunFolder", result: dict[str, Any], split: str = "test", everything: bool = False) -> None:
    """Print what a run's audit is about, the audit, and what the run's parts reported for each split."""
    from cfvision.audit.display import print_achieved

    _print_named(result | {"unused_columns": []} | _run_data(folder, result, split), everything)
    print_achieved(result.get("achieved", {}))
    _offer_all(everything)


def _run_data(folder: "RunFolder", result: dict[str, Any], split: str) -> dict[str, Any]:
    """The key `data` of a run's audit, which may be by other groups than the run's own."""
    from cfvision.audit.output import describe_data

    schema = folder.schema()
    columns, values = schema.group_columns, schema.group_values
    if result["regrouped"]:
        columns, values = result["group_columns"], [[group] for group in result["groups"]]
    return describe_data(folder.settings()["data"]["name"], split, schema.target, columns, values)


def _print_named(result: dict[str, Any], everything: bool) -> None:
    from cfvision.audit.display import print_audit
    from cfvision.audit.names import with_names

    data = result["data"]
    print(f"Split: {data['split']}. Target: {data['target']}. Group: {', '.join(data['group_columns'])}.")
    print_audit(with_names(result, data["target"], data["group_columns"], data["group_values"]), everything)


def _offer_all(shown: bool) -> None:
    if not shown:
        print("\n`cfvision audit ... --all` adds the further metrics, and each cell.")


def _check_out(args: argparse.Namespace) -> None:
    """Refuse a page that cannot be written, before any work is done."""
    if args.photographs and not (args.out and args.source.is_dir()):
        raise UserError("--photographs needs --out, and a run or --model: a predictions file has no images.")
    if args.out:
        from cfvision.audit.output import FILES, AuditFolder

        if args.source.resolve() in [(args.out / name).resolve() for name in FILES]:
            raise UserError(f"--out would overwrite the input {args.source}. Choose another folder.")
        AuditFolder(args.out).require_writable()


def _audit_model(args: argparse.Namespace) -> None:
    from cfvision.utils.vocabulary import split_names

    if unused := column_keywords(args).keys() - {*FOR_RUNS, "target", "classes", "command_line"}:
        raise UserError(f"--{min(unused).replace('_', '-')} is for a predictions file, and not for --model.")
    names = "split", "out", "photographs", "weight", "identity", "decimal"
    settings = {name: getattr(args, name) for name in names} | {"data.positive": args.positive}
    if args.missing is not None:
        settings["data.missing"] = split_names(args.missing)
    settings |= model_settings(args, args.source)

    from cfvision.training.evaluation.outside import audit_model

    result = audit_model(args.model, args.data, **settings)
    if args.json:
        print_json(result)
    else:
        print_model(result["model"])
        _print_named(result, args.all)


def _audit_file(args: argparse.Namespace) -> None:
    from cfvision.audit import audit
    from cfvision.audit.display import print_audit

    if args.pairs or args.split != "test":
        raise UserError(f"--pairs and --split need a run folder, and {args.source} is not one.")
    result = audit(args.source, **column_keywords(args))
    if result["pairs"]:
        result["notes"].insert(0, "a predictions file does not record whether its pairs were reviewed")
    if args.out:
        _write_file_page(args, result)
    if args.json:
        print_json(result)
    else:
        print_audit(result, args.all)
        _offer_all(args.all)


def _write_file_page(args: argparse.Namespace, result: dict[str, Any]) -> None:
    """The page's copy of the file has the columns that count, named by their roles."""
    from cfvision.audit.output import AuditFolder
    from cfvision.audit.page import TWIN_SCORES
    from cfvision.audit.result import encode
    from cfvision.utils.tables import read_table

    data = encode(args.source, **column_keywords(args))
    table = data.frame.copy()
    if "cf_prediction" in table and (scores := [name for name in TWIN_SCORES if name in table.attrs["unused"]]):
        table[scores] = read_table(args.source, scores)[scores]
    AuditFolder(args.out).write(result, data, table, args.source.name)


def _audit_run(args: argparse.Namespace) -> None:
    from cfvision.data.pairs.quality import review_states
    from cfvision.training.evaluation.regroup import run_keywords
    from cfvision.training.folder import RunFolder

    folder = RunFolder(args.source).require_finished()
    refuse_file_options(args)
    pairs, own = args.pairs or [], [Path(path) for path in folder.settings()["pairs"]]
    if not pairs and review_states(own).items() - folder.info()["reviews"].items():
        log.info("The run's pairs have been reviewed since it finished, so it is measured again on those kept.")
        pairs = own
    keywords = run_keywords(folder, args.split, args.root, column_keywords(args), saved=not pairs)
    if pairs:
        from cfvision.training.evaluation.remeasure import audit_on_pairs

        result = audit_on_pairs(folder, pairs, args.root, args.split, **keywords)
    else:
        result = stored_audit(folder, args.split, **keywords)
    if args.out:
        _write_run_page(args, result, folder, pairs, keywords)
    if args.json:
        print_json(result)
    else:
        print_run(folder, result, args.split, args.all)


def _write_run_page(
    args: argparse.Namespace, result: dict[str, Any], folder: "RunFolder", pairs: list[Path], keywords: dict[str, Any]
) -> None:
    """`pairs` are those on which the run was measured anew, if any, and `keywords` are the audit's."""
    from cfvision.audit import read_predictions
    from cfvision.audit.output import AuditFolder
    from cfvision.audit.page import Gallery
    from cfvision.audit.result import encode
    from cfvision.training.evaluation.regroup import with_data_columns
    from cfvision.training.folder import schema_keywords

    pictures = None
    if args.photographs:
        from cfvision.training.evaluation.outside_views import run_pictures

        pictures = run_pictures(folder, pairs, args.root)
    table = read_predictions(result["predictions"] if pairs else folder.predictions(args.split))
    data = encode(table, **schema_keywords(folder.schema()) | keywords)
    described, gallery = result | _run_data(folder, result, args.split), Gallery(pictures, folder.info()["terms"])
    AuditFolder(args.out).write(
        described, data, with_data_columns(table, keywords), folder.path.resolve().name, gallery
    )
