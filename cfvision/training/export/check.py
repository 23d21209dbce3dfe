"""Whether an exported file gives the answers of its run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cfvision.data.inputs.cache import Uncached
from cfvision.data.inputs.sources import ImageSource, Photographs, Rows
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.methods.parts import PROBABILITY
from cfvision.training.export.standalone import Standalone, open_model, root_cause
from cfvision.training.folder import RunFolder
from cfvision.training.stored_data import reload_data
from cfvision.training.trained import TrainedModel
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_table
from cfvision.utils.terminal import progress

SAVED, DRAWN = "saved predictions", "drawn images"
DRAWN_IMAGES = 32
BATCH = 16
TOLERANCE = 1e-3
NUDGE, NUDGES = 1e-4, 8  # A fortieth of a grey level.
MOST_TIES = 0.005


@dataclass
class Reference:
    """Images with the answers that a file must give.

    Attributes:
        kind: `SAVED` or `DRAWN`.
        images: The images.
        group: The group of each, or -1.
        answers: A row for each, with the columns of `TrainedModel.predict` or some of them.
        total: The number of images from which these were taken.
    """

    kind: str
    images: ImageSource
    group: np.ndarray
    answers: pd.DataFrame
    total: int


def saved_reference(folder: RunFolder, trained: TrainedModel, root: Path | None, most: int) -> Reference:
    """Up to `most` test samples, spread evenly over the split, with the predictions that the run saved."""
    try:
        manifest = reload_data(folder, trained.config, root)
    except UserError as error:
        raise UserError(
            f"The file is checked on the run's test images, which cannot be read: {error} If they have moved, pass "
            "--root DIR. If they are gone, pass --without-data, and the model card will say so."
        ) from None
    path, rows = folder.predictions("test"), manifest.rows("test")
    saved = read_table(path, ["id", "prediction"])
    if list(saved["id"]) != list(manifest.frame["id"].iloc[rows]):
        raise UserError(f"{path} no longer lists the run's test samples in their order. Restore it.")
    chosen = np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)
    # A deferring run's `prediction` may be a person's. The model's own columns then have a prefix.
    renamed = {name: name.removeprefix("model_") for name in saved if name.startswith("model_")}
    answers = saved.drop(columns=list(renamed.values()), errors="ignore").rename(columns=renamed).iloc[chosen]
    images = manifest.inputs.take(rows[chosen])
    assert isinstance(images, ImageSource)
    return Reference(SAVED, images, manifest.label_arrays[1][rows[chosen]], answers, len(rows))


def drawn_reference(trained: TrainedModel) -> Reference:
    """Random patches of colour under each group in turn, with what cfvision predicts for them now."""
    random, names = np.random.default_rng(0), trained.schema.groups
    count = max(DRAWN_IMAGES, len(names))
    images = Photographs([Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)) for _ in range(count)])
    group = np.arange(count) % len(names)
    return Reference(DRAWN, images, group, trained.predict(images, [names[code] for code in group]), count)


def check_file(path: Path, module: Standalone, schema: Schema, reference: Reference) -> dict[str, Any]:
    """Refuse a file whose answers are not the reference's, and otherwise say what was compared.

    Numbers may differ by `TOLERANCE`. A decision may differ only as a tie, where a change of the image far below one
    grey level gives the reference's decision: runtimes round differently.
    """
    read, count = Uncached(reference.images.pixels, module.side), len(reference.group)
    with _running():
        run = open_model(path)

    def answer(rows: Rows, noise: np.ndarray | None = None) -> pd.DataFrame:
        image = np.ascontiguousarray(read(rows).transpose(0, 3, 1, 2), np.float32) / 255
        given = {"image": image if noise is None else image + noise, "group": reference.group[rows]}
        with _running():
            outputs = run({name: given[name] for name in module.inputs})
        return _columns(dict(zip(module.outputs, outputs, strict=True)), schema)

    with progress() as bar:  # The first sample goes alone, since a batch of one must work too.
        batches = np.split(np.arange(count), range(1, count, BATCH))
        found = pd.concat([answer(rows) for rows in bar.track(batches, description="Checking")], ignore_index=True)
    shared = [name for name in found if name in reference.answers]
    numbers = [name for name in shared if pd.api.types.is_float_dtype(found[name])]
    decisions = [name for name in shared if name not in numbers]
    wanted = reference.answers[decisions].astype(str).to_numpy()

    def agrees(answers: pd.DataFrame, rows: Rows) -> np.ndarray:
        return (answers[decisions].astype(str).to_numpy() == wanted[rows]).all(axis=1)

    def is_tie(row: int) -> bool:
        noise = np.random.default_rng(row).uniform(-NUDGE, NUDGE, (NUDGES, 3, module.side, module.side))
        rows = np.full(2 * NUDGES, row)
        return bool(agrees(answer(rows, np.concatenate([noise, -noise], dtype=np.float32)), rows).any())

    def refuse(problem: str) -> UserError:
        return UserError(
            f"The file fails its check on {count:,} of the run's {reference.kind}, so nothing was written: {problem}."
        )

    differing = np.flatnonzero(~agrees(found, np.arange(count)))
    if len(differing) > max(1, MOST_TIES * count) or not all(map(is_tie, differing.tolist())):
        raise refuse(f"the decision differs for {len(differing):,}")
    same, largest = ~np.isin(np.arange(count), differing), None
    for name in numbers:
        # Two columns follow the decision: `probability` of the predicted class, and a rule's score for that class.
        rows = same if name == PROBABILITY or name in module.outputs else slice(None)
        expected = read_numbers(reference.answers[name].astype(str), reference.kind).to_numpy(float)[rows]
        errors = np.abs(found[name].to_numpy()[rows] - expected) / np.maximum(1, np.abs(expected))
        if not (errors <= TOLERANCE).all():
            raise refuse(f"{name} differs by up to {errors.max():.3g}")
        largest = max(largest or 0.0, float(errors.max(initial=0)))
    sizes = {"samples": count, "of": reference.total}
    return {"against": reference.kind, **sizes, "ties": len(differing), "largest_difference": largest}


def check_sentence(check: dict[str, Any]) -> str:
    """What `check_file` found, in words."""
    count, ties, largest = check["samples"], check["ties"], check["largest_difference"]
    if check["against"] == SAVED:
        share = f"all {count:,}" if count == check["of"] else f"{count:,} of the {check['of']:,}"
        text = f"It gives the run's saved predictions on {share} test samples"
    else:
        text = (
            "It was NOT checked against the run's saved predictions, since it was exported without the data. "
            f"It agrees with cfvision on {count:,} drawn images"
        )
    if ties:
        text += f", but for {ties:,} within rounding of a threshold"
    return text + ("." if largest is None else f". Its scores differ by at most {largest:.1e}.")


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise UserError(f"The file does not run, so nothing was written: {root_cause(error)}") from error


def _columns(outputs: dict[str, np.ndarray], schema: Schema) -> pd.DataFrame:
    """A file's outputs under the names of a predictions file, read as the model card tells a user to."""
    logits = outputs.pop("logits")
    if not schema.classes:
        return pd.DataFrame({"prediction": logits[:, 0]} | outputs)
    probabilities, decision = outputs.pop("probabilities"), logits.argmax(axis=1)
    columns = {f"{PROBABILITY}_{name}": probabilities[:, code] for code, name in enumerate(schema.classes)}
    columns[PROBABILITY] = probabilities[np.arange(len(decision)), decision]
    if len(schema.classes) == 2:
        columns["score"] = probabilities[:, 1]
    return pd.DataFrame({"prediction": np.array(schema.classes, object)[decision]} | columns | outputs)
