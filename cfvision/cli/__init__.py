"""The `cfvision` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cfvision.errors import UserError, require_once
from cfvision.utils.terminal import log_to_stderr

COMMANDS = {
    "demo": "fit an editor, make pairs and compare methods on drawn portraits, in a few minutes",
    "doctor": "check that this machine computes rightly, and measure its speed; run it first",
    "list": "name the data sets, backbones, methods or tables",
    "data": "look at a data set before training: its counts, splits, people and copies",
    "train": "train one classifier into a run folder",
    "audit": "measure accuracy and fairness, with intervals",
    "compare": "measure how two runs or predictions files differ on the same samples",
    "diagnose": "rank the attributes that may explain a run's gap between groups",
    "predict": "apply a finished run to new images",
    "export": "write a run's model as an ONNX or .pt2 file that runs without cfvision",
    "fit-editor": "learn to change a data set's group from its own labels, with no download",
    "edit": "generate counterfactual pairs with a learned editor, InstructPix2Pix or its successors",
    "import-pairs": "make a pair folder from images that another tool edited",
    "screen": "measure with models whether edits change the attribute and keep the target",
    "review": "have people check pairs, and export those they keep",
    "reproduce": "run every experiment of a table",
    "status": "show which of a table's runs are done, running or failed, and their logs",
    "cancel": "stop the jobs that `reproduce` or `edit` launched with --cluster",
    "fetch": "download a table's pretrained weights, for nodes without a network",
    "report": "rebuild a table and its plots from saved predictions",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = [*(sys.argv[1:] if argv is None else argv)]  # Once imported, the module `list` hides the built-in here.
    log_to_stderr()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime otherwise reports its use to its makers.
    try:
        args = _parse(words)
        if isinstance(getattr(args, "out", None), Path) and getattr(args, "root", None):
            from cfvision.data.inputs.images import require_apart

            require_apart(args.out, Path(args.root))
        _module(args.command).run(args)
    except (UserError, OSError) as error:
        print(f"cfvision: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cfvision: interrupted. The same command carries on from here.", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    """A parser, with subparsers like it, whose options do not lose a value that was given before."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.given: dict[str, object] = {}
        self.register("action", None, _Once)


class _Once(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        require_once(parser.given, option or self.dest, values)
        setattr(namespace, self.dest, values)


def _module(command: str) -> ModuleType:
    return import_module(f"cfvision.cli.{command.replace('-', '_')}")


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse the arguments. A command that sets the default `overrides` receives there the words it does not know."""
    description = "Train and audit image classifiers for counterfactual and group fairness."
    parser = _Parser(prog="cfvision", description=description)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            _module(name).add_arguments(command)
    args, unknown = parser.parse_known_args(words or ["--help"])
    if unknown and not hasattr(args, "overrides"):
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    for name in "target", "group":
        if getattr(args, name, None) and any(word.partition("=")[0].lstrip("-") == f"data.{name}" for word in unknown):
            raise UserError(f"--{name} and --data.{name} are one setting. Give it once.")
    args.overrides = unknown
    return args
