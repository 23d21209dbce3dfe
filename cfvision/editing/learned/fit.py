"""Fit an editor into a folder."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from PIL import Image
from torch.utils.data import DataLoader

from cfvision.config.presets import differences
from cfvision.data.inputs.sources import Rows
from cfvision.data.manifest import Manifest
from cfvision.data.sheets import SheetRow, save_sheet
from cfvision.editing.compute import find_device, prefers_bfloat16
from cfvision.editing.learned.batches import MatchedBatches, Steps
from cfvision.editing.learned.folder import INFO, REGION, SAMPLES, SHEETS, EditorFolder, EditorInfo, pixel_hash
from cfvision.editing.learned.module import EditorModule
from cfvision.editing.learned.settings import EditorSettings
from cfvision.editing.learned.training_set import TrainingSet
from cfvision.editing.plan import images_of
from cfvision.errors import UserError, some
from cfvision.utils.files import atomic, exclusively, stable_seed, write_json
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log
from cfvision.utils.trainers import AtomicCheckpointIO, PassOnSignals, StepProgress, quiet_lightning

STEPS_PER_EPOCH = 200
SHEET_COUNT, SHEET_COLUMNS = 10, 12


def fit_editor(manifest: Manifest, settings: EditorSettings, out: Path, device: str | None = None) -> EditorFolder:
    """Learn to change the group from the training split. An unfinished fit resumes, and a finished one is kept."""
    data, folder, where = TrainingSet(manifest, settings), EditorFolder(out), find_device(device)
    _require_same(folder, data)
    if folder.finished:
        log.info(f"The editor in {out} is already fitted.")
        return folder
    rows = manifest.rows("train")
    samples, read, labels = _training_samples(manifest, settings.size), data.reader(rows), data.labels[rows]
    suitable = np.concatenate([read(part).any(axis=(1, 2, 3)) for part in _parts(np.arange(len(rows)))])
    if data.aligned and not suitable.all():
        log.info(f"{np.count_nonzero(~suitable):,} training images show no face that can be edited, and are left out.")
    used = np.flatnonzero((suitable | (not data.aligned)) & (labels >= 0).all(axis=1) & ~samples.pop("copy"))
    data.require_every_group(labels[used])
    torch.manual_seed(stable_seed("editor", settings.seed))
    module = EditorModule(settings, data.mask, data.classes, settings.steps_for(len(used)))
    faces = data.aligned or manifest.face is not None
    flip = faces and np.array_equal(data.mask, data.mask[:, ::-1])  # An X-ray has a left side.
    batches = MatchedBatches(read, used, labels, module.generator.box, settings.batch_size, flip, settings.seed)
    with exclusively(out):
        _require_same(folder, data)
        if not folder.finished:
            precision = _begin(folder, data, samples.iloc[used], where)
            log.info(
                f"Learning to change {data.attribute} and keep {some(data.kept)}, from {len(used):,} images at "
                f"{settings.size} px, in {module.steps:,} steps on {where}. Samples appear in {out / SHEETS}."
            )
            _train(module, batches, Snapshots(folder, data), where, precision)
            if data.aligned:
                with atomic(folder.critic) as partial:
                    torch.save(module.discriminator.cpu().state_dict(), partial)
            with atomic(folder.weights) as partial:
                torch.save(module.average.cpu().state_dict(), partial)
            folder.checkpoint.unlink()
    return folder


class Snapshots(Checkpoint):
    """Saves a checkpoint after each epoch and, ten times in all, a sheet of edited validation images."""

    def __init__(self, folder: EditorFolder, data: TrainingSet) -> None:
        self.folder, self.attribute, self.groups = folder, data.attribute, data.manifest.schema.groups
        frame = data.manifest.frame.reset_index(drop=True)
        shown = frame[(frame["split"] != "test") & (frame["group"] >= 0)]
        shown = shown.sort_values("split", ascending=False, kind="stable")  # Validation images come first.
        self.examples = []
        for _, members in shown.groupby("group"):
            rows = members.index[: 2 * SHEET_COLUMNS].to_numpy()
            pixels = data.reader(rows)(np.arange(len(rows)))
            declined = ~pixels.any(axis=(1, 2, 3))
            self.examples.append(pixels[np.argsort(declined, kind="stable")[:SHEET_COLUMNS]])

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, EditorModule)
        if not all(weight.isfinite().all() for weight in module.parameters()):
            raise UserError(
                f"The editor has diverged by step {module.steps_done:,}. Try a lower --lr, with a new --out."
            )
        every = math.ceil((trainer.max_epochs or 1) / SHEET_COUNT)
        if (trainer.current_epoch + 1) % every == 0 or module.steps_done == module.steps:
            tile = min(256, max(96, module.settings.size))
            save_sheet(self.folder.path / SHEETS / f"step-{module.steps_done:06}.png", self._rows(module), tile)
        trainer.save_checkpoint(self.folder.checkpoint)

    @torch.no_grad()
    def _rows(self, module: EditorModule) -> list[SheetRow]:
        rows: list[SheetRow] = []
        for group, pixels in enumerate(self.examples):
            wanted, box, edited = (group + 1) % len(self.groups), module.average.box, pixels.copy()
            boxes = torch.from_numpy(edited[:, *box]).to(module.device).permute(0, 3, 1, 2) / 127.5 - 1
            edits = module.average(boxes, torch.full((len(boxes),), wanted, device=module.device))
            edited[:, *box] = ((edits + 1) * 127.5).round().clamp(0, 255).permute(0, 2, 3, 1).cpu().numpy()
            caption = f"{self.attribute}: {self.groups[group]} (above) to {self.groups[wanted]} (below)"
            rows += [(caption, list(map(Image.fromarray, pixels))), ("", list(map(Image.fromarray, edited)))]
        return rows


def _require_same(folder: EditorFolder, data: TrainingSet) -> None:
    if not folder.started:
        require_vacant(folder.path, REGION, SAMPLES, SHEETS, folder.weights.name, folder.critic.name, "last.ckpt")
    elif changed := differences(folder.info().identity, data.identity):
        changes = some(changed)
        raise UserError(f"{folder.path} holds an editor with other settings: {changes}. Choose another --out.")


def _training_samples(manifest: Manifest, size: int) -> pd.DataFrame:
    """The `id` and `hash` of each training image, and whether it is a `copy` of a test image."""

    def hashes(split: str) -> list[str]:
        images = images_of(manifest).take(manifest.rows(split))
        read = images.reader(size)
        return [pixel_hash(image) for part in _parts(np.arange(len(images))) for image in read(part)]

    samples = pd.DataFrame({"id": manifest.frame["id"].to_numpy()[manifest.rows("train")], "hash": hashes("train")})
    samples["copy"] = samples["hash"].isin(hashes("test"))
    if samples["copy"].any():
        log.info(f"{samples['copy'].sum():,} training images are copies of test images, and are left out.")
    return samples


def _parts(rows: Rows) -> list[Rows]:
    return [rows[start : start + 256] for start in range(0, len(rows), 256)]


def _begin(folder: EditorFolder, data: TrainingSet, samples: pd.DataFrame, device: torch.device) -> Any:
    """Record what the editor is, and give the precision with which it began."""
    if not folder.started:
        manifest = data.manifest
        info = EditorInfo(
            attribute=data.attribute,
            values=manifest.schema.groups,
            kept=data.kept,
            data=manifest.name,
            terms=manifest.terms_of_use,
            notes=list(manifest.notes),
            settings=data.settings,
            precision="bf16-mixed" if prefers_bfloat16(device) else "32-true",
            identity=data.identity,
            aligned=data.aligned,
            classes=data.classes,
        )
        write_json(folder.path / INFO, info.model_dump())
    with atomic(folder.path / REGION) as partial:
        Image.fromarray((255 * data.mask).round().astype(np.uint8)).save(partial)
    write_table(folder.path / SAMPLES, samples)
    return folder.info().precision


def _train(module: EditorModule, batches: Any, snapshots: Snapshots, device: torch.device, precision: Any) -> None:
    checkpoint, per_epoch = snapshots.folder.checkpoint, min(STEPS_PER_EPOCH, module.steps)
    with quiet_lightning():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" and device.index else 1,
            precision=precision,
            max_epochs=math.ceil(module.steps / per_epoch),
            plugins=[LightningEnvironment(), AtomicCheckpointIO()],
            callbacks=[PassOnSignals(), StepProgress("Fitting the editor", "generator"), snapshots],
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        loader = DataLoader(batches, batch_size=None, sampler=Steps(per_epoch))
        trainer.fit(module, loader, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)
