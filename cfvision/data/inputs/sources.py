"""Where a manifest's inputs come from: image files, or arrays in memory."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from cfvision.data.inputs.cache import cached_reader, cached_rows, file_hashes, worth_keeping
from cfvision.data.inputs.images import as_viewed, open_image, square
from cfvision.errors import UserError, some
from cfvision.utils.files import stable_hash

Rows = NDArray[np.intp]
Reader = Callable[[Rows], NDArray[Any]]


class Source(ABC):
    """A sequence of model inputs, read on demand.

    Attributes:
        are_images: Whether they are images, and not a table's rows.
        varies: Whether an input may differ from one reading to the next.
    """

    are_images = False
    varies = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Rows) -> Self:
        """The inputs at these positions."""

    @cached_property
    def digest(self) -> str:
        """A hash of the content, wherever it is stored."""
        return stable_hash(self.hashes)

    @abstractmethod
    def reader(self, side: int) -> Reader:
        """Check every input, then return a picklable function from positions to a batch.

        Images come as uint8 of shape (n, side, side, 3), and a table's rows as float32 of shape (n, columns).
        """

    @cached_property
    def hashes(self) -> list[str]:
        """What each input is known by, whatever it is called; empty for a missing one. Equal rows are numbered."""
        seen: Counter[bytes] = Counter()
        hashes = []
        for content in map(np.ndarray.tobytes, self.reader(0)(np.arange(len(self)))):
            seen[content] += 1
            hashes.append(hashlib.sha256(content + str(seen[content]).encode()).hexdigest())
        return hashes

    def name(self, row: int) -> str:
        """What to call an input in a message or a record."""
        return f"sample {row}"


class ImageSource(Source):
    """Images that are opened one at a time. Their squares are cached, since decoding costs more than training."""

    are_images = True

    @abstractmethod
    def image(self, row: int) -> Image.Image:
        """One upright RGB image at its own size."""

    @cached_property
    def hashes(self) -> list[str]:
        return [array_hash(np.asarray(self.image(row))) for row in range(len(self))]

    def pixels(self, row: int, side: int) -> NDArray[np.uint8]:
        """One image as the model sees it."""
        return np.asarray(square(self.image(row), side))

    def square(self, row: int, side: int) -> Image.Image:
        """`pixels` as an image."""
        return Image.fromarray(self.pixels(row, side))

    def reader(self, side: int) -> Reader:
        return cached_reader(self.pixels, len(self), side, self.digest)


class Encoded(ImageSource):
    """Images as they are stored, in JPEG, PNG or the like. Their hashes are those of the bytes.

    Attributes:
        white: The level of white in grey images of more than 8 bits, if the user has named it.
    """

    white: int | None = None

    @abstractmethod
    def image(self, row: int, least_side: int = 0) -> Image.Image:
        """One upright RGB image. Given `least_side`, it may come as small as that, which is faster."""

    def present(self) -> Rows:
        """The positions of the images that exist."""
        return np.flatnonzero(list(map(bool, self.hashes)))

    @cached_property
    def pixel_hashes(self) -> list[str]:
        """What each image is known by, however it was saved. One that cannot be read keeps the hash of its bytes."""

        def digest(row: int) -> NDArray[np.uint8]:
            with suppress(UserError):
                image = self.image(row)
                return np.frombuffer(hashlib.sha256(str(image.size).encode() + image.tobytes()).digest(), np.uint8)
            return np.zeros(32, np.uint8)

        digests = cached_rows(("pixels", stable_hash(self.hashes), self.white, PIL.__version__), digest, len(self), 32)
        return [found.tobytes().hex() if found.any() else self.hashes[row] for row, found in enumerate(digests)]

    @cached_property
    def digest(self) -> str:
        if missing := [self.name(row) for row, digest in enumerate(self.hashes) if not digest]:
            advice = "Restore them, or, for a partial copy of a data set, pass --data.skip_missing true."
            if len(missing) == len(self):
                advice = "Check the folder, and the names under which they are listed."
            raise UserError(
                f"{len(missing):,} of {len(self):,} images are missing or unreadable: {some(missing)}. {advice}"
            )
        digest = hashlib.sha256(bytes.fromhex("".join(self.hashes))).hexdigest()
        return stable_hash(digest, self.white) if self.white else digest


class Files(Encoded):
    """Image files."""

    def __init__(self, paths: Sequence[str | Path], white: int | None = None) -> None:
        self.paths, self.white = [str(path) for path in paths], white

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Rows) -> "Files":
        taken = Files([self.paths[row] for row in rows], self.white)
        if "hashes" in vars(self):
            taken.hashes = [self.hashes[row] for row in rows]
        return taken

    def present(self) -> Rows:
        return np.flatnonzero([Path(path).is_file() for path in self.paths])

    @cached_property
    def hashes(self) -> list[str]:
        return file_hashes(self.paths)

    def image(self, row: int, least_side: int = 0) -> Image.Image:
        return open_image(Path(self.paths[row]), self.white, least_side=least_side)

    @property
    def file_bytes(self) -> float:
        """The mean size of a hundred of the files."""
        probed = self.paths[:: max(1, len(self) // 100)]
        return sum(Path(path).stat().st_size for path in probed) / max(1, len(probed))

    def reader(self, side: int) -> Reader:
        return cached_reader(self.pixels, len(self), side, self.digest, worth_keeping(len(self), side, self.file_bytes))

    def name(self, row: int) -> str:
        return self.paths[row]


class PartlyFiles(Encoded):
    """Stored images of another kind, with a file in place of each whose path is not empty."""

    def __init__(self, images: Encoded, paths: Sequence[str]) -> None:
        self.images, self.paths = images, list(paths)

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Rows) -> "PartlyFiles":
        return PartlyFiles(self.images.take(rows), [self.paths[row] for row in rows])

    @cached_property
    def hashes(self) -> list[str]:
        of_files = iter(file_hashes(list(filter(None, self.paths))))
        return [next(of_files) if path else digest for path, digest in zip(self.paths, self.images.hashes, strict=True)]

    def image(self, row: int, least_side: int = 0) -> Image.Image:
        path = self.paths[row]
        return open_image(Path(path), least_side=least_side) if path else self.images.image(row, least_side)

    def name(self, row: int) -> str:
        return self.paths[row] or self.images.name(row)


def with_files(images: Encoded, paths: Sequence[str]) -> Encoded:
    """The images, with a file in place of each whose path is not empty."""
    if isinstance(images, Files):
        return Files([path or original for path, original in zip(paths, images.paths, strict=True)])
    return PartlyFiles(images, paths)


class Photographs(ImageSource):
    """PIL images, or the paths of image files, in any mixture."""

    def __init__(self, images: Sequence[Image.Image | str | Path], white: int | None = None) -> None:
        self.images, self.white = list(images), white

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: Rows) -> "Photographs":
        return Photographs([self.images[row] for row in rows], self.white)

    def image(self, row: int) -> Image.Image:
        image = self.images[row]
        if isinstance(image, Image.Image):
            return as_viewed(image, f"Image {row}", self.white)
        return open_image(Path(image), self.white)


class InMemory(Source):
    """The rows of an array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Rows) -> Self:
        return type(self)(self.array[rows])

    @cached_property
    def digest(self) -> str:
        return array_hash(self.array)


class Features(InMemory):
    """A table's encoded rows, as float32 of shape (n, columns)."""

    def reader(self, side: int) -> Reader:
        return self.array.__getitem__


class Pixels(InMemory, ImageSource):
    """Small images, as uint8 of shape (n, height, width, 3)."""

    @cached_property
    def hashes(self) -> list[str]:
        return list(map(array_hash, self.array))

    def image(self, row: int) -> Image.Image:
        return Image.fromarray(self.array[row])


def array_hash(array: NDArray[Any]) -> str:
    """The SHA-256 of a numeric array's values."""
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
