"""Decode and hash each image once, into files that every job on the machine shares."""

import errno
import hashlib
import io
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import NDArray

from cfvision.errors import UserError, some
from cfvision.utils.cores import count_cores, job_memory
from cfvision.utils.files import atomic, cache_folder, stable_hash, write_text
from cfvision.utils.terminal import log, progress

FORMAT = 1
IMAGES_PER_TASK, FILES_PER_TASK = 8, 256
CHUNK = 32 * IMAGES_PER_TASK
DEFAULT_LIMIT_GB = 50  # All of CelebA at 256 px takes 40.
KEPT_BYTES = 2**28  # All of CIFAR-10 takes 184 MB.
ABANDONED_SECONDS = 24 * 3600
MEMORY_SHARE = 1 / 3  # The images, their twins and the twins' factual sides each have a cache.
Compute = Callable[[int], NDArray[np.uint8]]
Decode = Callable[[int, int], NDArray[np.uint8]]
SETTLED_SECONDS = 2  # A file system's clock may be this coarse, so a newer file could change and keep its time.


class CacheFull(UserError):
    """The cache's disk has no room."""


@dataclass(frozen=True)
class MappedArray:
    """Rows of a `.npy` file, of which workers copy nothing.

    A small file stays mapped. A large one is mapped afresh for each batch, since a scheduler may count the mapped pages
    against every process that holds them.
    """

    path: Path

    def __call__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        return np.asarray((self._map() if self._kept is None else self._kept)[rows])

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return MappedArray, (self.path,)

    @cached_property
    def _kept(self) -> NDArray[Any] | None:
        return self._map() if self.path.stat().st_size <= KEPT_BYTES else None

    def _map(self) -> NDArray[Any]:
        return np.load(self.path, mmap_mode="r")


