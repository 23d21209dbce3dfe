"""The models that judge edits: probes on a pretrained encoder, or a user's runs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from cfvision.data.inputs.cache import cached_array
from cfvision.data.inputs.images import open_image, square
from cfvision.data.inputs.sources import ImageSource, Rows, array_hash
from cfvision.data.manifest import Manifest
from cfvision.data.reading.splits import lottery
from cfvision.data.region import Ellipse, Mask, isolate
from cfvision.editing.faces import Frame, face_frame
from cfvision.editing.plan import images_of
from cfvision.errors import UserError, some
from cfvision.utils.terminal import log, progress

if TYPE_CHECKING:
    from cfvision.editing.screening.encoder import ImageEncoder

PROBE_IMAGES = 1200
PENALTY = 0.02  # Per sample, on features of unit variance.
CHUNK = 64
HEAD = -0.2, -0.32, 1.4  # The square around the frame of a face that takes in the hair.

Pair = tuple[Path, Path]
"""An original's file, and its edit's."""
Scorer = Callable[[Sequence[Pair]], NDArray[np.floating]]
"""From n pairs to an array of shape (n, 2, ...), for the originals and the edits."""


@dataclass(frozen=True)
class Judge:
    """A trained model.

    Attributes:
        name: What to call it in the record.
        column: The column that it predicts.
        classes: That column's labels.
        score: For each image, the probability of each class, and then the index of the class that is its answer.
    """

    name: str
    column: str
    classes: Sequence[str]
    score: Scorer


@dataclass
class Viewer:
    """What the probes see of an image: the region that may change, and the whole. It remembers the last pairs.

    Attributes:
        encoder: Embeds both views.
        side: Their size.
        mask: The region. Without one, the two views are the same.
        aligned: Whether the views are of the aligned face and of its head, and not of the central square.
        face: Where the data set has its faces.
    """

    encoder: "ImageEncoder"
    side: int
    mask: Mask | None = None
    aligned: bool = False
    face: Ellipse | None = None
    _last: dict[tuple[Pair, ...], NDArray[np.float32]] = field(default_factory=dict)

    def embed_pairs(self, pairs: Sequence[Pair]) -> NDArray[np.float32]:
        """(n, 2 sides, views, width), with the whole as the last view. An edit is seen in its original's frame."""
        if tuple(pairs) not in self._last:
            self._last = {tuple(pairs): self._embed(lambda pair: list(map(open_image, pair)), pairs)}
        return self._last[tuple(pairs)]

    def embed_source(self, images: ImageSource) -> NDArray[np.float32]:
        """(n, views, width), by way of the cache."""

        def embed(rows: Sequence[int]) -> NDArray[np.float32]:
            return self._embed(lambda row: [images.image(row)], rows)[:, 0]

        def fill(file: BinaryIO) -> None:
            with progress() as bar:
                for start in bar.track(range(0, len(images), CHUNK), description="Embedding"):
                    file.write(embed(range(start, min(start + CHUNK, len(images)))).tobytes())

        views = self.side, None if self.mask is None else array_hash(self.mask), self.aligned and repr(self.face)
        key, shape = ("views", self.encoder.digest, images.digest, views), (len(images), *embed([0]).shape[1:])
        return cached_array(key, shape, np.float32, fill)(np.arange(len(images)))

    def _embed(self, read: Callable[[Any], list[Image.Image]], items: Sequence[Any]) -> NDArray[np.float32]:
        with ThreadPoolExecutor() as pool:
            views = list(pool.map(lambda item: self._views(read(item)), items))
        embeddings = self.encoder.embed([view for sides in views for side in sides for view in side])
        return embeddings.reshape(len(items), len(views[0]), len(views[0][0]), -1)

    def _views(self, sides: list[Image.Image]) -> list[list[Image.Image]]:
        frame = face_frame(sides[0], self.face) or Frame.central(sides[0]) if self.aligned else None
        views = []
        for image in sides:
            whole = frame.part(*HEAD).crop(image, self.side) if frame else square(image, self.side)
            if self.mask is None:
                views.append([whole])
            else:
                region = isolate(frame.crop(image, self.side) if frame else image, self.mask)
                views.append([square(region, self.side), whole])
        return views


