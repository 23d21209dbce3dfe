"""Runs an editor safely: smaller batches when memory runs out, float32 after an overflow, and no black images."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from PIL import Image

from cfvision.editing.compute import Compute
from cfvision.editing.editor import Editor, Guidance, Outcome, Request, editor_class
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError
from cfvision.utils.terminal import log

NON_FINITE = "non-finite output"


class Runner:
    """An editor on a device, with batches no larger than the whole job's `edits`.

    A short batch is filled up with copies. Kernels round differently for each shape, so one shape throughout keeps an
    edit the same whatever shares its batch, and a compiled model compiles once.
    """

    def __init__(self, folder: Path, recipe: Recipe, compute: Compute, edits: int) -> None:
        compute = compute.resolved(recipe.editor_class)
        self.folder, self.recipe = folder, recipe
        self.device, self.precision = torch.device(str(compute.device)), str(compute.precision)
        self.batch_size = min(compute.batch_size or 1, edits)
        self.editor = self._load(self.precision)
        if compute.compile:
            self.editor.compile()

    def edit(
        self, requests: Sequence[Request], guidance: Guidance, on_step: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """Edit any number of images. A placebo has the noise of its edit, and one that fails is left out."""
        outcomes = self._edit_all(requests, guidance, on_step)
        wanted = [at for at, request in enumerate(requests) if request.placebo and outcomes[at].image]
        placebos = [replace(requests[at], prompt=str(self.recipe.placebo)) for at in wanted]
        for at, placebo in zip(wanted, self._edit_all(placebos, guidance, on_step), strict=True):
            outcomes[at] = replace(outcomes[at], placebo=placebo.image)
        return outcomes

    def _edit_all(self, requests: Sequence[Request], guidance: Guidance, on_step: Callable[[], None]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while batch := list(requests[len(outcomes) : len(outcomes) + self.batch_size]):
            try:
                outcomes += self._edit_batch(batch, guidance, on_step)
                continue
            except (RuntimeError, MemoryError) as error:
                if not _out_of_memory(error):
                    raise
            self._shrink()  # Outside the handler, whose traceback keeps the failed batch's tensors alive.
        return outcomes

    def _edit_batch(self, batch: list[Request], guidance: Guidance, on_step: Callable[[], None]) -> list[Outcome]:
        filled = batch + batch[-1:] * (self.batch_size - len(batch))
        outcomes = _judge(*self.editor.edit(filled, guidance, on_step), self.precision)[: len(batch)]
        for position, outcome in enumerate(outcomes):
            if outcome.reason == NON_FINITE and self.precision != "float32":
                retried = self._exact_editor.edit([batch[position]], guidance, lambda: None)
                outcomes[position] = _judge(*retried, "float32")[0]
        return outcomes

    @cached_property
    def _exact_editor(self) -> Editor:
        log.warning(f"An edit overflowed in {self.precision}. Loading the editor in float32 too, to retry such edits.")
        return self._load("float32")

    def _load(self, precision: str) -> Editor:
        load = editor_class(self.recipe.editor_class)
        try:
            return load(self.folder, self.recipe, self.device, getattr(torch, precision))
        except torch.OutOfMemoryError:
            if precision != self.precision:
                raise  # The float32 copy may fit beside a smaller batch.
            raise UserError(f"The editor does not fit in the free memory of {self.device}.") from None

    def _shrink(self) -> None:
        if self.batch_size == 1:
            raise UserError(
                f"{self.device} ran out of memory on a single image of {self.recipe.size} px. Free its memory or "
                "choose another --device; the same command carries on from here."
            )
        self.batch_size //= 2
        log.warning(f"Out of memory. Carrying on with batches of {self.batch_size}.")
        gc.collect()
        torch.cuda.empty_cache()


def _judge(images: torch.Tensor, blocked: Sequence[bool], precision: str) -> list[Outcome]:
    outcomes = []
    for image, is_blocked in zip(images.float().cpu(), blocked, strict=True):
        pixels = image.clamp(0, 1).mul(255).round().byte()
        if not image.isfinite().all():
            outcomes.append(Outcome("failed", precision, NON_FINITE))
        elif is_blocked:
            outcomes.append(Outcome("blocked", precision, "safety checker"))
        elif not pixels.any():
            outcomes.append(Outcome("failed", precision, "black output"))
        else:
            outcomes.append(Outcome("ok", precision, image=Image.fromarray(pixels.permute(1, 2, 0).numpy())))
    return outcomes


def _out_of_memory(error: Exception) -> bool:
    """CUDA has a class for it. The CPU and Apple's GPUs say so only in words."""
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)
