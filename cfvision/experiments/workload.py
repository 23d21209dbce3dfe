"""How much data a run reads, and its passes through the networks, whatever the device."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cfvision import methods
from cfvision.config.presets import Settings
from cfvision.config.settings import build, part_class
from cfvision.data.inputs.inject import Injected
from cfvision.data.inputs.sources import Files, ImageSource
from cfvision.data.manifest import SPLITS, Manifest
from cfvision.methods.parts import Solver
from cfvision.training.config import RunConfig

# The samples in each split. LFW's are those of Jung et al. (2024).
PUBLISHED = {
    "cfvision.data.CelebA": (162_770, 19_867, 19_962),
    "cfvision.data.LFW": (7_515, 1_934, 3_679),
    "cfvision.data.FairFace": (78_070, 8_674, 10_954),
    "cfvision.data.Cifar10B": (40_000, 10_000, 10_000),
    "cfvision.data.FaultyCifar10B": (40_000, 10_000, 10_000),
}
# The bytes of a photograph in those data sets, roughly, and of a pixel in a PNG of one.
PHOTOGRAPH, PNG_PIXEL = 10_000, 1.7
FORWARD = 1 / 3  # A forward pass's share of a training step.
BACKWARD = 1 - FORWARD


@dataclass(frozen=True)
class Sizes:
    """The counts that decide a run's cost.

    Attributes:
        samples: By split.
        files: The number of images to decode and the bytes of each, by a name that is the same for the same images.
        twins: By role and split.
        factuals: Likewise, for the twins whose pair has a factual image of its own.
        columns: The width of a table's rows, or 0 for images.
        pixels: Those of the first image, as it is stored.
        notes: What the data says of itself, such as that it is only part of the published data set.
    """

    samples: dict[str, int]
    files: dict[str, tuple[int, float]]
    twins: Counter[tuple[str, str]] = field(default_factory=Counter)
    factuals: Counter[tuple[str, str]] = field(default_factory=Counter)
    groups: int = 2
    classes: int = 2
    columns: int = 0
    pixels: int = 224**2
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, manifest: Manifest) -> "Sizes":
        """Count a data set."""
        splits, inputs = manifest.frame["split"].to_numpy(), manifest.inputs
        sizes = cls(
            samples={split: len(manifest.rows(split)) for split in SPLITS},
            files={},
            groups=len(manifest.schema.groups),
            classes=manifest.schema.outputs,
            notes=tuple(map(str, manifest.notes)),
        )
        if not isinstance(inputs, ImageSource):
            return replace(sizes, columns=inputs.reader(0)(np.arange(1)).shape[1])
        images = inputs.base if isinstance(inputs, Injected) else inputs
        sizes.files[images.digest] = len(images), images.file_bytes if isinstance(images, Files) else math.inf
        for role, twins in manifest.twins.items():
            counts = {(role, split): int((splits[twins.rows] == split).sum()) for split in SPLITS}
            sizes.twins.update(counts)
            if twins.factual is not None:
                sizes.factuals.update(counts)
            for side in twins.edited, twins.factual:
                if isinstance(side, Files):
                    sizes.files[side.digest] = len(side), side.file_bytes
        return replace(sizes, pixels=math.prod(images.image(0).size))

    @classmethod
    def published(cls, data: Settings) -> "Sizes | None":
        """The size that a shipped image data set would have under these settings. None for any other."""
        if (whole := PUBLISHED.get(data["class_path"])) is None:
            return None
        samples, kept = dict(zip(SPLITS, whole, strict=True)), data.get("subsample") or {}
        if isinstance(kept, int):
            kept = {split: round(kept * count / sum(whole)) for split, count in samples.items()}
        samples = {split: min(count, kept.get(split, count)) for split, count in samples.items()}
        roles = ("cf", "g") if data.get("inject") or "alpha" in data else ()
        twins = Counter({(role, split): count for role in roles for split, count in samples.items()})
        return cls(samples, {f"{data['name']} {samples}": (sum(samples.values()), PHOTOGRAPH)}, twins)

    def with_pairs(self, folder: str, role: str, counts: Mapping[str, int], side: int | None) -> "Sizes":
        """These sizes once a pair folder has been made, with so many edits of each split, of this side."""
        twins, factuals = self.twins.copy(), self.factuals.copy()
        for split, count in counts.items():
            twins[role, split] = factuals[role, split] = count
        edits = sum(counts.values()), PNG_PIXEL * self.edited_pixels(side)
        files = self.files | {f"{folder}/edited": edits, f"{folder}/factual": edits}
        return replace(self, twins=twins, factuals=factuals, files=files)

    def edited_pixels(self, side: int | None) -> int:
        """The pixels of an edit. Without a side, it is as large as the photograph."""
        return side**2 if side else self.pixels

    def views(self, split: str, roles: Collection[str] | None = None) -> int:
        """The inputs that evaluating a split takes, with the pairs of these roles or of all."""
        sides = (self.twins + self.factuals).items()
        return self.samples[split] + sum(n for (role, of), n in sides if of == split and role in (roles or [role]))


@dataclass(frozen=True)
class Workload:
    """A run's passes through its backbone and its teacher's, in images, if it trains for all its epochs.

    Attributes:
        trained: Forward and backward. A pass that only goes forward counts a third.
        evaluated: In evaluation mode.
        taught: Through the teacher.
        batches: The batches that training puts through the head, each of which costs the host some time.
        batch: The images in a batch, with their twins.
        features: Whether the backbone is frozen and sees each image once, so that its features are cached.
        uncounted: The run's own classes, whose further passes are not known.
    """

    trained: float
    evaluated: float
    taught: float
    batches: float
    batch: float
    features: bool
    uncounted: tuple[str, ...]


def workload(config: RunConfig, sizes: Sizes, trains: bool = True) -> Workload:
    """Count a run's passes. Without `trains` it takes another run's model, and only fits its rules and evaluates."""
    settings = {where: part for where, part in config.parts().items() if where.startswith(("terms.", "constraints."))}
    settings |= {"head": config.head, "loss": config.loss, "solver": config.solver}
    parts: list[Any] = [part_class(part, where) for where, part in settings.items()]
    pairs = config.aug or any(part.needs_pairs is True for part in parts)
    taught = any(part.needs_teacher is True for part in parts)
    maps = any(isinstance(part.keep, tuple) and "feature_map" in part.keep for part in parts)
    frozen = bool(config.backbone.get("frozen")) and not sizes.columns
    features = frozen and config.augment.crop == 1 and not maps

    samples, epochs = max(1, sizes.samples["train"]), config.epochs if trains else 0
    size = min(config.batch_size, samples)
    steps = epochs * (samples // size)
    with_twins = 1 + sizes.twins["cf", "train"] / samples if pairs else 1
    strata = sizes.groups * (sizes.classes if _by_class(config) else 1)
    images, batches = _step(build(config.solver, Solver, "solver"), size, strata)

    surveys = epochs + 1 if config.constraints else 0  # Evaluations of the whole training split.
    surveys += sum(getattr(part_class(rule, "rules"), "fitted_on", "") == "train" for rule in config.rules.values())
    for given, part in zip(settings.values(), parts, strict=True):
        if epochs and issubclass(part, methods.LabelBiasCorrection):
            surveys += (epochs - 1) // given.get("every", 1)
        if epochs and issubclass(part, methods.SenSeI):
            surveys += 1 if frozen else epochs
            batches += given.get("steps", 0) / 3  # Its search passes through the head alone.
    evaluated = epochs * sizes.views("val", ["cf"]) + sizes.views("val") + sizes.views("test")
    evaluated += surveys * (sizes.views("train", ["cf"]) if pairs else samples)

    shown = 0.0
    if taught and epochs:  # Without random crops, a teacher sees each input once, and once more mirrored.
        shown = with_twins * (steps * size if config.augment.crop < 1 else samples * (1 + config.augment.flip))
    uncounted = tuple(path for part in settings.values() if not (path := part["class_path"]).startswith("cfvision."))
    trained = steps * images * with_twins
    return Workload(trained, evaluated, shown, steps * batches, size * with_twins, features, uncounted)


def _by_class(config: RunConfig) -> bool:
    return any(build(part, methods.Constraint, "constraints").by_class for part in config.constraints.values())


def _step(solver: Solver, size: int, strata: int) -> tuple[float, float]:
    """The images that one step trains on, and the batches that it takes."""
    if isinstance(solver, methods.TwoStepLagrangian):
        return size * (1 + FORWARD), 2
    if isinstance(solver, methods.AugmentedLagrangian | methods.Switching):
        balanced = strata * (solver.batch or max(2, size // strata))
        if isinstance(solver, methods.Switching):  # Half of its steps are taken to descend a constraint.
            return size + balanced * (FORWARD + 1 / 2), 2.5
        return size + balanced * (1 + FORWARD), 3
    if isinstance(solver, methods.Ghost):
        drawn = solver.batch * (1 + 2 * sum(chance * 2**level for level, chance in enumerate(solver.chances)))
        images = drawn * (1 + strata * (FORWARD + strata * BACKWARD))
        # Each of its gradients also flows back through the batch that lends its statistics.
        return images + size * (FORWARD + 3 * (1 + strata) * BACKWARD), 3 * (2 + strata)
    return size, 1
