"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.config.presets import Settings, preset_names
from cfvision.errors import UserError

if TYPE_CHECKING:
    from cfvision.experiments.launch.cluster import Cluster
    from cfvision.experiments.spec import TableSpec

ROLE_HELP = "cf changes the sensitive attribute (CD), unseen does so by a second editor, and g a correlated one (RFP)"


def add_root_argument(parser: argparse._ActionsContainer) -> None:
    """Add `--root`."""
    parser.add_argument(
        "--root", type=Path, metavar="DIR", help="the data set's folder, or one that holds it (default: $CFVISION_DATA)"
    )


def add_data_arguments(parser: argparse.ArgumentParser, name: str = "--data") -> None:
    """Add the options that choose a data set, its target and its group. Settings can follow them."""
    parser.add_argument(name, metavar="NAME", help="a data set; see `cfvision list data`")
    add_root_argument(parser)
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict")
    parser.add_argument("--group", metavar="COLUMN[,COLUMN]", help="the columns whose combinations are the groups")
    parser.set_defaults(overrides=[])
    parser.epilog = "Any data setting can follow, such as --data.subsample 2000."


def label_settings(args: argparse.Namespace) -> Settings:
    """The `data.*` settings that `--target` and `--group` give."""
    return {name: value for name in ("target", "group") if (value := getattr(args, name)) is not None}


def data_settings(args: argparse.Namespace) -> Settings:
    """All `data.*` settings, for a command whose only overrides are those."""
    from cfvision.config.settings import merge, parse_overrides
    from cfvision.data.loading import data_preset

    if args.data is None:
        raise UserError("Name a data set with --data. `cfvision list data` shows them.")
    overrides = parse_overrides(args.overrides)
    data = overrides.pop("data", {})
    if overrides or not isinstance(data, dict):
        raise UserError(f"Unknown option --{next(iter(overrides), 'data')}. Other settings here start with --data.")
    return merge(data_preset(args.data), label_settings(args), data)


def add_table_arguments(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    """Add the options that choose a table and its settings."""
    where = "see `cfvision reproduce --list`; or your own YAML file"
    parser.add_argument("table", nargs="?" if optional else None, metavar="TABLE", help=where)
    parser.add_argument(
        "--scale", default="small", metavar="NAME", help="one of the table's, such as full (default: small)"
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="LABEL", help="keep these data, backbones or methods")
    parser.add_argument("--editor", metavar="HUB_ID | DIR", help="for the table's edits, in place of their recipes'")
    parser.set_defaults(overrides=[])
    parser.epilog = (
        "Any setting of `cfvision train` can follow, and applies to every run: --epochs 2. "
        "So can those of the table's editors and screening: --fit.steps 500, --screen.limit 200."
    )


def add_cluster_arguments(parser: argparse._ActionsContainer) -> None:
    """Add the options that choose a launcher."""
    examples = ", ".join(preset_names("cluster"))
    parser.add_argument("--cluster", metavar="FILE", help=f"launch jobs as this file says, or one of: {examples}")
    parser.add_argument("--detach", action="store_true", help="with --cluster, return once the jobs are launched")


def chosen_table(args: argparse.Namespace) -> tuple["TableSpec", Settings]:
    """The table that the options name, and the settings that they give every run."""
    from cfvision.config.settings import merge, parse_overrides
    from cfvision.experiments.spec import load_table, narrow, overridden, with_edit_settings

    spec = narrow(load_table(args.table, args.scale, args.seeds), args.only)
    overrides = parse_overrides(args.overrides) | ({"root": str(args.root)} if args.root else {})
    overrides = merge({"machine.devices": overrides.pop("devices")} if "devices" in overrides else {}, overrides)
    spec = overridden(spec, overrides)
    return with_edit_settings(spec, {name: overrides.pop(name, {}) for name in ("fit", "screen")}), overrides


def chosen_cluster(args: argparse.Namespace) -> "Cluster | None":
    """The launcher that the options name, if any."""
    from cfvision.experiments.launch.cluster import load_cluster

    if args.detach and not args.cluster:
        raise UserError("--detach needs --cluster, such as --cluster local.")
    return load_cluster(args.cluster) if args.cluster else None
