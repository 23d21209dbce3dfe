"""ONNX and `.pt2` files, which take images and perhaps `group`.

`torch.export.load` unpickles custom objects, tensor subclasses and example inputs with no restriction, loads compiled
libraries, and evaluates the text of shapes and guards as Python. It is given a copy that holds none of those.
"""

import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from cfvision.config.settings import validate
from cfvision.errors import UserError, first_line, some
from cfvision.models.outside.declared import Declared
from cfvision.models.outside.options import ModelOptions, Side
from cfvision.models.outside.preprocessing import USE_TRANSFORM, Preprocessing
from cfvision.utils.files import check_format, file_hash, read_json, stable_hash
from cfvision.utils.terminal import log

FORMAT = 1
CUDA_PROVIDER = "CUDAExecutionProvider"
ONNX_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}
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
        run: From its inputs, in order, to its outputs by name or number.
        device: Where it computes.
        inputs: The inputs' names.
        shape: That of the images, with None for a size that is free.
        dtype: Their type, if torch has it.
        metadata: What the file holds besides its graph.
        outputs: Names for the outputs, in place of the file's.
    """

    run: Callable[[Sequence[Tensor]], dict[str, Any]]
    device: torch.device
    inputs: list[str]
    shape: list[int | None]
    dtype: torch.dtype | None
    metadata: dict[str, Any] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)

    def __call__(self, image: Tensor, group: Tensor) -> dict[str, Tensor]:
        """The outputs with a row for each image. A file for one batch size gets full batches, and none a lone image."""
        if image.is_floating_point() and self.dtype and self.dtype.is_floating_point:
            image = image.to(self.dtype)
        count, size = len(image), self.shape[0] or max(2, len(image))
        rows = torch.arange(count + -count % size).clamp(max=count - 1)
        batches = [[(group if name == "group" else image)[part] for name in self.inputs] for part in rows.split(size)]
        results, outputs = [self.run(batch) for batch in batches], {}
        for at, (name, first) in enumerate(results[0].items()):
            if isinstance(first, Tensor) and first.shape[:1] == (size,):
                joined = torch.cat([result[name] for result in results])[:count]
                outputs[self.outputs[at] if at < len(self.outputs) else name] = joined
        return outputs

    def preprocessing(self, path: Path, options: ModelOptions) -> Preprocessing:
        """The size, layout and type that its input has. Options say what the file leaves open."""
        found = f"{path} takes {self.dtype} of ({', '.join(str(size or 'any') for size in self.shape)})."
        floats, readings = bool(self.dtype and self.dtype.is_floating_point), {}
        if len(self.shape) == 4 and (floats or self.dtype == torch.uint8):
            first, *middle, last = self.shape[1:]
            for channels_last, channels, sides in (False, first, {*middle, last}), (True, last, {first, *middle}):
                sides -= {None}
                if channels in (1, 3, None) and len(sides) < 2 and not sides & {1, 3}:
                    readings[channels_last] = channels, next(iter(sides), None)
        if options.channels_last is not None:
            readings = {layout: sizes for layout, sizes in readings.items() if layout == options.channels_last}
        if not readings:
            raise UserError(f"{found} cfvision gives batches of grey or RGB squares. {USE_TRANSFORM}")
        if len(readings) > 1:
            raise UserError(f"{found} Say where its channels are, with --model.channels-last true or false.")
        ((channels_last, (channels, side)),) = readings.items()
        if side and options.size not in (None, side):
            raise UserError(f"{found} It cannot take {options.size} px.")
        if not (side := side or options.size):
            raise UserError(f"{found} Give its own size as --model.size, or as `side` in {path.stem}.json.")
        return Preprocessing(side, channels_last=channels_last, grey=channels == 1, levels=not floats)


def read_description(path: Path) -> tuple[Description, dict[str, Any]]:
    """What `model.onnx.json`, or else `model.json`, says of `model.onnx`; and all of its entries."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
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
            return about, content
    return Description(), {}


def exported_digest(path: Path) -> str:
    """A hash of the file, the weights that ONNX keeps beside it, and what other files say of it."""
    about, content = read_description(path)
    beside = [path.with_name(f"{path.name}.data"), *optimum_files(path)]
    described, declared = about.model_dump(exclude={"sha256"}, exclude_none=True), Declared.read(content, "")
    described |= {name: value for name, value in declared.feeding.items() if value != about.side}
    if declared.names:
        described.setdefault("classes", declared.names)
    return stable_hash([file_hash(file) for file in (path, *beside) if file.is_file()], described)


