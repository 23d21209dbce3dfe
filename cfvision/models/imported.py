"""A model that was trained elsewhere, as the start of fine-tuning."""

import json
from copy import deepcopy
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from cfvision.config.presets import Settings
from cfvision.config.settings import validate
from cfvision.errors import UserError
from cfvision.models.backbones import Backbone, add_lora
from cfvision.models.heads import Head, Linear
from cfvision.models.outside.architectures import Architecture, features, forward_arguments, output_layer
from cfvision.models.outside.classes import match_classes
from cfvision.models.outside.exported import exported_digest
from cfvision.models.outside.options import Classes, Deviation, Mean, ModelOptions, Side, is_exported, short_name
from cfvision.models.outside.saved import SavedModel, find_saved
from cfvision.models.task import Task
from cfvision.utils.files import stable_hash
from cfvision.utils.terminal import log

OPTIONS = ("weights", "prefix", "classes", "multi_label", "size", "mean", "std", "bgr")
GENERAL_PURPOSE = 1000  # A model with this many outputs, as ImageNet gives it, was not trained for the user's task.


class Imported(Backbone):
    """A model of timm, transformers or torchvision. Its output layer starts the head, if its classes are the data's.

    Args:
        model: A hub id, a folder, or the name of an architecture.
        architecture: As JSON, all that builds the network without `model`. `resolve` fills it in.
        content: A hash of the weights, which stands for them in the run's identity. `resolve` fills it in.
        weights: A state dict or safetensors file.
        prefix: What stands before the network's own names in that file.
        classes: The class of each output.
        multi_label: Each output has a sigmoid of its own.
        size: The side that it was trained at.
        mean: Its normalisation, if not the one on record.
        std: Likewise.
        bgr: It takes blue first.
        keep_head: False starts with a new head, whatever the classes.
        lora_rank: If above 0, freeze the weights and train LoRA adapters of this rank.
        lora_alpha: The adapters' scale, times the rank.
        lora_layers: The ends of the names of the layers to adapt.

    Attributes:
        head_start: The weight and bias that the head starts from, if any.
        quiet: Say nothing of how it was loaded.
    """

    not_decisive = ("model", "weights", "prefix")
    quiet = False
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        model: str,
        architecture: str,
        content: str,
        weights: Path | None = None,
        prefix: str | None = None,
        classes: Classes | None = None,
        multi_label: bool = False,
        size: Side | None = None,
        mean: Mean | None = None,
        std: Deviation | None = None,
        bgr: bool | None = None,
        keep_head: bool = True,
        frozen: bool = False,
        lora_rank: NonNegativeInt = 0,
        lora_alpha: PositiveFloat = 16,
        lora_layers: tuple[str, ...] = ("mlp.fc1", "mlp.fc2"),
    ) -> None:
        super().__init__(frozen)
        self.model, self.described, self.content, self.keep_head = model, architecture, content, keep_head
        fed: dict[str, Any] = {"size": size, "mean": mean, "std": std, "bgr": bgr}
        self.options = ModelOptions(weights=weights, prefix=prefix, classes=classes, multi_label=multi_label, **fed)
        self.lora = {"r": lora_rank, "lora_alpha": lora_alpha, "target_modules": list(lora_layers)}
        self.head_start: tuple[Tensor, Tensor] | None = None

    def setup(self, task: Task, fetch_weights: bool) -> None:
        about = json.loads(self.described)
        architecture = Architecture(about["library"], about["name"], about["arguments"])
        self.library, self.bgr = architecture.library, about["bgr"]
        self.register_buffer("mean", torch.tensor(about["mean"]).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(about["std"]).view(1, 3, 1, 1))
        if fetch_weights:
            self._load(task)
        else:
            network = architecture.build(2)
            self._behead(network, output_layer(network, architecture.outline()[1]))
        other_size = architecture.arguments.get("img_size") not in (None, task.input_size)
        if other_size and hasattr(self.network, "set_input_size"):
            self.network.set_input_size(img_size=(task.input_size, task.input_size))
        if self.lora["r"]:
            add_lora(self.network, self.lora, short_name(self.model))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return features(self.library, self.network, self._normalised(inputs), self.arguments)

    def extra_repr(self) -> str:
        return self.described

    def start_head(self, head: Head) -> None:
        if self.head_start is None:
            return
        last = head.layers[-1] if isinstance(head, Linear) and not head.hidden else None
        if isinstance(last, nn.Linear) and last.weight.shape == self.head_start[0].shape:
            last.load_state_dict(dict(zip(("weight", "bias"), self.head_start, strict=True)))
        else:
            self._say(
                f"This run's head is no single linear layer, so it does not start from {short_name(self.model)}'s."
            )

    def _say(self, text: str) -> None:
        if not self.quiet:
            log.info(text)

    def _normalised(self, inputs: Tensor) -> Tensor:
        return ((inputs.flip(1) if self.bgr else inputs) - self.mean) / self.deviation

    def _behead(self, network: Any, layer: str | None) -> None:
        if layer:
            network.set_submodule(layer, nn.Identity())
        elif self.library == "torchvision" or (hasattr(network, "classifier") and self.library == "transformers"):
            raise UserError(f"{short_name(self.model)} does not end in one linear layer, so it has no features to use.")
        self.network, self.arguments = network, forward_arguments(network)

    def _load(self, task: Task) -> None:
        name, saved = short_name(self.model), find_saved(self.model, self.options)
        if (_architecture(saved), saved.digest) != (self.described, self.content):
            raise UserError(f"{self.model} is not the model that these settings describe. Name it again as --backbone.")
        network, layer, notes = saved.load()
        for note in notes:
            self._say(f"Note on {name}: {note}.")
        last = network.get_submodule(layer) if layer else None
        side = saved.preprocessing.size
        probe = self._normalised(torch.linspace(0, 1, 3 * side**2).view(1, 3, side, side))
        with torch.no_grad():
            whole = network(probe, **forward_arguments(network)) if last and saved.outputs else None
            self._behead(network, layer)
            if last and whole is not None:  # More than that layer may lie between the features and the logits.
                pooled = features(self.library, network, probe, self.arguments)[0]
                last = last if _same(last, pooled, getattr(whole, "logits", whole)) else None
        count, given = task.classes, self.options.classes
        comparable = count and (saved.outputs == count or (saved.outputs, count) == (1, 2))
        if self.keep_head and saved.outputs and (comparable or given is not None):
            try:
                classes = match_classes(saved.labels, saved.outputs, task.schema.classes, given, saved.multi_label)
                classes.require_settled()
            except UserError as error:
                raise UserError(f"{error} To train a new head, pass --backbone.keep_head false.") from None
            if last is not None and (rows := classes.rows(last)):
                self.head_start = rows
                self._say(f"The head starts from that of {name}: {classes.text}.")
                return
        if saved.outputs:
            self._say(f"The {saved.outputs:,} outputs of {name} give way to a new head.")


