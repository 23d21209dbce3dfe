"""Parquet files that hold the images' bytes beside their labels, as the Hugging Face hub serves data sets."""

import hashlib
import io
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image
from pyarrow import compute, parquet

from cfvision.data.inputs.cache import cached_array, file_stamp
from cfvision.data.inputs.images import open_image
from cfvision.data.inputs.sources import Encoded, Rows
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import file_hash
from cfvision.utils.tables import as_text

_reading = threading.Lock()


class Shards(Encoded):
    """Images within parquet files. They are read a row group at a time, and never unpacked.

    Attributes:
        places: For each image, its file's position in `paths`, its row group there, and its row in that group.
    """

    def __init__(self, paths: Sequence[Path], column: str, places: NDArray[np.int64], white: int | None = None) -> None:
        self.paths, self.column, self.places, self.white = list(paths), column, places, white
        self.versions = [path.stat().st_mtime_ns for path in self.paths]

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> "Shards":
        return Shards(self.paths, self.column, self.places[rows], self.white)

    @cached_property
    def hashes(self) -> list[str]:
        hashes = np.empty(len(self), object)
        for file in np.unique(self.places[:, 0]):
            path, (at,) = self.paths[file], np.nonzero(self.places[:, 0] == file)
            starts = np.cumsum([0, *_group_sizes(path)])
            digests = _image_hashes(path, self.column, int(starts[-1]))[starts[self.places[at, 1]] + self.places[at, 2]]
            hashes[at] = [digest.tobytes().hex() if digest.any() else "" for digest in digests]
        return list(hashes)

    def image(self, row: int, least_side: int = 0) -> Image.Image:
        file, group, at = map(int, self.places[row])
        with _reading:
            content = _row_group(self.paths[file], self.versions[file], self.column, group)[at].as_py()
        return open_image(io.BytesIO(content or b""), self.white, self.name(row), least_side)

    def name(self, row: int) -> str:
        file, group, at = self.places[row]
        return f"{self.paths[file]}, row group {group}, row {at}"


def column_names(path: Path) -> list[str]:
    """The columns of a parquet file."""
    with _open(path) as file:
        return list(file.schema_arrow.names)


def image_columns(path: Path) -> list[str]:
    """The columns of a parquet file that hold bytes, by themselves or in the hub's pair of bytes and path."""
    with _open(path) as file:
        if not file.metadata.num_rows:
            return []
        kinds = {item.name: item.type for item in file.schema_arrow}
        pairs = [
            name for name, kind in kinds.items() if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        ]
        return pairs + [name for name, kind in kinds.items() if kind in (pa.binary(), pa.large_binary())]


def read_shards(paths: Sequence[Path], column: str | None, white: int | None) -> tuple[list[pd.DataFrame], Shards]:
    """Each file's labels as text, and all the images.

    Class labels are given by name, not by the number that the hub stores. The images' column holds their file names,
    where those were stored.
    """
    options = image_columns(paths[0])
    if column is None and len(options) != 1:
        raise UserError(f"{paths[0]} has images in the columns {some(options) or 'none'}. Name one in --data.image.")
    column = options[0] if column is None else choose(column, options, "column of images")
    tables, places = [_labels(path, column) for path in paths], []
    for file, path in enumerate(paths):
        for group, size in enumerate(_group_sizes(path)):
            places.append(np.column_stack([np.full(size, file), np.full(size, group), np.arange(size)]))
    return tables, Shards(paths, column, np.concatenate(places), white)


def _labels(path: Path, column: str) -> pd.DataFrame:
    images = image_columns(path)
    if column not in images:
        raise UserError(f"{path} has no images in a column {column}, as the other files have.")
    with _open(path) as file:
        schema, kind = file.schema_arrow, file.schema_arrow.field(column).type
        plain = [item.name for item in schema if item.name not in images and not pa.types.is_nested(item.type)]
        stored = file.read(plain)
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        table = pd.DataFrame({name: _text(stored[name], features.get(name)) for name in plain}, range(len(stored)))
        table[column] = ""
        if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
            table[column] = _text(compute.struct_field(file.read([f"{column}.path"])[column], "path"), None)
    return table.astype(object).set_axis(pd.RangeIndex(1, len(table) + 1, name="line"))


def _text(values: pa.ChunkedArray, feature: Any) -> NDArray[np.object_]:
    distinct = values.unique()
    cells = distinct.to_pylist()
    if isinstance(feature, dict) and (names := feature.get("names")):  # The hub stores -1 for a withheld label.
        cells = [names[code] if code is not None and 0 <= code < len(names) else None for code in cells]
    text = as_text(pd.DataFrame({"cell": cells}, dtype=object))["cell"].to_numpy()
    return text[np.zeros(len(values), int) if len(distinct) == 1 else compute.index_in(values, distinct).to_numpy()]


def _image_hashes(path: Path, column: str, count: int) -> NDArray[np.uint8]:
    """(rows, 32) bytes; zeros for a row without an image."""

    def fill(out: BinaryIO) -> None:
        with _open(path) as file:
            for batch in file.iter_batches(256, columns=[column]):
                for content in _contents(batch[column]).to_pylist():
                    out.write(hashlib.sha256(content).digest() if content else bytes(32))

    key = "shard", str(path.absolute()), column, file_stamp(path) or file_hash(path)
    return cached_array(key, (count, 32), np.uint8, fill)(np.arange(count))


@lru_cache(maxsize=2)
def _row_group(path: Path, version: int, column: str, group: int) -> pa.ChunkedArray:
    with _open(path) as file:
        return _contents(file.read_row_group(group, [column], use_threads=False)[column])


def _contents(images: Any) -> Any:
    return compute.struct_field(images, "bytes") if pa.types.is_struct(images.type) else images


def _group_sizes(path: Path) -> list[int]:
    with _open(path) as file:
        return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


@contextmanager
def _open(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except pa.ArrowException as error:
        raise UserError(f"Cannot read {path} as parquet; is its download complete? {error}") from None
