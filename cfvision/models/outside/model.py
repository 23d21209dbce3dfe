"""Any model from outside, behind one interface."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cfvision.data.manifest import Schema
from cfvision.errors import UserError, first_line
from cfvision.models.outside.architectures import forward_arguments
from cfvision.models.outside.classes import ClassMap, GroupInput, match_classes, require_target
from cfvision.models.outside.exported import FURTHER, open_exported
from cfvision.models.outside.options import ModelOptions, is_exported, short_name
from cfvision.models.outside.preprocessing import Preprocessing, from_timm
from cfvision.models.outside.saved import find_saved, load_processor

CPU = torch.device("cpu")
# The share by which outputs may differ in the same batch, and in another, where low precision rounds differently.
REPEATED, REBATCHED = 1e-3, 0.05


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

    def __call__(self, images: Tensor, group: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The (n, outputs) outputs for RGB images from 0 to 1 and any of the `FURTHER` ones."""
        inputs = self.preprocessing.normalise(images.to(self.device)).contiguous()
        try:
            returned = self.call(inputs, group.to(self.device))
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # A user's code can raise anything.
            raise UserError(
                f"{self.name} failed on float32 images of {tuple(inputs.shape)}: {first_line(error)}. "
                "If it takes another size, pass --model.size."
            ) from error
        named = returned if isinstance(returned, Mapping) else {}
        further = {name: torch.as_tensor(named[name]).cpu() for name in FURTHER if name in named}
        return self._outputs(returned, len(images)), further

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

    def _outputs(self, returned: Any, count: int) -> Tensor:
        if isinstance(returned, Mapping):
            returned = returned.get("logits")
        elif isinstance(returned, Sequence) and returned and getattr(returned[0], "ndim", 0) == 2:
            returned = returned[0]
        outputs = getattr(returned, "logits", returned)
        if not isinstance(outputs, Tensor | np.ndarray):
            raise UserError(f"{self.name} must give logits as a tensor or an array, not {type(outputs).__name__}.")
        outputs = torch.as_tensor(outputs).clone()  # A runtime may write every answer into one buffer.
        scores = outputs.ndim == 2 or (outputs.ndim == 1 and outputs.is_floating_point())
        if not scores or len(outputs) != count:
            raise UserError(
                f"{self.name} gives {outputs.dtype} of {tuple(outputs.shape)} for {count} images. "
                f"It must give logits of ({count}, classes)."
            )
        return outputs.detach().reshape(count, -1).float()


def open_model(model: Any, options: ModelOptions, device: torch.device, side: int | None = None) -> OutsideModel:
    """Open a model by its name or path, or take a callable as it is.

    Args:
        model: The model.
        options: What the user says of it.
        device: Where a model that is opened here runs. A callable stays where it is.
        side: The size of a callable's images, unless the options give one.
    """
    if isinstance(model, str | Path) and not is_exported(str(model)):
        return _saved(str(model), options, device)
    if options.weights or options.prefix:
        raise UserError("--weights goes with the name or folder of an architecture, and this model has its own.")
    if isinstance(model, str | Path):
        return _exported(Path(model).expanduser(), options, device)
    if not callable(model):
        raise UserError(f"A model is a name, a path or a callable, and not {type(model).__name__}.")
    return _callable(model, options, side)


def _saved(name: str, options: ModelOptions, device: torch.device) -> OutsideModel:
    saved = find_saved(name, options)
    title = short_name(name) + (f" with {options.weights.name}" if options.weights else "")
    if not saved.outputs:
        raise UserError(
            f"The weights of {title} have no output layer ({', '.join(saved.head) or 'it is an encoder'}), "
            "so it predicts nothing. `cfvision train --backbone` trains one."
        )
    network, layer, notes = saved.load()
    arguments, last = forward_arguments(network), network.get_submodule(layer) if layer else None
    network.to(device)
    known = {"labels": saved.labels, "multi_label": saved.multi_label, "network": network, "last": last, "notes": notes}
    return OutsideModel(
        title, lambda images, _: network(images, **arguments), saved.preprocessing, options, device, **known
    )


def _exported(path: Path, options: ModelOptions, device: torch.device) -> OutsideModel:
    model, about = open_exported(path, device)
    if not (side := about.side or options.size):
        raise UserError(
            f"{path} takes images of any size. Give its own as --model.size, or `side` in {path.stem}.json."
        )
    preprocessing = Preprocessing(side).with_options(options)
    groups = None
    if about.groups and "group" in model.inputs:
        groups = GroupInput(about.groups, about.group_columns, about.unknown_group)
    return OutsideModel(
        path.name, model, preprocessing, options, labels=about.classes, groups=groups, target=about.target
    )


def _callable(function: Any, options: ModelOptions, side: int | None) -> OutsideModel:
    """A model of timm or transformers says how it is fed. Any other callable takes images from 0 to 1."""
    name = getattr(function, "__name__", type(function).__name__)
    model = OutsideModel(name, lambda images, _: function(images), Preprocessing(side or 224), options)
    if isinstance(function, nn.Module):
        weight = next((own for own in function.parameters() if own.is_floating_point()), torch.empty(0))
        model.network, model.device = function, weight.device
        arguments = {}
        if hasattr(function, "pretrained_cfg") and hasattr(function, "get_classifier"):
            config: Any = function.pretrained_cfg
            model.preprocessing = from_timm(config, "the model's own timm configuration")
            model.labels, last = config.get("label_names"), function.get_classifier()  # type: ignore[operator]
            model.last = last if isinstance(last, nn.Linear) else None
        elif "transformers" in sys.modules and isinstance(function, sys.modules["transformers"].PreTrainedModel):
            config, arguments = function.config, forward_arguments(function)
            model.preprocessing = load_processor(function.name_or_path, options)
            model.labels = [str(label) for _, label in sorted(config.id2label.items())]
            model.multi_label = config.problem_type == "multi_label_classification"
            layers = getattr(function, "classifier", nn.Identity()).modules()
            model.last = next((layer for layer in reversed(list(layers)) if isinstance(layer, nn.Linear)), None)
        model.call = lambda images, _: function(images.to(weight.dtype), **arguments)
    model.preprocessing = model.preprocessing.with_options(options)
    return model
