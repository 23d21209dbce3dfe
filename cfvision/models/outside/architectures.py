"""The classifiers of timm, transformers and torchvision, built from plain data and without a network."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cfvision.errors import UserError, first_line, some
from cfvision.models.backbones import timm_features
from cfvision.models.outside.state_dicts import State
from cfvision.utils.terminal import without_bars

Library = Literal["timm", "transformers", "torchvision"]
MARKED_WIDTH = 1009  # No hidden layer has a prime width, so this one marks the output layer.
SIGLIP_TEXT = {"padding": "max_length", "max_length": 64, "truncation": True}
"""SigLIP pools the last token, so it must be padded as in its training, and as transformers' pipeline does."""


@dataclass(frozen=True)
class Architecture:
    """A network without its weights.

    Attributes:
        library: Who implements it.
        name: Its name there; for transformers, the `model_type`.
        arguments: Its constructor's arguments, or its configuration.
    """

    library: Library
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def build(self, outputs: int) -> Any:
        """The network with random weights. torch's generator is left as it was."""
        with torch.random.fork_rng(devices=[]):
            if self.library == "timm":
                import timm

                return timm.create_model(self.name, pretrained=False, num_classes=outputs, **self.arguments)
            if self.library == "torchvision":
                from torchvision.models import get_model

                return get_model(self.name, weights=None, num_classes=outputs, **self.arguments)
            kind, config = self._transformers(outputs)
            return kind(config)

    def outline(self) -> tuple[list[str], list[str], bool]:
        """The names of its tensors, those of the output layer among them, and whether it has batch normalisation."""
        network = None
        try:
            with suppress(RuntimeError, NotImplementedError), torch.device("meta"):  # Some compute as they are built.
                network = self.build(MARKED_WIDTH)
            network = network or self.build(MARKED_WIDTH)
        except UserError:
            raise
        except Exception as error:  # Each architecture has errors of its own.
            raise UserError(f"{self.library} cannot build {self.name}: {first_line(error)}.") from None
        state = network.state_dict()
        head = [name for name, tensor in state.items() if tensor.shape[:1] == (MARKED_WIDTH,)]
        return list(state), head, any(name.endswith("running_mean") for name in state)

    def load(self, state: State, outputs: int, head: list[str]) -> tuple[Any, list[str]]:
        """The network with all of its weights, and the names of the tensors that it had no use for.

        Only weights without an output layer may hold those, such as a text encoder. That layer then stays random.
        """
        if self.library == "transformers":
            network, missing, unused, misshapen = _load_transformers(*self._transformers(outputs or 2), state)
        else:
            network = self.build(outputs or 2)
            wanted = network.state_dict()
            misshapen = [name for name in wanted if name in state and wanted[name].shape != state[name].shape]
            missing, unused = network.load_state_dict({k: v for k, v in state.items() if k not in misshapen}, False)
        excused = [*misshapen, *([] if outputs else head)]
        missing = [name for name in missing if name not in excused and not name.endswith("num_batches_tracked")]
        faults = {"lack": missing, "have another shape for": misshapen}
        if outputs or missing or self.library != "transformers":
            faults["have no place for"] = unused
        if found := [f"{fault} {some(sorted(names), 3)}" for fault, names in faults.items() if names]:
            raise UserError(
                f"The weights are not those of {self.library}'s {self.name}. They {'; '.join(found)}. "
                + self._advice(misshapen, unused)
            )
        return network.float().eval(), sorted(unused)

    @property
    def is_zero_shot(self) -> bool:
        """Whether it compares images with texts, as CLIP does."""
        if self.library != "transformers":
            return False
        from transformers import CONFIG_MAPPING, MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING

        return CONFIG_MAPPING[self.name] in MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING

    def load_zero_shot(self, state: State) -> Any:
        """The whole of such a network, with its text encoder."""
        from transformers import MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING

        config = self._transformers(2)[1]
        kind = MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING[type(config)]
        network, missing, _, misshapen = _load_transformers(kind, config, state)
        if missing or misshapen:
            raise UserError(f"--prompts needs a whole {kind.__name__}, and these lack {some(missing + misshapen, 3)}.")
        return network.eval()

    def _advice(self, misshapen: list[str], unused: list[str]) -> str:
        from torchvision.models import list_models

        if any("pos" in name for name in misshapen):
            return "If the model was trained at another size, pass --model.size."
        if unused and self.library == "timm" and (name := self.name.partition(".")[0]) in list_models():
            return f"If they come from torchvision, name the model torchvision:{name}."
        return "Name the architecture that they were saved from, or export the model as ONNX or .pt2."

    def _transformers(self, outputs: int) -> tuple[Any, Any]:
        from transformers import CONFIG_MAPPING, MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, MODEL_MAPPING

        if self.name not in CONFIG_MAPPING:
            raise UserError(f"transformers has no model of the type {self.name}, and cfvision runs no downloaded code.")
        with _quiet_transformers():
            config = CONFIG_MAPPING[self.name].from_dict(_without_kernels(self.arguments))
        config.num_labels = outputs
        kinds = MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(type(config), None) or MODEL_MAPPING.get(type(config), None)
        kind = kinds[0] if isinstance(kinds, tuple | list) else kinds
        if kind is None or kind.main_input_name != "pixel_values" or hasattr(config, "mask_ratio"):
            raise UserError(f"transformers has no image classifier or encoder of the type {self.name}.")
        return kind, config


