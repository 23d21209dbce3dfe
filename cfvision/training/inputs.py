"""A run's inputs: its data, decoded images, a frozen backbone's features, and the notes on its pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import PIL

from cfvision.data.batches.augment import mirrored
from cfvision.data.batches.batch import Readers
from cfvision.data.inputs.cache import MappedArray, cached_array
from cfvision.data.inputs.sources import Files, Reader, Rows, Source, array_hash
from cfvision.data.loading import load_manifest
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import PLACEBOS, attach_pairs
from cfvision.data.pairs.geometry import require_one_geometry
from cfvision.models.classifier import Classifier
from cfvision.training.code import network_code
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.inference import evaluating, input_batches
from cfvision.training.folder import RunFolder
from cfvision.utils.files import file_hash, stable_hash
from cfvision.utils.terminal import progress

NAMES = {
    "cf": "counterfactual pairs",
    "unseen": "pairs of the unseen editor",
    "g": "pairs with G changed",
    "noop": "no-change pairs",
}
_CHECKED_PAIRS: set[str] = set()  # A table's runs share their pairs, and the check takes as long as a head's training.


def run_manifest(config: RunConfig) -> Manifest:
    """The data of a run, with its pairs."""
    return attach_pairs(load_manifest(config.data, config.root, config.seed), config.pairs, config.screened)


def run_fingerprint(config: RunConfig, manifest: Manifest) -> dict[str, str]:
    """Hashes of all that a run reads: its data and, if one is given, its teacher."""
    if config.teacher and config.teacher.run:
        return manifest.fingerprint | {"teacher": file_hash(RunFolder(config.teacher.run).require_finished().weights)}
    return manifest.fingerprint


def open_readers(manifest: Manifest, side: int) -> Readers:
    """Check every image, and read them at this side."""
    readers = _each_source(manifest, lambda source, _: source.reader(side))
    in_files = any(isinstance(twins.edited, Files) for twins in manifest.twins.values())
    if in_files and (key := stable_hash(manifest.fingerprint, side)) not in _CHECKED_PAIRS:
        require_one_geometry(manifest, side)
        _CHECKED_PAIRS.add(key)
    return readers


def feature_readers(manifest: Manifest, side: int, models: Sequence[Classifier], flip: bool) -> Readers:
    """Read the float32 features of frozen models, side by side. Each is computed once, for all runs that need it.

    Args:
        manifest: The samples and their twins.
        side: The side at which images are read.
        models: A student and, if it has one, its teacher. Where their backbones are the same, so are their columns.
        flip: Also compute the features of the mirrored training images.
    """
    distinct = {_features_key(model): model for model in models}

    def plain(source: Source, _: Rows) -> Reader:
        arrays = [_cached_features(source, side, model, key) for key, model in distinct.items()]
        return _Features(arrays, np.arange(len(source)))

    def flipped(source: Source, owners: Rows) -> Reader:
        training = np.flatnonzero(np.isin(owners, manifest.rows("train")))
        arrays = [_cached_features(source, side, model, key, training) for key, model in distinct.items()]
        return _Features(arrays, training)

    trained_on = replace(manifest, twins={role: twins for role, twins in manifest.twins.items() if role == "cf"})
    readers = _each_source(manifest, plain)
    return replace(readers, features=True, mirrored=_each_source(trained_on, flipped) if flip else None)


def _each_source(manifest: Manifest, reader: Callable[[Source, Rows], Reader]) -> Readers:
    """`reader` gets each source, and the manifest rows to which its inputs belong."""
    twins = {role: pair for role, pair in manifest.twins.items() if len(pair.rows)}
    return Readers(
        inputs=reader(manifest.inputs, np.arange(len(manifest))),
        edited={role: reader(pair.edited, pair.rows) for role, pair in twins.items()},
        factual={role: reader(pair.factual, pair.rows) for role, pair in twins.items() if pair.factual is not None},
    )


@dataclass(frozen=True)
class _Features:
    """A reader of arrays whose rows are those of a source's ascending `positions`."""

    arrays: list[MappedArray]
    positions: Rows

    def __call__(self, positions: Rows) -> np.ndarray:
        rows = np.searchsorted(self.positions, positions)
        return np.hstack([array(rows) for array in self.arrays])


def _features_key(model: Classifier) -> str:
    """All that decides the features of given pixels: the weights, the size, the kind of device and the user's code."""
    return stable_hash(model.backbone.digest(), network_code(model.backbone), model.task.input_size, model.device.type)


def _cached_features(
    source: Source, side: int, model: Classifier, key: str, flipped: Rows | None = None
) -> MappedArray:
    """The features of all of a source's images, or else of those at the positions `flipped`, mirrored."""
    rows = np.arange(len(source)) if flipped is None else flipped

    def fill(file: BinaryIO) -> None:
        if not len(rows):
            return
        read = source.reader(side) if flipped is None else partial(mirrored, source.reader(side))
        with evaluating(model, model.device), progress() as bar:
            done = bar.add_task("Computing features", total=len(rows))
            for inputs in input_batches(model, read, rows, side):
                file.write(model.forward_features(inputs)[0].cpu().numpy().tobytes())
                bar.advance(done, len(inputs))

    images = source.digest, side, PIL.__version__, None if flipped is None else array_hash(flipped)
    return cached_array(("features", images, key), (len(rows), model.task.width), np.float32, fill)


def pair_notes(manifest: Manifest, side: int) -> list[str]:
    """Say how each kind of pair was checked, what its recipe warns of, and if a model of this side sees it blurred."""
    notes = []
    for role, twins in manifest.twins.items():
        if twins.origin != PLACEBOS:
            notes.append(f"{NAMES[role]} are {twins.origin}")
        notes += [f"{NAMES[role]}: {folder['note']}" for folder in twins.folders if folder["note"]]
        notes += [
            f"{NAMES[role]} have {folder['size']:.0f} px, and are enlarged to the model's {side}"
            for folder in twins.folders
            if folder["size"] < side
        ]
    return list(dict.fromkeys(notes))
