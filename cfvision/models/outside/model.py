"""Any model from outside, behind one interface."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfvision.data.manifest import Schema
from cfvision.errors import UserError, choose, first_line, some
from cfvision.models.outside.architectures import ZeroShot, forward_arguments
from cfvision.models.outside.classes import ClassMap, GroupInput, match_classes, match_prompts, require_target
from cfvision.models.outside.declared import Declared
from cfvision.models.outside.exported import named_outputs, open_exported, optimum_files
from cfvision.models.outside.options import ModelOptions, is_exported, short_name
from cfvision.models.outside.preprocessing import Preprocessing, from_timm
from cfvision.models.outside.saved import find_saved, load_processor
from cfvision.utils.files import read_json

CPU = torch.device("cpu")
# The share by which outputs may differ in the same batch, and in another, where low precision rounds differently.
REPEATED, REBATCHED = 1e-3, 0.05
FURTHER = ("probabilities", "deferred")
NO_SCORES = re.compile(r"feat|embed|hidden|pool|attention|^deferr", re.IGNORECASE)


@dataclass
class OutsideModel:
    """A classifier with all that is known of its inputs and outputs.

    Attributes:
        call: From normalised images and their groups to whatever the model returns.
        labels: The outputs' names, if it has any.
        groups: What it takes as `group`, if it reads groups.
        target: The column that it predicts, if it says.
        network: The module to put in evaluation mode, if it is one.
        last: Its linear output layer, whose input is the features, if that is known.
        notes: What a reader must know of how it was loaded.
        output: Which of several outputs was scored, once it has run.
    """

    name: str
    call: Callable[[Tensor, Tensor], Any]
    preprocessing: Preprocessing
    options: ModelOptions
    device: torch.device = CPU
    labels: list[str] | None = None
    multi_label: bool = False
    groups: GroupInput | None = None
    target: str | None = None
    network: nn.Module = field(default_factory=nn.Identity)
    last: nn.Module | None = None
    notes: list[str] = field(default_factory=list)
    output: str | None = None

    def __call__(self, images: Tensor, group: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The (n, outputs) outputs for RGB images from 0 to 1 and any of the `FURTHER` ones."""
        inputs = self.preprocessing.normalise(images.to(self.device))
        try:
            returned = self.call(inputs, group.to(self.device))
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # A user's code can raise anything.
            raise UserError(
                f"{self.name} failed on {inputs.dtype} of {tuple(inputs.shape)}: {first_line(error)}. "
                + ("Check the transform." if self.preprocessing.complete else "For another size, pass --model.size.")
            ) from error
        named = named_outputs(returned)
        chosen, scores = self._scores(named, len(images))
        beside = FURTHER if chosen == "logits" else FURTHER[1:]  # Probabilities may be those of another head.
        return scores, {name: torch.as_tensor(named[name]).cpu() for name in beside if name in named}

    def require_steady(self, images: Tensor, group: Tensor) -> None:
        """Refuse a model whose outputs depend on chance or on batch mates, which would count as flips."""
        outputs, alone, again = (self(images[:count], group[:count])[0] for count in (len(images), 2, 2))
        scale = 1 + float(outputs.nan_to_num(0, 0, 0).abs().max())
        if (alone - again).abs().max() > REPEATED * scale or (alone - outputs[:2]).abs().max() > REBATCHED * scale:
            raise UserError(
                f"{self.name} gives one image different outputs from call to call, as a network in training mode "
                "does. Load it again, since batch normalisation learns in that mode, and call its eval()."
            )

    def class_map(self, width: int, schema: Schema) -> ClassMap:
        """Match the outputs to the data's classes."""
        given = self.options.classes
        if self.options.prompts and self.labels:
            return match_prompts(self.labels, schema.classes)
        if given is None:
            require_target(self.name, self.target, schema.target)
        return match_classes(self.labels, width, schema.classes, given, self.multi_label or self.options.multi_label)

    def gives_probabilities(self, classes: ClassMap, could_be: bool) -> bool:
        """Whether the outputs are probabilities, given whether all that were seen could be."""
        stated = self.options.probabilities
        if stated and not could_be:
            raise UserError(f"The outputs of {self.name} are no probabilities. Leave out --model.probabilities.")
        if stated is not None or not could_be or self.last is not None:
            return bool(stated)
        if len(classes.used) == 1:
            raise UserError(
                f"Every output of {self.name} lies between 0 and 1. Pass --model.probabilities true if it is a "
                "probability, or false if it is a logit."
            )
        self.notes.append("the model's outputs always add up to 1, so they are read as probabilities")
        return True

    def _scores(self, named: dict[str, Any], count: int) -> tuple[str, Tensor]:
        """The name of the output that holds the scores, and those. Where several may, the user must say."""
        if self.options.output is not None:
            names = [choose(self.options.output, named, "--model.output")]
        else:
            names = ["logits"] if "logits" in named else list(named)
        usable = {name: scores for name in names if (scores := _as_scores(named[name], count)) is not None}
        if len(names) > 1:
            usable = {name: scores for name, scores in usable.items() if not NO_SCORES.search(name)}
            usable = {name: scores for name, scores in usable.items() if scores.is_floating_point()}
        if len(usable) != 1:
            found = some((f"{name}: {_described(value)}" for name, value in named.items()), 10)
            remedy = "Name the one to score with --model.output" if len(names) > 1 else "Logits must be (n, classes)"
            raise UserError(f"For {count} images, {self.name} gives the outputs {found or 'none'}. {remedy}.")
        ((name, scores),) = usable.items()
        self.output = name if len(named) > 1 else None
        return name, scores.float()