def optimum_files(path: Path) -> list[Path]:
    """The configurations of the model and of its image processor, if both lie beside it as Optimum exports them."""
    files = [path.with_name("config.json"), path.with_name("preprocessor_config.json")]
    return files if all(file.is_file() for file in files) else []


def open_exported(path: Path, device: torch.device) -> tuple[ExportedModel, Description]:
    """Open a file, and check its inputs."""
    about, content = read_description(path)
    model = _onnx(path, device) if path.suffix.lower() == ".onnx" else _pt2(path, device)
    if len([name for name in model.inputs if name != "group"]) != 1 or not model.shape:
        raise UserError(f"{path} takes {some(model.inputs)}. It must take `image` and, if it reads groups, `group`.")
    if "group" in model.inputs and not about.groups:
        raise UserError(f"{path} reads groups. List their names, in its order, as `groups` in {path.stem}.json.")
    model.outputs, model.metadata = about.outputs or [], model.metadata | content
    return model, about


def _onnx(path: Path, device: torch.device) -> ExportedModel:
    try:
        import onnxruntime
    except ImportError:
        raise UserError("An ONNX file needs onnxruntime: pip install 'cfvision[onnx]'.") from None
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and CUDA_PROVIDER in onnxruntime.get_available_providers():
        providers.insert(0, (CUDA_PROVIDER, {"use_tf32": "0", "device_id": str(device.index or 0)}))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise UserError(f"Cannot read {path} as ONNX: {first_line(error)}.") from None
    if CUDA_PROVIDER not in session.get_providers():
        if device.type == "cuda":
            log.warning(f"{path.name} runs on the CPU, which is slow. For the GPU, install a working onnxruntime-gpu.")
        device = torch.device("cpu")
    inputs, outputs = ([entry.name for entry in entries] for entries in (session.get_inputs(), session.get_outputs()))

    def run(tensors: Sequence[Tensor]) -> dict[str, Any]:
        arrays = session.run(None, {name: tensor.cpu().numpy() for name, tensor in zip(inputs, tensors, strict=True)})
        return {
            name: torch.from_numpy(array) if isinstance(array, np.ndarray) and array.dtype != object else None
            for name, array in zip(outputs, arrays, strict=True)
        }

    image = next((entry for entry in session.get_inputs() if entry.name != "group"), None)
    shape, dtype = (_sizes(image.shape), ONNX_TYPES.get(image.type)) if image else ([], None)
    return ExportedModel(run, device, inputs, shape, dtype, dict(session.get_modelmeta().custom_metadata_map))


def _pt2(path: Path, device: torch.device) -> ExportedModel:
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(load_program(path), device)
    module, inputs = program.module(check_guards=False), [str(name) for name in program.graph_signature.user_inputs]
    if any(_is_random(node) for node in program.graph.nodes):
        raise UserError(f"{path} was exported in training mode. Call model.eval() first.")

    def run(tensors: Sequence[Tensor]) -> dict[str, Any]:
        given = program.call_spec.in_spec.unflatten([tensor.to(device) for tensor in tensors])
        return named_outputs(module(*given[0], **given[1]))

    image = next((node.meta["val"] for node in program.graph.nodes if node.name in {*inputs} - {"group"}), None)
    with zipfile.ZipFile(path) as archive:  # What `torch.export.save` was given as `extra_files`.
        extras = [name for name in archive.namelist() if name.partition("/")[2].startswith("extra/")]
        metadata = {Path(name).stem: archive.read(name).decode(errors="replace") for name in extras}
    shape, dtype = _sizes(getattr(image, "shape", [])), getattr(image, "dtype", None)
    return ExportedModel(run, device, inputs, shape, dtype, metadata)


def named_outputs(returned: Any) -> dict[str, Any]:
    """What a model returns, by name or else by number."""
    if isinstance(returned, Mapping):
        return {str(name): value for name, value in returned.items()}
    if hasattr(returned, "_asdict"):
        return dict(returned._asdict())
    if hasattr(returned, "logits"):
        return {"logits": returned.logits}
    several = isinstance(returned, list | tuple) and any(getattr(value, "ndim", 0) > 1 for value in returned)
    return {str(at): value for at, value in enumerate(returned if several else [returned])}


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
