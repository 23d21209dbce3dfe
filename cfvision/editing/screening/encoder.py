"""A pretrained transformers image encoder."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from cfvision.data.inputs.sources import array_hash
from cfvision.editing.compute import prefers_bfloat16
from cfvision.errors import UserError, first_line
from cfvision.utils.files import stable_hash
from cfvision.utils.terminal import without_bars

BATCH_SIZE = 32
SMALLEST_SIDE = 112


class ImageEncoder:
    """Embeds images as the model's pooled output, which for DINOv2 is the class token.

    DINOv2 takes any size, so a small image is enlarged to 112 px only, which is four times quicker than 224 px.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            self.processor = AutoImageProcessor.from_pretrained(name)
            with without_bars(transformers):
                model = AutoModel.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load the image encoder {name}: {first_line(error)}. Pass --encoder DIR.") from None
        self.name, self.device, self.model = name, device, getattr(model, "vision_model", model).to(device).eval()
        self.bfloat16 = prefers_bfloat16(device)

    @cached_property
    def digest(self) -> str:
        """A hash of its weights and precision."""
        weights = [array_hash(weight.detach().cpu().numpy()) for weight in self.model.parameters()]
        return stable_hash(weights, self.bfloat16)

    @torch.no_grad()
    def embed(self, squares: Sequence[Image.Image]) -> NDArray[np.float32]:
        """(n, width) embeddings of square images of one size."""
        as_is = {}
        if self.model.config.model_type.startswith("dinov2"):
            patch, native = self.model.config.patch_size, self.processor.crop_size["height"]
            side = min(native, max(SMALLEST_SIDE, squares[0].width)) // patch * patch
            squares = [image.resize((side, side), Image.Resampling.BICUBIC) for image in squares]
            as_is = {"do_resize": False, "do_center_crop": False}
        pixels = self.processor(squares, return_tensors="pt", **as_is).pixel_values
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            parts = [self.model(pixel_values=batch.to(self.device)).pooler_output for batch in pixels.split(BATCH_SIZE)]
        return torch.cat(parts).flatten(1).float().cpu().numpy()
