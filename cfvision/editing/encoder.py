"""A transformers image encoder, for the similarity of a pair."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoImageProcessor, AutoModel
from transformers.utils.logging import disable_progress_bar

from cfvision.data.images import open_image
from cfvision.editing.screening import Encoder
from cfvision.editing.weights import first_line
from cfvision.errors import UserError

BATCH_SIZE = 32


def load_encoder(name: str, device: torch.device) -> Encoder:
    """Load a hub id or folder. The embedding is the pooled output, which for DINOv2 is the class token."""
    disable_progress_bar()
    try:
        processor = AutoImageProcessor.from_pretrained(name)
        model = AutoModel.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load the image encoder {name}: {first_line(error)}. Pass --encoder DIR, or --encoder none."
        ) from None
    model = getattr(model, "vision_model", model).to(device).eval()

    @torch.no_grad()
    def embed(files: Sequence[Path]) -> NDArray[np.floating]:
        with ThreadPoolExecutor() as pool:
            pixels = processor(list(pool.map(open_image, files)), return_tensors="pt").pixel_values
        batches = [model(pixel_values=batch.to(device)).pooler_output.flatten(1) for batch in pixels.split(BATCH_SIZE)]
        return torch.cat(batches).cpu().numpy()

    return Encoder(name, embed)
