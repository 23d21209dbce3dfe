"""`cfvision screen`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.options import add_data_arguments, data_settings
from cfvision.editing.screening import DEFAULT_ENCODER, DEFAULT_LIMIT
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json, print_table

if TYPE_CHECKING:
    import torch

    from cfvision.data.manifest import Manifest
    from cfvision.data.pairs.folder import PairFolder
    from cfvision.editing.screening.judges import Judge

FIGURES = {
    "valid": "valid",
    "changed": "changed",
    "target_kept": "target kept",
    "same_person": "same person",
    "size": "size",
    "attribute_judge_accuracy": "accuracy of the attribute's judge",
    "target_judge_accuracy": "accuracy of the target's judge",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pairs", type=Path, metavar="PAIRS_DIR")
    add_data_arguments(parser)
    add("--limit", metavar="N | all", help="the most pairs to score, drawn from the test split (with --data: 1,000)")
    add("--region", metavar="face | whole | MASK", help="what the attribute's judge sees (default: what may change)")
    add("--attribute-run", type=Path, metavar="RUN_DIR", help="a run that predicts the attribute that was edited")
    add("--target-run", type=Path, metavar="RUN_DIR", help="a run that predicts the target")
    add("--encoder", default=DEFAULT_ENCODER, metavar="HUB_ID | DIR | none", help="default: %(default)s")
    add("--min-similarity", type=float, default=0.5, metavar="X", help="the least cosine that passes (%(default)s)")
    add("--device", metavar="NAME", help="such as cuda:1 or cpu (default: the GPU, if there is one)")
    add("--json", action="store_true", help="print the summary as JSON")
    parser.epilog = "With --data, judges are fitted on its training images, and no run is needed."


def run(args: argparse.Namespace) -> None:
    from cfvision.data.loading import load_manifest
    from cfvision.data.pairs.folder import SCREENING, SUMMARY, SUMMARY_FORMAT, PairFolder
    from cfvision.editing.compute import find_device
    from cfvision.editing.screening.job import screen_folder
    from cfvision.editing.screening.report import SHEET
    from cfvision.utils.files import read_versioned

    if args.overrides and not args.overrides[0].startswith("--data."):
        raise UserError(f"Unknown option {args.overrides[0]}. Other settings here start with --data.")
    folder, limit, no_encoder = PairFolder.open(args.pairs), _limit(args), args.encoder.lower() == "none"
    if args.data and no_encoder:
        raise UserError("The judges that --data fits need an --encoder.")
    manifest = None
    if args.data or args.overrides or args.root or args.target or args.group or args.region:
        args.target, args.group = args.target or folder.info.get("target"), args.group or folder.info.get("group")
        manifest = load_manifest(data_settings(args), args.root)
    device = find_device(args.device)
    for path in filter(None, (args.attribute_run, args.target_run)):
        _require_unseen(path, folder, manifest)
    attribute, target = (_run_judge(path, device) if path else None for path in (args.attribute_run, args.target_run))
    encoder = None
    if not no_encoder:
        from cfvision.editing.screening.encoder import ImageEncoder

        encoder = ImageEncoder(args.encoder, device)
    screen_folder(folder, manifest, encoder, limit, args.region, attribute, target, args.min_similarity)
    summary = read_versioned(args.pairs / SUMMARY, SUMMARY_FORMAT)
    if args.json:
        print_json(summary)
    else:
        _show(summary)
    log.info(f"Look at {args.pairs / SHEET}. Each pair's scores are in {SCREENING} beside it.")


def _limit(args: argparse.Namespace) -> int | None:
    if args.limit is None:
        return DEFAULT_LIMIT if args.data else None
    if args.limit.lower() == "all":
        return None
    if not args.limit.isdecimal() or int(args.limit) < 1:
        raise UserError(f"--limit is {args.limit!r}, and must be a number of pairs, or all.")
    return int(args.limit)


def _require_unseen(run: Path, folder: "PairFolder", manifest: "Manifest | None") -> None:
    """A judge must not have learned from the test split. Without the data, that is the test pairs' source files."""
    from cfvision.data.inputs.cache import file_hashes
    from cfvision.data.inputs.copies import STORED_DIGITS, require_held_out, sample_record
    from cfvision.training.config import RunConfig
    from cfvision.training.folder import RunFolder
    from cfvision.training.stored_data import learned_samples

    judge, test = RunFolder(run).require_finished(), folder.usable[folder.usable["split"] == "test"]
    if manifest:
        ours = sample_record(manifest)
    else:
        ours = test.assign(hash=[digest[:STORED_DIGITS] for digest in file_hashes(test["source"].tolist())])
    require_held_out(
        f"The judge {run}", learned_samples(judge, RunConfig.stored(judge.settings()), manifest), ours, ["test"]
    )


def _run_judge(path: Path, device: "torch.device") -> "Judge":
    """A run as a judge, with its rules."""
    import numpy as np

    from cfvision.editing.screening.judges import Judge
    from cfvision.training.trained import load_run

    trained = load_run(path, device)
    classes = trained.schema.classes
    if trained.needs_groups or not classes or not trained.model.task.images:
        raise UserError(
            f"Screening needs a run that classifies from the image alone, such as erm, and {path} does not."
        )

    def score(pairs: Sequence[tuple[Path, Path]]) -> Any:
        frame = trained.predict([file for pair in pairs for file in pair])
        probabilities = frame[[f"probability_{name}" for name in classes]].to_numpy(float)
        return np.column_stack([probabilities, frame["prediction"].map(classes.index)]).reshape(len(pairs), 2, -1)

    return Judge(str(path), trained.schema.target, classes, score)


def _show(summary: dict[str, Any]) -> None:
    def text(figure: dict[str, float | None]) -> str:
        value, low, high = (None if share is None else f"{100 * share:.1f}" for share in figure.values())
        return "n/a" if value is None else f"{value}% ({low or 0} to {high or 100})"

    columns = {"all": summary} | {f"to {part['to']}": part for part in summary["directions"] if part["to"]}
    rows = [["pairs", *(f"{part['pairs']:,}" for part in columns.values())]]
    rows += [[title, *(text(part[name]) for part in columns.values())] for name, title in FIGURES.items()]
    splits = " and ".join(filter(None, summary["splits"])) or "all"
    header = [summary["attribute"] or "edits", *columns]
    print_table(header, rows, f"Screening of {splits} pairs (model-labelled, with 95% intervals)")
    print("\nChanged: the judge's answer moved to the new value. Target kept: its judge gives both sides one answer.")
    print("Valid: changed, with the target and the person kept, among originals that the attribute's judge gets right.")
    print("An image that got no edit counts as not valid. Size is the mean change of a pixel.")
