"""JPEG files to stand in for CelebA's photographs and their edits."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cfvision.data.inputs.images import square
from cfvision.data.loading import data_preset, load_manifest
from cfvision.editing.plan import images_of
from cfvision.utils.cores import count_cores
from cfvision.utils.tables import write_table

SHAPE, EDIT_SIDE = (178, 218), 256
FACES, GRAIN = 64, 12


def draw_photographs(folder: Path, counts: Mapping[str, int]) -> Path:
    """Write this many pairs for each split, and name their `custom` label file. The labels mean nothing.

    Each is a drawn portrait with a grain of its own, which makes every file distinct, and about as large as CelebA's.
    Its twin is the central square at the size of the paper's edits.
    """
    folder.mkdir(parents=True)
    splits = [split for split, count in counts.items() for _ in range(count)]
    drawn, rows = images_of(load_manifest(data_preset("portraits") | {"samples": FACES}, None)), range(len(splits))
    faces = [np.asarray(drawn.image(row).resize(SHAPE), np.int16) for row in rows[:FACES]]
    table = pd.DataFrame({"image": [f"{row}.jpg" for row in rows], "edited": [f"{row}-twin.jpg" for row in rows]})

    def write(row: int) -> None:
        grain = np.random.default_rng(row).integers(-GRAIN, GRAIN, (*SHAPE[::-1], 1), np.int16)
        photograph = Image.fromarray((faces[row % FACES] + grain).clip(0, 255).astype(np.uint8))
        photograph.save(folder / f"{row}.jpg")
        square(photograph, EDIT_SIDE).save(folder / f"{row}-twin.jpg")

    with ThreadPoolExecutor(count_cores()) as pool:
        list(pool.map(write, rows))
    labels = {"target": [row // 2 % 2 for row in rows], "group": [("female", "male")[row % 2] for row in rows]}
    write_table(folder / "labels.csv", table.assign(split=splits, **labels))
    return folder / "labels.csv"
