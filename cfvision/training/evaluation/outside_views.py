"""An outside model's outputs for a split and its twins, from the original images and a batch at a time."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rich.progress import Progress
from torch import Tensor

from cfvision.audit.page import Pictures
from cfvision.data.batches.loaders import PIXELS_PER_BATCH
from cfvision.data.inputs.images import square
from cfvision.data.inputs.inject import Injected
from cfvision.data.inputs.sources import ImageSource, Rows, Source
from cfvision.data.manifest import Manifest, Role, Twins
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.geometry import same_shape, spread
from cfvision.data.sheets import TILE, save_sheet
from cfvision.errors import UserError, some
from cfvision.models.outside.classes import ClassMap
from cfvision.models.outside.model import OutsideModel
from cfvision.models.outside.preprocessing import Preprocessing
from cfvision.models.task import Outputs
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.inference import GROUP_ONLY, View, evaluating, read_ahead
from cfvision.training.folder import RunFolder
from cfvision.training.method import require_shown_groups
from cfvision.training.stored_data import reload_data
from cfvision.utils.cores import count_cores
from cfvision.utils.terminal import progress
from cfvision.utils.vocabulary import MISSING

Pixels = NDArray[Any]
MOST_THREADS = 16
SHOWN = 8
SIDE = 160


def model_pixels(source: Source, preprocessing: Preprocessing, row: int) -> Pixels:
    """An image as the model is given it, before normalisation. Injected attributes come after any geometry of ours."""
    if isinstance(source, Injected) and not preprocessing.complete:
        plain = model_pixels(source.base, preprocessing, row)
        return source.corruption(plain[None], source.low_contrast[[row]], source.noisy[[row]])[0]
    assert isinstance(source, ImageSource)
    if preprocessing.geometry is None:
        return source.pixels(row, preprocessing.size)
    return preprocessing.geometry(source.image(row))


def matched(first: Image.Image, second: Image.Image) -> tuple[Image.Image, Image.Image]:
    """Two sides of a pair at one size: the smaller one's or, if their shapes differ, that of their central squares.

    A model's own resizing could otherwise stretch, crop or sharpen one of them and not the other.
    """
    if same_shape(first, second):
        size = min(first.size, second.size)
        return first.resize(size, Image.Resampling.LANCZOS), second.resize(size, Image.Resampling.LANCZOS)
    side = min(*first.size, *second.size)
    return square(first, side), square(second, side)


@dataclass
class PairReader:
    """Both sides of a role's pairs, as the model is given them."""

    inputs: Source
    twins: Twins
    preprocessing: Preprocessing

    def __call__(self, position: int) -> tuple[Pixels | None, Pixels]:
        """The unedited side, or None if that is the sample as the model has seen it already; and the edited side."""
        twins, geometry = self.twins, self.preprocessing.geometry
        source, row = (self.inputs, int(twins.rows[position])) if twins.factual is None else (twins.factual, position)
        if geometry is None or isinstance(source, Injected):
            before = None if twins.factual is None else model_pixels(source, self.preprocessing, row)
            return before, model_pixels(twins.edited, self.preprocessing, position)
        assert isinstance(source, ImageSource) and isinstance(twins.edited, ImageSource)
        original = source.image(row)
        first, second = matched(original, twins.edited.image(position))
        return None if twins.factual is None and first.size == original.size else geometry(first), geometry(second)


