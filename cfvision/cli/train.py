"""`cfvision train`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.cli.model_options import CLASSES_HELP, add_model_arguments, model_options
from cfvision.cli.options import add_data_arguments, label_settings
from cfvision.config.presets import Settings, read_yaml
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_table

if TYPE_CHECKING:
    from cfvision.training.config import RunConfig
    from cfvision.training.folder import RunFolder

FLAGS = ("data", "root", "pairs", "backbone", "method", "teacher", "epochs", "seed", "batch_size", "image_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--pairs", action="append", metavar="DIR", help="a folder of counterfactual pairs; may repeat")
    parser.add_argument(
        "--backbone", metavar="NAME", help="a preset (`cfvision list backbones`), a timm name, a hub id or a folder"
    )
    parser.add_argument(
        "--method", action="append", metavar="NAME", help="see `cfvision list methods`; repeat to stack"
    )
    parser.add_argument(
        "--teacher", metavar="RUN_DIR | MODEL", help="what to distil from; otherwise a teacher is trained"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run folder")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--batch-size", type=int, metavar="N", help="over all devices")
    parser.add_argument("--image-size", type=int, metavar="N", help="16 to 1024 pixels")
    parser.add_argument("--devices", type=int, metavar="N", help="GPUs, or CPU processes")
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings as YAML, which the options override")
    models = add_model_arguments(parser, "start from this model and, if the method distils, learn from it too")
    models.add_argument("--classes", metavar="CLASS,CLASS", help=CLASSES_HELP)
    parser.epilog = (
        "Any setting can follow, such as --optimizer.lr 3e-4, --terms.cp.weight 30, --bound.parity 0.02 "
        "or --data.subsample 2000."
    )


def run(args: argparse.Namespace) -> None:
    from cfvision.cli.audit import print_run
    from cfvision.config.settings import parse_overrides
    from cfvision.training.config import TeacherConfig
    from cfvision.training.resolve import IMPORTED, make_way, resolve

    flags = {name: value for name in FLAGS if (value := getattr(args, name)) is not None}
    flags |= {"machine.devices": args.devices} if args.devices is not None else {}
    flags |= {f"data.{name}": value for name, value in label_settings(args).items()}
    flags |= _model_flags(args)
    file = make_way(read_yaml(args.config), flags) if args.config else {}
    overrides = parse_overrides(args.overrides)
    layers = [file, flags, overrides]
    config = resolve(*layers)
    starts = bool(args.model) and config.backbone["class_path"] == IMPORTED
    if starts:
        size = json.loads(config.backbone["architecture"])["size"]
        layers.insert(0, {"image_size": size})
    if args.model and config.teacher and config.teacher == TeacherConfig(initialise=config.teacher.initialise):
        layers.insert(-1, {"teacher": {"model": args.model} | model_options(args)})
    config = resolve(*layers) if args.model else config
    if starts and config.image_size != size:
        log.warning(f"{args.model} takes {size} px, and is trained at {config.image_size}, which may cost accuracy.")

    from cfvision.training.fit import is_first_process
    from cfvision.training.run import train

    folder = train(config, args.out)
    if not is_first_process(config.machine):
        return
    print_run(folder)
    if starts:
        _print_beside_start(config, folder)
    log.info(f"The run is in {folder.path}.")


def _print_beside_start(config: "RunConfig", folder: "RunFolder") -> None:
    """Whether to keep the result is a choice, so it is made on validation data."""
    from cfvision.audit.display import LEADING, difference_table
    from cfvision.experiments.compare import compare
    from cfvision.training.evaluation.outside import starting_predictions
    from cfvision.training.folder import schema_keywords

    try:
        result = compare(starting_predictions(config), folder.path, split="val", **schema_keywords(folder.schema()))
    except UserError as error:
        print(f"\nThe starting model cannot be set beside this run: {error}")
        return
    shown = {name: value for name, value in result.items() if name in (*LEADING, "n", "pairs", "people")}
    _, rows, title = difference_table(shown)
    header = ["Metric", "Starting model", "This run", "Difference", "95% interval", "This run is"]
    print()
    print_table(header, rows, f"On validation data: {title}")
    if config.rules:
        print(f"Note: {', '.join(config.rules)} was fitted on these samples, which may flatter this run.")
    if result["accuracy"]["high"] < 0:
        print(
            "Warning: This run is less accurate than the starting model. A fairer model often is; if the loss is "
            "large, try more --epochs, a lower --optimizer.lr or a smaller weight on the method's terms."
        )


def _model_flags(args: argparse.Namespace) -> Settings:
    """A model's options describe `--model` or `--backbone`, and `--teacher` if that is the same or the only one."""
    options, backbone = model_options(args), args.model or args.backbone
    if args.model and args.backbone:
        raise UserError("--model is the backbone. For another student, pass the model as --teacher.")
    if options and not (backbone or args.teacher):
        raise UserError("--weights, --classes and --model.* describe a model. Name it with --model.")
    flags: Settings = {}
    if "prompts" in options:  # Prompts make a teacher of a model, and never a backbone.
        flags = {"teacher": args.teacher or args.model, "teacher.prompts": options.pop("prompts")}
        if not flags["teacher"]:
            raise UserError("--prompts describes a teacher. Name it with --teacher.")
    if unused := options.keys() & {"crop", "stretch", "interpolation", "transform"}:
        instead = f" To crop, pass --augment.crop {options['crop']}." if "crop" in unused else ""
        raise UserError(
            f"--model.{min(unused)} is for audits. Every run reads an image's central square with a Lanczos filter, "
            f"so that its student, its teacher and both sides of a pair see the same pixels.{instead}"
        )
    if backbone and args.teacher not in (None, backbone) and options and not args.model:
        raise UserError("Say which model an option describes, as in --teacher.weights FILE or --backbone.weights FILE.")
    if backbone:
        flags |= {"backbone": backbone} | {f"backbone.{name}": value for name, value in options.items()}
    if args.teacher and backbone in (None, args.teacher):
        flags |= {f"teacher.{name}": value for name, value in options.items()}
    return flags