def fit_probes(manifest: Manifest, columns: Sequence[str], viewer: Viewer, avoid: Sequence[str] = ()) -> list[Judge]:
    """A logistic regression for each column, on the embeddings of training images.

    Every combination of these columns and the group counts alike, or the target's judge would read the group. That
    judge has both views. Any other sees only the region: it would read sex from the hair, which a good edit leaves.

    Args:
        manifest: The data. Only its training split is read.
        columns: What to predict.
        viewer: Embeds the images.
        avoid: The ids of samples to learn from only if there are too few others.
    """
    labels = np.stack([manifest.column(column)[0] for column in columns], axis=1)
    cells = np.unique(np.column_stack([labels, manifest.label_arrays[1]]), axis=0, return_inverse=True)[1].ravel()
    rows = _draw(manifest, np.where((labels < 0).any(axis=1), -1, cells), avoid)
    for column, codes in zip(columns, labels[rows].T, strict=True):
        if absent := [value for code, value in enumerate(manifest.column(column)[1]) if code not in codes]:
            raise UserError(f"No training image has the {column} {some(absent)}, so no judge can learn it.")
    log.info(f"Fitting judges of {some(columns)} on {len(rows):,} training images.")
    if seen := manifest.frame["id"].iloc[rows].isin(avoid).sum():
        log.warning(f"{seen:,} of them are originals of pairs to score, on which a judge looks better than it is.")
    features, weights = viewer.embed_source(images_of(manifest).take(rows)), 1 / np.bincount(cells[rows])[cells[rows]]

    def probe(column: str) -> Judge:
        (codes, values), views = manifest.column(column), slice(None if column == manifest.schema.target else 1)
        classify = logistic_regression(features[:, views].reshape(len(rows), -1), codes[rows], weights)

        def score(pairs: Sequence[Pair]) -> NDArray[np.floating]:
            probabilities = classify(viewer.embed_pairs(pairs)[:, :, views].reshape(2 * len(pairs), -1))
            return np.column_stack([probabilities, probabilities.argmax(axis=1)]).reshape(len(pairs), 2, -1)

        return Judge(f"a probe on {viewer.encoder.name}", column, values, score)

    return [probe(column) for column in columns]


def logistic_regression(
    features: NDArray[np.floating], labels: NDArray[np.int64], weights: NDArray[np.floating]
) -> Callable[[NDArray[np.floating]], NDArray[np.floating]]:
    """Fit a weighted multinomial model with an L2 penalty, and return the function that gives its probabilities."""
    mean, spread, shares = features.mean(axis=0), features.std(axis=0) + 1e-6, weights[:, None] / weights.sum()

    def design(rows: NDArray[np.floating]) -> NDArray[np.floating]:
        return np.column_stack([np.ones(len(rows)), (rows - mean) / spread])

    inputs, truth = design(features), np.eye(labels.max() + 1)[labels]

    def loss(flat: NDArray[np.floating]) -> tuple[float, NDArray[np.floating]]:
        matrix = flat.reshape(inputs.shape[1], -1)
        logs, slopes = log_softmax(inputs @ matrix, axis=1), np.vstack([0 * matrix[:1], matrix[1:]])
        gradient = inputs.T @ (shares * (np.exp(logs) - truth)) + PENALTY * slopes
        return -(shares * truth * logs).sum() + PENALTY / 2 * np.square(slopes).sum(), gradient.ravel()

    best = minimize(loss, np.zeros(inputs.shape[1] * truth.shape[1]), jac=True, method="L-BFGS-B").x
    return lambda rows: softmax(design(rows) @ best.reshape(inputs.shape[1], -1), axis=1)


def _draw(manifest: Manifest, cells: NDArray[np.int64], avoid: Sequence[str]) -> Rows:
    """Training rows, by turns from each cell. Those without a label have none."""
    rows = manifest.rows("train")
    rows = rows[cells[rows] >= 0]
    ids = manifest.frame["id"].iloc[rows]
    table = pd.DataFrame({"avoided": ids.isin(avoid).to_numpy(), "ticket": lottery(ids, 0, "judge")}, rows)
    table = table.assign(cell=cells[rows]).sort_values(["avoided", "ticket"])
    turns = table.groupby("cell").cumcount().sort_values(kind="stable")
    return np.sort(turns.index[:PROBE_IMAGES].to_numpy())