def imported_preset(model: str, given: Settings) -> Settings:
    """The settings that a model brings as a backbone: what rebuilds it, a rate that suits it, and its own size.

    Args:
        model: A hub id, an absolute path, or the name of an architecture.
        given: The user's `backbone.*` settings.
    """
    if is_exported(model):
        raise UserError(f"{model} cannot be trained further. It can teach another backbone, as --teacher.")
    options = validate(ModelOptions, {name: given[name] for name in OPTIONS if name in given}, "backbone")
    files = [*Path(model).glob("*"), *filter(None, [options.weights])]
    stamps = tuple((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file())
    return deepcopy(_preset(model, options.model_dump_json(), stamps))


@lru_cache(maxsize=16)
def _preset(model: str, options: str, stamps: tuple[object, ...]) -> Settings:
    """A table resolves many runs of one model, whose weights are hashed again only if their files' `stamps` change."""
    given = ModelOptions.model_validate_json(options)
    saved = find_saved(model, given)
    named = {"class_path": "cfvision.models.Imported", "model": model}
    preset: Settings = {
        "backbone": named | {"architecture": _architecture(saved), "content": saved.digest},
        "optimizer": {"backbone_scale": 0.3 if saved.batch_norm else 0.02},
    }
    knows_a_task = 0 < saved.outputs < GENERAL_PURPOSE
    if knows_a_task:
        preset["optimizer"]["lr"] = 1e-3
    if given.size or knows_a_task:
        preset |= {"image_size": saved.preprocessing.size, "augment": {"crop": round(saved.preprocessing.crop, 4)}}
    return preset


def teacher_content(name: str, options: ModelOptions) -> str:
    """A hash of all that a teacher's files hold."""
    if is_exported(name):
        return exported_digest(Path(name))
    found = imported_preset(name, options.model_dump())["backbone"]
    return stable_hash(found["architecture"], found["content"])


def _same(last: nn.Linear, pooled: Tensor, logits: Tensor) -> bool:
    return pooled.shape[1] == last.in_features and torch.allclose(last(pooled), logits, rtol=1e-3, atol=1e-4)


def _architecture(saved: SavedModel) -> str:
    inputs = {name: getattr(saved.preprocessing, name) for name in ("size", "mean", "std", "bgr")}
    return json.dumps(asdict(saved.architecture) | inputs, sort_keys=True)
