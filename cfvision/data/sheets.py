"""Contact sheets: captioned rows of images."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from cfvision.data.inputs.images import square
from cfvision.data.inputs.sources import ImageSource, Source
from cfvision.data.manifest import Manifest, Role
from cfvision.data.reading.splits import lottery
from cfvision.errors import UserError
from cfvision.utils.files import atomic

GAP, LINE = 6, 22
SheetRow = tuple[str, Sequence[Image.Image | str]]
"""A caption, which may be empty, and images. Text stands for an image that is missing."""
COLUMNS, MOST_CELLS, MOST_COPIES, TILE = 10, 20, 15, 128
CAPTIONS: dict[Role, str] = {"cf": "A changed", "unseen": "By a second editor", "g": "G changed", "noop": "No change"}


def save_sheet(path: Path, rows: Sequence[SheetRow], tile: int, titles: Sequence[str] = ()) -> None:
    """Draw rows of square tiles, under the columns' titles if there are any."""
    width = max(640, GAP + max(len(tiles) for _, tiles in rows) * (tile + GAP))
    top = GAP + LINE * max((len(title.splitlines()) for title in titles), default=0)
    height = top + sum(LINE for caption, _ in rows if caption) + len(rows) * (tile + GAP)
    sheet = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(findfont("DejaVu Sans"), 13)  # Pillow's has Latin only.
    for column, title in enumerate(titles):
        draw.text((GAP + column * (tile + GAP), GAP), title, "black", font)
    for caption, tiles in rows:
        if caption:
            draw.text((GAP, top + 3), caption, "black", font)
            top += LINE
        for column, image in enumerate(tiles):
            left = GAP + column * (tile + GAP)
            if isinstance(image, str):
                draw.rectangle((left, top, left + tile - 1, top + tile - 1), "lightgrey")
                draw.text((left + tile / 2, top + tile / 2), image, "black", font, anchor="mm")
            else:
                sheet.paste(square(image, tile), (left, top))
        top += tile + GAP
    with atomic(path) as partial:
        sheet.save(partial)


def sample_sheet(manifest: Manifest, near_copies: Sequence[Sequence[str]], path: Path) -> None:
    """Draw a row of training images for each group × target cell, and then these pairs of ids side by side."""
    images, schema = manifest.inputs, manifest.schema
    train = manifest.frame.iloc[manifest.rows("train")]
    train = train.iloc[lottery(train["id"], 0, "sheet").argsort()]
    groups, column = [*schema.groups, "unknown"], ",".join(schema.group_columns)
    rows: list[SheetRow] = []
    for (group, target), cell in islice(train.groupby(["group", "target"]), MOST_CELLS):
        caption = f"{column}: {groups[group]}, {schema.target}: {schema.classes[target]}"
        rows.append((caption, _tiles(images, cell.index[:COLUMNS])))
    copies = manifest.find([sample for pair in near_copies[:MOST_COPIES] for sample in pair])
    for start in range(0, len(copies), COLUMNS):
        rows.append(("Near copies in two splits, in pairs", _tiles(images, copies[start : start + COLUMNS])))
    save_sheet(path, rows, TILE)


def pair_sheet(manifest: Manifest, path: Path) -> None:
    """Draw samples from each group and target in a row, above their twins. The manifest must have `cf` twins."""
    schema, paired = manifest.schema, manifest.frame.iloc[manifest.twins["cf"].rows]
    shown = paired.groupby(["group", "target"]).cumcount().sort_values(kind="stable").index[:COLUMNS]
    groups, titles = [*schema.groups, "unknown"], []
    for group, target in paired.loc[shown, ["group", "target"]].to_numpy():
        titles.append(f"{groups[group]}\n{schema.target} = {schema.classes[target]}")
    rows: list[SheetRow] = [("Original", _tiles(manifest.inputs, shown))]
    for role, caption in CAPTIONS.items():
        if twins := manifest.twins.get(role):
            rows.append((caption, _tiles(twins.edited, pd.Index(twins.rows).get_indexer(shown))))
    save_sheet(path, rows, TILE, titles)


def _tiles(images: Source, rows: Iterable[int]) -> list[Image.Image | str]:
    """The images at these positions, of which -1 stands for none."""
    assert isinstance(images, ImageSource)
    tiles: list[Image.Image | str] = []
    for row in rows:
        try:
            tiles.append(square(images.image(int(row)), TILE) if row >= 0 else "none")
        except UserError:
            tiles.append("missing")
    return tiles
