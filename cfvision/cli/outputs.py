"""Single files that commands write where the user says."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cfvision.data.inputs.cache import cache_folder
from cfvision.errors import UserError
from cfvision.utils.files import atomic, file_hash


def require_replaceable(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace an input, or any file unless told to, or cfvision wrote it and nobody has changed it since."""
    if path.is_dir():
        raise UserError(f"{path} is a folder, where the name of a file to write was expected.")
    if path.resolve() in map(Path.resolve, inputs):
        raise UserError(f"--out would overwrite the input {path}. Choose another file.")
    if path.exists() and not overwrite and not _receipt(path, file_hash(path)).exists():
        raise UserError(
            f"This would overwrite {path}, which cfvision did not write. Choose another file, or pass --overwrite."
        )


def write_output(path: Path, content: bytes) -> None:
    """Write a file, and remember having done so."""
    with atomic(path) as partial:
        partial.write_bytes(content)
    with suppress(OSError):
        _receipt(path, hashlib.sha256(content).hexdigest()).touch()


def _receipt(path: Path, digest: str) -> Path:
    return cache_folder() / f"wrote-{hashlib.sha256(f'{path.resolve()}{digest}'.encode()).hexdigest()[:32]}"
