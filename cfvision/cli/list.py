"""`cfvision list`."""

import argparse

from cfvision.config.presets import preset_names, preset_path, read_yaml

KINDS = {"data": "data"} | {f"{kind}s": kind for kind in ("backbone", "method", "constraint", "table", "recipe")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=KINDS)


def run(args: argparse.Namespace) -> None:
    names = preset_names(KINDS[args.kind])
    for name in names:
        description = read_yaml(preset_path(KINDS[args.kind], name)).get("description", "")
        print(f"{name:{max(map(len, names))}}  {' '.join(description.split())}")