class ZeroShot(nn.Module):
    """The model's `logits_per_image`. The prompts are embedded once, as the rows of a linear layer.

    Args:
        network: A zero-shot image classifier of transformers.
        source: Its folder or hub id, which holds its tokenizer.
        prompts: The text of each output.
        side: The size of its images.
    """

    def __init__(self, network: Any, source: str, prompts: list[str], side: int) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        self.network, self.arguments = network, forward_arguments(network)
        padding = SIGLIP_TEXT if "siglip" in network.config.model_type else {"padding": True}
        probe = torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side)
        try:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            text = tokenizer(prompts, return_tensors="pt", **padding)
            with torch.no_grad():
                whole = network(pixel_values=probe, **text, **self.arguments)
        except Exception as error:  # Each tokenizer and each architecture has errors of its own.
            raise UserError(f"{source} cannot read these prompts: {first_line(error)}.") from None
        if len(text["input_ids"].unique(dim=0)) < len(prompts):
            raise UserError(
                f"The tokenizer of {source} makes the same of two prompts. Check them, and that it was saved beside "
                "the model."
            )
        self.last = nn.utils.skip_init(nn.Linear, *whole.text_embeds.T.shape)
        with torch.no_grad():
            self.last.weight.copy_(network.logit_scale.exp() * whole.text_embeds)
            self.last.bias.copy_(getattr(network, "logit_bias", torch.zeros(1)))
            if not torch.allclose(self(probe), whole.logits_per_image, rtol=1e-3, atol=1e-3):
                raise UserError(f"{source} does more than compare embeddings. Pass it to audit_model as a function.")

    def forward(self, images: Tensor) -> Tensor:
        embedded = self.network.get_image_features(pixel_values=images, **self.arguments)
        return self.last(nn.functional.normalize(getattr(embedded, "pooler_output", embedded), dim=1))


def _load_transformers(kind: Any, config: Any, state: State) -> tuple[Any, list[str], list[str], list[str]]:
    """The network, and the missing, unused and misshapen tensors. The library's loader knows their earlier names."""
    choices = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with torch.random.fork_rng(devices=[]), _quiet_transformers():
        copied = {name: tensor.clone() for name, tensor in state.items()}  # Those of a file may be mapped from it.
        network, report = kind.from_pretrained(None, config=config, state_dict=copied, **choices)
    misshapen = [entry[0] for entry in report["mismatched_keys"]]
    return network, list(report["missing_keys"]), list(report["unexpected_keys"]), misshapen


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the loader's bars, and its report of missing tensors, which `Architecture.load` judges itself."""
    import transformers

    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with without_bars(transformers):
            yield
    finally:
        transformers.logging.set_verbosity(level)


def _without_kernels(config: dict[str, Any]) -> dict[str, Any]:
    """Less the entries that choose how attention and experts are computed, which may name code on the hub."""
    kept = {key: value for key, value in config.items() if "_implementation" not in str(key)}
    return {key: _without_kernels(value) if isinstance(value, dict) else value for key, value in kept.items()}


def output_layer(network: nn.Module, head: list[str]) -> str | None:
    """The name of the one linear layer that these tensors belong to, if there is one."""
    layers = {name.rpartition(".")[0] for name in head}
    if len(layers) != 1:
        return None
    (name,) = layers
    return name if isinstance(network.get_submodule(name), nn.Linear) else None


def forward_arguments(network: nn.Module) -> dict[str, bool]:
    """What lets a vision transformer of transformers take another size than its own."""
    name = "interpolate_pos_encoding"
    return {name: True} if name in inspect.signature(network.forward).parameters else {}


def features(library: Library, network: Any, inputs: Tensor, arguments: dict[str, bool]) -> tuple[Tensor, Tensor]:
    """The pooled features and the feature map of a network whose output layer has been made an identity."""
    if library == "timm":
        return timm_features(network, inputs)
    if library == "torchvision":
        pooled = network(inputs)
        return pooled, pooled[:, :, None, None]
    outputs = network(inputs, output_hidden_states=True, return_dict=True, **arguments)
    pooled = outputs.get("logits", outputs.get("pooler_output"))
    if pooled is None:
        raise UserError(f"{type(network).__name__} gives no pooled features.")
    pooled, last = pooled.flatten(1), (outputs.get("hidden_states") or [None])[-1]
    if last is not None and last.ndim == 3:  # The patches come after any class and register tokens.
        side = math.isqrt(last.shape[1] - getattr(network.config, "num_register_tokens", 0))
        last = last[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    return pooled, pooled[:, :, None, None] if last is None else last
