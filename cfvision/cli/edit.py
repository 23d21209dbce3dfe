"""`cfvision edit`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.cli.options import ROLE_HELP, add_cluster_arguments, add_data_arguments, chosen_cluster, data_settings
from cfvision.config.presets import Settings, preset_names
from cfvision.editing.compute import PRECISIONS, Compute, Shard
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_json, print_table

if TYPE_CHECKING:
    from cfvision.data.manifest import Manifest
    from cfvision.editing.job import EditSummary
    from cfvision.editing.recipe import Recipe
    from cfvision.experiments.launch.cluster import Cluster

MAX_PREVIEW = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the pair folder to write or resume")
    parser.add_argument(
        "--preview", type=int, nargs="?", const=4, metavar="N", help="only edit N images (4) across guidance values"
    )
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")

    add = parser.add_argument_group(
        "what to edit (each option overrides the recipe; defaults are InstructPix2Pix's)"
    ).add_argument
    add("--recipe", metavar="NAME | FILE", help=f"{', '.join(preset_names('recipe'))} (default: sex)")
    add(
        "--prompt",
        nargs=3,
        action="append",
        metavar=("FROM", "TO", "TEXT"),
        help="the instruction for images whose attribute is FROM, which makes it TO; once for each value",
    )
    add("--attribute", metavar="COLUMN", help="the column that the edits change (default: the group)")
    add("--role", choices=("cf", "unseen", "g"), help=ROLE_HELP)
    add("--like", type=Path, metavar="DIR", help="use the images, editor and settings of this pair folder")
    add("--split", metavar="NAME", help="train, val, test or all (default recipe: all)")
    add("--per-cell", type=int, metavar="N", help="draw N images from each group × target cell of a split")
    add("--limit", type=int, metavar="N", help="draw N images at random")
    add("--seed", type=int, metavar="N", help="seeds the draw and the edits (0)")
    add(
        "--editor",
        metavar="HUB_ID | DIR",
        help="a diffusers editor, or `fit-editor`'s folder (timbrooks/instruct-pix2pix)",
    )
    add("--revision", metavar="COMMIT", help="the editor's revision on the hub")
    add("--size", type=int, metavar="N", help="the pairs' side, a multiple of 8 (256; learned: the image's own size)")
    add("--steps", type=int, metavar="N", help="denoising steps (50)")
    add("--text-guidance", type=float, metavar="X", help="how strongly to follow the prompt (7.5)")
    add("--image-guidance", type=float, metavar="X", help="how closely to keep to the image (1.8; training split 2.0)")
    add("--safety-checker", action=argparse.BooleanOptionalAction, help="use the editor's own, if it has one (on)")
    add("--placebo", metavar="TEXT", help="a no-change instruction, for a placebo beside each test pair")

    add = parser.add_argument_group("with a learned editor").add_argument
    add("--strength", type=float, metavar="X", help="default: 1; for faces, the least that works on each")
    add("--values", metavar="OURS=ITS,...", help="which of the editor's values each of the data's stands for")
    add("--framed-alike", action="store_true", default=None, help="these images are framed as its training images")

    how = parser.add_argument_group("how to run")
    add_cluster_arguments(how)
    add = how.add_argument
    add("--batch-size", type=int, metavar="N", help="default: 16 on a GPU, 1 on a CPU; halved if memory runs out")
    add("--device", metavar="NAME", help="such as cuda:1 or cpu (default: the GPU, if there is one)")
    add("--precision", choices=PRECISIONS, help="default: float16 on a GPU, float32 on a CPU")
    add("--compile", action="store_true", help="compile the editor with torch.compile")
    add("--shard", default="0/1", metavar="I/N", help="make part I of N, counted from 0, beside other processes")


def run(args: argparse.Namespace) -> None:
    from cfvision.data.loading import load_manifest
    from cfvision.editing.job import edit_pairs
    from cfvision.editing.preview import preview

    shard, compute = Shard.parse(args.shard), Compute(args.device, args.precision, args.batch_size, args.compile)
    if args.preview is not None and not 1 <= args.preview <= MAX_PREVIEW:
        raise UserError(f"--preview is {args.preview}, and a sheet holds from 1 to {MAX_PREVIEW} images.")
    if (cluster := chosen_cluster(args)) and (args.preview or shard.count > 1):
        raise UserError("--cluster deals out the shards of a whole job. Leave out --shard and --preview.")
    manifest = load_manifest(data_settings(args), args.root)
    recipe = _recipe(args, manifest)
    if args.preview:
        sheet = preview(manifest, recipe, args.out, args.preview, compute)
        if args.json:
            print_json({"preview": str(sheet)})
        else:
            print(sheet)
    elif cluster:
        _launch(args, manifest, recipe, compute, cluster)
    else:
        show_summary(edit_pairs(manifest, recipe, args.out, compute, shard), args, manifest)


def _launch(
    args: argparse.Namespace, manifest: "Manifest", recipe: "Recipe", compute: Compute, cluster: "Cluster"
) -> None:
    from cfvision.data.loading import data_root
    from cfvision.editing.job import edit_pairs
    from cfvision.editing.plan import make_plan
    from cfvision.editing.store import PairWriter
    from cfvision.experiments.edits import EditJob, anchored
    from cfvision.experiments.launch import launch, require_done, watch
    from cfvision.experiments.launch.ledger import Ledger
    from cfvision.experiments.weights import fetch_weights

    out, recipe, store = args.out.absolute(), anchored(recipe), PairWriter(args.out)
    store.stored_info()  # Refuses a folder that holds something else.
    job = EditJob(out, data_settings(args), data_root(args.root), recipe, len(make_plan(manifest, recipe)))
    ledger, before = Ledger(out / "jobs"), len(store.records())
    tasks = job.tasks(cluster, ledger, compute)
    if not all(task.done for task in tasks):
        fetch_weights([], [job])
    launch(tasks, ledger, out, cluster)
    if (states := watch(tasks, ledger, args.out, cluster, args.detach)) is None:
        return
    require_done(states, args.out)
    # Nothing is left to make, so this checks the folder against the recipe and counts it.
    report = edit_pairs(manifest, recipe, out, Compute(precision=compute.precision or store.stored_info()["precision"]))
    show_summary(replace(report, made=report.planned - before), args, manifest)


def _recipe(args: argparse.Namespace, manifest: "Manifest") -> "Recipe":
    from cfvision.editing.recipe import DEFAULT_RECIPE, Recipe, load_recipe

    options = {name: value for name, value in vars(args).items() if name in Recipe.model_fields and value is not None}
    if "split" in options:
        options["split"] = options["split"].lower()
    if args.values:
        matches = [text.rpartition("=") for text in args.values.split(",")]
        options["values"] = {ours.strip(): theirs.strip() for ours, _, theirs in matches}
    if args.prompt:
        groups = manifest.schema.group_columns
        if not args.attribute and len(groups) > 1:
            raise UserError(f"Say with --attribute which of {', '.join(groups)} the prompts change.")
        attribute = options.setdefault("attribute", groups[0])
        options["edits"] = [{"when": {attribute: old}, "value": new, "prompt": text} for old, new, text in args.prompt]
    return load_recipe(args.recipe or DEFAULT_RECIPE, _like(args.like, options) if args.like else {}, options)


def _like(folder: Path, options: Settings) -> Settings:
    """Another folder's settings, but for what its edits change. With an editor of another kind, its images alone."""
    from cfvision.data.pairs.folder import FORMAT, INFO
    from cfvision.editing.kinds import PIX2PIX, editor_defaults, kind_of
    from cfvision.editing.recipe import WHAT_CHANGES, WHICH_IMAGES
    from cfvision.utils.files import read_versioned

    info = read_versioned(folder / INFO, FORMAT)
    if "split" not in (info.get("recipe") or {}):
        raise UserError(f"{folder / INFO} has no recipe for --like to follow.")
    settings = {name: value for name, value in info["recipe"].items() if name not in WHAT_CHANGES}
    other = editor_defaults(options["editor"], options.get("revision")) if "editor" in options else None
    if other or (other is not None and kind_of(settings.get("editor_class", "")) is not PIX2PIX):
        settings = {name: value for name, value in settings.items() if name in WHICH_IMAGES}
    return settings | {"revision": None if "editor" in options else info.get("revision")}


