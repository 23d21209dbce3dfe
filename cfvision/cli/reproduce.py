"""`cfvision reproduce`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cfvision.cli.options import (
    add_cluster_arguments,
    add_root_argument,
    add_table_arguments,
    chosen_cluster,
    chosen_table,
)
from cfvision.config.presets import flatten, preset_names
from cfvision.errors import UserError, some

SCALES = """
small  The default: a subset and a small model, for a CPU.
full   All the data, with the main rows and fixed weights, for GPUs.
paper  The paper's settings, with every row, its grids and its seeds.
`cfvision reproduce TABLE --scale SCALE --out DIR --dry-run` shows the protocol and the cost."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_arguments(parser, optional=True)
    add_root_argument(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="the table's folder")
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help="in place of the table's")
    parser.add_argument(
        "--runs", type=Path, metavar="DIR", help="a folder of runs to share between tables (default: OUT/runs)"
    )
    add_cluster_arguments(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="show the protocol, the jobs and their cost; start nothing"
    )
    parser.add_argument(
        "--list", action="store_true", help="list the tables and their scales or, with --out, every run"
    )
    parser.add_argument("--rates", type=Path, metavar="FILE", help="for --dry-run, the rates.json of another machine")
    parser.add_argument("--edits-only", action="store_true", help="make the table's edits, to review before training")


def run(args: argparse.Namespace) -> None:
    from cfvision.config.settings import merge
    from cfvision.experiments.launch import require_done, watch
    from cfvision.experiments.launch.cluster import machine_settings

    if args.list and not args.out:
        _list_scales([args.table] if args.table else preset_names("table"))
        return
    if not (args.table and args.out):
        raise UserError(
            "Name a table and its folder, as in `cfvision reproduce demo --out DIR`. --list shows the tables."
        )
    if args.rates and not args.dry_run:
        raise UserError("--rates is for an estimate. Add --dry-run.")
    spec, overrides = chosen_table(args)
    cluster = chosen_cluster(args)

    from cfvision.experiments.dry_run import dry_run
    from cfvision.experiments.plan import Plan
    from cfvision.experiments.report import report
    from cfvision.experiments.reproduce import draw_pairs, start_plan
    from cfvision.experiments.spec import load_table, scale_names

    settings = merge(machine_settings(cluster), overrides)
    dry = args.dry_run or args.list
    plan = Plan.of(spec, settings, args.runs or args.out / "runs", args.editor, args.out, download=not dry)
    if dry:
        paper = load_table(args.table, "paper") if "paper" in scale_names(args.table) else None
        dry_run(plan, paper, cluster, args.rates, args.list, args.edits_only)
        return
    states = watch(start_plan(plan, args.out, cluster, args.edits_only), plan.ledger, args.out, cluster, args.detach)
    draw_pairs(plan, args.out)
    if states is None:
        return
    if args.edits_only:
        print(*plan.edits, sep="\n")
    else:
        report(args.out)
    require_done(states, args.out)


def _list_scales(tables: Sequence[str]) -> None:
    from cfvision.experiments.spec import DEFAULT_SCALE, load_table, scale_names, trials

    for name in tables:
        specs = {scale: load_table(name, scale) for scale in scale_names(name) or [DEFAULT_SCALE]}
        print(f"{name}: {specs.get('paper', next(iter(specs.values()))).description}")
        for scale, spec in specs.items():
            found = trials(spec, {})
            subset = any(key.startswith("data.subsample") for layer in found[0].layers for key in flatten(layer))
            data = some(spec.data, 3) + (" (subsampled)" if subset else "")
            methods = some(spec.methods, 3) + (" with grids" if any(trial.point for trial in found) else "")
            seeds = f"{len(spec.seeds)} seeds" if len(spec.seeds) > 1 else "1 seed"
            print(f"  {scale:9}" + "; ".join(filter(None, [data, some(spec.backbones, 3), methods, seeds])))
    print(SCALES)
