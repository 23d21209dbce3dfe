"""What every check is given: a device, a folder, tiny runs on drawn portraits, and JPEG files."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cfvision.config.presets import Settings
from cfvision.data.inputs.images import square
from cfvision.data.loading import data_preset, load_manifest
from cfvision.editing.plan import images_of
from cfvision.experiments.rates import Rate
from cfvision.models.backbones import Backbone
from cfvision.models.task import Task
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.utils.cores import count_cores
from cfvision.utils.tables import write_table

# Plain descent keeps rounding errors small, where Adam would blow up those of gradients that are nearly 0.
TINY = {
    "data": "portraits",
    "data.samples": 400,
    "image_size": 16,
    "backbone": {"class_path": "cfvision.doctor.bench.Patches"},
    "batch_size": 60,
    "epochs": 2,
    "optimizer": {"name": "sgd", "lr": 0.05},
    "precision": "float32",
    "machine.workers": 0,
}
EXACT = {"backbone.float64": True, "machine.accelerator": "cpu"}
SCORE_TOLERANCE = 1e-5
"""For the probabilities of two runs that differ by float32's rounding alone."""
SHAPE, EDIT_SIDE = (178, 218), 256
FACES, GRAIN = 64, 12
PATCH, WIDTH = 4, 16


@dataclass
class Bench:
    """A check's place of work.

    Attributes:
        device: The one that is being checked.
        folder: An empty folder, which is deleted afterwards.
        rates: Where a check leaves the backbones' rates that it measures.
    """

    device: torch.device
    folder: Path
    rates: list[Rate] = field(default_factory=list)

    @property
    def on_gpu(self) -> bool:
        """Whether the device is one that the goals for speed are meant for."""
        return self.device.type == "cuda"

    @property
    def compilations(self) -> dict[str, bool | str]:
        """The values of `machine.compile` that the device can use, by name."""
        return {"compiled": True, "graphs": "reduce-overhead"} if self.on_gpu else {"compiled": True}

    def config(self, *layers: Settings) -> RunConfig:
        """The settings of a tiny run on the device, with these changes."""
        return resolve(TINY, {"machine.accelerator": self.device.type}, *layers)

    def train(self, *layers: Settings) -> RunFolder:
        """Train such a run in a new folder, as `cfvision train` does."""
        return train(self.config(*layers), self.folder / f"run-{len(list(self.folder.iterdir()))}")


def predictions(run: RunFolder, split: str) -> pd.DataFrame:
    """A run's predictions, with the model's own probability as `score` even where it defers."""
    frame = pd.read_csv(run.predictions(split))
    return frame.rename(columns={"model_score": "score"})


def score_difference(one: RunFolder, other: RunFolder) -> float:
    """The largest difference between two runs' probabilities on the test split, or NaN if their samples differ."""
    first, second = (predictions(run, "test").set_index("id")["score"] for run in (one, other))
    return float(np.abs((first - second).to_numpy()).max())


def relative_error(found: Tensor, exact: Tensor) -> float:
    """The length of the error, as a share of the exact value's."""
    found, exact = (tensor.detach().cpu().double() for tensor in (found, exact))
    return float((found - exact).norm() / exact.norm())


def goal(bench: Bench, words: str, met: bool) -> dict[str, Any]:
    """A figure's goal, which holds on a GPU only."""
    return {"goal": words, "met": bool(met)} if bench.on_gpu else {}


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


class Patches(Backbone):
    """Two smooth layers on each patch, so that rounding errors stay small throughout a run.

    It has no ReLU or max pooling, whose gradients jump at a tie that rounding breaks, and no convolution, which a GPU
    may train in TF32.

    Args:
        float64: Compute in float64, from the same weights.
        batch_norm: Normalise the feature map.
    """

    def __init__(self, float64: bool = False, batch_norm: bool = False, frozen: bool = False) -> None:
        super().__init__(frozen)
        self.float64, self.batch_norm = float64, batch_norm

    def setup(self, task: Task, fetch_weights: bool) -> None:
        self.first, self.second = nn.Linear(3 * PATCH**2, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm = nn.BatchNorm2d(WIDTH) if self.batch_norm else nn.Identity()

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        dtype = torch.float64 if self.float64 else torch.float32
        hidden = functional.pixel_unshuffle(inputs.to(dtype) - 0.5, PATCH).permute(0, 2, 3, 1)
        for layer in self.first, self.second:
            hidden = (3 * functional.linear(hidden, layer.weight.to(dtype), layer.bias.to(dtype))).tanh()
        feature_map = self.norm(hidden.permute(0, 3, 1, 2).float())
        return feature_map.mean(dim=(2, 3)), feature_map


class Interrupted(Exception):
    """`InterruptOnce` has stopped a run."""


class InterruptOnce(Callback):
    """Notes each epoch that begins in a file, and stops the run within its second epoch the first time."""

    def __init__(self, notes: Path) -> None:
        self.notes = Path(notes)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: object, index: int) -> None:
        if index == 0:
            with self.notes.open("a", encoding="utf-8") as file:
                print(trainer.current_epoch, file=file)
        if index == 2 and self.notes.read_text(encoding="utf-8").split() == ["0", "1"]:
            raise Interrupted


class NoteProcess(Callback):
    """Leaves a file for each process that trains, named by its rank."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        (self.folder / f"rank-{trainer.global_rank}").touch()
