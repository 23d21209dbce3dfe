"""What decides a learned editor, besides its data."""

from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from cfvision.config.presets import Settings
from cfvision.config.settings import STRICT, validate
from cfvision.data.manifest import Manifest
from cfvision.data.region import Faces

VERSION = 1
"""Raise it when the same settings give another editor, so that tables fit theirs again."""
USUAL_SIZE, USUAL_STEPS = 64, 14_000
FOR_FACES: Settings = {"typical": 6.0, "change_weight": 0.3, "keep_weight": 0.2, "warp": 0.04}
"""Groups overlap in photographs of faces, so an edit has to go further there before it reads as the other group."""


class EditorSettings(BaseModel):
    """The settings of `cfvision fit-editor`.

    Attributes:
        size: The side of the images.
        region: `face`, `whole` or a mask image. By default the face, if the data set says where it is.
        keep: The columns to keep besides the target.
        steps: By default one for each training image, up to 14,000, at 64 px; and in proportion at other sizes.
        width: The channels of the networks' first level.
        lr: The generator's learning rate. The discriminator's is twice that.
        typical: How much more the clearest members of a group count as its examples: an image's weight is its
            quantile to this power. Above 0, edits are plainer to see, and CD may read higher.
        keep_weight: The weight on each kept column's logits staying as they were.
        change_weight: The weight on the L1 size of the change.
        r1_weight: The weight on the discriminator's squared gradient at real images.
        warp: The furthest that an edit may move a pixel, as a share of the side. With it, shapes can change.
    """

    model_config = STRICT
    size: Annotated[int, Field(ge=32, le=512, multiple_of=32)] = USUAL_SIZE
    region: str | None = None
    keep: list[str] = []
    seed: NonNegativeInt = 0
    steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 16
    width: Annotated[int, Field(ge=4, le=256)] = 32
    lr: PositiveFloat = 6e-4
    typical: Annotated[float, Field(ge=0, le=10)] = 0.0
    keep_weight: NonNegativeFloat = 0.1
    change_weight: NonNegativeFloat = 1.5
    r1_weight: NonNegativeFloat = 0.05
    warp: Annotated[float, Field(ge=0, le=0.1)] = 0.0

    def steps_for(self, images: int) -> int:
        """The length of training on this many images."""
        return self.steps or max(1, min(images, USUAL_STEPS) * self.size // USUAL_SIZE)


def aligns_faces(manifest: Manifest, region: str | None) -> bool:
    """Whether an editor of this region learns from aligned crops: on photographs of faces, and not on drawn ones."""
    if isinstance(manifest.face, Faces):
        return region in ("face", None)
    return region == "face" and manifest.face is None


def editor_settings(manifest: Manifest, given: Settings) -> EditorSettings:
    """A user's settings over the data set's own. The columns to keep add up."""
    faces = isinstance(manifest.face, Faces) or aligns_faces(manifest, given.get("region"))
    settings = validate(EditorSettings, (FOR_FACES if faces else {}) | manifest.editor | given)
    usual = [name for name in manifest.editor.get("keep", []) if name not in manifest.schema.group_columns]
    settings.keep = [*(name for name in usual if name in manifest.attributes), *given.get("keep", [])]
    return settings
