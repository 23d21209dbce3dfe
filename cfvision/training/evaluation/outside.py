"""Audit a model that a user already has, on any data set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor, nn

from cfvision.audit.page import AuditFolder, Gallery, describe_data
from cfvision.audit.result import AuditResult, encode
from cfvision.config.settings import merge, validate
from cfvision.data.batches.batch import labels
from cfvision.data.inputs.sources import ImageSource
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.geometry import require_one_geometry
from cfvision.data.pairs.quality import pair_quality
from cfvision.errors import UserError, choose, some
from cfvision.methods.deferral.rules import Deferring
from cfvision.models.classifier import Classifier
from cfvision.models.imported import OPTIONS
from cfvision.models.outside.classes import GroupInput
from cfvision.models.outside.model import OutsideModel, open_model
from cfvision.models.outside.options import UNKNOWN_TRAINING, ModelOptions, is_run, short_name
from cfvision.models.outside.preprocessing import Preprocessing, from_transform
from cfvision.models.task import Outputs
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.outside_views import Evaluation, pair_pictures
from cfvision.training.evaluation.predictions import predictions_frame
from cfvision.training.evaluation.regroup import data_keywords, with_data_columns
from cfvision.training.evaluation.remeasure import run_predictions
from cfvision.training.folder import RunFolder, audit_frame, schema_keywords
from cfvision.training.inputs import pair_notes, run_manifest
from cfvision.training.machine import pick_device
from cfvision.training.resolve import data_source, resolve
from cfvision.utils.guard import guarded, remove_ours, require_replaceable
from cfvision.utils.terminal import log

DATA_SETTINGS = ("data", "root", "target", "group", "pairs", "seed", "machine")
INPUTS = "inputs.png"


def audit_model(
    model: Any,
    data: str | Path | Mapping[str, Any],
    *,
    split: str = "test",
    out: str | Path | None = None,
    photographs: bool = False,
    weight: str | None = None,
    identity: str | None = None,
    decimal: str | None = None,
    transform: Callable[[Image.Image], Any] | str | None = None,
    **settings: Any,
) -> AuditResult:
    """Measure a model's accuracy and fairness on a data set, as `cfvision audit --model` does.

    Args:
        model: A hub id or folder of timm or transformers, an architecture's name with `weights=`, an `.onnx` or
            `.pt2` file, a run's folder, or a callable. That takes float32 RGB images of (n, 3, size, size) from 0
            to 1, and gives logits of (n, classes). Outputs without names stand for the classes 0, 1 and so on.
        data: A data set's name, or a CSV of your own images.
        split: `test` or `val`.
        out: A folder for the page, the predictions, the JSON, and `inputs.png`: a few images as the model was fed them.
        photographs: Show the images of the pairs that flipped on the page.
        weight: The data's column that holds each sample's weight.
        identity: The column that names each sample's person, or `none`. By default, the data's own people count.
        decimal: `point` or `comma`, for weights that do not show their decimal mark.
        transform: From an RGB PIL image to a tensor or array. The model gets these, stacked, and nothing else is done.
        **settings: `root`, `target`, `group`, `pairs`, `seed` (of injected attributes), dotted ones such as
            `**{"data.subsample": 2000}`, and the model's options, such as `weights`, `classes` and `prompts`.

    Returns:
        The dictionary of `cfvision.audit`, with `model`: how the model was fed, and how its classes were matched.

    Examples:
        >>> def by_brightness(image):
        ...     return image.mean(dim=(2, 3))[:, :2] - 0.5
        >>> audit_model(by_brightness, data="portraits", **{"data.samples": 100})["pairs"]
        30
    """
    if photographs and out is None:
        raise UserError("Photographs go in the page, so give it a folder with --out.")
    folder = None if out is None else AuditFolder(Path(out)).require_writable()
    if folder:
        require_replaceable(folder.path / INPUTS)
    subject = Subject.of(model, data, settings | {"transform": transform})
    manifest = subject.split(split)
    schema, named = manifest.schema, {"weight": weight, "identity": identity, "decimal": decimal}
    keywords = data_keywords(named, schema, lambda: manifest.attributes)
    frame, about, notes = subject.predict(manifest)
    notes = [*notes, *manifest.notes, *pair_notes(manifest, subject.side)]
    result = audit_frame(frame, schema, notes, pair_quality(manifest) if split == "test" else {}, **keywords)
    result["model"] = about
    result |= describe_data(manifest.name, split, schema.target, schema.group_columns, schema.group_values)
    if folder:
        pictures = pair_pictures(manifest, subject.preprocessing) if photographs else None
        encoded = encode(frame, **schema_keywords(schema) | keywords)
        table = with_data_columns(frame, keywords)
        folder.write(result, encoded, table, about["name"], Gallery(pictures, manifest.terms_of_use))
        remove_ours(folder.path / INPUTS)
        if isinstance(subject.model, OutsideModel):
            with guarded(folder.path / INPUTS) as partial:
                Evaluation(subject.model, manifest).save_inputs(partial)
            log.info(f"Check what the model was fed in {folder.path / INPUTS}. It shows images of the data.")
    return result


def starting_predictions(config: RunConfig) -> pd.DataFrame:
    """The validation predictions of the model that a run starts from, fed as in its own audit."""
    options = ModelOptions(**{name: config.backbone[name] for name in OPTIONS})
    if config.teacher and config.teacher.model == config.backbone["model"]:
        options.prompts = config.teacher.prompts
    model, manifest = open_model(config.backbone["model"], options, pick_device(config.machine)), run_manifest(config)
    return Subject(model, options, config, manifest).predict(manifest.take(manifest.rows("val")))[0]


@dataclass
class Subject:
    """A model and the data that it is measured on."""

    model: OutsideModel | RunFolder
    options: ModelOptions
    config: RunConfig
    manifest: Manifest

    @classmethod
    def of(cls, model: Any, data: str | Path | Mapping[str, Any], settings: Mapping[str, Any]) -> "Subject":
        """Read the data's labels, and open the model."""
        given = {name.removeprefix("model."): value for name, value in settings.items() if value is not None}
        transform = given.pop("transform", None)
        by_class = {name: given.pop(name) for name in ("classes", "prompts") if name in given}  # Keys may hold dots.
        given = merge(given) | by_class
        if "image_size" in given:
            given["size"] = given.pop("image_size")
        for name in given:
            choose(name, [*DATA_SETTINGS, *ModelOptions.model_fields, "transform"], "option")
        options = validate(ModelOptions, {k: v for k, v in given.items() if k not in DATA_SETTINGS}, "model")
        run = RunFolder(Path(model).expanduser()) if isinstance(model, str | Path) and is_run(str(model)) else None
        seed = {"seed": run.require_finished().settings()["seed"]} if run else {}
        columns = {f"data.{name}": given.pop(name) for name in ("target", "group") if name in given}
        config = resolve(
            data_source(data), seed, {name: given[name] for name in DATA_SETTINGS if name in given}, columns
        )
        manifest = run_manifest(config)
        fitted = _fair_module(model, options)
        if transform is not None and (run or fitted):
            raise UserError("A model that cfvision trained knows how it is fed. Leave out the transform.")
        if run:
            return cls(run, options, config, manifest)
        if not isinstance(manifest.inputs, ImageSource) or not manifest.schema.classes:
            raise UserError(
                f"{manifest.name} is a table, and a model from outside must classify images. "
                "Save its predictions, and audit that file."
            )
        fed = None if transform is None else from_transform(transform, manifest.inputs.image(0), options)
        opened = fitted or open_model(model, options, pick_device(config.machine), config.image_size, fed)
        return cls(opened, options, config, manifest)

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How a model from outside is fed."""
        return self.model.preprocessing if isinstance(self.model, OutsideModel) else None

    @property
    def side(self) -> int:
        """The side of the model's input."""
        if isinstance(self.model, OutsideModel):
            return self.model.preprocessing.size
        return int(self.model.record.task["input_size"])

    def split(self, name: str) -> Manifest:
        """One split, with its twins."""
        if not len(rows := self.manifest.rows(choose(name, ("test", "val"), "split"))):
            raise UserError(f"{self.manifest.name} has no {name} split.")
        manifest = self.manifest.take(rows)
        given = [twins for twins in manifest.twins.values() if twins.origin != "exact"]
        if self.config.pairs and not any(len(twins.rows) for twins in given):
            raise UserError(
                f"--pairs holds no usable pair of the {name} split (after a review, only kept pairs count)."
            )
        return manifest

    def predict(self, manifest: Manifest) -> tuple[pd.DataFrame, dict[str, str], list[str]]:
        """The predictions for one split; the model's `name`, `inputs` and `classes` in words; and notes on it."""
        if isinstance(self.model, RunFolder):
            frame, classes, notes = run_predictions(self.model, manifest, self.options)
            name = short_name(str(self.model.path))
            return frame, {"name": name, "inputs": "as in its run", "classes": classes}, notes
        model = self.model
        require_one_geometry(manifest, model.preprocessing.size)
        evaluation = Evaluation(model, manifest)
        views = evaluation.views()
        rules = nn.ModuleDict({"deferral": _Deferred()} if "deferred" in views[0].outputs.columns else {})
        frame = predictions_frame(manifest, labels(manifest, np.arange(len(manifest))), views, rules)
        assert evaluation.classes
        about = {"name": model.name, "inputs": model.preprocessing.text, "classes": evaluation.classes.text}
        if model.output:
            about["classes"] += f", in its output {model.output}"
        if model.groups:
            about["inputs"] += f", and the group from {some(manifest.schema.group_columns)}"
        return frame, about, [UNKNOWN_TRAINING.format(model.name), *model.notes]


class _Deferred(Deferring):
    """Hands the cases that a model's output `deferred` marks to the data's decision-maker."""

    def score(self, outputs: Outputs, group: Tensor) -> Tensor:
        return outputs.columns["deferred"]


def _fair_module(module: Any, options: ModelOptions) -> OutsideModel | None:
    """A fitted `FairModule` knows its classes, groups and size."""
    if not isinstance(module, nn.Module) or not isinstance(model := getattr(module, "model", None), Classifier):
        return None
    fitted: Any = module
    if rules := fitted.method.rules:
        raise UserError(f"Only a Trainer fits the rules {some(rules)}. Audit the frame that Trainer.predict gives.")
    schema, size = model.task.schema, model.task.input_size
    side = fitted.config.augment.stored_side(size)
    kept = slice((side - size) // 2, (side + size) // 2) if model.crops else slice(None)
    return OutsideModel(
        type(module).__name__,
        lambda images, group: model(images[..., kept, kept], group),
        Preprocessing(side),
        options,
        model.device,
        labels=schema.classes,
        groups=GroupInput.of(schema) if model.head.needs_groups else None,
        target=schema.target,
        network=model,
    )
