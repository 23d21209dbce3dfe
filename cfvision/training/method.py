"""The parts of a run, built from its settings and checked against each other."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from cfvision.config.settings import build
from cfvision.data.manifest import SPLITS, Manifest
from cfvision.data.sources import ImageSource
from cfvision.errors import UserError
from cfvision.methods.parts import Constraint, Rule, Solver, Term
from cfvision.models.backbones import Backbone
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Head
from cfvision.models.task import Part, Task
from cfvision.training.config import RunConfig
from cfvision.utils.files import stable_seed


def describe_task(config: RunConfig, manifest: Manifest) -> Task:
    """The sizes that the parts are built for."""
    for split in SPLITS:
        if (count := len(manifest.rows(split))) < (2 if split == "train" else 1):
            raise UserError(f"The {split} split of {manifest.name} has {count} samples, too few for a run.")
    schema, train = manifest.schema, manifest.frame.iloc[manifest.rows("train")]
    counts = np.zeros((len(schema.groups), schema.outputs), int)
    np.add.at(counts, (train["group"], train["target"] if schema.classes else pd.Series(0, train.index)), 1)
    images = isinstance(manifest.inputs, ImageSource)
    size = config.image_size if images else manifest.inputs.reader(0)(np.arange(1)).shape[1]
    return Task(schema, size, images, counts.tolist(), min(config.batch_size, len(train)))


def build_classifier(config: RunConfig, task: Task, fetch_weights: bool) -> Classifier:
    """The untrained model. Its random weights follow the run's seed."""
    torch.manual_seed(stable_seed("weights", config.seed))
    backbone = build({name: value for name, value in config.backbone.items() if name != "name"}, Backbone, "backbone")
    return Classifier(backbone, build(config.head, Head, "head"), task, fetch_weights)


def build_parts(config: RunConfig, name: str, kind: type, task: Task) -> nn.ModuleDict:
    """The `terms`, `constraints` or `rules`, set up."""
    parts = {key: build(part, kind, f"{name}.{key}") for key, part in getattr(config, name).items()}
    for part in parts.values():
        part.setup(task)
    return nn.ModuleDict(parts)


class Method(nn.Module):
    """A run's model and parts.

    Attributes:
        pairs: Whether batches hold twins.
        keep: The outputs besides the logits that training must provide.
    """

    def __init__(self, config: RunConfig, task: Task, teacher: Classifier | None) -> None:
        super().__init__()
        task = replace(task, teacher_widths=teacher.task.widths if teacher else {})
        self.model = build_classifier(config, task, fetch_weights=not (config.teacher and config.teacher.initialise))
        self.loss: Term = build(config.loss, Term, "loss")
        self.solver: Solver = build(config.solver, Solver, "solver")
        for part in self.loss, self.solver:
            part.setup(self.model.task)
        self.terms = build_parts(config, "terms", Term, self.model.task)
        self.constraints = build_parts(config, "constraints", Constraint, self.model.task)
        self.rules = build_parts(config, "rules", Rule, self.model.task)
        training = [part for part in self.parts().values() if not isinstance(part, Rule)]
        self.pairs = config.aug or any(part.needs_pairs for part in training)
        self.needs_teacher = any(part.needs_teacher for part in training)
        self.keep = {name for part in training for name in part.keep}

    def parts(self) -> dict[str, Part]:
        """Every part, by the name of its setting."""
        named = {name: part for group in (self.terms, self.constraints, self.rules) for name, part in group.items()}
        return {"head": self.model.head, "loss": self.loss, "solver": self.solver} | named  # type: ignore[return-value]

    def check(self, config: RunConfig, manifest: Manifest) -> None:
        """Refuse data that the parts cannot train on."""
        if len(self.parts()) < 3 + len(self.terms) + len(self.constraints) + len(self.rules):
            raise UserError("Each term, constraint and rule needs a name of its own, other than head, loss and solver.")
        twins = manifest.twins.get("cf")
        if self.pairs and not (twins and len(twins.find(manifest.rows("train"))[0])):
            remedy = "Make them with `cfvision edit`, and pass the folder as --pairs."
            raise UserError(
                f"The method {config.method} needs counterfactual pairs in the training split, and this "
                f"{manifest.name} has none. {remedy if self.model.task.images else 'Only images have pairs.'}"
            )
        reads_groups = any(part.needs_groups for part in self.parts().values())
        if reads_groups or (config.aug and self.loss.reads_groups):
            require_shown_groups(manifest)


def require_shown_groups(manifest: Manifest) -> None:
    """Refuse twins whose group is unknown, since a part must see the group that an edit shows."""
    for twins in manifest.twins.values():
        if unknown := int((twins.group < 0).sum()):
            raise UserError(
                f"This method reads each image's group, and {unknown:,} edits show an unknown one. "
                "Give the attribute's new value in the pairs' `value` (or `edited_group`) column."
            )
