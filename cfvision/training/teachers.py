"""Where a teacher comes from, and whether it suits its student."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from cfvision.config.settings import build
from cfvision.data.inputs.copies import require_held_out, sample_record
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError, some
from cfvision.methods.parts import Term
from cfvision.models.backbones import Backbone, Network
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Linear
from cfvision.models.imported import OPTIONS, Imported, imported_preset, teacher_content
from cfvision.models.outside.model import CPU, OutsideModel, open_model
from cfvision.models.outside.options import UNKNOWN_TRAINING, short_name
from cfvision.models.task import Task
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_manifest
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import IMPORTED, teacher_config
from cfvision.training.stored_data import learned_samples
from cfvision.training.trained import TrainedModel
from cfvision.utils.terminal import log

DECIDE_THE_DATA = ("data", "root", "pairs", "screened", "seed")


def load_teacher(
    config: RunConfig, task: Task, manifest: Manifest, network: nn.Module | None = None
) -> Classifier | None:
    """The teacher that a user has given, on the CPU, after checking that it suits its student and their data.

    Args:
        config: The student's settings, which may name a run or a model from outside.
        task: The student's task.
        manifest: The student's data.
        network: What a `FairModule` was given. It is copied, so that the user's own stays as it is.
    """
    if config.teacher is None:
        if network is not None:
            raise UserError(f"The method {config.method} uses no teacher. Add ckd or kd, or leave the teacher out.")
        return None
    if config.teacher.model:
        return _outside(config, task)
    if config.teacher.run:
        trained = TrainedModel.load(config.teacher.run, "cpu")
        _require_suitable(trained.model, manifest)
        _require_unseen(learned_samples(RunFolder(config.teacher.run), trained.config, manifest), manifest)
        return trained.model
    if network is None:
        raise UserError(
            f"The method {config.method} needs a teacher. Fit FairModule('erm') first and pass it as teacher=, "
            "or pass a run's folder or your own classifier."
        )
    if isinstance(fitted := getattr(network, "model", None), Classifier):
        _require_suitable(fitted, manifest)
        return deepcopy(fitted).cpu()
    teacher = Classifier(Network().holding(deepcopy(network).cpu()), Linear(), task, fetch_weights=False)
    if teacher.task.width != task.schema.outputs:
        raise UserError(f"The teacher gives {teacher.task.width} outputs, for {task.schema.outputs} classes.")
    return teacher


def planned_teacher(config: RunConfig, manifest: Manifest) -> Classifier:
    """A teacher that is yet to be trained, with random weights, after the same checks."""
    settings, data = teacher_config(config), teacher_data(config, manifest)
    teacher = build_classifier(settings, describe_task(settings, data), fetch_weights=False)
    _require_suitable(teacher, manifest)
    if data is not manifest:
        _require_unseen(sample_record(data), manifest)
    return teacher


def teacher_data(config: RunConfig, manifest: Manifest) -> Manifest:
    """What a student's teacher is trained on: the student's `manifest`, unless `teacher.settings` say otherwise."""
    settings = teacher_config(config)
    same = all(getattr(settings, name) == getattr(config, name) for name in DECIDE_THE_DATA)
    return manifest if same else run_manifest(settings)


def _outside(config: RunConfig, task: Task) -> Classifier:
    """A model with its outputs in the order of the task's classes. It has features if it ends in a linear layer.

    It sees what its student sees, resized to its own side and normalised in its own way.
    """
    options = config.teacher
    assert options and options.model
    name = options.model
    if teacher_content(name, options) != options.content:
        raise UserError(f"{name} is not the teacher that these settings describe. Name it again as --teacher.")
    if not task.classes or not task.images:
        raise UserError(f"{name} classifies images, so it cannot teach a run on a table or on a number.")
    model = open_model(name, options, CPU)
    if model.groups:
        raise UserError(f"{name} reads groups, so it can teach only as a run. Pass its run's folder as --teacher.")
    task = replace(task, input_size=model.preprocessing.size)
    if options.weights and options.size is None and task.input_size != config.image_size:
        raise UserError(
            f"Say at what size the teacher in {options.weights} was trained: it may be this run's "
            f"{config.image_size} px, or the usual {task.input_size}. Pass --model.size N, or --teacher.size N."
        )
    logits = _Logits(name, model, task)
    log.info(f"The teacher is {model.name}: {'; '.join([logits.classes.text, *model.notes])}.")
    linear = isinstance(model.last, nn.Linear) and logits.classes.rows(model.last)
    if linear and not options.probabilities and not options.prompts:
        settings = options.model_dump(include=set(OPTIONS))
        backbone: Imported = build(imported_preset(name, settings)["backbone"] | settings, Backbone, "teacher")
        backbone.quiet = True
        teacher = Classifier(backbone, Linear(), task, fetch_weights=True)
        if backbone.head_start:
            return teacher
    terms = [build(part, Term, "terms") for part in (config.loss, *config.terms.values())]
    read = sorted({output for term in terms if term.needs_teacher for output in term.keep} - {"logits"})
    if read or options.initialise:
        remedy = " Pass --terms.ckd.match logits." if "ckd" in config.terms and read else ""
        raise UserError(f"{name} gives logits alone, and this run needs its {some(read) or 'weights'}.{remedy}")
    return Classifier(Network().holding(logits), Linear(), task, fetch_weights=False)


class _Logits(nn.Module):
    """A model that gives nothing but the logits of the task's classes. It is opened again where its inputs are."""

    def __init__(self, name: str, model: OutsideModel, task: Task) -> None:
        super().__init__()
        images = torch.linspace(0, 1, 8).view(8, 1, 1, 1).expand(-1, 3, task.input_size, task.input_size)
        with torch.no_grad():
            outputs = model(images, torch.zeros(len(images)))[0]
        self.name, self.options, self.opened = name, model.options, {CPU: model}
        self.classes = model.class_map(outputs.shape[1], task.schema)
        self.classes.require_settled()
        self.probabilities = model.gives_probabilities(self.classes, self.classes.could_be_probabilities(outputs))
        self.anchor = nn.Parameter(torch.empty(0))  # A classifier is where its parameters are.

    def __getstate__(self) -> dict[str, Any]:
        """An open file cannot go to another process."""
        return vars(self) | {"opened": {}}

    def forward(self, images: Tensor) -> Tensor:
        if (device := images.device) not in self.opened:
            self.opened = {device: open_model(self.name, self.options, device)}
        outputs = self.opened[device](images, torch.zeros(len(images)))[0]
        return self.classes.logits(outputs[:, self.classes.used], self.probabilities).to(device)


