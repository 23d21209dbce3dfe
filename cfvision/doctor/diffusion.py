"""The editing job beside the stock loop of diffusers, with untrained weights. Both go from JPEG files to PNG files."""

import gc
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cfvision.data.inputs.images import square
from cfvision.data.loading import data_preset, load_manifest
from cfvision.doctor.bench import Bench, goal
from cfvision.doctor.findings import Comparison, Figure, Findings, Skipped
from cfvision.doctor.photographs import draw_photographs
from cfvision.editing.compute import Compute
from cfvision.editing.editor import Guidance, Request
from cfvision.editing.job import make_edits
from cfvision.editing.plan import file_name, images_of, make_plan
from cfvision.editing.recipe import load_recipe
from cfvision.editing.runner import Runner
from cfvision.editing.store import PairWriter
from cfvision.training.evaluation.inference import evaluating
from cfvision.training.rates import Stopwatch

GOAL = 4
STOCK_IMAGES = 4


def equals_stock(bench: Bench) -> Findings:
    """Batches on the device must give what the stock loop gives: on the CPU in float32, and beside it in float16."""
    trial = Trial(bench.folder, count=3, size=32, steps=3)
    with evaluating(torch.nn.Module(), bench.device):  # Without TF32, the two may differ by float32's rounding alone.
        ours = trial.ours(Compute(bench.device.type, "float32", 2))
    levels = _differences(ours, trial.stock(torch.device("cpu"), "float32"))
    yield Comparison("float32, largest difference from the stock loop, in levels of 255", float(levels.max()), high=1)
    ours = trial.ours(Compute(bench.device.type, "float16", 2))
    levels = _differences(ours, trial.stock(bench.device, "float16"))
    yield Comparison("float16, mean difference from the stock loop, in levels of 255", float(levels.mean()), high=1)


def beside_stock(bench: Bench) -> Findings:
    """On a GPU, the published architecture with the default recipe. Elsewhere that would take hours."""
    if bench.on_gpu:
        trial, compute = Trial(bench.folder, count=32, size=256, steps=50, full_size=True), Compute("cuda", "float16")
    else:
        trial, compute = Trial(bench.folder, count=16, size=64, steps=10), Compute(bench.device.type, "float32", 16)
    stock = trial.stock(bench.device, str(compute.precision))
    gc.collect()
    torch.cuda.empty_cache()
    ours = trial.ours(compute)
    model = "the published architecture" if bench.on_gpu else "a tiny pipeline"
    what = f"{model} at {trial.recipe.side} px, {trial.recipe.steps} steps, {compute.precision}"
    yield Figure("stock", f"stock loop, {what}", stock.seconds, "s an image")
    yield Figure("ours", f"cfvision, in batches of {ours.batch_size}", ours.seconds, "s an image")
    if ours.retried:
        yield Figure("retried", "overflowed and made again in float32, which slowed it", ours.retried, "images")
    ratio = stock.seconds / ours.seconds
    yield Figure("speed_up", "speed-up", ratio, "times", **goal(bench, f"{GOAL} times", ratio >= GOAL))


@dataclass
class Edited:
    """One side's files, and the seconds that each took after a warm-up."""

    files: list[Path]
    seconds: float
    batch_size: int = 1
    retried: int = 0


class Trial:
    """An untrained editor, and photographs with their prompts and seeds."""

    def __init__(self, folder: Path, count: int, size: int, steps: int, full_size: bool = False) -> None:
        if absent := [name for name in ("diffusers", "transformers") if not find_spec(name)]:
            raise Skipped(f"{absent[0]} is not installed, and only the diffusion editors need it.")
        from cfvision.editing.untrained import save_untrained

        self.folder, self.editor = folder, save_untrained(folder / "editor", full_size, half=full_size)
        labels = draw_photographs(folder / "photographs", {"train": 8, "val": 4, "test": count})
        manifest = load_manifest(data_preset("custom"), labels)
        self.recipe = load_recipe("sex", {"editor": str(self.editor), "size": size, "steps": steps, "split": "test"})
        self.images, self.plan = images_of(manifest), make_plan(manifest, self.recipe)

    def stock(self, device: torch.device, precision: str) -> Edited:
        """The model card's loop, one call for each image, on the first few."""
        from diffusers import EulerAncestralDiscreteScheduler, StableDiffusionInstructPix2PixPipeline

        from cfvision.editing.loading import load_pipeline

        pipeline = load_pipeline(StableDiffusionInstructPix2PixPipeline, self.editor, getattr(torch, precision))
        pipeline.to(device).scheduler = EulerAncestralDiscreteScheduler.from_config(pipeline.scheduler.config)
        recipe, plan = self.recipe, self.plan.head(STOCK_IMAGES)
        pipeline("warm up", image=self.images.square(plan.index[0], recipe.side), num_inference_steps=2)
        files = [self.folder / f"stock-{precision}-{row}.png" for row in plan.index]
        watch = Stopwatch(device)
        for row, prompt, seed, file in zip(plan.index, plan["prompt"], plan["seed"].tolist(), files, strict=True):
            pipeline(
                prompt,
                image=square(self.images.image(row), recipe.side),
                num_inference_steps=recipe.steps,
                guidance_scale=recipe.text_guidance,
                image_guidance_scale=recipe.image_guidance,
                generator=torch.Generator().manual_seed(seed),
            ).images[0].save(file)
        return Edited(files, watch.read() / len(files))

    def ours(self, compute: Compute) -> Edited:
        """The loop of `cfvision edit`, with its further work: the factual images, the hashes and the journal."""
        recipe, plan, store = self.recipe, self.plan, PairWriter(self.folder / f"pairs-{compute.precision}")
        runner = Runner(self.editor, recipe, compute, len(plan))
        request = Request(self.images.square(plan.index[0], recipe.side), plan["prompt"].iloc[0], 0)
        runner.edit([request], Guidance(recipe.text_guidance, recipe.image_guidance))  # A whole batch, as a warm-up.
        store.journals.mkdir(parents=True)
        watch = Stopwatch(runner.device)
        make_edits(runner, self.images, plan, store)
        seconds, records = watch.read() / len(plan), store.records().values()
        if lost := [record["reason"] for record in records if record["status"] != "ok"]:
            raise RuntimeError(f"{len(lost)} of {len(plan)} edits have no image: {lost[0]}")
        retried = sum(record["precision"] != compute.precision for record in records)
        files = [store.path / "edited" / file_name(name) for name in plan["id"]]
        return Edited(files, seconds, runner.batch_size, retried)


def _differences(ours: Edited, stock: Edited) -> np.ndarray:
    left, right = (np.stack([np.asarray(Image.open(file), int) for file in side.files]) for side in (ours, stock))
    return np.abs(left - right)
