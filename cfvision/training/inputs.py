"""A run's inputs: its data, decoded images, a frozen backbone's features, and the notes on its pairs."""

from typing import BinaryIO

import numpy as np

from cfvision.data.batches.batch import Readers
from cfvision.data.inputs.cache import cached_array
from cfvision.data.inputs.sources import Reader, Source
from cfvision.data.loading import load_manifest
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import PLACEBOS, attach_pairs
from cfvision.data.pairs.geometry import require_one_geometry
from cfvision.models.classifier import Classifier
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.inference import evaluating, input_batches
from cfvision.training.folder import RunFolder
from cfvision.utils.files import file_hash
from cfvision.utils.terminal import progress

NAMES = {
    "cf": "counterfactual pairs",
    "unseen": "pairs of the unseen editor",
    "g": "pairs with G changed",
    "noop": "no-change pairs",
}


def run_manifest(config: RunConfig) -> Manifest:
    """The data of a run, with its pairs."""
    return attach_pairs(load_manifest(config.data, config.root, config.seed), config.pairs, config.screened)


def run_fingerprint(config: RunConfig, manifest: Manifest) -> dict[str, str]:
    """Hashes of all that a run reads: its data and, if one is given, its teacher."""
    if config.teacher and config.teacher.run:
        return manifest.fingerprint | {"teacher": file_hash(RunFolder(config.teacher.run).require_finished().weights)}
    return manifest.fingerprint


def open_readers(manifest: Manifest, side: int, frozen: Classifier | None = None) -> Readers:
    """Check every image. With `frozen`, the readers give that model's features, which are computed once and cached."""
    weights = frozen.backbone.digest() if frozen else ""

    def reader(source: Source) -> Reader:
        return _features(source, side, frozen, weights) if frozen else source.reader(side)

    twins = {role: pair for role, pair in manifest.twins.items() if len(pair.rows)}
    readers = Readers(
        inputs=reader(manifest.inputs),
        edited={role: reader(pair.edited) for role, pair in twins.items()},
        factual={role: reader(pair.factual) for role, pair in twins.items() if pair.factual is not None},
        features=frozen is not None,
    )
    require_one_geometry(manifest, side)
    return readers


def _features(source: Source, side: int, model: Classifier, weights: str) -> Reader:
    size = model.task.input_size

    def fill(file: BinaryIO) -> None:
        with evaluating(model, model.device), progress() as bar:
            done = bar.add_task("Computing features", total=len(source))
            for inputs in input_batches(model, source.reader(side), np.arange(len(source))):
                file.write(model.forward_features(inputs)[0].cpu().numpy().tobytes())
                bar.advance(done, len(inputs))

    return cached_array(
        ("features", source.digest, side, size, weights), (len(source), model.task.width), np.float32, fill
    )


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
