"""Contact sheets: captioned rows of images."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from cfvision.data.images import square
from cfvision.utils.files import atomic

GAP, LINE = 6, 22
SheetRow = tuple[str, Sequence[Image.Image | str]]
"""A caption, which may be empty, and images. Text stands for an image that is missing."""


def save_sheet(path: Path, rows: Sequence[SheetRow], tile: int, titles: Sequence[str] = ()) -> None:
    """Draw rows of square tiles, under the columns' titles if there are any."""
    width = max(640, GAP + max(len(tiles) for _, tiles in rows) * (tile + GAP))
    top = GAP + LINE if titles else GAP
    height = top + sum(LINE for caption, _ in rows if caption) + len(rows) * (tile + GAP)
    sheet = Image.new("RGB", (width, height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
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