@dataclass(frozen=True)
class Uncached:
    """Images decoded for each batch."""

    decode: Decode
    side: int

    def __call__(self, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        batch = np.empty((len(rows), self.side, self.side, 3), np.uint8)
        for position, row in enumerate(rows):
            batch[position] = self.decode(int(row), self.side)
        return batch


def cached_array(key: object, shape: tuple[int, ...], dtype: type, fill: Callable[[BinaryIO], None]) -> MappedArray:
    """The array stored under `key`. The first job to ask writes its rows with `fill`, and the others wait."""
    path = _path(key, shape)
    try:
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _remove_abandoned()
                with atomic(path) as partial, partial.open("wb") as file:
                    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                    fill(file)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise CacheFull(
            f"The cache {path.parent} is full or over its quota. Empty it, or set CFVISION_CACHE."
        ) from None
    return MappedArray(path)


def cached_reader(decode: Decode, count: int, side: int, digest: str, keep: bool = True) -> MappedArray | Uncached:
    """Decode every image, so that a corrupt one is named before training, and `keep` the pixels if they fit."""
    key, shape = (digest, PIL.__version__), (count, side, side, 3)

    def decode_all(file: BinaryIO | None) -> None:
        _compute_rows(lambda row: decode(row, side), count, file)

    if count and keep and _fits(int(np.prod(shape)), _path(key, shape).exists()):
        try:
            return cached_array(key, shape, np.uint8, decode_all)
        except CacheFull as error:
            log.info(f"{error} Decoding on the fly.")
    try:
        cached_array((key, "checked"), (0,), np.uint8, lambda _: decode_all(None))
    except CacheFull:
        decode_all(None)
    return Uncached(decode, side)


def cached_rows(key: object, compute: Compute, count: int, width: int) -> NDArray[np.uint8]:
    """A few bytes that are computed from each image, as (count, width). A full cache only costs time."""
    try:
        stored = cached_array(key, (count, width), np.uint8, lambda file: _compute_rows(compute, count, file))
        return stored(np.arange(count))
    except CacheFull:
        _compute_rows(compute, count, memory := io.BytesIO())
        return np.frombuffer(memory.getvalue(), np.uint8).reshape(count, width)


def worth_keeping(count: int, side: int, file_bytes: float, memory: float | None = None) -> bool:
    """Whether to cache the pixels of so many files, of this mean size.

    Pixels that outgrow the job's memory would come from disk for every batch, where smaller files stay in memory.
    """
    decoded = 3 * side**2
    return count * decoded <= MEMORY_SHARE * (memory or job_memory()) or file_bytes > decoded / 2


def _path(key: object, shape: tuple[int, ...]) -> Path:
    return cache_folder() / f"{stable_hash(FORMAT, key, shape)[:32]}.npy"


def _remove_abandoned() -> None:
    """Delete what jobs left behind when they were killed while they wrote."""
    for partial in cache_folder().glob(".partial-*.npy"):
        with suppress(OSError):  # Its writer may just have renamed it, or it may be another user's.
            if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                partial.unlink()


def _fits(size: int, stored: bool) -> bool:
    setting = os.environ.get("CFVISION_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        limit = float(setting) * 1e9
    except ValueError:
        raise UserError(f"CFVISION_CACHE_GB is {setting!r}, and must be a number of gigabytes, such as 50.") from None
    if size <= limit and (stored or size <= shutil.disk_usage(cache_folder()).free / 2):
        return True
    log.info(f"A cache of {size / 1e9:.1f} GB is over CFVISION_CACHE_GB or half the free disk: decoding on the fly.")
    return False


def _compute_rows(compute: Compute, count: int, file: BinaryIO | None) -> None:
    """Go through the images in threads, write each result to `file` if there is one, and name the corrupt ones."""
    corrupt: list[str] = []

    def read(row: int) -> bytes:
        try:
            return compute(row).tobytes()
        except UserError as error:
            corrupt.append(str(error))
            return b""

    def read_many(start: int) -> bytes:
        return b"".join(map(read, range(start, min(start + IMAGES_PER_TASK, count))))

    with ThreadPoolExecutor(min(16, count_cores())) as pool, progress() as bar:
        for start in bar.track(range(0, count, CHUNK), description="Reading images"):
            for pixels in pool.map(read_many, range(start, min(start + CHUNK, count), IMAGES_PER_TASK)):
                if file:
                    file.write(pixels)
    if corrupt:
        raise UserError(f"{len(corrupt):,} of {count:,} images cannot be read: {some(sorted(corrupt))}.")


def file_stamp(path: str | Path) -> list[int] | None:
    """What changes when a file does; None for a file that is too new to tell."""
    status = Path(path).stat()
    settled = time.time() - status.st_ctime > SETTLED_SECONDS
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if settled else None


def file_hashes(paths: Sequence[str]) -> list[str]:
    """Each file's hash, or empty text for one that cannot be read."""
    if not paths:
        return []
    folder = os.path.commonpath([Path(path).absolute() for path in (min(paths), max(paths))])
    store, known, fresh = cache_folder() / f"hashes-{stable_hash(FORMAT, folder)[:32]}.json", {}, {}
    with suppress(OSError, ValueError):
        known = json.loads(store.read_bytes())

    def read(path: str) -> str:
        try:
            stamp = file_stamp(path)
            if stamp and known.get(path, [])[1:] == stamp:
                return str(known[path][0])
            digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        except (OSError, ValueError):
            return ""
        if stamp:
            fresh[path] = [digest, *stamp]
        return digest

    starts = range(0, len(paths), FILES_PER_TASK)
    with ThreadPoolExecutor(min(16, count_cores())) as pool, progress() as bar:
        parts = pool.map(lambda start: list(map(read, paths[start : start + FILES_PER_TASK])), starts)
        hashes = [digest for part in bar.track(parts, len(starts), description="Hashing images") for digest in part]
    if fresh:
        with suppress(OSError):  # A full or read-only cache only costs time.
            write_text(store, json.dumps(known | fresh))
    return hashes
