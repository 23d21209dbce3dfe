"""Larger instruction editors, each through its stock diffusers pipeline."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import diffusers
import torch
from torchvision.transforms.v2.functional import InterpolationMode, resize

from cfvision.editing.editor import Editor, Guidance, Request
from cfvision.editing.loading import load_pipeline, step_callback
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError


class StockPipeline(Editor):
    """Calls a pipeline for one image at a time, which fills a GPU at these sizes. None has a safety checker.

    One that always reads its input at a `native_size` would zoom at any other. So it edits there, and we resize.
    """

    pipeline_class: ClassVar[str]
    loading: ClassVar[dict[str, Any]] = {}
    native_size: ClassVar[int | None] = None

    def __init__(self, folder: Path, recipe: Recipe, device: torch.device, dtype: torch.dtype) -> None:
        if recipe.side % 16:
            raise UserError(f"The size is {recipe.size}, and this editor needs a multiple of 16.")
        pipeline = load_pipeline(getattr(diffusers, self.pipeline_class), folder, dtype, **self.loading)
        self.pipeline, self.size, self.steps = pipeline.to(device), recipe.side, recipe.steps

    @abstractmethod
    def arguments(self, guidance: Guidance, on_step: Callable[[], None]) -> dict[str, Any]:
        """What this pipeline takes besides the image, the prompt, the size and the noise."""

    def edit(
        self, requests: Sequence[Request], guidance: Guidance, on_step: Callable[[], None]
    ) -> tuple[torch.Tensor, list[bool]]:
        side = self.native_size or self.size
        arguments = self.arguments(guidance, on_step) | {"height": side, "width": side, "output_type": "pt"}
        images = [
            self.pipeline(
                image=request.image,
                prompt=request.prompt,
                generator=torch.Generator().manual_seed(request.seed),
                num_inference_steps=self.steps,
                **arguments,
            ).images
            for request in requests
        ]
        return resize(torch.cat(images).float(), [self.size], InterpolationMode.BICUBIC), [False] * len(requests)


class SDXLInstructPix2Pix(StockPipeline):
    """InstructPix2Pix on Stable Diffusion XL. Its watermark is off, since only one side of a pair would carry it."""

    pipeline_class = "StableDiffusionXLInstructPix2PixPipeline"
    loading: ClassVar[dict[str, Any]] = {"add_watermarker": False}

    def arguments(self, guidance: Guidance, on_step: Callable[[], None]) -> dict[str, Any]:
        scales = {"guidance_scale": guidance.text, "image_guidance_scale": guidance.image}
        return scales | {"callback": lambda *_: on_step()}


class FluxKontext(StockPipeline):
    """FLUX.1 Kontext. It is held to the recipe's size, where the pipeline would choose a megapixel."""

    pipeline_class = "FluxKontextPipeline"

    def arguments(self, guidance: Guidance, on_step: Callable[[], None]) -> dict[str, Any]:
        size = {"max_area": self.size**2, "_auto_resize": False}
        return size | {"guidance_scale": guidance.text, "callback_on_step_end": step_callback(on_step)}


class QwenImageEdit(StockPipeline):
    """Qwen-Image-Edit. Guidance takes effect only with a negative prompt, which is blank."""

    pipeline_class = "QwenImageEditPipeline"
    native_size = 1024

    def arguments(self, guidance: Guidance, on_step: Callable[[], None]) -> dict[str, Any]:
        return {"true_cfg_scale": guidance.text, "negative_prompt": " ", "callback_on_step_end": step_callback(on_step)}


class QwenImageEditPlus(QwenImageEdit):
    """Its releases 2509 and 2511."""

    pipeline_class = "QwenImageEditPlusPipeline"
