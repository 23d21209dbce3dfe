"""`cfvision audit`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json, print_table

if TYPE_CHECKING:
    from cfvision.training.folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN_DIR | PREDICTIONS_FILE")
    parser.add_argument("--json", action="store_true", help="print JSON")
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
        (print_json if args.json else print_audit)(_audit_file(args))
        return

    from cfvision.training.folder import RunFolder

    folder = RunFolder(args.source).require_finished()
    result = _audit_run(folder, args)
    if args.json:
        print_json(result)
    else:
        print_run(folder, result, args.split)


def print_run(folder: "RunFolder", result: dict[str, Any], split: str = "test") -> None:
    """Print what a run's audit is about, the audit, and what the run's parts reported for each split."""
    from cfvision.audit.display import amount_text, print_audit

    schema = folder.schema()
    print(f"Split: {split}. Target: {schema.target}. Group: {', '.join(schema.group_columns)}.")
    print_audit(result)
    achieved = result.get("achieved", {})
    splits = [split for split in ("train", "val", "test") if split in achieved]
    if names := list(achieved.get("test", ())):
        rows = [[name, *(amount_text(achieved[split].get(name), "n/a") for split in splits)] for name in names]
        print()
        print_table(["bounds and achieved values", *splits], rows)


def _audit_file(args: argparse.Namespace) -> dict[str, Any]:
    from cfvision.audit import audit, read_predictions

    if args.pairs or args.split != "test":
        raise UserError(f"--pairs and --split need a run folder, and {args.source} is not one.")
    frame = read_predictions(args.source)
    notes = ["a predictions file does not record whether its pairs were reviewed"] * ("cf_prediction" in frame)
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
        return folder.audit(args.split) | {"achieved": folder.achieved()}

    from cfvision.training.evaluation.remeasure import audit_on_pairs

    return audit_on_pairs(folder, pairs, args.root, args.split)
