"""How much data a run reads: as counted, or as published where the data is not there."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cfvision.config.presets import Settings
from cfvision.data.inputs.inject import Injected
from cfvision.data.inputs.sources import Files, ImageSource
from cfvision.data.manifest import SPLITS, Manifest

EXAMPLES = 32
# The samples in each split. LFW's are those of Jung et al. (2024).
PUBLISHED = {
    "cfvision.data.CelebA": (162_770, 19_867, 19_962),
    "cfvision.data.LFW": (7_515, 1_934, 3_679),
    "cfvision.data.FairFace": (78_070, 8_674, 10_954),
    "cfvision.data.Cifar10B": (40_000, 10_000, 10_000),
    "cfvision.data.FaultyCifar10B": (40_000, 10_000, 10_000),
}


@dataclass(frozen=True)
class Sizes:
    """The counts that decide a run's cost.

    Attributes:
        samples: By split.
        files: The images to decode, by a name that is the same for the same images.
        twins: By role and split.
        factuals: Likewise, for the twins whose pair has a factual image of its own.
        columns: The width of a table's rows, or 0 for images.
        examples: A few of the images, to time their decoding.
        partial: What the data says of itself, if it is only part of the published data set.
    """

    samples: dict[str, int]
    files: dict[str, int]
    twins: Counter[tuple[str, str]] = field(default_factory=Counter)
    factuals: Counter[tuple[str, str]] = field(default_factory=Counter)
    groups: int = 2
    classes: int = 2
    columns: int = 0
    examples: ImageSource | None = None
    partial: str = ""

    @classmethod
    def of(cls, manifest: Manifest) -> "Sizes":
        """Count a data set."""
        splits, inputs = manifest.frame["split"].to_numpy(), manifest.inputs
        partial = (note for note in manifest.notes if "of the published" in note or "samples whose image" in note)
        sizes = cls(
            samples={split: len(manifest.rows(split)) for split in SPLITS},
            files={},
            groups=len(manifest.schema.groups),
            classes=manifest.schema.outputs,
            partial="; ".join(note.removeprefix("subset: ") for note in partial),
        )
        if not isinstance(inputs, ImageSource):
            return replace(sizes, columns=inputs.reader(0)(np.arange(1)).shape[1])
        images = inputs.base if isinstance(inputs, Injected) else inputs
        sizes.files[images.digest] = len(images)
        for role, twins in manifest.twins.items():
            counts = {(role, split): int((splits[twins.rows] == split).sum()) for split in SPLITS}
            sizes.twins.update(counts)
            if twins.factual is not None:
                sizes.factuals.update(counts)
            for side in twins.edited, twins.factual:
                if isinstance(side, Files):
                    sizes.files[side.digest] = len(side)
        return replace(sizes, examples=images.take(np.arange(min(EXAMPLES, len(images)))))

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
        return cls(samples, {f"{data['name']} {samples}": sum(samples.values())}, twins)

    def with_pairs(self, folder: str, role: str, counts: Mapping[str, int]) -> "Sizes":
        """These sizes once a pair folder has been made, with this many edits of each split."""
        twins, factuals = self.twins.copy(), self.factuals.copy()
        for split, count in counts.items():
            twins[role, split] = factuals[role, split] = count
        return replace(self, twins=twins, factuals=factuals, files=self.files | {folder: 2 * sum(counts.values())})

    def views(self, split: str, roles: Collection[str] | None = None) -> int:
        """The inputs that evaluating a split takes, with the pairs of these roles or of all."""
        sides = (self.twins + self.factuals).items()
        return self.samples[split] + sum(n for (role, own), n in sides if own == split and role in (roles or [role]))
