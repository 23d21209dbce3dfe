"""A sample is known by its content. These checks keep it to one split, in data and in all that learn from it."""

import os
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from cfvision.data.inputs.sources import Files, Rows, Source
from cfvision.data.manifest import SPLITS, Manifest
from cfvision.errors import UserError, some

STORED_DIGITS = 20


def content_keys(manifest: Manifest) -> pd.Series:
    """What each sample is known by; empty for a missing image, and for the rows of a table that repeat by chance."""
    if manifest.contents is not None:
        return pd.Series(manifest.contents, dtype=object)
    return pd.Series(manifest.inputs.hashes if manifest.inputs.are_images else [""] * len(manifest), dtype=object)


def parted_copies(manifest: Manifest) -> np.ndarray:
    """Which samples have a copy in a later split: one in validation for training, or one in the test split."""
    keys, rank = content_keys(manifest), manifest.frame["split"].map(SPLITS.index)
    return ((keys != "") & (rank < rank.groupby(keys).transform("max"))).to_numpy()


def contents(manifest: Manifest) -> tuple[pd.Series, pd.Series]:
    """The hashes of the images, and of the twins that are files, by their sample's row. A missing one goes by name."""

    def known(source: Source, keys: Iterable[str], rows: Rows) -> pd.Series:
        return pd.Series([key or os.path.normpath(source.name(at)) for at, key in enumerate(keys)], rows, object)

    images, twins = known(manifest.inputs, content_keys(manifest), np.arange(len(manifest))), []
    for pair in manifest.twins.values():
        if isinstance(files := pair.edited, Files):
            twins.append(known(files, files.hashes if manifest.contents is None else files.pixel_hashes, pair.rows))
    return images, pd.concat([images.iloc[:0], *twins])


def require_twins_apart(manifest: Manifest) -> None:
    """Refuse a twin that is also an image or a twin in another split."""
    if not any(isinstance(pair.edited, Files) for pair in manifest.twins.values()):
        return
    images, twins = contents(manifest)
    both = pd.concat([images, twins])
    spread = manifest.frame["split"].iloc[both.index].groupby(both.to_numpy()).nunique()
    if len(parted := twins.index[twins.map(spread) > 1]):
        raise UserError(
            f"The twins of {len(parted):,} samples are also images or twins in another split: "
            f"{some(manifest.frame['id'].iloc[parted])}. Put such rows in one split, or remove their twins."
        )


def sample_record(manifest: Manifest) -> pd.DataFrame:
    """How the data was read, as a run stores it.

    Each sample has its `id`, `split`, `hash`, `target`, `group` and `identity`, which is empty if the data names no
    people. A user's own data may also have `content`.
    """
    frame, schema = manifest.frame, manifest.schema
    record = frame[["id", "split"]].assign(
        hash=[digest[:STORED_DIGITS] for digest in manifest.inputs.hashes],
        target=np.array(schema.classes, object)[frame["target"]] if schema.classes else frame["target"],
        group=np.array([*schema.groups, ""], object)[frame["group"]],
        identity="" if manifest.people is None else manifest.people,
    )
    return record if manifest.contents is None else record.assign(content=content_keys(manifest).str[:STORED_DIGITS])


def require_unseen(learner: str, learned: Collection[str], held_out: pd.DataFrame, remedy: str) -> None:
    """Refuse a teacher, an editor or a judge that has learned from samples that are held out.

    Args:
        learner: What to call it.
        learned: The hashes of what it learned from.
        held_out: The `id`, `split` and `hash` of the samples that it must not know.
        remedy: What to do.
    """
    seen = held_out[held_out["hash"].isin(set(learned) - {""})]
    for split, words in ("test", "test"), ("val", "validation"):
        if len(ids := seen["id"][seen["split"] == split]):
            raise UserError(
                f"{learner} learned from {len(ids):,} of this data's {words} samples: {some(ids)}. {remedy}"
            )


def require_held_out(learner: str, theirs: pd.DataFrame, ours: pd.DataFrame, splits: Sequence[str]) -> None:
    """`require_unseen` for a model with the `sample_record` `theirs`. Its validation split counts against our test."""
    remedy = "Train it with the same splits."
    for split in splits:
        earlier = theirs["split"].isin(SPLITS[: SPLITS.index(split)])
        held_out = ours[ours["split"] == split]
        for key in ours.columns.intersection(theirs.columns).intersection(["hash", "content"]):
            require_unseen(learner, theirs[key][earlier], held_out.assign(hash=held_out[key]), remedy)
