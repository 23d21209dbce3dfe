"""State dicts as people save them. No code in a file runs, and no tensor is left out in silence."""

import hashlib
import pickle
import re
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from cfvision.errors import UserError, some

State = dict[str, Tensor]
TRAINING_STATE = re.compile(r"optim|sched|scaler|criterion|loss|rng|callbacks|loops|hyper_param", re.IGNORECASE)
AVERAGE = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])|EMA|Ema|[Ss]hadow|[Aa]verag")
RESAVE = "Save the weights alone, with torch.save(model.state_dict(), FILE) or safetensors."


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """All that a file of weights holds."""
    content = _read(path)
    if not isinstance(content, Mapping) or not _tensors(content, ()):
        raise UserError(f"{path} holds no state dict. {RESAVE}")
    if isinstance(content.get("format"), int) and content.keys() & {"rules", "task"}:
        raise UserError(f"cfvision wrote {path}. Pass its run's folder or, in Python, the FairModule.")
    return content


def state_digest(state: State) -> str:
    """A hash of the names and values, whatever file holds them."""
    content = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        content.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        content.update(tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def unwrap(
    checkpoints: Sequence[Mapping[Any, Any]], names: Collection[str], prefix: str | None
) -> tuple[State, list[str]]:
    """The tensors of the network with these names, without what its wrappers put before them; and the others' names.

    Args:
        checkpoints: A model's files. The tensors of their nested dictionaries get dotted names.
        names: The names in the network's own state dict.
        prefix: What comes before them in the file. If it is not given, every tensor must have the same.
    """
    state, names = State(), set(names)
    for content in checkpoints:
        state |= _tensors(content, names)
    if prefix is None:
        prefix = _find_prefix(state, names)
        others = [name for name in state if not name.startswith(prefix)]
        others = [name for name in others if AVERAGE.search(name) or not TRAINING_STATE.search(name)]
        if others:
            raise UserError(
                f"Besides the network under {prefix!r}, the weights hold {some(others, 4)}. If those play no part in "
                f"its predictions, pass --model.prefix {prefix}. If they do, export the whole model, or pass it to "
                "cfvision.audit_model."
            )
    elif prefix and not prefix.endswith("."):
        prefix += "."
    network = {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
    if not network:
        raise UserError(f"No tensor's name starts with {prefix!r}. The weights hold {some(state, 3)}.")
    return network, [name for name in state if not name.startswith(prefix)]


def _prefix_of(name: str, names: Collection[str]) -> str | None:
    """What stands before one of the network's names in this one, if it ends in any."""
    starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
    return next((name[:start] for start in starts if name[start:] in names), None)


def _find_prefix(state: State, names: Collection[str]) -> str:
    votes = Counter(prefix for name in state if (prefix := _prefix_of(name, names)) is not None)
    most = max(votes.values(), default=0)
    if 4 * most < min(len(names), len(state)):  # Another architecture's, which loading will say.
        return ""
    copies = sorted(prefix for prefix in votes if 3 * votes[prefix] > most)  # An average may leave out the buffers.
    if len(copies) > 1:
        raise UserError(
            f"The weights hold the network more than once, under {some(prefix or repr('') for prefix in copies)} "
            "Choose with --model.prefix."
        )
    return copies[0]


def _plain_data() -> list[Any]:
    """What training scripts keep beside their weights, and `weights_only` would refuse although it runs no code."""
    kinds: list[Any] = [Namespace, SimpleNamespace, np.ndarray, np.dtype]
    kinds += [type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"]
    for example, name in (np.float64(0), "scalar"), (np.empty(0), "_reconstruct"):
        kinds += [(example.__reduce__()[0], f"numpy.{core}.multiarray.{name}") for core in ("core", "_core")]
    for module in "pathlib", "pathlib._local":
        kinds += [(PurePosixPath, f"{module}.{name}") for name in ("PosixPath", "WindowsPath")]
    allowed = torch.serialization.get_safe_globals()  # Those that the caller allowed must stay so afterwards.
    return [kind for kind in kinds if kind not in allowed]


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                return (file.metadata() or {}) | load_file(path)
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_plain_data()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        what = f"holds a pickled {found[1]}, and opening that could run code" if found else "is no file of weights"
        raise UserError(f"{path} {what}. {RESAVE}") from None
    except (SafetensorError, RuntimeError, EOFError, KeyError, IndexError, ValueError):
        raise UserError(f"{path} is damaged, or holds a program, as TorchScript does. {RESAVE}") from None


def _tensors(content: Mapping[Any, Any], names: Collection[str], prefix: str = "", training: bool = False) -> State:
    """A checkpoint's figures are no part of a model. Of its `training` state, only a copy of the network counts."""
    found: State = {}
    for key, value in content.items():
        inner = training or bool(TRAINING_STATE.search(str(key)))
        if isinstance(value, list | tuple) and (inner or AVERAGE.search(str(key))):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            found |= _tensors(value, names, f"{prefix}{key}.", inner)
    nested = bool(found)
    for key, value in content.items():
        name = prefix + str(key).replace("_orig_mod.", "")  # torch.compile adds that.
        if not isinstance(value, Tensor) or (nested and not value.ndim):
            continue
        if not training or _prefix_of(name, names) is not None or (AVERAGE.search(name) and value.ndim):
            found[name] = value
    return found
