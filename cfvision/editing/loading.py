"""What the editors that run a diffusers pipeline share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from cfvision.editing.weights import variant
from cfvision.errors import UserError, first_line
from cfvision.utils.terminal import without_bars


def load_pipeline(pipeline_class: Any, folder: Path, dtype: torch.dtype, **options: Any) -> Any:
    """A diffusers pipeline, also from a folder that holds only the float16 files."""
    import diffusers

    try:
        with without_bars(diffusers, transformers):
            pipeline = pipeline_class.from_pretrained(folder, dtype=dtype, variant=variant(folder), **options)
    except Exception as error:  # Each component's library has its own errors for a missing or damaged file.
        raise UserError(f"Cannot load {folder} as a {pipeline_class.__name__}: {first_line(error)}.") from None
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def step_callback(on_step: Callable[[], None]) -> Callable[..., dict[str, Any]]:
    """`on_step` as a pipeline's `callback_on_step_end`."""

    def step_end(pipeline: Any, step: int, time: torch.Tensor, tensors: dict[str, Any]) -> dict[str, Any]:
        on_step()
        return tensors

    return step_end
