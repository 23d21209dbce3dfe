"""`cfvision data`."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.cli.options import add_data_arguments, data_settings
from cfvision.errors import UserError, some
from cfvision.utils.terminal import log, print_json, print_table

if TYPE_CHECKING:
    from cfvision.data.manifest import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser, "data")
    parser.add_argument("--pairs", type=Path, action="append", default=[], metavar="DIR", help="count these pairs too")
    parser.add_argument("--sheet", type=Path, metavar="FILE.png", help="draw samples of each cell, and near copies")
    parser.add_argument("--overwrite", action="store_true", help="let the sheet replace a file")
    parser.add_argument("--quick", action="store_true", help="skip the search for near copies, which opens each image")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from cfvision.data import survey
    from cfvision.data.loading import load_manifest
    from cfvision.data.pairs.attach import attach_pairs, require_folders
    from cfvision.utils.guard import guarded, require_replaceable

    settings = data_settings(args)
    require_folders(args.pairs)
    if args.sheet:
        require_replaceable(args.sheet, overwrite=args.overwrite)
        if args.sheet.suffix.lower() != ".png":
            raise UserError(f"--sheet is {args.sheet}, and must name a .png file.")
    manifest = attach_pairs(load_manifest(settings, args.root), args.pairs)
    if args.sheet and not manifest.inputs.are_images:
        raise UserError(f"{manifest.name} is a table, and has no images for a sheet.")
    schema = manifest.schema
    found: dict[str, Any] = {
        "counts": manifest.counts(),
        "target": schema.target,
        "group": schema.group_columns,
        "columns": list(manifest.attributes),
        "inputs": [code["name"] for code in schema.inputs],
        "reading": manifest.reading,
        "column_uses": survey.describe_columns(manifest),
        "people": survey.count_people(manifest),
        "small_cells": survey.small_cells(manifest),
        "notes": manifest.notes,
        "terms": manifest.terms_of_use,
    }
    if not args.json:
        _print_labels(manifest, found)
        sys.stdout.flush()
    found["images"] = images = survey.check_images(manifest, near=not args.quick)
    if args.json:
        print_json(found)
    elif images:
        _print_images(images)
    if args.sheet:
        from cfvision.data.sheets import sample_sheet

        pairs = (images or {}).get("near_copies") or []
        with guarded(args.sheet, args.overwrite, loose=True) as partial:
            sample_sheet(manifest, [[sample["id"] for sample in pair] for pair in pairs], partial)
        log.info(f"The sheet is in {args.sheet}.")


def _print_labels(manifest: "Manifest", found: dict[str, Any]) -> None:
    from cfvision.data.survey import SMALL_CELL

    schema = manifest.schema
    labels = {"split": "split", "group": ",".join(schema.group_columns)}
    labels |= {"target": schema.target} if schema.classes else {}
    rows = (
        [*("unknown" if cell[key] is None else cell[key] for key in labels), f"{cell['n']:,}", f"{cell['pairs']:,}"]
        for cell in found["counts"]
    )
    print_table(
        [*labels.values(), "samples", "pairs"], rows, f"{manifest.name}: {len(manifest):,} samples", len(labels)
    )
    print()
    unused = [name for name, use in found["column_uses"].items() if use == "not used"]
    print_table(["column", "read as"], [row for row in found["column_uses"].items() if row[0] not in unused], labels=2)
    lines = [f"Other columns: {', '.join(unused)}"] if unused else []
    lines += ["", *(f"{topic.capitalize()}: {text}." for topic, text in found["reading"].items())]
    if people := found["people"]:
        lines.append(f"Each person is in one split: {', '.join(f'{n:,} in {split}' for split, n in people.items())}.")
    if cells := found["small_cells"]:
        names = [", ".join(f"{name}={cell[key]}" for key, name in labels.items()) + f" ({cell['n']})" for cell in cells]
        lines.append(f"{len(cells):,} cells have under {SMALL_CELL} samples, so their rates will be uncertain:")
        lines += [f"  {name}" for name in names[:5]] + ([f"  and {len(names) - 5:,} more"] if len(names) > 5 else [])
    print(*lines, *(f"Note: {note}." for note in manifest.notes), *filter(None, [manifest.terms_of_use]), sep="\n")


def _print_images(images: dict[str, Any]) -> None:
    print()
    if missing := images["missing"]:
        print(f"{len(missing):,} images are missing: {some(missing, 3)}. --data.skip_missing true leaves them out.")
    copies = images["copies"]
    print(f"Exact copies within a split: {len(copies):,}" + (f" ({some(copies, 3)})." if copies else "."))
    if (pairs := images["near_copies"]) is not None:
        print(f"Near copies across splits: {len(pairs):,}" + (". They are kept; --sheet shows them." if pairs else "."))
        for pair in pairs[:10]:
            print("  " + " and ".join(f"{sample['id']} ({sample['split']})" for sample in pair))
        if len(pairs) > 10:
            print("  --json lists them all.")