def show_summary(report: "EditSummary", args: argparse.Namespace, manifest: "Manifest", **more: object) -> None:
    """Print a folder's counts. `more` is added to the JSON."""
    from cfvision.data.pairs.folder import STATUSES

    losses, reasons, kinds = report.losses(), report.reasons(), STATUSES[1:]
    if args.json:
        state = {"complete": report.complete, "planned": report.planned, "finished": len(report.table)}
        counts = {"made": report.made, "groups": losses.to_dict("records"), "declined": reasons.to_dict("records")}
        print_json(state | counts | more)
    else:
        group, rows = ",".join(manifest.schema.group_columns), []
        for row in losses.to_dict("records"):
            shares = [f"{row[kind]:,} ({row[f'{kind}_rate']:.1%})" for kind in kinds]
            rows.append([row["split"], row["group"], f"{row['edits']:,}", f"{row['ok']:,}", *shares])
        title = f"{args.out}: {len(report.table):,} of {report.planned:,} edits"
        print_table(["split", group, "edits", "ok", *kinds], rows, title, labels=2)
        if len(reasons):
            header = ["split", group, manifest.schema.target, "reason", "edits", "declined"]
            print_table(header, reasons.astype(str).to_numpy().tolist(), "Declined images, by cell", labels=4)
    if len(lost := report.table[report.table["status"] != "ok"]):
        log.warning(
            f"{len(lost):,} edits have no image and will not be used; the first is {lost['id'].iloc[0]} "
            f"({lost['reason'].iloc[0]}). Losses that differ between groups bias an audit."
        )
    if report.complete:
        log.info(f"The folder is complete. Pass --pairs {args.out} to `cfvision train` or `cfvision audit`.")
    else:
        log.info("This shard is done. The last shard to finish writes pairs.csv.")
