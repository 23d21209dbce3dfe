"""ONNX and `.pt2` files: they take `image`, and perhaps `group`, and their first output is the logits."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from cfvision.config.settings import validate
from cfvision.errors import UserError, first_line, some
from cfvision.models.outside.options import Side, read_json
from cfvision.utils.files import check_format, file_hash, stable_hash

FORMAT = 1
FURTHER = ("probabilities", "deferred")
ONNX_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
GRAPH, EXAMPLES = "models/model.json", "data/sample_inputs/model.pt"
TABLES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
RAW_TENSOR = re.compile(r"data/(weights/weight|constants/tensor)_\d+")
HEADERS = ("archive_format", "archive_version", "byteorder", ".data/version", ".data/serialization_id")
# Arithmetic on symbols: no attribute, no text but a symbol's or a number's, and no name but SymPy's and torch's own.
SHAPE = re.compile(
    r"(?:'(?:[a-z]+\d+|-?[\d.e+-]+)'|\b[A-Z][A-Za-z]*\b|\b[a-z]{1,3}\d+\b|\b(?:floor|ceiling|oo|true|false)\b"
    r"|\b[a-z]+=(?=True|False|\d)|\b\d+(?:\.\d+)?\b|[-+*/%(),<>= ])*+"
)


class Description(BaseModel):
    """The JSON beside the file."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    side: Side | None = None
    classes: list[str] | None = None
    groups: list[str] | None = None
    group_columns: list[str] | None = None
    unknown_group: int | None = None
    outputs: list[str] | None = None
    target: str | None = None
    sha256: dict[str, str] | None = None


@dataclass
class ExportedModel:
    """A file that is ready to run.

    Attributes:
        run: From its inputs to its outputs, in order.
        inputs: The inputs' names.
        shape: That of `image`, with None for a size that is free.
        outputs: The outputs' names, where they are known.
    """

    run: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    inputs: list[str]
    shape: list[int | None]
    outputs: list[str] = field(default_factory=list)

    def __call__(self, image: Tensor, group: Tensor) -> dict[str, Tensor]:
        """`logits` and any `FURTHER` outputs. A file for one batch size gets full batches, and none a single image."""
        count, size = len(image), self.shape[0] or max(2, len(image))
        rows = torch.arange(count + -count % size).clamp(max=count - 1)
        batches = [[(group if name == "group" else image)[own] for name in self.inputs] for own in rows.split(size)]
        results = [self.run(batch) for batch in batches]
        wanted = {"logits": 0} | {name: self.outputs.index(name) for name in FURTHER if name in self.outputs}
        return {name: torch.cat([result[at] for result in results])[:count] for name, at in wanted.items()}


def read_description(path: Path) -> Description:
    """What `model.onnx.json`, or else `model.json`, says of `model.onnx`."""
    for file in path.with_name(f"{path.name}.json"), path.with_suffix(".json"):
        if file.is_file():
            content = read_json(file)
            check_format(content.get("format", FORMAT), FORMAT, file)
            about = validate(Description, content, file.name)
            if about.sha256 and file_hash(path) not in about.sha256.values():
                raise UserError(
                    f"{file} was exported with another file than this {path.name}. If its classes and groups still "
                    "hold, delete `sha256` from it."
                )
            return about
    return Description()


def exported_digest(path: Path) -> str:
    """A hash of the file, the weights that ONNX keeps beside it, and its description."""
    _require_file(path)
    files = [file for file in (path, path.with_name(f"{path.name}.data")) if file.is_file()]
    about = read_description(path).model_dump(exclude={"sha256"}, exclude_none=True)
    return stable_hash([file_hash(file) for file in files], about)


def open_exported(path: Path, device: torch.device) -> tuple[ExportedModel, Description]:
    """Open a file, and check it against the contract."""
    _require_file(path)
    about = read_description(path)
    model = _onnx(path, device) if path.suffix.lower() == ".onnx" else _pt2(path, device)
    if len([name for name in model.inputs if name != "group"]) != 1:
        raise UserError(f"{path} takes {some(model.inputs)}. It must take `image` and, if it reads groups, `group`.")
    if len(model.shape) != 4 or model.shape[1] not in (3, None) or len(set(model.shape[2:]) - {None}) > 1:
        found = ", ".join(str(size or "any") for size in model.shape)
        raise UserError(f"{path} takes a tensor of ({found}). It must take images as (n, 3, side, side).")
    if "group" in model.inputs and not about.groups:
        raise UserError(f"{path} reads groups. List their names, in its order, as `groups` in {path.stem}.json.")
    model.outputs = about.outputs or model.outputs
    about.side = about.side or model.shape[3]
    return model, about


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")


