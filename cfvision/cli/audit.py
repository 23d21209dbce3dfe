"""`cfvision audit`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json

if TYPE_CHECKING:
    from cfvision.training.folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN_DIR | PREDICTIONS_FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--all", action="store_true", help="also print the further metrics, and each cell")
    runs = parser.add_argument_group("for a run")
    runs.add_argument("--split", choices=["test", "val"], default="test")
    runs.add_argument("--pairs", type=Path, action="append", metavar="DIR", help="measure on these pairs; may repeat")
    add_root_argument(runs)
    files = parser.add_argument_group("for a predictions file")
    files.add_argument("--classes", metavar="LABEL,LABEL", help="every class, where some never occur as a target")
    files.add_argument("--positive", metavar="LABEL", help="the class that `score` is the probability of")
    files.add_argument("--regression", action="store_true", help="the target and prediction are numbers")


def run(args: argparse.Namespace) -> None:
    from cfvision.audit.display import print_audit

    if not args.source.is_dir():
        result = _audit_file(args)
        if args.json:
            print_json(result)
        else:
            print_audit(result, args.all)
            _offer_all(args.all)
        return

    from cfvision.training.folder import RunFolder

    folder = RunFolder(args.source).require_finished()
    result = _audit_run(folder, args)
    if args.json:
        print_json(result)
    else:
        print_run(folder, result, args.split, args.all)


def stored_audit(folder: "RunFolder", split: str = "test") -> dict[str, Any]:
    """The audit of a run's saved predictions, with the quality of its pairs and what its parts reported."""
    return folder.audit(split) | {"achieved": folder.achieved()}


def print_run(folder: "RunFolder", result: dict[str, Any], split: str = "test", everything: bool = False) -> None:
    """Print what a run's audit is about, the audit, and what the run's parts reported for each split."""
    from cfvision.audit.display import print_achieved, print_audit
    from cfvision.audit.names import with_names

    schema = folder.schema()
    print(f"Split: {split}. Target: {schema.target}. Group: {', '.join(schema.group_columns)}.")
    print_audit(with_names(result, schema.target, schema.group_columns, schema.group_values), everything)
    print_achieved(result.get("achieved", {}))
    _offer_all(everything)


def _offer_all(shown: bool) -> None:
    if not shown:
        print("\n`cfvision audit ... --all` adds the further metrics, and each cell.")


def _audit_file(args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.audit import audit, read_predictions

    if args.pairs or args.split != "test":
        raise UserError(f"--pairs and --split need a run folder, and {args.source} is not one.")
    frame = read_predictions(args.source)
    notes = ["a predictions file does not record whether its pairs were reviewed"] if "cf_prediction" in frame else []
    classes = args.classes and [name.strip() for name in args.classes.split(",")]
    return audit(frame, classes=classes, positive=args.positive, regression=args.regression, notes=notes)


def _audit_run(folder: "RunFolder", args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.training.evaluation.reviews import review_states

    if args.classes or args.positive or args.regression:
        raise UserError("--classes, --positive and --regression are for a predictions file. A run knows its classes.")
    pairs, own = args.pairs, [Path(path) for path in folder.settings()["pairs"]]
    if not pairs and review_states(own).items() - folder.info()["reviews"].items():
        log.info("The run's pairs have been reviewed since it finished, so it is measured again on those kept.")
        pairs = own
    if not pairs:
        return stored_audit(folder, args.split)

    from cfvision.training.evaluation.remeasure import audit_on_pairs

    return audit_on_pairs(folder, pairs, args.root, args.split)
