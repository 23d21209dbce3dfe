"""`cfvision train`."""

import argparse
from pathlib import Path

from cfvision.cli.options import add_data_arguments, label_settings
from cfvision.config.presets import read_yaml
from cfvision.utils.terminal import log

FLAGS = ("data", "root", "pairs", "backbone", "method", "teacher", "epochs", "seed", "batch_size", "image_size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--pairs", action="append", metavar="DIR", help="a folder of counterfactual pairs; may repeat")
    parser.add_argument("--backbone", metavar="NAME", help="a preset (`cfvision list backbones`) or any timm model")
    parser.add_argument(
        "--method", action="append", metavar="NAME", help="see `cfvision list methods`; repeat to stack"
    )
    parser.add_argument("--teacher", metavar="RUN_DIR", help="a finished run to distil from; otherwise one is trained")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run folder")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--batch-size", type=int, metavar="N", help="over all devices")
    parser.add_argument("--image-size", type=int, metavar="N", help="16 to 1024 pixels")
    parser.add_argument("--devices", type=int, metavar="N", help="GPUs, or CPU processes")
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings as YAML, which the options override")
    parser.set_defaults(overrides=[])
    parser.epilog = (
        "Any setting can follow, such as --optimizer.lr 3e-4, --terms.cp.weight 30, --bound.parity 0.02 "
        "or --data.subsample 2000."
    )


def run(args: argparse.Namespace) -> None:
    from cfvision.cli.audit import print_run, stored_audit
    from cfvision.config.settings import parse_overrides
    from cfvision.training.resolve import make_way, resolve

    flags = {name: value for name in FLAGS if (value := getattr(args, name)) is not None}
    flags |= {"machine.devices": args.devices} if args.devices is not None else {}
    flags |= {f"data.{name}": value for name, value in label_settings(args).items()}
    file = make_way(read_yaml(args.config), flags) if args.config else {}
    config = resolve(file, flags, parse_overrides(args.overrides))

    from cfvision.training.processes import is_first_process
    from cfvision.training.run import train

    folder = train(config, args.out)
    if not is_first_process(config.machine):
        return
    print_run(folder, stored_audit(folder))
    log.info(f"The run is in {folder.path}.")
