"""The learned editor beside the CPU, and the editing job beside the stock loop of diffusers, with untrained weights."""

import gc
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cfvision.data.inputs.images import square
from cfvision.data.loading import data_preset, load_manifest
from cfvision.doctor.bench import Bench, draw_photographs, goal, relative_error
from cfvision.doctor.findings import Expectation, Figure, Findings, Skipped
from cfvision.editing.compute import Compute
from cfvision.editing.editor import Guidance, Request
from cfvision.editing.job import make_edits
from cfvision.editing.learned.editor import LearnedEditor
from cfvision.editing.learned.fit import fit_editor
from cfvision.editing.learned.settings import editor_settings
from cfvision.editing.plan import file_name, images_of, make_plan
from cfvision.editing.recipe import load_recipe
from cfvision.editing.runner import Runner
from cfvision.editing.store import PairWriter
from cfvision.experiments.rates import Stopwatch
from cfvision.training.evaluation.inference import evaluating

FIT = {"size": 32, "width": 8, "batch_size": 8, "steps": 12, "lr": 0.005}
COUNT = 8
GOAL = 4
STOCK_IMAGES = 4


def learned(bench: Bench) -> Findings:
    """Fit one for a few steps on the device, and compare its edits there with the CPU's in float64."""
    manifest = load_manifest(data_preset("portraits") | {"samples": 100}, None)
    folder = fit_editor(manifest, editor_settings(manifest, FIT), bench.folder / "editor", bench.device.type)
    recipe = load_recipe("sex", {"editor": str(folder.path)})
    groups = {"0": 0, "1": 1}
    editor = LearnedEditor(folder, recipe, Compute(str(bench.device)), COUNT, groups)
    generator = editor.generator
    pixels, wanted = np.array(manifest.inputs.reader(32)(np.arange(COUNT))), torch.arange(COUNT) % 2
    requests = [Request(Image.fromarray(image), "", 0, value=str(row % 2)) for row, image in enumerate(pixels)]
    alone = LearnedEditor(folder, recipe, Compute("cpu"), 1, groups)
    batched = editor.edit(requests, Guidance(1, 1))
    single = [alone.edit([request], Guidance(1, 1))[0] for request in requests]
    here, there = (np.stack([np.asarray(edit.image, int) for edit in edits]) for edits in (batched, single))
    levels = float(np.abs(here - there).max())
    yield Expectation("largest difference of a batch from single edits on the CPU, in levels of 255", levels, high=1)
    boxes = torch.from_numpy(pixels[:, *generator.box]).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        found = generator(boxes.to(bench.device), wanted.to(bench.device)).cpu()
        change = generator.cpu().double()(boxes.double(), wanted) - boxes
    yield Expectation(
        "largest change that it has learned, in levels of 255", float(127.5 * change.abs().max()), low=0.5
    )
    tolerance = 1e-2 if bench.on_gpu else 1e-3  # A GPU edits in TF32.
    error = relative_error(found - boxes, change)
    yield Expectation("relative error of that change, beside the CPU in float64", error, high=tolerance)


def equals_stock(bench: Bench) -> Findings:
    """Batches on the device must give what the stock loop gives: on the CPU in float32, and beside it in float16."""
    editor = UntrainedEditor(bench.folder, count=3, size=32, steps=3)
    with evaluating(torch.nn.Module(), bench.device):  # Without TF32, the two may differ by float32's rounding alone.
        ours = editor.ours(Compute(bench.device.type, "float32", 2))
    levels = _differences(ours, editor.stock(torch.device("cpu"), "float32"))
    yield Expectation("float32, largest difference from the stock loop in levels of 255", float(levels.max()), high=1)
    ours = editor.ours(Compute(bench.device.type, "float16", 2))
    levels = _differences(ours, editor.stock(bench.device, "float16"))
    yield Expectation("float16, mean difference from the stock loop in levels of 255", float(levels.mean()), high=1)


def beside_stock(bench: Bench) -> Findings:
    """On a GPU, the published architecture with the default recipe. Elsewhere that would take hours."""
    if bench.on_gpu:
        editor = UntrainedEditor(bench.folder, count=32, size=256, steps=50, full_size=True)
        compute = Compute("cuda", "float16")
    else:
        editor = UntrainedEditor(bench.folder, count=16, size=64, steps=10)
        compute = Compute(bench.device.type, "float32", 16)
    stock = editor.stock(bench.device, str(compute.precision))
    gc.collect()
    torch.cuda.empty_cache()
    ours = editor.ours(compute)
    model = "the published architecture" if bench.on_gpu else "a tiny pipeline"
    what = f"{model} at {editor.recipe.side} px, {editor.recipe.steps} steps, {compute.precision}"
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


class UntrainedEditor:
    """An untrained InstructPix2Pix, and JPEG photographs with their prompts and seeds. Both sides write PNG files."""

    def __init__(self, folder: Path, count: int, size: int, steps: int, full_size: bool = False) -> None:
        if absent := [name for name in ("diffusers", "transformers") if not find_spec(name)]:
            raise Skipped(f"{absent[0]} is not installed, and only the diffusion editors need it.")
        from cfvision.editing.untrained import save_untrained

        self.folder, self.weights = folder, save_untrained(folder / "editor", full_size, half=full_size)
        labels = draw_photographs(folder / "photographs", {"train": 8, "val": 4, "test": count})
        manifest = load_manifest(data_preset("custom"), labels)
        self.recipe = load_recipe("sex", {"editor": str(self.weights), "size": size, "steps": steps, "split": "test"})
        self.images, self.plan = images_of(manifest), make_plan(manifest, self.recipe)

    def stock(self, device: torch.device, precision: str) -> Edited:
        """The model card's loop, one call for each image, on the first few."""
        from diffusers import EulerAncestralDiscreteScheduler, StableDiffusionInstructPix2PixPipeline

        from cfvision.editing.loading import load_pipeline

        pipeline = load_pipeline(StableDiffusionInstructPix2PixPipeline, self.weights, getattr(torch, precision))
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
        runner = Runner(self.weights, recipe, compute, len(plan))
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
