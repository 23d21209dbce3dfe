"""What an editor learns from: a data set's training images, with their group and the columns to keep."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfvision.data.inputs.cache import cached_reader
from cfvision.data.inputs.sources import Reader, Rows, array_hash
from cfvision.data.manifest import Manifest
from cfvision.data.region import Mask, region_mask
from cfvision.editing.faces import FACE_REGION, Unsuitable, aligned_face, require_detector
from cfvision.editing.learned.settings import VERSION, EditorSettings, aligns_faces
from cfvision.editing.plan import images_of
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import stable_hash


@dataclass(frozen=True)
class TrainingSet:
    """A data set as an editor sees it. Creating one checks the labels, and opens no image."""

    manifest: Manifest
    settings: EditorSettings

    def __post_init__(self) -> None:
        manifest, schema = self.manifest, self.manifest.schema
        images_of(manifest)  # Refuses a table.
        if len(schema.group_columns) != 1:
            raise UserError(f"An editor changes one column. Choose one of {some(schema.group_columns)} with --group.")
        if self.attribute in self.kept:
            raise UserError(f"The editor cannot keep {self.attribute}, which is the column that it changes.")
        self.require_every_group(self.labels[manifest.rows("train")])

    @property
    def attribute(self) -> str:
        """The column to change."""
        return self.manifest.schema.group_columns[0]

    @property
    def aligned(self) -> bool:
        """Whether the editor sees aligned faces."""
        return aligns_faces(self.manifest, self.settings.region)

    @cached_property
    def kept(self) -> list[str]:
        """The target and the further columns, in one order whichever is the target."""
        named = (choose(name, self.manifest.attributes, "column to keep:") for name in self.settings.keep)
        return sorted({self.manifest.schema.target, *named})

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """(samples, columns) indices: the group, and then each kept column."""
        return np.stack([self.manifest.column(name)[0] for name in (self.attribute, *self.kept)], axis=1)

    @property
    def classes(self) -> list[int]:
        """The number of values in each of those columns."""
        return [len(self.manifest.column(name)[1]) for name in (self.attribute, *self.kept)]

    @cached_property
    def mask(self) -> Mask:
        """The region, in the 256 levels in which it is stored."""
        face = FACE_REGION if self.aligned else self.manifest.face
        levels = (255 * region_mask(self.settings.region, face, self.settings.size)).round()
        return levels / np.float32(255)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the editor. A new setting with a default leaves it as it was."""
        splits = self.manifest.frame["split"].tolist()
        data = stable_hash(self.manifest.inputs.digest, splits, array_hash(self.labels[self.manifest.rows("train")]))
        settings = self.settings.model_dump(exclude={"region", "keep"}, exclude_defaults=True)
        return settings | {
            "version": VERSION,
            "kept": self.kept,
            "region": array_hash(self.mask)[:12],
            "data": data[:12],
        }

    def reader(self, rows: Rows) -> Reader:
        """Reads these rows by their position among them, as the editor sees them. An unsuitable face is black."""
        images, face = images_of(self.manifest).take(rows), self.manifest.face
        if not self.aligned:
            return images.reader(self.settings.size)
        require_detector(face)

        def crop(row: int, side: int) -> NDArray[np.uint8]:
            try:
                return np.asarray(aligned_face(images.image(row), face, side)[1])
            except Unsuitable:
                return np.zeros((side, side, 3), np.uint8)

        return cached_reader(crop, len(images), self.settings.size, stable_hash(images.digest, repr(face), VERSION))

    def require_every_group(self, labels: NDArray[np.int64]) -> None:
        """Refuse training labels in which a group does not occur."""
        groups = self.manifest.schema.groups
        if absent := [name for index, name in enumerate(groups) if index not in labels[:, 0]]:
            raise UserError(f"No training image has the {self.attribute} {some(absent)}, so that cannot be learned.")
