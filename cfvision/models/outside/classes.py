"""Which of a model's outputs stands for which of the data's classes, and likewise for the groups that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cfvision.data.inputs.sources import Rows
from cfvision.data.manifest import Manifest, Schema
from cfvision.errors import UserError, fold, some
from cfvision.models.outside.options import Classes
from cfvision.utils.hardware import has_float64
from cfvision.utils.vocabulary import MISSING, Vocabulary, natural_order


@dataclass(frozen=True)
class ClassMap:
    """For each of the data's classes, the outputs that stand for it.

    With one output, which is the log-odds of its class, the other of the two classes has none.

    Attributes:
        as_text: Outputs without names may be in the order of `ImageFolder`: 0, 1, 10, 2. If that is another order,
            this is each output's class in it.
    """

    outputs: list[list[int]]
    text: str
    as_text: list[int] | None = None

    def require_settled(self, predicted: Rows | None = None, target: Rows | None = None) -> None:
        """Refuse an order that is in doubt, unless these predictions are right more often than the other order's."""
        if self.as_text is None:
            return
        if predicted is not None:
            otherwise = np.array(self.as_text)[self.used][predicted]
            if (predicted == target).sum() > (otherwise == target).sum():
                return
        raise UserError(
            "The model's outputs have no names, and may be in the order 0, 1, 2 or, as ImageFolder sorts them, in the "
            "order 0, 1, 10. Pass --classes number-order or --classes text-order."
        )

    @property
    def used(self) -> list[int]:
        """The outputs that count."""
        return [output for outputs in self.outputs for output in outputs]

    def logits(self, used: Tensor, probabilities: bool = False) -> Tensor:
        """(n, classes) logits from the columns `used`. The probabilities of one class's outputs add up."""
        used = used.double() if has_float64(used.device) else used.cpu().double()
        if probabilities:
            used = used.logit(eps=1e-15) if used.shape[1] == 1 else used.clamp(min=1e-300).log()
        parts = used.split([len(outputs) for outputs in self.outputs], dim=1)
        return torch.stack([part.logsumexp(1) if part.shape[1] else part.sum(1) for part in parts], dim=1).float()

    def could_be_probabilities(self, outputs: Tensor) -> bool:
        """Whether all of a batch's outputs lie from 0 to 1 and, unless only one counts, add up to 1."""
        summed = len(self.used) == 1 or bool(((outputs.sum(dim=1) - 1).abs() < 1e-2).all())
        return summed and bool(((outputs >= 0) & (outputs <= 1)).all())

    def rows(self, layer: nn.Linear) -> tuple[Tensor, Tensor] | None:
        """The weight and bias that give these logits from the last layer's input, if a linear layer can."""
        if any(len(outputs) > 1 for outputs in self.outputs):
            return None
        weight = layer.weight.detach()
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        weights, biases = (torch.stack([tensor[rows].sum(0) for rows in self.outputs]) for tensor in (weight, bias))
        return weights, biases


def require_target(name: str, predicted: str | None, target: str) -> None:
    """Refuse a model that says it predicts something else: the classes 0 and 1 of two columns are not the same."""
    if predicted and fold(predicted) != fold(target):
        raise UserError(
            f"{name} predicts {predicted}, and the target is {target}. Pass --target {predicted} or, if they are one "
            "thing, list the class of each output in --classes."
        )


def match_prompts(names: Sequence[str], classes: Sequence[str]) -> ClassMap:
    """Match a zero-shot model's outputs, which are called as their prompts say."""
    if sorted(map(Vocabulary(classes).find, names)) != list(range(len(classes))):
        raise UserError(f"--prompts names {some(names, 10)}, and must name each of the classes {some(classes, 10)}.")
    return match_classes(names, len(names), classes, None)


def match_classes(
    labels: Sequence[str] | None, width: int, classes: Sequence[str], given: Classes | None, multi_label: bool = False
) -> ClassMap:
    """Match by name, or as the user says. Outputs without names are called 0, 1 and so on.

    Args:
        labels: The model's names for its outputs, if it has any.
        width: The number of its outputs.
        classes: The data's classes.
        given: The class of each output in order, the name of an order, or the class of some outputs by name or number.
        multi_label: Each output is the log-odds of an attribute of its own.
    """
    if given is None and labels is not None and len(labels) != width and (width, len(labels)) != (1, 2):
        raise UserError(f"The model names {len(labels):,} classes, and gives {width:,} outputs. Pass --classes.")
    names = list(labels) if labels and len(labels) == width else [str(output) for output in range(width)]
    known = Vocabulary(classes)
    if given is None:
        chosen = dict(enumerate(map(known.find, names)))
        if multi_label or width == 1 or sorted(chosen.values()) != list(range(len(classes))):
            raise UserError(_unmatched(names, labels is not None, classes, multi_label))
    else:
        chosen = _read(given, names, known)
    outputs = [[output for output in chosen if chosen[output] == code] for code in range(len(classes))]
    single = len(chosen) == 1 and len(classes) == 2
    if multi_label and not single:
        raise UserError("Of a multi-label model, name one output and the one of two classes that it says yes to.")
    if not (single and (width == 1 or multi_label)) and not all(outputs):
        absent = some(name for name, found in zip(classes, outputs, strict=True) if not found)
        hint = " If each output has a sigmoid of its own, pass --model.multi-label true." if single else ""
        raise UserError(f"--classes gives no output to the class {absent}.{hint}")
    shown = {output: f"output {output}" + (f" ({names[output]})" if labels else "") for output in chosen}
    text = some((f"{shown[output]} is the class {classes[code]}" for output, code in chosen.items()), 10)
    if len(chosen) < width:
        text += f"; the other {width - len(chosen):,} outputs are ignored"
    how = "as given" if given is not None else "by name" if labels else "by number, as the outputs have no names"
    as_text = [known.find(name) for name in sorted(classes)]
    in_doubt = given is None and not labels and as_text != list(chosen.values())
    return ClassMap(outputs, f"{text} ({how})", as_text if in_doubt else None)


