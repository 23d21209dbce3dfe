"""The parts of a run, built from its settings and checked against each other."""

from collections.abc import Collection
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from cfvision.config.settings import build
from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError
from cfvision.methods.parts import Constraint, Rule, Solver, Term
from cfvision.models.backbones import Backbone, Network
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Head
from cfvision.models.task import Outputs, Part, Task
from cfvision.training.config import RunConfig
from cfvision.utils.files import stable_seed


def describe_task(config: RunConfig, manifest: Manifest) -> Task:
    """The sizes that the parts are built for."""
    schema, train = manifest.schema, manifest.frame.iloc[manifest.rows("train")]
    counts = np.zeros((1 + len(schema.groups), schema.outputs), int)
    np.add.at(counts, (train["group"] + 1, train["target"] if schema.classes else pd.Series(0, train.index)), 1)
    images = manifest.inputs.are_images
    size = config.image_size if images else manifest.inputs.reader(0)(np.arange(1)).shape[1]
    batch_size, ungrouped = max(1, min(config.batch_size, len(train))), counts[0].tolist() if counts[0].any() else []
    return Task(schema, size, images, counts[1:].tolist(), batch_size, ungrouped=ungrouped)


def build_classifier(
    config: RunConfig, task: Task, fetch_weights: bool, network: nn.Module | None = None
) -> Classifier:
    """The untrained model, around a user's network if there is one. Its random weights follow the run's seed."""
    torch.default_generator.manual_seed(stable_seed("weights", config.seed))
    backbone = build(config.parts()["backbone"], Backbone, "backbone")
    if network is not None:
        backbone.holding(network)
    return Classifier(backbone, build(config.head, Head, "head"), task, fetch_weights, config.augment.centre_crop)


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

    rules: nn.ModuleDict

    def __init__(self, config: RunConfig, task: Task, fetch_weights: bool, network: nn.Module | None = None) -> None:
        super().__init__()
        from_teacher = bool(config.teacher and config.teacher.initialise)
        self.model = build_classifier(config, task, fetch_weights and not from_teacher, network)
        self.loss: Term = build(config.loss, Term, "loss")
        self.solver: Solver = build(config.solver, Solver, "solver")
        for part in self.loss, self.solver:
            part.setup(self.model.task)
        self.terms = build_parts(config, "terms", Term, self.model.task)
        self.constraints = build_parts(config, "constraints", Constraint, self.model.task)
        # No submodule: rules stay on the CPU and out of checkpoints, since they are fitted after training.
        vars(self)["rules"] = build_parts(config, "rules", Rule, self.model.task)
        training = [part for part in self.parts().values() if not isinstance(part, Rule)]
        self.pairs = config.aug or any(part.needs_pairs for part in training)
        self.needs_teacher = any(part.needs_teacher for part in training)
        self.keep = {name for part in training for name in part.keep}

    def parts(self) -> dict[str, Part]:
        """Every part, by the name of its setting."""
        named = {name: part for group in (self.terms, self.constraints, self.rules) for name, part in group.items()}
        return {"head": self.model.head, "loss": self.loss, "solver": self.solver} | named  # type: ignore[return-value]

    def achieved(self, outputs: Outputs, batch: Batch) -> dict[str, float]:
        """What the constraints report for a whole split."""
        reports = {name: cast(Part, part).report(outputs, batch) for name, part in self.constraints.items()}
        figures = {f"{name}.{key}": value for name, report in reports.items() for key, value in report.items()}
        return {name: value for name, value in figures.items() if value is not None}

    def check(self, config: RunConfig, manifest: Manifest, training: bool = True) -> None:
        """Refuse data that the parts cannot work on."""
        if len(self.parts()) < 3 + len(self.terms) + len(self.constraints) + len(self.rules):
            raise UserError("Each term, constraint and rule needs a name of its own, other than head, loss and solver.")
        for name, part in self.parts().items():
            if training and part.cannot_train:
                raise UserError(f"The {name} of this method cannot train: {part.cannot_train}.")
        require_features(self.model, {name for part in self.parts().values() for name in part.keep}, "network")
        twins = manifest.twins.get("cf")
        if training and self.pairs and not (twins and len(twins.find(manifest.rows("train"))[0])):
            remedy = "Make them with `cfvision edit`, and pass the folder as --pairs."
            raise UserError(
                f"The method {config.method} needs counterfactual pairs in the training split, and this "
                f"{manifest.name} has none. {remedy if self.model.task.images else 'Only images have pairs.'}"
            )
        one_sided = [name for name, part in self.parts().items() if part.needs_positive]
        classes = manifest.schema.classes
        if training and one_sided and len(classes) == 2 and not manifest.schema.positive_class:
            raise UserError(
                f"The method's {one_sided[0]} depends on which class is positive, and the names {classes[0]} and "
                f"{classes[1]} do not say. Name it with --data.positive."
            )
        if self.rules and not len(manifest.rows("val")):
            raise UserError(f"The method {config.method} fits its rules on validation data, and there is none.")
        reads_groups = any(part.needs_groups for part in self.parts().values())
        if reads_groups or (config.aug and self.loss.reads_groups):
            require_shown_groups(manifest)


def require_features(model: Classifier, keep: Collection[str], what: str) -> None:
    """Refuse to let the logits of a user's network stand in for its features."""
    logits_only = isinstance(model.backbone, Network) and model.task.width == model.task.schema.outputs
    if logits_only and {"features", "feature_map"} & set(keep):
        raise UserError(
            f"This method reads features, and your {what} gives logits. "
            "Give FairModule a network without its last layer, and as a teacher such a FairModule, fitted."
        )


def require_shown_groups(manifest: Manifest) -> None:
    """Refuse twins whose group is unknown though their original's is known: a part must see what an edit shows."""
    for twins in manifest.twins.values():
        if unknown := int(((twins.group < 0) & (manifest.label_arrays[1][twins.rows] >= 0)).sum()):
            raise UserError(
                f"This method reads each image's group, and {unknown:,} edits show an unknown one. "
                "Give the attribute's new value in the pairs' `value` (or `edited_group`) column."
            )