def _as_scores(value: Any, count: int) -> Tensor | None:
    """(count, outputs) numbers, if the value is that but for axes of length 1. A vector of integers is labels."""
    if not isinstance(value, Tensor | np.ndarray) or value.shape[:1] != (count,):
        return None
    scores = torch.as_tensor(value).detach().clone()  # A runtime may write every answer into one buffer.
    width = scores[0].numel()
    if width != max(scores.shape[1:], default=1) or (width == 1 and not scores.is_floating_point()):
        return None
    return scores.reshape(count, width)


def _described(value: Any) -> str:
    return f"{value.dtype} of {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__


def open_model(
    model: Any, options: ModelOptions, device: torch.device, side: int = 224, fed: Preprocessing | None = None
) -> OutsideModel:
    """Open a model by its name or path, or take a callable as it is.

    Args:
        model: The model.
        options: What the user says of it.
        device: Where a model that is opened here runs. A callable stays where it is.
        side: The size of a callable's images, unless the options give one.
        fed: A user's transform, in place of any other preprocessing.
    """
    if isinstance(model, str | Path) and not is_exported(str(model)):
        return _saved(str(model), options, device, fed)
    if options.weights or options.prefix or options.prompts:
        raise UserError("--weights and --prompts go with the name or folder of a model, and not with this one.")
    if isinstance(model, str | Path):
        return _exported(Path(model).expanduser(), options, device, fed)
    if not callable(model):
        raise UserError(f"A model is a name, a path or a callable, and not {type(model).__name__}.")
    return _callable(model, options, side, fed)