def _read(given: Classes, names: list[str], classes: Vocabulary) -> dict[int, int]:
    if given in ("number-order", "text-order"):
        given = sorted(classes.names, key=natural_order if given == "number-order" else str)
    if isinstance(given, str):
        words = [word.strip() for word in given.split(",")]
        mapped = any("=" in word and classes.find(word) == MISSING for word in words)
        entries = [(word.partition("=")[0], word.partition("=")[2]) for word in words] if mapped else None
    else:
        words, entries = list(given), list(given.items()) if isinstance(given, dict) else None
    if entries is None:
        if len(words) != len(names):
            raise UserError(
                f"--classes lists {len(words):,} classes, and the model has {len(names):,} outputs. "
                "List a class for each output, or write OUTPUT=CLASS for those that count."
            )
        pairs = list(enumerate(words))
    else:
        pairs = [(_output(key, names), name) for key, name in entries]
    if len(dict(pairs)) < len(pairs):
        raise UserError("--classes names an output twice.")
    if unknown := [repr(name) for _, name in pairs if classes.find(name) == MISSING]:
        raise UserError(f"--classes names {some(unknown)}, but the data's classes are {some(classes.names, 10)}.")
    return {output: classes.find(name) for output, name in pairs}


def _output(key: str, names: list[str]) -> int:
    for options in names, map(str, range(len(names))):
        if (output := Vocabulary(options).find(key)) != MISSING:
            return output
    raise UserError(f"--classes names the output {key!r}, but the model's are {some(names, 10)}.")


def _unmatched(names: list[str], named: bool, classes: Sequence[str], multi_label: bool) -> str:
    if len(names) == 1:
        found, remedy = "one output", "Name the class whose log-odds it is, as in --classes CLASS."
    else:
        listed = f"({some(map(repr, names), 3)})" if named else "without names"
        found = f"{len(names):,} outputs {listed}"
        if len(names) == len(classes) and not multi_label:
            slots = "FIRST,SECOND" if len(names) == 2 else "FIRST,SECOND,..."
            remedy = f"List the class of each output, in the model's order: --classes {slots}."
        else:
            remedy = (
                "If it was trained for this target, say which outputs count: --classes OUTPUT=CLASS,OUTPUT=CLASS. "
                "Otherwise fine-tune it, with `cfvision train --backbone`."
            )
    return f"The model has {found}, and the data has the classes {some(classes, 10)}. {remedy}"


@dataclass(frozen=True)
class GroupInput:
    """What a model takes as `group`.

    Attributes:
        names: The groups, in the order that it counts them.
        columns: The columns that they come from, if it says.
        unknown: Its number for an unknown group, if it has one.
    """

    names: list[str]
    columns: list[str] | None = None
    unknown: int | None = None

    @classmethod
    def of(cls, schema: Schema) -> "GroupInput":
        """That of a model which cfvision trained."""
        return cls(schema.groups, schema.group_columns, MISSING)

    def codes(self, manifest: Manifest, model: str) -> Rows:
        """The model's number for each of the data's groups, matched by name, and last for an unknown one."""
        schema = manifest.schema
        if self.columns and list(map(fold, self.columns)) != list(map(fold, schema.group_columns)):
            raise UserError(
                f"{model} reads the group from {some(self.columns)}, and would be given {some(schema.group_columns)}. "
                f"Pass --group {','.join(self.columns)}."
            )
        codes = list(map(Vocabulary(self.names).find, schema.groups))
        if MISSING in codes:
            raise UserError(f"{model} reads the groups {some(self.names)}, and the data has {some(schema.groups)}.")
        if self.unknown is None and (count := int((manifest.label_arrays[1] == MISSING).sum())):
            raise UserError(
                f"{model} reads each image's group, and that of {count:,} samples is unknown. If it has a number for "
                "an unknown group, give that as `unknown_group` in its JSON file."
            )
        return np.array([*codes, MISSING if self.unknown is None else self.unknown])
