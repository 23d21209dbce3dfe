"""A contact sheet of a few images across guidance values, to look at before a long job."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd
from PIL import Image

from cfvision.data.manifest import Manifest
from cfvision.data.sheets import save_sheet
from cfvision.editing.compute import Compute
from cfvision.editing.editor import Guidance
from cfvision.editing.job import Meter, open_runner, photograph, request_for
from cfvision.editing.plan import images_of, make_plan
from cfvision.editing.recipe import Recipe
from cfvision.editing.weights import find_weights
from cfvision.utils.guard import guarded, require_replaceable
from cfvision.utils.terminal import progress

PREVIEW = "preview.png"
TILE = 192
TEXT_FACTORS = (2 / 3, 1, 4 / 3)
IMAGE_OFFSETS = (-0.4, 0, 0.4)


def preview(manifest: Manifest, recipe: Recipe, out: Path, count: int = 4, compute: Compute | None = None) -> Path:
    """Write `preview.png`: a row for each image, with its own prompt and seed, and a column for each guidance."""
    require_replaceable(out / PREVIEW)
    plan = make_plan(manifest, recipe)
    usual = float(plan["image_guidance"].mode()[0])  # The training split may have its own.
    plan = _spread(plan[plan["image_guidance"] == usual], count)
    originals = [photograph(images_of(manifest), row, recipe.size) for row in plan.index]
    runner = open_runner(manifest, recipe, plan, find_weights(recipe.editor, recipe.revision), compute or Compute())
    records = plan.assign(split="").astype(str).to_dict("records")  # Without a split, there is no placebo.
    requests = [request_for(record, image, recipe) for record, image in zip(records, originals, strict=True)]
    asked = Guidance(recipe.text_guidance, usual)
    factors = (1,) if "text_guidance" in recipe.unused else TEXT_FACTORS
    offsets = (0,) if "image_guidance" in recipe.unused else IMAGE_OFFSETS
    texts = [asked.text * factor for factor in factors if asked.text * factor > 1]
    images = [asked.image + offset for offset in offsets if asked.image + offset >= 1]
    columns: dict[str, Sequence[Image.Image | str]] = {"original": originals}
    with progress() as bar:
        meter = Meter(bar, len(texts) * len(images) * len(plan), recipe.steps, runner.batch_size)
        for guidance in (Guidance(*pair) for pair in product(texts, images)):
            outcomes = runner.edit(requests, guidance, meter.step)
            used = [name for name in ("text", "image") if f"{name}_guidance" not in recipe.unused]
            title = ", ".join(f"{name} {getattr(guidance, name):.3g}" for name in used) or "edit"
            title += " (recipe)" if used and guidance == asked else ""
            columns[title] = [outcome.image or outcome.reason for outcome in outcomes]
            meter.advance(outcome.status for outcome in outcomes)
    captions = [
        f'{row.id}, group {row.group}, target {row.target}: "{row.prompt or row.value}"' for row in plan.itertuples()
    ]
    rows = zip(captions, zip(*columns.values(), strict=True), strict=True)
    with guarded(out / PREVIEW) as partial:
        save_sheet(partial, list(rows), TILE, list(columns))
    return out / PREVIEW


def _spread(plan: pd.DataFrame, count: int) -> pd.DataFrame:
    """A few rows that take turns among the prompts, and within a prompt among the group × target cells."""
    by_cell = plan.assign(turn=plan.groupby(["prompt", "group", "target"]).cumcount()).sort_values(["turn", "id"])
    return by_cell.assign(turn=by_cell.groupby("prompt").cumcount()).sort_values(["turn", "prompt"]).head(count)
