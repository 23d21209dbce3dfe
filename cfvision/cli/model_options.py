"""The options that describe a model of your own, which `audit`, `diagnose` and `train` share."""

import argparse
from pathlib import Path

from cfvision.config.presets import Settings, flatten
from cfvision.errors import UserError, choose

WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".onnx", ".pt2")
MODEL_HELP = "a hub id or folder of timm or transformers, a name with --weights, an .onnx or .pt2 file, or a run"
MODEL_OPTIONS = {
    "size": ("N", "the side of the model's input"),
    "crop": ("SHARE", "the share of the resized image that it keeps, such as 0.875"),
    "stretch": ("true|false", "resize the whole image to a square"),
    "interpolation": ("NAME", "nearest, bilinear, bicubic or lanczos"),
    "mean": ("R,G,B", "its normalisation, on a scale from 0 to 1"),
    "std": ("R,G,B", "likewise"),
    "bgr": ("true|false", "it takes blue first"),
    "channels_last": ("true|false", "it takes (n, height, width, channels), where its file does not say"),
    "transform": ("MODULE.NAME", "your own function from a PIL image to the model's input, in place of all the above"),
    "output": ("NAME", "which of several outputs holds the scores"),
    "prefix": ("TEXT", "what stands before the network's own names in --weights"),
    "multi_label": ("true|false", "each output has a sigmoid of its own"),
    "probabilities": ("true|false", "the outputs are probabilities, and not logits"),
}
CLASSES_HELP = "the class of each of the model's outputs, in its order; or OUTPUT=CLASS,OUTPUT=CLASS"


def add_model_arguments(parser: argparse.ArgumentParser, summary: str = MODEL_HELP) -> argparse._ArgumentGroup:
    """Add `--model`, `--weights`, `--prompts` and `--model.*`. The command adds `--classes`."""
    group = parser.add_argument_group("for a model of your own")
    group.add_argument("--model", metavar="MODEL", help=summary)
    group.add_argument("--weights", type=Path, metavar="FILE", help="a state dict, checkpoint or safetensors file")
    group.add_argument(
        "--prompts", nargs="+", action="extend", metavar="CLASS=TEXT", help="for CLIP or SigLIP, a text for each class"
    )
    for name, (metavar, text) in MODEL_OPTIONS.items():
        flags = dict.fromkeys([f"--model.{name.replace('_', '-')}", f"--model.{name}"])
        group.add_argument(*flags, dest=f"model_{name}", metavar=metavar, help=text)
    return group


def add_data_choice(group: argparse._ActionsContainer) -> None:
    """Add `--data` and `--seed`."""
    group.add_argument("--data", metavar="NAME", help="the data set to measure it on; any --data.* setting can follow")
    group.add_argument("--seed", type=int, metavar="N", help="deals injected attributes")


def model_options(args: argparse.Namespace) -> Settings:
    """The options that were given for the model."""
    given = {name: getattr(args, f"model_{name}") for name in MODEL_OPTIONS}
    for name in "mean", "std":
        if given[name] and "," in given[name]:
            given[name] = [value.strip() for value in given[name].strip("[]()").split(",")]
    given |= {"weights": args.weights, "classes": args.classes, "prompts": args.prompts}
    return {name: value for name, value in given.items() if value is not None}


def model_settings(args: argparse.Namespace, source: Path | None) -> Settings:
    """The keyword arguments of `audit_model` that describe the model and its data.

    Args:
        args: The arguments.
        source: What was parsed as a run or file. It is the value of the first `--data.*` setting, if that has none.
    """
    from cfvision.config.settings import parse_overrides

    words = list(args.overrides)
    if source is not None:
        at = next((at for at, word in enumerate(words) if word.startswith("--") and "=" not in word), None)
        if at is None or (at + 1 < len(words) and not words[at + 1].startswith("--")):
            raise UserError(f"Give either {source} or --model, not both.")
        words.insert(at + 1, str(source))
    if args.data is None:
        raise UserError("Name the data to measure the model on, with --data. `cfvision list data` shows the choices.")
    overrides = parse_overrides(words)
    data = overrides.pop("data", {})
    for name in flatten(overrides):
        if not name.startswith("machine.") and name != "image_size":
            choose(f"--{name}", [f"--model.{option}" for option in MODEL_OPTIONS], "option")
    if not isinstance(data, dict):
        raise UserError("Name the data with --data NAME.")
    chosen = {name: getattr(args, name) for name in ("root", "target", "group", "seed")} | {"pairs": args.pairs or None}
    return overrides | {f"data.{name}": value for name, value in data.items()} | chosen | model_options(args)


def require_no_model(args: argparse.Namespace, source: Path | None) -> Path:
    """The run or file to read, given that there is no `--model`. A model in its place is pointed there."""
    if source is None:
        raise UserError("Name a run's folder or a file, or give --model and --data.")
    if source.suffix.lower() in MODEL_SUFFIXES or (source / "config.json").is_file():
        model = f"ARCHITECTURE --weights {source}" if source.suffix.lower() in WEIGHT_SUFFIXES else source
        raise UserError(
            f"{source} is a model, so name some data for it: cfvision {args.command} --model {model} --data NAME"
        )
    stray = [f"--{name}" for name in ("data", "seed", "weights", "prompts") if getattr(args, name) is not None]
    stray += [f"--model.{name}" for name in MODEL_OPTIONS if getattr(args, f"model_{name}") is not None]
    stray += [word for word in args.overrides if word.startswith("--data.")]
    if stray:
        raise UserError(f"{stray[0]} goes with --model, as in: cfvision {args.command} --model {source} --data NAME")
    if args.overrides:
        raise UserError(f"Unknown option {args.overrides[0]}.")
    return source


def print_model(about: dict[str, str]) -> None:
    """Say how a model was fed, and how its classes were matched."""
    print(f"Model: {about['name']}.\nInputs: {about['inputs']}.\nClasses: {about['classes']}.")
