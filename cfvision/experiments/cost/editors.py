"""Short trials of editors and of the encoder that screens their edits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from PIL import Image
from torch.utils.data import DataLoader

from cfvision.data.region import Faces, Mask
from cfvision.editing.compute import MAX_BATCH_SIZE, Compute, prefers_bfloat16
from cfvision.editing.editor import Guidance, Request
from cfvision.editing.kinds import LEARNED
from cfvision.editing.learned.batches import EditorBatch
from cfvision.editing.learned.editor import LearnedEditor
from cfvision.editing.learned.folder import EditorFolder
from cfvision.editing.learned.module import R1_EVERY, EditorModule
from cfvision.editing.learned.settings import EditorSettings
from cfvision.editing.recipe import Recipe
from cfvision.training.rates import Stopwatch, seconds_per_call
from cfvision.utils.trainers import quiet_lightning

SECONDS = 5
DENOISING_STEPS = 3
Measured = tuple[float | None, float]
"""Images a second in training, if the model trains, and in use."""


class _Timer(Callback):
    """Times the steps after the first, and stops a slow fit early."""

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not batch_idx:
            self.watch = Stopwatch(module.device)
            return
        self.step_seconds = self.watch.read() / batch_idx
        trainer.should_stop = self.watch.read() > SECONDS


def time_learned(settings: EditorSettings, mask: Mask, device: torch.device) -> Measured:
    """Fit an editor on noise for a few steps, and edit with it."""
    with torch.random.fork_rng(devices=[]), quiet_lightning():
        module, timer, count = EditorModule(settings, mask, [2, 2], 1000), _Timer(), 2 * settings.batch_size
        pixels = torch.randint(256, (count, *module.generator.mask.shape, 3), dtype=torch.uint8)
        batches: Any = [EditorBatch(pixels, torch.randint(2, (count, 2)))] * (R1_EVERY + 1)
        Trainer(
            accelerator=device.type,
            devices=1,
            precision="bf16-mixed" if prefers_bfloat16(device) else "32-true",
            max_epochs=1,
            plugins=[LightningEnvironment()],
            callbacks=[timer],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, DataLoader(batches, batch_size=None))
        generator, count = module.average.to(device), 8 if device.type == "cpu" else LEARNED.batch_sizes[1]
        boxes = torch.rand(count, 3, *generator.mask.shape, device=device)
        wanted = torch.zeros(count, dtype=torch.int64, device=device)
        seconds = seconds_per_call(lambda: generator(boxes, wanted), device, 0.3)
    return settings.batch_size / timer.step_seconds, count / seconds


def time_editor(folder: Path, recipe: Recipe, device: torch.device) -> Measured:
    """Edit one batch in a few steps, and allow for the recipe's other steps."""
    from cfvision.editing.runner import Runner

    short = recipe.model_copy(update={"steps": min(recipe.steps, DENOISING_STEPS)})
    runner: Runner | LearnedEditor
    if recipe.learned:  # Noise has no face to find, so the frame is given.
        face = Faces(0.5, 0.5, 0.5, 0.5, frame=(0.2, 0.2, 0.6))
        runner = LearnedEditor(EditorFolder(folder), short, Compute(str(device)), MAX_BATCH_SIZE, {}, face)
    else:
        runner = Runner(folder, short, Compute(str(device)), MAX_BATCH_SIZE)
    requests = [Request(_noise(recipe.side), recipe.edits[0].prompt if recipe.edits else "", 0)] * runner.batch_size
    guidance = Guidance(recipe.text_guidance, recipe.image_guidance)
    runner.edit(requests, guidance)
    watch, ends = Stopwatch(device), []
    runner.edit(requests, guidance, lambda: ends.append(watch.read()))
    seconds = watch.read()
    if recipe.steps > short.steps:
        seconds += (recipe.steps - short.steps) * (ends[-1] - ends[-2] if ends[1:] else seconds / short.steps)
    return None, len(requests) / seconds


def time_encoder(name: str, side: int, device: torch.device) -> Measured:
    """Embed a batch of noise."""
    from cfvision.editing.screening.encoder import BATCH_SIZE, ImageEncoder

    encoder, images = ImageEncoder(name, device), [_noise(side)] * (8 if device.type == "cpu" else BATCH_SIZE)
    return None, len(images) / seconds_per_call(lambda: encoder.embed(images), device, 0.5)


def _noise(side: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8))
