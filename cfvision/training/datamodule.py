"""The Lightning data module."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from cfvision.config.presets import Settings
from cfvision.config.settings import build, merge
from cfvision.data.batches import loaders
from cfvision.data.batches.batch import Batch, BatchMaker, Readers
from cfvision.data.batches.loaders import (
    BatchSource,
    EpochSampler,
    SameOnAllDevices,
    SplitBatches,
    ViewInputs,
    is_thread_safe,
)
from cfvision.data.datasets.torch_datasets import Items, TorchDatasets
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError
from cfvision.models.classifier import Classifier
from cfvision.training.config import RunConfig
from cfvision.training.inputs import feature_readers, open_readers, run_manifest
from cfvision.training.machine import pick_workers
from cfvision.training.resolve import IMPORTED, data_source, resolve

NORMALISING = ("cfvision.models.Timm", IMPORTED)


class FairDataModule(LightningDataModule):
    """A data set with its groups and counterfactual twins, for `FairModule`.

    Args:
        data: A preset's name, or the path of a table of images, such as a CSV. Leave it out to give torch Datasets.
        train: A Dataset of `(image, target, group)`, `(image, target, group, twin)` or dicts with those keys.
        val: The same for validation.
        test: The same for testing.
        target: The column to predict.
        group: The column, or columns, whose values are the groups.
        num_workers: The loader's processes. By default none on a CPU, and up to 8 on a GPU.
        seed: Deals injected attributes, as in CIFAR-10B.
        **settings: Those of `cfvision train` that concern the data: `root`, `pairs`, `batch_size` (over all devices),
            `image_size`, `augment`, and dotted ones such as `**{"data.subsample": 2000}`.

    Examples:
        >>> data = FairDataModule("portraits", batch_size=64)
        >>> data.manifest.schema.groups
        ['female', 'male']
    """

    def __init__(
        self,
        data: str | Path | Mapping[str, Any] | None = None,
        *,
        train: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        target: str | None = None,
        group: str | list[str] | None = None,
        num_workers: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__()
        splits = {"train": train, "val": val, "test": test}
        datasets = {name: dataset for name, dataset in splits.items() if dataset is not None}
        if (data is None) == (not datasets) or isinstance(data, Dataset):
            raise UserError("Give FairDataModule a data set's name or CSV, or else Datasets as train=, val= and test=.")
        self._given: Manifest | None = None
        if datasets:
            missing = resolve({"data": "custom"}, settings).data["missing"]
            given = TorchDatasets(name="custom", target="target", group="group", missing=missing, datasets=datasets)
            self._given = given.manifest(None, seed)
            self.layers = [_dataset_settings(self._given)]
        else:
            assert data is not None
            self.layers = [data_source(data)]
        columns = {"data.target": target, "data.group": group, "machine.workers": num_workers}
        self.layers += [{name: value for name, value in columns.items() if value is not None}, settings]
        self.seed, self._fixed = seed, False
        self.config = resolve(*self.layers)

    @classmethod
    def from_config(cls, config: RunConfig, manifest: Manifest) -> "FairDataModule":
        """The data of a run whose settings are complete."""
        data = cls(config.data, backbone=config.backbone)
        data.config, data.seed, data._given, data._fixed = config, config.seed, manifest, True
        return data

    @cached_property
    def manifest(self) -> Manifest:
        """The samples, with their labels and twins."""
        return self._given or run_manifest(self.config.model_copy(update={"seed": self.seed}))

    @cached_property
    def readers(self) -> Readers:
        """The inputs. The first use checks every image, and fills the cache."""
        return open_readers(self.manifest, self.config.augment.stored_side(self.config.image_size))

    def configure(self, *layers: Settings) -> RunConfig:
        """Complete a module's settings with the data's. A method may ask more of the data, such as a decision-maker."""
        if not self._fixed:
            before, self.config = self.config, resolve(*self.layers, *layers)
            if any(getattr(before, name) != getattr(self.config, name) for name in ("data", "image_size", "augment")):
                vars(self).pop("manifest", None)
                vars(self).pop("readers", None)
            if self._given and before.data != self.config.data:
                raise UserError(f"The method {self.config.method} needs a preset or a CSV, and not torch Datasets.")
            if self._given:
                _require_unit_range(self._given, self.config)
        return self.config

    def serve(self, pairs: bool, seed: int, frozen: Sequence[Classifier] = ()) -> BatchSource:
        """Prepare the batches that a method needs: with twins or without, and as pixels or the features of `frozen`."""
        config, manifest, readers = self.config, self.manifest, self.readers
        if frozen:
            readers = feature_readers(manifest, config.image_size, frozen, config.augment.flip)
        maker = BatchMaker(manifest, readers, config.augment, config.image_size, pairs)
        if self.trainer:
            maker = replace(maker, rank=self.trainer.global_rank, world=self.trainer.world_size)
        size = max(1, min(config.batch_size, len(manifest.rows("train"))))
        order = build(config.sampler, loaders.Sampler, "sampler")
        threads = self._workers(readers) if is_thread_safe(readers.inputs) else 0
        self.batches = BatchSource(maker, EpochSampler(manifest, order, size, seed), threads)
        return self.batches

    def setup(self, stage: str) -> None:
        module = self.trainer.lightning_module if self.trainer else None
        if adapt := getattr(module, "adapt", None):  # A FairModule, which later says what batches it needs.
            adapt(self, stage)
        else:
            self.serve(pairs=True, seed=self.seed)

    def train_dataloader(self) -> DataLoader:
        """Batches of `cfvision.methods.Batch`."""
        if self.trainer:  # Workers read ahead before Lightning tells the sampler that it resumes.
            epochs: Any = self.trainer.fit_loop.epoch_progress.current
            self.batches.sampler.set_epoch(epochs.processed)
        return self._loader(self.batches.maker, self.batches.sampler, persistent=True)

    def val_dataloader(self) -> DataLoader | list:
        return self._evaluation_loader("val", ["cf"]) if len(self.manifest.rows("val")) else []

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test", self.manifest.twins)

    def predict_dataloader(self) -> list[list[str]]:
        """One batch that stands for the whole test split, since a rule may depend on all of it."""
        return [["test"]]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch):
            return batch.to(device)
        if isinstance(batch, list) and batch and isinstance(batch[0], ViewInputs):  # Their labels stay on the host.
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _evaluation_loader(self, split: str, roles: Collection[str]) -> DataLoader:
        maker, rows = self.batches.maker, self.manifest.rows(split)
        if not len(rows):
            raise UserError(f"The data has no {split} split.")
        batches = SplitBatches(self.manifest, maker.readers, rows, roles, self._device, maker.rank, maker.world)
        return self._loader(batches, SameOnAllDevices(len(batches)), persistent=split == "val")

    def _workers(self, readers: Readers) -> int:
        return pick_workers(self.config.machine, self._device, self.manifest.inputs.are_images and not readers.features)

    def _loader(self, batches: Any, sampler: Sampler, persistent: bool = False) -> DataLoader:
        workers = self._workers(self.batches.maker.readers)
        return DataLoader(
            batches,
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            pin_memory=self._device.type == "cuda",
            persistent_workers=persistent and workers > 0,
            generator=torch.Generator().manual_seed(self.batches.sampler.seed),  # The global one is left alone.
        )


def _require_unit_range(manifest: Manifest, config: RunConfig) -> None:
    """timm's backbones normalise for themselves, and a run has learned from images from 0 to 1."""
    assert isinstance(manifest.inputs, Items)
    timm, run = config.backbone["class_path"] in NORMALISING, config.teacher and config.teacher.given
    if (timm or run) and manifest.inputs.rescaled:
        reader = f"The backbone {config.backbone['name']}" if timm else "The teacher"
        raise UserError(f"{reader} takes images from 0 to 1. Leave Normalize out of your Datasets' transforms.")


def _dataset_settings(manifest: Manifest) -> Settings:
    """The defaults for Datasets: their own size, and no augmentation besides their transforms."""
    assert isinstance(manifest.inputs, Items)
    size = {"image_size": manifest.inputs.side} if manifest.inputs.are_images else {"backbone": "mlp"}
    return merge({"data": "custom", "augment": {"crop": 1.0, "flip": False}}, size)
