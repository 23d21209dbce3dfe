"""`cfvision data`."""

import argparse
from pathlib import Path

from cfvision.cli.options import add_data_arguments, data_settings
from cfvision.utils.terminal import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, "data")
    parser.add_argument("--pairs", type=Path, action="append", default=[], metavar="DIR", help="count these pairs too")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(overrides=[])
    parser.epilog = "Any data setting can follow, such as --data.subsample 2000."


def run(args: argparse.Namespace) -> None:
    from cfvision.data.loading import load_manifest
    from cfvision.data.pairs.attach import attach_pairs

    manifest = attach_pairs(load_manifest(data_settings(args), args.root), args.pairs)
    counts, schema = manifest.counts(), manifest.schema
    columns, inputs = list(manifest.attributes), [code["name"] for code in schema.inputs]
    if args.json:
        about = {"target": schema.target, "group": schema.group_columns, "columns": columns, "inputs": inputs}
        print_json({"counts": counts, **about, "notes": manifest.notes, "terms": manifest.terms})
        return
    labels = {"split": "split", "group": ",".join(schema.group_columns)}
    labels |= {"target": schema.target} if schema.classes else {}
    rows = ([*(cell[key] for key in labels), f"{cell['n']:,}", f"{cell['pairs']:,}"] for cell in counts)
    title = f"{manifest.name}: {len(manifest):,} samples"
    title += "" if schema.classes else f"; the target, {schema.target}, is a number"
    print_table([*labels.values(), "samples", "pairs"], rows, title, len(labels))
    lines = [f"\nColumns: {', '.join(columns)}", f"The model's inputs: {', '.join(inputs)}" if inputs else ""]
    print(*filter(None, [*lines, *(f"Note: {note}." for note in manifest.notes), manifest.terms]), sep="\n")
