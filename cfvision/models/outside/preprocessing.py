"""From an image file to a model's input, in two steps: geometry on 8-bit pixels, and then normalisation.

Injected attributes go between the two, so that no resizing blurs them.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cfvision.errors import UserError, first_line, some
from cfvision.models.outside.options import ModelOptions

Channels = tuple[float, ...]
STATE_IT = (
    "State it with --model.size, --model.mean and --model.std, and --model.crop or --model.stretch if it had one."
)
USE_TRANSFORM = "Give its preprocessing as a function: transform= in audit_model, or --model.transform MODULE.NAME."
SHAPING, SCALING = ("size", "crop", "stretch", "interpolation"), ("mean", "std", "bgr", "channels_last")
LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preprocessing:
    """How a model is fed.

    Attributes:
        size: The side of its input.
        geometry: From an RGB image to (size, size, 3) pixels. None takes the central square, as a run does.
        crop: The share of the resized image's side that is kept.
        stretch: Whether resizing makes a square of any shape.
        interpolation: The filter.
        mean: What is subtracted from each channel, on a scale from 0 to 1.
        std: What each is then divided by.
        bgr: Whether the channels are first reversed.
        origin: Who says so.
        channels_last: Whether it takes (n, size, size, channels).
        grey: Whether it takes one channel, the luma.
        levels: Whether it takes uint8 from 0 to 255.
        complete: Whether `geometry` is a user's transform, to which nothing is added.
    """

    size: int
    geometry: Callable[[Image.Image], NDArray[Any]] | None = None
    crop: float = 1.0
    stretch: bool = False
    interpolation: str = "lanczos"
    mean: Channels = (0.0, 0.0, 0.0)
    std: Channels = (1.0, 1.0, 1.0)
    bgr: bool = False
    origin: str = "cfvision's default"
    channels_last: bool = False
    grey: bool = False
    levels: bool = False
    complete: bool = False

    def normalise(self, images: Tensor) -> Tensor:
        """(n, 3, size, size) RGB from 0 to 1, as the model takes it."""
        if self.complete:
            return images
        mean, std, luma = torch.tensor([self.mean, self.std, LUMA], device=images.device).view(3, 3, 1, 1)
        if self.grey:
            inputs = ((images * luma).sum(dim=1, keepdim=True) - mean[0]) / std[0]
        else:
            inputs = ((images.flip(1) if self.bgr else images) - mean) / std
        if self.levels:
            inputs = (255 * inputs).round().to(torch.uint8)
        return (inputs.permute(0, 2, 3, 1) if self.channels_last else inputs).contiguous()

    def with_options(self, options: ModelOptions, whose: str = "your") -> "Preprocessing":
        """The same, but for what the user states, or a file."""
        shape, scale = (options.model_dump(include=set(names), exclude_none=True) for names in (SHAPING, SCALING))
        scale |= {name: _channels(scale[name]) for name in ("mean", "std") if name in scale}
        if not shape and not scale:
            return self
        changed = replace(self, **shape | scale, origin=f"{self.origin}, with {whose} {', '.join(shape | scale)}")
        if scale.keys() & {"mean", "std"}:
            changed._require_scale(whose, scale)
        if not shape or (self.geometry is None and shape.keys() == {"size"}):
            return changed
        return changed.by_timm(crop_mode="squash" if changed.stretch else "center")

    def _require_scale(self, whose: str, given: Mapping[str, Any]) -> None:
        if self.levels:
            raise UserError(f"The model takes uint8 from 0 to 255, to which {whose} mean and std cannot apply.")
        if self.grey and len({*self.mean}) + len({*self.std}) > 2:
            raise UserError("The model takes grey images, so give --model.mean and --model.std one number each.")
        if max(given.get("mean", [0])) > 1 or max(given.get("std", [1])) > 2:
            mean, std = (",".join(f"{value / 255:.6g}" for value in values) for values in (self.mean, self.std))
            raise UserError(
                f"Pixels go from 0 to 1 here, and {whose} mean and std seem to be for pixels from 0 to 255. "
                f"If both are, pass --model.mean {mean} --model.std {std}."
            )

    def by_timm(self, crop_mode: str = "center") -> "Preprocessing":
        """With timm's evaluation transform as the geometry. It is torchvision's `Resize` and `CenterCrop`."""
        from timm.data import create_transform

        shape = {"crop_pct": self.crop, "crop_mode": crop_mode, "interpolation": self.interpolation}
        transform = create_transform(self.size, normalize=False, mean=self.mean, **shape)
        return replace(self, geometry=partial(_transformed, transform), stretch=crop_mode == "squash")

    @property
    def text(self) -> str:
        """All of it in words."""
        if self.complete:
            return f"as {self.origin} gives them, at {self.size} px"
        part = "the whole image, stretched," if self.stretch else "the central square"
        crop = f"the middle {self.crop:.1%} of " if self.crop < 1 else ""
        mean, std = (" ".join(f"{value:.4g}" for value in values) for values in (self.mean, self.std))
        scale = f"with mean {mean} and deviation {std}"
        if (mean, std) == ("0 0 0", "1 1 1"):
            scale = "from 0 to 255" if self.levels else "from 0 to 1"
        channels = "grey" if self.grey else "BGR" if self.bgr else "RGB"
        layout = ", channels last" if self.channels_last else ""
        return f"{crop}{part} at {self.size} px ({self.interpolation}), {channels} {scale}{layout} ({self.origin})"


def from_transform(transform: Any, example: Image.Image, options: ModelOptions) -> Preprocessing:
    """A user's function of a PIL image, or its dotted name. Its result for the `example` shows the model's size."""
    if stated := options.model_dump(include={*SHAPING, *SCALING}, exclude_none=True):
        raise UserError(f"A transform does all of the preprocessing, so leave out {some(stated)}.")
    if isinstance(transform, str):
        try:
            transform = pkgutil.resolve_name(transform)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(f"Cannot import the transform {transform}: {error}. Check PYTHONPATH.") from None
    sides = sorted(_applied(transform, example).shape)
    side = sides[-2] if len(sides) > 1 else min(example.size)
    return Preprocessing(side, partial(_applied, transform), origin="your transform", complete=True)


def from_timm(config: Mapping[str, Any], origin: str) -> Preprocessing:
    """As a timm model's `pretrained_cfg` says."""
    from timm.data import resolve_data_config

    data = resolve_data_config(pretrained_cfg=dict(config) or {"input_size": (3, 224, 224)})
    channels, height, width = data["input_size"]
    if channels != 3 or height != width:
        raise UserError(
            f"The model takes {channels} channels of {height} × {width} px, and cfvision gives RGB squares. "
            "Load it yourself, and pass it to audit_model with transform=."
        )
    scale: dict[str, Any] = {name: _channels(data[name]) for name in ("mean", "std")}
    plain = Preprocessing(height, crop=data["crop_pct"], interpolation=data["interpolation"], origin=origin, **scale)
    return plain.by_timm(data["crop_mode"])


