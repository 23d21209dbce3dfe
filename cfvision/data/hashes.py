"""The SHA-256 of many files, read in parallel, and not again while a file's size and times stay as they were."""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cfvision.utils.cores import count_cores
from cfvision.utils.files import cache_folder, stable_hash, write_text
from cfvision.utils.terminal import progress

FORMAT = 1
FILES_PER_TASK = 256
SETTLED_SECONDS = 2  # A file system's clock may be this coarse, so a newer file could change and keep its time.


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
