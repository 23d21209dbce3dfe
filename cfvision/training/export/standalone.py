"""A model and its rules as one module, from images to decisions, written as ONNX or as a torch.export program."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batches.augment import centre_crop
from cfvision.errors import UserError, first_line
from cfvision.methods.parts import DECIDING
from cfvision.models.task import Outputs
from cfvision.training.trained import TrainedModel

LIFT = 1e-6
OPSET = 18
Runner = Callable[[dict[str, np.ndarray]], list[np.ndarray]]
"""From a file's inputs, by name and in order, to its outputs."""


class Standalone(nn.Module):
    """All that evaluation does to a square image, in operations that any runtime has.

    Attributes:
        side: The side of the images that it takes.
        inputs: The names of its inputs, in order.
        outputs: The names of its outputs, in order.
    """

    shrink: Tensor

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        if not trained.model.task.images:
            raise UserError(
                "This run was trained on a table, and only image models can be exported: a file could not turn a "
                "row's text into the model's inputs. Use `cfvision predict`, or load_run(...).predict."
            )
        for name, rule in trained.rules.items():
            if rule.cannot_export:
                raise UserError(f"The rule {name} cannot be exported: {rule.cannot_export}.")
        self.model, self.rules, self.keep = trained.model, trained.rules, trained.keep
        self.side, self.size = trained.side, trained.model.task.input_size
        # Resizing is linear along each axis. As a matrix it is the same in every runtime, which their filters are not.
        identity = torch.eye(self.side)[None, None]
        shrink = functional.interpolate(identity, (self.size, self.side), mode="bilinear", antialias=True)
        self.register_buffer("shrink", shrink[0, 0].clone())
        self.inputs = ["image", "group"] if trained.needs_groups else ["image"]
        self.eval()
        with torch.no_grad():
            self.outputs = list(self._named(*self.example()))

    def example(self) -> tuple[Tensor, ...]:
        """Inputs to trace it with. A batch of one would fix the batch's size."""
        return (torch.zeros(2, 3, self.side, self.side), torch.zeros(2, dtype=torch.int64))[: len(self.inputs)]

    def forward(self, image: Tensor, group: Tensor | None = None) -> tuple[Tensor, ...]:
        return tuple(self._named(image, group).values())

    def _named(self, image: Tensor, group: Tensor | None = None) -> dict[str, Tensor]:
        if group is None:
            group = torch.full_like(image[:, 0, 0, 0], -1, dtype=torch.int64)
        if self.model.crops:
            image = centre_crop(image.permute(0, 2, 3, 1), self.size).permute(0, 3, 1, 2)
        elif self.side != self.size:
            image = self.shrink @ image @ self.shrink.T
        outputs = self.model(image, group, self.keep)
        for rule in self.rules.values():
            outputs = rule(outputs, group, {})
        probabilities = {"probabilities": outputs.logits.softmax(dim=1)} if self.model.task.classes else {}
        return {"logits": _deciding_logits(outputs)} | probabilities | outputs.columns


def _deciding_logits(outputs: Outputs) -> Tensor:
    """Logits whose largest is the decision. Where a rule gives none of its own, its class is lifted above the rest."""
    if outputs.decision is None:
        return outputs.logits
    logits = outputs.extras.get(DECIDING, outputs.logits)
    overruled = (logits.argmax(dim=1) != outputs.decision)[:, None]
    decided = outputs.decision[:, None] == torch.arange(logits.shape[1])
    largest = logits.amax(dim=1, keepdim=True)
    return torch.where(overruled & decided, largest + LIFT * (1 + largest.abs()), logits)


def require_libraries(path: Path) -> None:
    """Refuse a format whose libraries are not installed."""
    if path.suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("ONNX needs an extra: pip install 'cfvision[onnx]'. A .pt2 file needs nothing more.")


def write_model(module: Standalone, path: Path) -> None:
    """Write the format that the suffix names. ONNX weights too large for one file go in `<name>.onnx.data`."""
    batch = torch.export.Dim("n")
    shapes = {name: {0: batch} for name in module.inputs}
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(module, module.example(), dynamic_shapes=shapes, strict=False)
            _forget_paths(program)
            if path.suffix == ".pt2":
                torch.export.save(program, path)
                return
            names: dict[str, Any] = {"input_names": module.inputs, "output_names": module.outputs}
            converted = torch.onnx.export(program, dynamic_shapes=shapes, opset_version=OPSET, verbose=False, **names)
            assert converted is not None
            converted.save(path, external_data=False)
    except OSError:
        raise
    except Exception as error:  # Tracing runs the parts' own code, and each stage has errors of its own.
        hint = " A .pt2 file supports more operations." if path.suffix == ".onnx" else ""
        raise UserError(f"torch cannot export this model: {root_cause(error)}{hint}") from error


def open_model(path: Path) -> Runner:
    """Load a file with its format's own runtime, on the CPU."""
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)
    with _quietly():
        module = torch.export.load(path).module()

    @torch.no_grad()
    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [output.numpy() for output in module(*map(torch.from_numpy, inputs.values()))]

    return run


def root_cause(error: BaseException) -> str:
    """What a library's error says at its root."""
    while error.__cause__:
        error = error.__cause__
    return f"{first_line(error)}."


def _forget_paths(program: torch.export.ExportedProgram) -> None:
    """Drop the stack traces, which would show this machine's folders to whoever gets the file."""
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporters' remarks on their own workings, on which a user cannot act."""
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
