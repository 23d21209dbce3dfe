"""CPU time and peak memory of the manifest and the image cache, at a usual size and at ten times that.

Each case runs in a fresh process, so that its peak memory is its own. benchmark_audit.py does the same for the audit.
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from cfvision.cli.options import add_root_argument
from cfvision.data.datasets.celeba import SIZE
from cfvision.data.inputs.cache import cached_reader
from cfvision.data.inputs.sources import Files, Reader
from cfvision.data.loading import data_preset, load_manifest
from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_table

ATTRIBUTES = ["Blond_Hair", "Male", *(f"Attribute_{number}" for number in range(38))]
BATCH, BATCHES = 128, 100


def write_lists(folder: Path, rows: int) -> None:
    """CelebA's two list files in their official layout, with random labels."""
    random = np.random.default_rng(0)
    (folder / "img_align_celeba").mkdir(exist_ok=True)
    labels = np.where(random.integers(2, size=(rows, len(ATTRIBUTES)), dtype=bool), b"  1", b" -1")
    with (folder / "list_attr_celeba.txt").open("wb") as file:
        file.write(f"{rows}\n{' '.join(ATTRIBUTES)}\n".encode())
        file.writelines(b"%07d.jpg%s\n" % (row, line.tobytes()) for row, line in enumerate(labels))
    splits = (f"{row:07d}.jpg {max(0, row * 10 // rows - 7)}\n" for row in range(rows))
    (folder / "list_eval_partition.txt").write_text("".join(splits))


def manifest(folder: Path) -> list[str]:
    """Read the lists and hash the labels, as every run does."""
    start = time.process_time()
    loaded = load_manifest(data_preset("celeba"), folder)
    assert loaded.labels_hash
    return [f"{len(loaded):,}", f"{time.process_time() - start:.1f}"]


def photographs(root: Path | None, count: int) -> list[str]:
    """Names of CelebA's first photographs."""
    source = load_manifest(data_preset("celeba"), root).inputs
    return [source.name(row) for row in range(min(count, len(source)))]


def photograph_cache(paths: list[str], side: int) -> list[str]:
    """Hash, decode and resize real files."""
    return ["CelebA", *_fill_and_read(Files(paths).reader, len(paths), side)]


def blank_cache(count: int, side: int) -> list[str]:
    """The cache alone: its images take no decoding."""
    blank = np.zeros((side, side, 3), np.uint8)
    return ["blank", *_fill_and_read(lambda _: cached_reader(lambda *_: blank, count, side, "blank"), count, side)]


def _fill_and_read(open_reader: Callable[[int], Reader], count: int, side: int) -> list[str]:
    start = time.process_time()
    read = open_reader(side)
    filled = time.process_time()
    for rows in np.random.default_rng(0).integers(count, size=(BATCHES, BATCH)):
        read(rows)
    rate = BATCHES * BATCH / (time.process_time() - filled)
    return [f"{count:,}", str(side), f"{3 * side**2 * count / 1e9:.2f}", f"{filled - start:.1f}", f"{rate:,.0f}"]


def with_peak(case: Callable[..., list[str]], *arguments: Any) -> list[str]:
    """A case's figures in an empty cache folder, followed by the process's peak memory."""
    with tempfile.TemporaryDirectory() as os.environ["CFVISION_CACHE"]:
        return [*case(*arguments), f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f}"]


def main() -> None:
    """Print a table for the manifest, and one for the cache."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_root_argument(parser)
    parser.add_argument("--rows", type=int, default=SIZE, help="the usual number of samples (default: CelebA's)")
    parser.add_argument("--photographs", type=int, default=500, help="the smaller number of real images to cache")
    args = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:

        def fresh(*call: Any) -> Any:
            return pool.submit(*call).result()

        table = []
        for rows in args.rows, 10 * args.rows:
            with tempfile.TemporaryDirectory() as folder:
                fresh(write_lists, Path(folder), rows)
                table.append(fresh(with_peak, manifest, Path(folder)))
        print_table(["Rows", "CPU seconds", "Peak MiB"], table, "Manifest", labels=0)
        table = [fresh(with_peak, blank_cache, count, 16) for count in (args.rows, 10 * args.rows)]
        try:
            paths = fresh(photographs, args.root, 10 * args.photographs)
            table += [fresh(with_peak, photograph_cache, part, 256) for part in (paths[: args.photographs], paths)]
        except UserError as error:
            log.warning(f"No real photographs were timed. {error}")
        print_table(
            ["Images", "Count", "Side", "GB", "CPU seconds to fill", "Images read/CPU s", "Peak MiB"], table, "Cache"
        )


if __name__ == "__main__":
    main()
