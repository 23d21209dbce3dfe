"""Whole-file reads and writes, hashes and format versions."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cfvision.errors import UserError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once written, so that a reader never sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Be the only process that trains in a folder. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is training in {folder}. Wait for it, or choose another --out.") from None
    with lock:
        yield


def cache_folder() -> Path:
    """Where caches live: `CFVISION_CACHE`, or `cfvision` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cfvision"
    folder = Path(os.environ.get("CFVISION_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def read_text(path: Path) -> str:
    """Read a UTF-8 file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write strict JSON atomically."""
    write_text(path, json_text(content))


def json_text(content: Mapping[str, Any]) -> str:
    """Render strict JSON."""
    return json.dumps(content, indent=2, allow_nan=False, ensure_ascii=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object.")
    return content


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `version`."""
    content = read_json(path)
    check_format(content.get("format"), version, path)
    return content


def check_format(found: object, version: int, path: Path) -> None:
    """Refuse a stored format that this release cannot read."""
    if not isinstance(found, int):
        raise UserError(f"{path} has no format version, so cfvision did not write it.")
    if found > version:
        raise UserError(f"{path} has format {found}, and this cfvision reads up to {version}. Upgrade cfvision.")


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stable_hash(*parts: object) -> str:
    """The SHA-256 of JSON-like values, the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def stable_seed(*parts: object) -> int:
    """A 63-bit seed derived from JSON-like values."""
    return int(stable_hash(*parts)[:16], 16) >> 1