def outside_notes(config: RunConfig) -> list[str]:
    """A caution on each model from outside that a run starts from or learns from, also through its teacher."""
    notes, teacher = [], config.teacher
    if config.backbone["class_path"] == IMPORTED:
        notes.append(UNKNOWN_TRAINING.format(f"the starting model ({config.backbone['name']})"))
    if teacher and teacher.model:
        notes.append(UNKNOWN_TRAINING.format(f"the teacher ({short_name(teacher.model)})"))
    elif teacher:
        notes += RunFolder(teacher.run).record.outside_notes if teacher.run else outside_notes(teacher_config(config))
    return list(dict.fromkeys(notes))


def start_from(teacher: Classifier, student: Classifier) -> None:
    """Give the student the teacher's backbone and, if they are alike, its head."""
    try:
        student.backbone.load_state_dict(teacher.backbone.state_dict())
    except RuntimeError:
        raise UserError("teacher.initialise needs a teacher with the student's backbone and image size.") from None
    if repr(teacher.head) == repr(student.head):
        student.head.load_state_dict(teacher.head.state_dict())


def _require_suitable(teacher: Classifier, manifest: Manifest) -> None:
    ours, theirs = manifest.schema, teacher.task.schema
    if (ours.target, ours.classes) != (theirs.target, theirs.classes):
        raise UserError(
            f"The teacher predicts {theirs.target} ({some(theirs.classes)}), "
            f"and this run {ours.target} ({some(ours.classes)})."
        )
    if ours.inputs != theirs.inputs:
        raise UserError(
            "The teacher's table has other inputs or training rows. Train it with this run's data settings."
        )
    if teacher.head.needs_groups and ours.groups != theirs.groups:
        raise UserError(f"The teacher reads the groups {some(theirs.groups)}, and this run has {some(ours.groups)}.")


def _require_unseen(learned: pd.DataFrame, manifest: Manifest) -> None:
    require_held_out("The teacher", learned, sample_record(manifest), ("test", "val"))
