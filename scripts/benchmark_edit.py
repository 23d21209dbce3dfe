"""Time cfvision's editing job beside the stock one-image loop, from image files to PNG files.

    python scripts/benchmark_edit.py --editor full     # the published architecture with random weights; no download
    python scripts/benchmark_edit.py --editor timbrooks/instruct-pix2pix --compile

Both sides use the same weights, precision, scheduler, safety checker, prompts and seeds. Loading the model and one
warm-up call are not timed. Ours includes its extra work: the factual images, the hashes and the journal.
"""

import argparse
import gc
import platform
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from diffusers import EulerAncestralDiscreteScheduler, StableDiffusionInstructPix2PixPipeline
from PIL import Image

from cfvision.data.images import open_image, square
from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.sources import Files
from cfvision.editing.compute import PRECISIONS, Compute
from cfvision.editing.editor import Guidance, Request
from cfvision.editing.job import make_edits
from cfvision.editing.plan import file_name, images_of, make_plan
from cfvision.editing.recipe import Recipe, load_recipe
from cfvision.editing.runner import Runner
from cfvision.editing.store import PairWriter
from cfvision.editing.untrained import save_untrained
from cfvision.editing.weights import find_weights


def stock_loop(folder: Path, recipe: Recipe, compute: Compute, plan: pd.DataFrame, files: Files, out: Path) -> float:
    """Seconds for the model card's loop: one call of the pipeline for each image."""
    dtype = getattr(torch, str(compute.precision))
    pipeline = StableDiffusionInstructPix2PixPipeline.from_pretrained(folder, dtype=dtype).to(compute.device)
    pipeline.scheduler = EulerAncestralDiscreteScheduler.from_config(pipeline.scheduler.config)
    pipeline.set_progress_bar_config(disable=True)
    pipeline("warm up", image=square(files.image(0), recipe.size), num_inference_steps=1)
    out.mkdir()
    start = time.perf_counter()
    for edit in plan.itertuples():
        pipeline(
            edit.prompt,
            image=square(files.image(edit.Index), recipe.size),
            num_inference_steps=recipe.steps,
            guidance_scale=recipe.text_guidance,
            image_guidance_scale=recipe.image_guidance,
            generator=torch.Generator().manual_seed(edit.seed),
        ).images[0].save(out / f"{edit.Index}.png")
    return time.perf_counter() - start


def our_job(folder: Path, recipe: Recipe, compute: Compute, plan: pd.DataFrame, files: Files, out: Path) -> float:
    """Seconds for the loop that `cfvision edit` runs."""
    runner, store = Runner(folder, recipe, compute, len(plan)), PairWriter(out)
    request = Request(square(files.image(0), recipe.size), plan["prompt"].iloc[0], 0)
    runner.edit([request], Guidance(recipe.text_guidance, recipe.image_guidance))
    store.journals.mkdir(parents=True)
    start = time.perf_counter()
    make_edits(runner, files, plan, store)
    return time.perf_counter() - start


def largest_difference(plan: pd.DataFrame, stock: Path, ours: Path) -> int:
    """The largest difference between the two sides' pixels, in levels of 255. Blocked edits have no file."""
    pairs = [(stock / f"{edit.Index}.png", ours / "edited" / file_name(edit.id)) for edit in plan.itertuples()]
    pixels = ([np.asarray(open_image(path), int) for path in pair] for pair in pairs if pair[1].exists())
    return max(int(np.abs(left - right).max()) for left, right in pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--editor", default="full", help="tiny or full (random weights), a hub id or a folder")
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=PRECISIONS)
    parser.add_argument("--compile", action="store_true", help="compile our side")
    args = parser.parse_args()

    compute = Compute(args.device, args.precision, args.batch_size, args.compile).resolved()
    compute = replace(compute, batch_size=min(compute.batch_size or 1, args.images))
    recipe = load_recipe("sex", {"size": args.size, "steps": args.steps, "split": "test", "limit": args.images})
    manifest = load_manifest(data_preset("portraits"), None)
    plan = make_plan(manifest, recipe)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = Files([scratch / f"{position}.jpg" for position in range(len(plan))])
        for row, path in zip(plan.index, files.paths, strict=True):
            images_of(manifest).image(row).resize((178, 218), Image.Resampling.LANCZOS).save(path)  # As in CelebA.
        plan = plan.reset_index(drop=True)
        if args.editor in ("tiny", "full"):
            folder = save_untrained(scratch / "editor", full_size=args.editor == "full")
        else:
            folder = find_weights(args.editor).folder()
        seconds = {}
        for side, timed in {"stock": stock_loop, "cfvision": our_job}.items():
            gc.collect()
            seconds[side] = timed(folder, recipe, compute, plan, files, scratch / side)
        difference = largest_difference(plan, scratch / "stock", scratch / "cfvision")

    on_gpu = str(compute.device).startswith("cuda")
    hardware = torch.cuda.get_device_name(compute.device) if on_gpu else platform.machine()
    print(
        f"{compute.device} ({hardware}, {torch.get_num_threads()} threads), {compute.precision}, editor {args.editor}"
    )
    print(f"{len(plan)} images, {args.size} px, {args.steps} steps, batches of {compute.batch_size}")
    for side, taken in seconds.items():
        print(f"{side:9} {taken / len(plan):8.3f} s an image")
    print(
        f"speed-up  {seconds['stock'] / seconds['cfvision']:8.2f} times; pixels differ by at most {difference} of 255"
    )


if __name__ == "__main__":
    main()
