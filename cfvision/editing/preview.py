"""A contact sheet of a few images across guidance values, to look at before a long job."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from cfvision.data.images import square
from cfvision.data.manifest import Manifest
from cfvision.editing.compute import Compute
from cfvision.editing.meter import Meter
from cfvision.editing.plan import images_of, make_plan
from cfvision.editing.recipe import Recipe
from cfvision.editing.weights import find_weights
from cfvision.utils.files import atomic
from cfvision.utils.terminal import progress

PREVIEW = "preview.png"
TILE, GAP, LINE = 192, 6, 22
TEXT_FACTORS = (2 / 3, 1, 4 / 3)
IMAGE_OFFSETS = (-0.4, 0, 0.4)


def preview(manifest: Manifest, recipe: Recipe, out: Path, count: int = 4, compute: Compute | None = None) -> Path:
    """Write `preview.png`: a row for each image, with its own prompt and seed, and a column for each guidance."""
    plan = make_plan(manifest, recipe)
    usual = float(plan["image_guidance"].mode()[0])  # The training split may have its own.
    plan = _spread(plan[plan["image_guidance"] == usual], count)
    originals = [square(images_of(manifest).image(row), recipe.size) for row in plan.index]
    weights = find_weights(recipe.editor, recipe.revision)
    from cfvision.editing.editor import Guidance, Request
    from cfvision.editing.runner import Runner

    runner = Runner(weights.folder(), recipe, compute or Compute(), len(plan))
    requests = [Request(*edit) for edit in zip(originals, plan["prompt"], plan["seed"].tolist(), strict=True)]
    own = Guidance(recipe.text_guidance, usual)
    texts = [own.text * factor for factor in TEXT_FACTORS if own.text * factor > 1]
    images = [own.image + offset for offset in IMAGE_OFFSETS if own.image + offset >= 1]
    columns: dict[str, Sequence[Image.Image | str]] = {"original": originals}
    with progress() as bar:
        meter = Meter(bar, len(texts) * len(images) * len(plan), recipe.steps, runner.batch_size)
        for guidance in (Guidance(*pair) for pair in product(texts, images)):
            outcomes = runner.edit(requests, guidance, meter.step)
            title = f"text {guidance.text:.3g}, image {guidance.image:.3g}" + " (recipe)" * (guidance == own)
            columns[title] = [outcome.image or outcome.status for outcome in outcomes]
            meter.advance(outcome.status for outcome in outcomes)
    captions = [f'{row.id}, group {row.group}, target {row.target}: "{row.prompt}"' for row in plan.itertuples()]
    with atomic(out / PREVIEW) as partial:
        _sheet(columns, captions).save(partial)
    return out / PREVIEW


def _spread(plan: pd.DataFrame, count: int) -> pd.DataFrame:
    """A few rows that take turns among the prompts, and within a prompt among the group × target cells."""
    by_cell = plan.assign(turn=plan.groupby(["prompt", "group", "target"]).cumcount()).sort_values(["turn", "id"])
    return by_cell.assign(turn=by_cell.groupby("prompt").cumcount()).sort_values(["turn", "prompt"]).head(count)


def _sheet(columns: dict[str, Sequence[Image.Image | str]], captions: list[str]) -> Image.Image:
    row_height = LINE + TILE + GAP
    sheet = Image.new("RGB", (GAP + len(columns) * (TILE + GAP), GAP + LINE + len(captions) * row_height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for row, caption in enumerate(captions):
        draw.text((GAP, GAP + LINE + row * row_height + 3), caption, "black", font)
    for column, (title, tiles) in enumerate(columns.items()):
        left = GAP + column * (TILE + GAP)
        draw.text((left, GAP), title, "black", font)
        for row, tile in enumerate(tiles):
            top = GAP + 2 * LINE + row * row_height
            if isinstance(tile, str):
                draw.rectangle((left, top, left + TILE - 1, top + TILE - 1), "lightgrey")
                draw.text((left + TILE / 2, top + TILE / 2), tile, "black", font, anchor="mm")
            else:
                sheet.paste(square(tile, TILE), (left, top))
    return sheet