def from_torchvision(name: str) -> Preprocessing:
    """As torchvision's default weights of an architecture say."""
    from torchvision.models import get_model_weights

    weights = get_model_weights(name)["DEFAULT"]
    transform = weights.transforms()
    config = {"input_size": (3, *transform.crop_size * 2), "mean": transform.mean, "std": transform.std}
    crop = transform.crop_size[0] / (transform.resize_size[0] + 1e-6)  # timm divides by it, and rounds down.
    return from_timm(
        config | {"crop_pct": crop, "interpolation": transform.interpolation.value}, f"torchvision's {weights}"
    )


def from_processor(processor: Any) -> Preprocessing:
    """As a transformers image processor does it. Its normalisation is read off plain colours, and then checked."""

    def whole(image: Image.Image) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0].float()

    black, white, red = (whole(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red"))
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(75, 60, 3), dtype=np.uint8))
    expected, size = whole(noise), black.shape[-1]
    if {black.shape, expected.shape} == {(3, size, size)}:
        low, high, tinted = (image[:, size // 2, size // 2].double() for image in (black, white, red))
        bgr, std = bool(tinted[2] != low[2]), 1 / (high - low)
        resized, cropped = processor.size, getattr(processor, "do_center_crop", None) and processor.crop_size
        side = resized.get("shortest_edge") or resized.get("height") or size
        share = (getattr(processor, "crop_pct", None) or 1.0) if size < 384 else 1.0  # As in ConvNeXt's processor.
        found = Preprocessing(
            size,
            partial(_processed, processor, bgr),
            crop=min(1.0, size / side) if cropped else share,
            stretch=bool(resized.get("height")) or (hasattr(processor, "crop_pct") and not cropped and size >= 384),
            interpolation=_filter_name(processor.resample),
            mean=tuple(round(value, 6) + 0.0 for value in (-low * std).tolist()),
            std=tuple(float(f"{value:.6g}") for value in std.tolist()),
            bgr=bgr,
            origin="the model's own image processor",
        )
        pixels = torch.from_numpy(_processed(processor, bgr, noise)).permute(2, 0, 1)[None] / 255
        if torch.allclose(found.normalise(pixels)[0], expected, rtol=1e-4, atol=1e-4):
            return found
    raise UserError(f"{type(processor).__name__} does more than resize to a square and normalise. {STATE_IT}")


def stated(options: ModelOptions) -> Preprocessing | None:
    """The preprocessing of a model that has none on record, if the user has stated enough."""
    if options.size is None or options.mean is None or options.std is None:
        return None
    return Preprocessing(options.size, interpolation="bilinear", origin="a plain resize").by_timm()


def _applied(transform: Callable[[Image.Image], Any], image: Image.Image) -> NDArray[Any]:
    try:
        result = transform(image.copy())
    except Exception as error:  # A user's code can raise anything.
        raise UserError(f"The transform failed on a PIL image of {image.size}: {first_line(error)}.") from error
    if not isinstance(result, Tensor | np.ndarray):
        raise UserError(f"The transform must give a tensor or an array, and gives {type(result).__name__}.")
    if isinstance(result, Tensor):
        result = (result.float() if result.dtype == torch.bfloat16 else result).numpy(force=True)
    return result.copy()  # It may write every answer into one buffer.


def _transformed(transform: Callable[[Image.Image], Tensor], image: Image.Image) -> NDArray[np.uint8]:
    return transform(image).permute(1, 2, 0).numpy()


def _processed(processor: Any, bgr: bool, image: Image.Image) -> NDArray[np.uint8]:
    pixels = processor(image, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]
    return (pixels.flip(0) if bgr else pixels).permute(1, 2, 0).to(torch.uint8).numpy()


def _filter_name(resample: Any) -> str:
    return str(Image.Resampling(resample).name if isinstance(resample, int) else resample.name).lower()


def _channels(values: Any) -> Channels:
    return tuple(np.broadcast_to(values, 3).astype(float).tolist())
