"""`cfvision fit-editor`."""

import argparse
from pathlib import Path

from cfvision.cli.options import add_data_arguments, data_settings
from cfvision.utils.terminal import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the editor's folder, to write or resume")
    add("--keep", metavar="COLUMN[,COLUMN]", help="columns that edits must not change, besides the target")
    add("--region", metavar="face | whole | MASK", help="what edits may change; say face for your own photographs")
    add("--size", type=int, metavar="N", help="a multiple of 32 (default: 64; 32 for portraits)")
    add("--steps", type=int, metavar="N", help="default at 64 px: one for each training image, up to 14,000")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--device", metavar="NAME", help="such as cuda:1 or cpu (default: the GPU, if there is one)")
    add = parser.add_argument_group("tuning (see docs/reference/learned-editor.md)").add_argument
    for name in "--batch-size", "--width":
        add(name, type=int, metavar="N")
    for name in "--lr", "--typical", "--keep-weight", "--change-weight", "--r1-weight", "--warp":
        add(name, type=float, metavar="X")


def run(args: argparse.Namespace) -> None:
    from cfvision.data.loading import load_manifest
    from cfvision.editing.learned.settings import EditorSettings, editor_settings

    given = {name: value for name in EditorSettings.model_fields if (value := getattr(args, name)) is not None}
    given["keep"] = [name.strip() for name in args.keep.split(",")] if args.keep else []
    manifest = load_manifest(data_settings(args), args.root)
    settings = editor_settings(manifest, given)

    from cfvision.editing.learned.fit import fit_editor

    fit_editor(manifest, settings, args.out, args.device)
    log.info(f"Look at the last sheet in {args.out / 'sheets'}, then pass --editor {args.out} to `cfvision edit`.")