def _saved(name: str, options: ModelOptions, device: torch.device, fed: Preprocessing | None) -> OutsideModel:
    saved = find_saved(name, options.model_copy(update={"size": fed.size, "mean": 0, "std": 1}) if fed else options)
    title = short_name(name) + (f" with {options.weights.name}" if options.weights else "")
    preprocessing, zero_shot = fed or saved.preprocessing, saved.architecture.is_zero_shot
    if prompts := options.prompt_texts():
        if not zero_shot or options.classes is not None:
            raise UserError("--prompts is for a model such as CLIP or SigLIP, in place of --classes.")
        whole = saved.architecture.load_zero_shot(saved.state)
        network = ZeroShot(whole, saved.repository, list(prompts.values()), preprocessing.size)
        labels: list[str] | None = list(prompts)
        last, notes = network.last, [f"the prompts are {some(map(repr, options.prompts or []), 20)}"]
    elif not saved.outputs:
        remedy = 'Give --prompts "CLASS=TEXT" for each class' if zero_shot else "`cfvision train --backbone` trains one"
        raise UserError(
            f"The weights of {title} have no output layer ({', '.join(saved.head) or 'it is an encoder'}), "
            f"so it predicts nothing. {remedy}."
        )
    else:
        network, layer, notes = saved.load()
        labels, last = saved.labels, network.get_submodule(layer) if layer else None
    arguments = forward_arguments(network.to(device))
    known = {"labels": labels, "multi_label": saved.multi_label, "network": network, "last": last, "notes": notes}
    return OutsideModel(title, lambda images, _: network(images, **arguments), preprocessing, options, device, **known)


def _exported(path: Path, options: ModelOptions, device: torch.device, fed: Preprocessing | None) -> OutsideModel:
    model, about = open_exported(path, device)
    beside = optimum_files(path) if "pixel_values" in model.inputs else []
    labelled = {"id2label": read_json(beside[0]).get("id2label")} if beside else {}
    declared = Declared.read(labelled | model.metadata, path.name)
    notes = []
    if fed is None and beside:
        fed = load_processor(str(path.parent), options).with_options(options)
    elif fed is None:
        recorded = declared.options(options)
        fed = model.preprocessing(path, options.model_copy(update={"size": options.size or recorded.size}))
        if fed.levels:  # Its type says that much.
            recorded.mean = recorded.std = None
        recorded.size = None
        fed = fed.with_options(recorded, f"{path.name}'s").with_options(options)
        if fed.origin == Preprocessing.origin and not about.side:
            notes.append(
                f"{path.name} does not record its preprocessing, so it was fed {fed.text}. If it was trained with "
                "another, pass --model.mean, --model.std, --model.crop or --model.transform"
            )
    groups = None
    if about.groups and "group" in model.inputs:
        groups = GroupInput(about.groups, about.group_columns, about.unknown_group)
    labels = about.classes or declared.labels(options)
    return OutsideModel(
        path.name, model, fed, options, model.device, labels, groups=groups, target=about.target, notes=notes
    )


def _callable(function: Any, options: ModelOptions, side: int, fed: Preprocessing | None) -> OutsideModel:
    """A model of timm or transformers says how it is fed. Any other callable takes images from 0 to 1."""
    name = getattr(function, "__name__", type(function).__name__)
    model = OutsideModel(name, lambda images, _: function(images), fed or Preprocessing(side), options)
    if isinstance(function, nn.Module):
        weight = next((tensor for tensor in function.parameters() if tensor.is_floating_point()), torch.empty(0))
        model.network, model.device = function, weight.device
        arguments = {}
        if hasattr(function, "pretrained_cfg") and hasattr(function, "get_classifier"):
            config: Any = function.pretrained_cfg
            model.preprocessing = fed or from_timm(config, "the model's own timm configuration")
            model.labels, last = config.get("label_names"), function.get_classifier()  # type: ignore[operator]
            model.last = last if isinstance(last, nn.Linear) else None
        elif "transformers" in sys.modules and isinstance(function, sys.modules["transformers"].PreTrainedModel):
            config, arguments = function.config, forward_arguments(function)
            model.preprocessing = fed or load_processor(function.name_or_path, options)
            model.labels = [str(label) for _, label in sorted(config.id2label.items())]
            model.multi_label = config.problem_type == "multi_label_classification"
            layers = getattr(function, "classifier", nn.Identity()).modules()
            model.last = next((layer for layer in reversed(list(layers)) if isinstance(layer, nn.Linear)), None)

        def call(images: Tensor, group: Tensor) -> Any:
            return function(images.to(weight.dtype) if images.is_floating_point() else images, **arguments)

        model.call = call
    model.preprocessing = model.preprocessing.with_options(options)
    return model