class Evaluation:
    """Runs a model over some images. Only its outputs are kept, so memory does not grow with the images."""

    def __init__(self, model: OutsideModel, manifest: Manifest) -> None:
        self.model, self.manifest = model, manifest
        budget = PIXELS_PER_BATCH.get(model.device.type, PIXELS_PER_BATCH["mps"])
        self.step = max(8, budget // model.preprocessing.size**2)
        self.read = partial(model_pixels, manifest.inputs, model.preprocessing)
        self.classes: ClassMap | None = None
        self.bounded = True
        self.group_codes = np.full(len(manifest.schema.groups) + 1, MISSING)
        if model.groups:
            self.group_codes = model.groups.codes(manifest, model.name)
            require_shown_groups(manifest)

    def views(self) -> list[View]:
        """The outputs for every sample, and then for each role's twins and their unedited sides."""
        manifest, preprocessing = self.manifest, self.model.preprocessing
        rows, group = np.arange(len(manifest)), manifest.label_arrays[1]
        self._require_steady()
        regrouped = manifest.twins.get("cf") if self.model.groups else None
        total = len(rows) + sum(len(twins.rows) for twins in (*manifest.twins.values(), regrouped) if twins)
        with progress() as bar:
            bar.add_task(f"Running {self.model.name} on samples and pairs", total=total)
            views = self._run(bar, lambda row: (self.read(row),), rows, [(None, False, group)])
            for role, twins in manifest.twins.items():
                sides = [(role, True, group[twins.rows]), (role, False, twins.group)]
                views += self._run(bar, PairReader(manifest.inputs, twins, preprocessing), twins.rows, sides)
            if regrouped:
                paired, changed = regrouped.rows, [(GROUP_ONLY, False, regrouped.group)]
                views += self._run(bar, lambda at: (self.read(int(paired[at])),), paired, changed)
        assert self.classes
        probabilities = self.model.gives_probabilities(self.classes, self.bounded)
        for view in views:
            outputs = view.outputs
            outputs.logits = self.classes.logits(outputs.logits, probabilities)
            if "probabilities" in outputs.extras:  # A threshold moves the logits that decide, and not the scores.
                outputs.decision = outputs.prediction
                outputs.logits = self.classes.logits(outputs.extras.pop("probabilities"), probabilities=True)
        self.classes.require_settled(views[0].outputs.prediction.numpy(), manifest.label_arrays[0])
        return views

    def save_inputs(self, path: Path) -> None:
        """Draw a few inputs as the model gets them. Their lowest value is black, and their highest is white."""
        pixels = [self.read(row) for row in spread(len(self.manifest), SHOWN)]
        inputs = self.model.preprocessing.normalise(self._images(pixels)).cpu()
        low, high = float(inputs.min()), float(inputs.max())
        caption = f"{inputs.dtype} of {tuple(inputs.shape[1:])}, from {low:.3g} (black) to {high:.3g} (white)"
        tiles = [_picture((image.double() - low) / (high - low or 1)) for image in inputs]
        save_sheet(path, [(f"What {self.model.name} was fed: {caption}", tiles)], TILE)

    def _run(
        self,
        bar: Progress,
        read: Callable[[int], tuple[Pixels | None, ...]],
        rows: Rows,
        sides: Sequence[tuple[Role | Literal["group_only"] | None, bool, Rows]],
    ) -> list[View]:
        """A view for each side, given as its role, whether it is factual, and the groups that it shows."""
        if not len(rows):
            return []
        pieces: list[list[tuple[Rows, Outputs]]] = [[] for _ in sides]
        # A user's transform need not be safe for several threads.
        threads = 1 if self.model.preprocessing.complete else min(MOST_THREADS, count_cores())
        with ThreadPoolExecutor(threads) as pool, evaluating(self.model.network, self.model.device):

            def batch(number: int) -> list[tuple[Pixels | None, ...]]:
                return list(pool.map(read, range(len(rows))[number * self.step :][: self.step]))

            for number, images in enumerate(read_ahead(batch, math.ceil(len(rows) / self.step))):
                for piece, (_, _, group), pixels in zip(pieces, sides, zip(*images, strict=True), strict=True):
                    if present := {at: image for at, image in enumerate(pixels) if image is not None}:
                        at = number * self.step + np.array(list(present))
                        piece.append((at, self._outputs(list(present.values()), group[at], rows[at])))
                bar.advance(bar.task_ids[0], len(images))
        views = []
        for piece, (role, factual, group) in zip(pieces, sides, strict=True):
            if piece:
                at, outputs = np.concatenate([at for at, _ in piece]), Outputs.cat([outputs for _, outputs in piece])
                views.append(View(role, factual, rows[at], torch.from_numpy(group[at]), outputs))
        return views

    def _require_steady(self) -> None:
        """Chance in a user's transform, or in the model, would count as flips."""
        rows = np.arange(len(self.manifest))[:SHOWN]
        images = self._images([self.read(row) for row in rows])
        for _ in range(3 if self.model.preprocessing.complete else 0):
            if not torch.allclose(images, self._images([self.read(row) for row in rows]), equal_nan=True):
                raise UserError("The transform gives one image different results. Leave out its random steps.")
        group = torch.from_numpy(self.group_codes[self.manifest.label_arrays[1][rows]])
        with evaluating(self.model.network, self.model.device):
            self.model.require_steady(images[:4], group[:4])

    def _images(self, pixels: list[Pixels]) -> Tensor:
        """A batch on the model's device: from 0 to 1, or as a user's transform gave it."""
        if len(shapes := {image.shape for image in pixels}) > 1:
            raise UserError(f"The transform gives the shapes {some(sorted(shapes))}, and must give every image one.")
        images = torch.from_numpy(np.stack(pixels)).to(self.model.device)
        return images if self.model.preprocessing.complete else images.permute(0, 3, 1, 2).float().div_(255)

    def _outputs(self, pixels: list[Pixels], group: Rows, rows: Rows) -> Outputs:
        """The outputs that count, as the model gives them."""
        outputs, further = self.model(self._images(pixels), torch.from_numpy(self.group_codes[group]))
        self.classes = self.classes or self.model.class_map(outputs.shape[1], self.manifest.schema)
        used = outputs[:, self.classes.used].cpu()
        if len(bad := rows[~used.isfinite().all(dim=1).numpy()]):
            raise UserError(
                f"The outputs of {self.model.name} are not finite for {some(self.manifest.frame['id'][bad])}."
            )
        self.bounded &= self.classes.could_be_probabilities(outputs)
        found = Outputs(used)
        if "deferred" in further:
            found.columns["deferred"] = further["deferred"].flatten().long()
        if "probabilities" in further:
            found.extras["probabilities"] = further["probabilities"][:, self.classes.used]
        return found


def _picture(levels: Tensor) -> Image.Image | str:
    """One input from 0 to 1, whole, with its channels wherever they are."""
    levels = levels.squeeze()
    if levels.ndim == 3 and levels.shape[0] <= 4:
        levels = levels.permute(1, 2, 0)
    if levels.ndim < 2 or levels.shape[2:] not in ((), (3,), (4,)):
        return "no picture"
    image = Image.fromarray((255 * levels).round().byte().numpy()).convert("RGB")
    return ImageOps.pad(image, (TILE, TILE), color="white")


def pair_pictures(manifest: Manifest, preprocessing: Preprocessing | None = None) -> Pictures | None:
    """From a sample's id to both sides of its counterfactual pair: as this preprocessing gives them, or as squares."""
    if not manifest.inputs.are_images or "cf" not in manifest.twins:
        return None
    twins, ids = manifest.twins["cf"], pd.Index(manifest.frame["id"])
    shown = preprocessing if preprocessing and not preprocessing.complete else Preprocessing(SIDE)

    def pictures(sample: str) -> tuple[Image.Image, Image.Image]:
        row = ids.get_loc(sample)
        before, after = PairReader(manifest.inputs, twins, shown)(int(twins.find(np.array([row]))[1][0]))
        before = model_pixels(manifest.inputs, shown, row) if before is None else before
        return Image.fromarray(before), Image.fromarray(after)

    return pictures


def run_pictures(folder: RunFolder, pairs: Sequence[Path], root: Path | None) -> Pictures | None:
    """The same for a run's own pairs, which must be as they were, or for those given."""
    config = RunConfig.stored(folder.settings())
    plain = reload_data(folder, config, root)
    manifest = attach_pairs(plain, pairs) if pairs else attach_pairs(plain, config.pairs, config.screened)
    if not pairs and manifest.fingerprint["pairs"] != folder.record.fingerprint["pairs"]:
        raise UserError(f"The pairs of {folder.path} have changed since it finished. Name them again with --pairs.")
    return pair_pictures(manifest)