def _onnx(path: Path, device: torch.device) -> ExportedModel:
    try:
        import onnxruntime
    except ImportError:
        raise UserError("An ONNX file needs onnxruntime: pip install 'cfvision[onnx]'.") from None
    wanted = ONNX_PROVIDERS if device.type == "cuda" else ONNX_PROVIDERS[1:]
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    exact = [{"use_tf32": "0"} if name == ONNX_PROVIDERS[0] else {} for name in providers]
    try:
        session = onnxruntime.InferenceSession(path, options, providers, exact)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(f"Cannot read {path} as ONNX: {first_line(error)}.") from None
    inputs = [entry.name for entry in session.get_inputs()]

    def run(tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = {name: tensor.cpu().numpy() for name, tensor in zip(inputs, tensors, strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, arrays)]

    shape: list[Any] = next((entry.shape for entry in session.get_inputs() if entry.name != "group"), [])
    return ExportedModel(run, inputs, _sizes(shape), [entry.name for entry in session.get_outputs()])


def _pt2(path: Path, device: torch.device) -> ExportedModel:
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(load_program(path), device)
    module, inputs = program.module(check_guards=False), [str(name) for name in program.graph_signature.user_inputs]
    if any(_is_random(node) for node in program.graph.nodes):
        raise UserError(f"{path} was exported in training mode. Call model.eval() first.")

    def run(tensors: Sequence[Tensor]) -> list[Tensor]:
        given = program.call_spec.in_spec.unflatten([tensor.to(device) for tensor in tensors])
        outputs = module(*given[0], **given[1])
        if isinstance(outputs, Tensor):
            return [outputs]
        return list(outputs.values() if isinstance(outputs, dict) else outputs)

    images = (node for node in program.graph.nodes if node.name in inputs and node.name != "group")
    return ExportedModel(run, inputs, next((_sizes(getattr(node.meta["val"], "shape", [])) for node in images), []))


def _is_random(node: Any) -> bool:
    """Whether a step drops units at random, or normalises by its batch mates although it has running statistics."""
    if node.target is torch.ops.aten.dropout.default:
        return bool(node.args[1] and node.args[2])
    return bool(node.target is torch.ops.aten.batch_norm.default and node.args[5])


def _sizes(shape: Sequence[Any]) -> list[int | None]:
    return [size if isinstance(size, int) and size > 0 else None for size in shape]


def load_program(path: Path) -> torch.export.ExportedProgram:
    """The program in a file that `torch.export.save` wrote."""
    try:
        return torch.export.load(_plain_copy(path))
    except UserError:
        raise
    except Exception as error:  # Those of zipfile, json and each step of torch's reader.
        raise UserError(
            f"Cannot read {path} ({first_line(error)}). Save it with torch.export.save, in torch 2.9 or later."
        ) from None


def _plain_copy(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as plain:
        for name, entry in {entry.partition("/")[2]: entry for entry in archive.namelist()}.items():
            if name == GRAPH:
                graph = json.loads(archive.read(entry), object_hook=lambda node: _checked(node, path))
                plain.writestr(f"model/{name}", json.dumps(graph | {"guards_code": []}))
            elif name in TABLES:
                plain.writestr(f"model/{name}", table := archive.read(entry))
                _require_raw(json.loads(table)["config"], name, path)
            elif name in HEADERS or RAW_TENSOR.fullmatch(name):
                plain.writestr(f"model/{name}", archive.read(entry))
        if f"model/{GRAPH}" not in plain.namelist():
            raise UserError(f"{path} holds no exported program. Write it with torch.export.save, without compiling.")
        plain.writestr(f"model/{EXAMPLES}", b"")
    copy.seek(0)
    return copy


def _require_raw(table: dict[str, Any], name: str, path: Path) -> None:
    for tensor, entry in table.items():
        if entry["use_pickle"] or not RAW_TENSOR.fullmatch(f"{name.rpartition('/')[0]}/{entry['path_name']}"):
            raise UserError(
                f"{path} holds {tensor} as a pickle, and opening that could run code. Export a model of plain tensors."
            )


def _checked(node: dict[str, Any], path: Path) -> dict[str, Any]:
    if "expr_str" in node and not SHAPE.fullmatch(node["expr_str"]):
        raise UserError(f"{path} has a shape that is more than arithmetic, and reading that could run code.")
    return node
