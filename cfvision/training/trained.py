"""A finished model with its rules: saving, loading and applying it."""

import pickle
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cfvision.data.batches.batch import Batch, Readers
from cfvision.data.inputs.cache import Uncached
from cfvision.data.inputs.sources import Encoded, Photographs, Reader, Source
from cfvision.data.manifest import Manifest, Schema
from cfvision.data.new_inputs import Images, NewRows, separate_images
from cfvision.errors import UserError, choose, some
from cfvision.methods.parts import Rule
from cfvision.models.classifier import Classifier
from cfvision.models.task import Task
from cfvision.training.config import MachineConfig, RunConfig
from cfvision.training.evaluation.inference import View, infer, infer_split, with_twins
from cfvision.training.evaluation.predictions import output_columns, predictions_frame
from cfvision.training.folder import FORMAT, RunFolder
from cfvision.training.inputs import open_readers
from cfvision.training.machine import pick_device
from cfvision.training.method import build_classifier, build_parts, require_shown_groups
from cfvision.utils.files import atomic, check_format
from cfvision.utils.terminal import log, progress

Inputs: TypeAlias = "Images | pd.DataFrame | NewRows | Source"


def load_weights(path: Path) -> dict[str, Any]:
    """Read a checkpoint, running no code from it."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, pickle.UnpicklingError):
        raise UserError(
            f"{path} is damaged, or holds more than weights. Restore it, or train with a new --out."
        ) from None
    check_format(content.get("format"), FORMAT, path)
    return dict(content)


def _save_weights(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as file:
        torch.save({"format": FORMAT} | content, file)


@dataclass
class TrainedModel:
    """What a run has learned."""

    config: RunConfig
    model: Classifier
    rules: nn.ModuleDict

    @classmethod
    def load(cls, path: Path | str, device: str | torch.device | None = None) -> "TrainedModel":
        """Open a finished run. It needs neither the run's data nor a network.

        By default the model goes to the best device, unless the run has `machine.accelerator: cpu`. Rules stay on the
        CPU, since some devices lack their float64.
        """
        folder = RunFolder(Path(path)).require_finished()
        config = RunConfig.stored(folder.settings())
        with torch.random.fork_rng(devices=[]):
            model = build_classifier(config, Task.stored(folder.record.task), fetch_weights=False)
            rules = build_parts(config, "rules", Rule, model.task)
        weights = load_weights(folder.weights)
        if weights.get("backbone"):
            weights["model"] |= load_weights(folder.weights.with_name(weights["backbone"]))["model"]
        model.load_state_dict(weights["model"])
        rules.load_state_dict(weights["rules"])
        machine = MachineConfig(accelerator="cpu" if config.machine.accelerator == "cpu" else "auto")
        return cls(config, model.to(device or pick_device(machine)).eval(), rules.eval())

    def save(self, path: Path) -> None:
        """Store the weights and the rules' state. A frozen backbone goes in a file that neighbouring runs share."""
        model = {name: tensor.cpu() for name, tensor in self.model.state_dict().items()}
        content: dict[str, Any] = {"model": model, "rules": self.rules.state_dict()}
        if self.model.backbone.frozen:
            shared = path.with_name(f"backbone-{self.model.backbone.digest()[:16]}.pt")
            backbone = {name: model.pop(name) for name in list(model) if name.startswith("backbone.")}
            with suppress(OSError, StopIteration):
                shared.hardlink_to(next(path.absolute().parents[2].glob(f"*/{shared.parent.name}/{shared.name}")))
            if not shared.exists():
                _save_weights(shared, {"model": backbone})
            content["backbone"] = shared.name
        _save_weights(path, content)

    @property
    def schema(self) -> Schema:
        """The classes and groups."""
        return self.model.task.schema

    @property
    def needs_groups(self) -> bool:
        """Whether a prediction needs the sample's group."""
        return any(part.needs_groups for part in (self.model.head, *self.rules.values()))

    @property
    def side(self) -> int:
        """The side at which images are read."""
        return self.config.augment.stored_side(self.config.image_size)

    def predict(self, inputs: Inputs, groups: ArrayLike | None = None) -> pd.DataFrame:
        """A row for each input, with the predicted class as `prediction`, and each class's `probability_<class>`.

        Of two classes, the second's probability is also `score`. A deferring model adds `deferred`.

        Args:
            inputs: One image or many, as files, PIL images, arrays or tensors, in any mixture. An array holds RGB
                or grey levels, channels first or last, as uint8 or as floats from 0 to 1. For a run on a table, its
                rows, as a data frame or a CSV's path.
            groups: If the model needs them, the name of each input's group, with None for an unknown one; or one name
                for all. Rows bring their own.
        """
        if isinstance(inputs, Source):
            source = inputs
        elif self.model.task.images:
            source = Photographs(separate_images(inputs), self.config.data.get("white"))
        else:
            rows = self._rows(inputs)
            groups = rows.groups() if self.needs_groups and groups is None else groups
            source = rows.features()
        if source.are_images != self.model.task.images:
            raise UserError(f"This run was trained on {'images' if self.model.task.images else 'a table'}.")
        group = self._group_codes(groups, len(source))
        if isinstance(source, Encoded | Photographs):  # New photographs are read once, and stay out of the cache.
            read: Reader = Uncached(source.pixels, self.side)
        else:
            read = source.reader(self.side)
        outputs = infer(self.model, read, np.arange(len(source)), group, self.keep)
        with torch.no_grad():
            for rule in self.rules.values():
                outputs = rule(outputs, group, {})
        return output_columns(outputs, self.schema)

    def _rows(self, inputs: Inputs) -> NewRows:
        if isinstance(inputs, NewRows):
            return inputs
        if not isinstance(inputs, Path | str | pd.DataFrame):
            raise UserError("This run was trained on a table. Give it a data frame, or the path of a CSV.")
        return NewRows.read(Path(inputs) if isinstance(inputs, str) else inputs, self.config.data, self.schema)

    def _group_codes(self, groups: ArrayLike | None, count: int) -> Tensor:
        known = self.schema.groups
        if groups is None:
            if self.needs_groups:
                raise UserError(
                    f"The method {self.config.method} needs each input's group: one of {some(known, 20)}. "
                    "Pass --group NAME, or a CSV with the column `group`; in Python, `groups`."
                )
            return torch.full((count,), -1)
        given = np.asarray(groups, object)
        names = ["" if pd.isna(name) else str(name) for name in (given.flat if given.ndim else [given.item()] * count)]
        if len(names) != count:
            raise UserError(
                f"There are {count:,} inputs and {len(names):,} groups. Give one each, or one name for all."
            )
        codes = {"": -1}
        for name in set(names) - {""}:
            spelled = self.schema.find_group([name]) if len(self.schema.group_columns) == 1 else -1
            codes[name] = spelled if spelled >= 0 else known.index(choose(name, known, "group"))
        if self.needs_groups and (unknown := names.count("")):
            log.warning(f"{unknown:,} of {count:,} inputs have no group, so no group's correction applies to them.")
        return torch.tensor([codes[name] for name in names])

    def measure(self, manifest: Manifest, split: str, readers: Readers | None = None) -> pd.DataFrame:
        """The predictions file of a split: its samples and all their twins, after the rules.

        Args:
            manifest: Data with the model's classes and, if it reads them, its groups.
            split: The split's name.
            readers: The manifest's inputs, if they are open already.
        """
        if readers is None:
            manifest = manifest.take(manifest.rows(split))
            readers = open_readers(manifest, self.side)
        if self.needs_groups:
            require_shown_groups(manifest)
        return predictions_frame(manifest, *self.evaluate(manifest, readers, split, manifest.twins), self.rules)

    def evaluate(
        self, manifest: Manifest, readers: Readers, split: str, roles: Collection[str], fit_rules: bool = False
    ) -> tuple[Batch, list[View]]:
        """A split's labels and its views after the rules, which are first fitted on it if `fit_rules` is set."""
        for rule in self.rules.values():
            if fit_rules and isinstance(rule, Rule) and rule.fitted_on == "train":
                batch, views = infer_split(self.model, manifest, readers, "train", [], rule.keep)
                rule.fit(with_twins(views), batch)
        with progress() as bar:
            advance = partial(bar.advance, bar.add_task(f"Predicting ({split})", total=len(manifest.rows(split))))
            batch, views = infer_split(
                self.model, manifest, readers, split, roles, self.keep, group_only=self.needs_groups, advance=advance
            )
        return batch, self.apply_rules(batch, views, fit_rules)

    def apply_rules(self, batch: Batch, views: list[View], fit: bool = False) -> list[View]:
        """A whole split's views after the rules."""
        for rule in self.rules.eval().values():
            assert isinstance(rule, Rule)
            if fit and rule.fitted_on == "val":
                rule.fit(with_twins(views), batch)
            with torch.no_grad():
                views = [replace(view, outputs=rule(view.outputs, view.group, view.extras(batch))) for view in views]
        return views

    @property
    def keep(self) -> set[str]:
        """The outputs besides the logits that the rules read."""
        return {name for rule in self.rules.values() if isinstance(rule, Rule) for name in rule.keep}


def load_run(path: Path | str, device: str | torch.device | None = None) -> TrainedModel:
    """Open a finished run, to predict with it.

    Examples:
        >>> from PIL import Image
        >>> from cfvision import train
        >>> run = train(data="portraits", epochs=1, out="runs/erm", **{"data.samples": 200})
        >>> predictions = load_run("runs/erm").predict([Image.new("RGB", (64, 64))])
        >>> sorted(predictions.columns)
        ['prediction', 'probability_0', 'probability_1', 'score']
    """
    return TrainedModel.load(path, device)
