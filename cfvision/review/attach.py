"""Copy into a pair folder what its review needs from the data set, so that the server reads nothing outside it."""

from contextlib import suppress
from pathlib import Path

import pandas as pd
from PIL import Image

from cfvision.data.inputs.images import open_image
from cfvision.data.inputs.sources import ImageSource
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.folder import FORMAT, INFO, REVIEW, PairFolder, attached_original
from cfvision.errors import UserError, some
from cfvision.review.pairs import ATTACHED_LABELS, LABELS, PairSet
from cfvision.review.store import writing
from cfvision.utils.files import atomic, file_hash, write_json
from cfvision.utils.guard import is_ours, write_guarded
from cfvision.utils.tables import table_text


def attach_data(path: Path, manifest: Manifest) -> tuple[Path, int]:
    """Write the originals' labels, and copy in the original of each pair without a factual image.

    A `labels.csv` that the user wrote or edited is never changed. `pairs.json` gains what the datasheet needs.

    Returns:
        The file of labels, and the number of originals copied.
    """
    folder, schema = PairFolder.open(path), manifest.schema
    if folder.info.get("data", manifest.name) != manifest.name or not isinstance(manifest.inputs, ImageSource):
        raise UserError(f"{path} does not hold edits of {manifest.name}.")
    ids = folder.usable["id"]
    rows = manifest.find(ids)
    if len(unknown := ids[rows < 0]):
        raise UserError(f"{len(unknown):,} pairs of {path} are not in {manifest.name}: {some(unknown)}.")
    lacking = (folder.usable["factual"] == "").to_numpy()
    for pair_id, row in zip(ids[lacking], rows[lacking], strict=True):
        _save(manifest.inputs.image(row), path / attached_original(pair_id))
    frame = manifest.frame.iloc[rows]
    labels = manifest.attributes.iloc[rows].astype(str).set_axis(pd.Index(ids, name="id"))
    labels["split"] = frame["split"].to_numpy()
    labels["group"] = [[*schema.groups, ""][group] for group in frame["group"]]
    labels["target"] = labels[schema.target]
    given = path / LABELS
    is_free = not given.exists() or is_ours(given)
    listing = given if is_free and not (path / ATTACHED_LABELS).exists() else path / ATTACHED_LABELS
    write_guarded(listing, table_text(labels.reset_index()))
    about = {"format": FORMAT, "data": manifest.name, "terms": manifest.terms_of_use, "target": schema.target}
    if (info := about | {"group": ",".join(schema.group_columns)} | folder.info) != folder.info:
        write_json(path / INFO, info)
    if lacking.any() and (path / REVIEW).exists():
        _bind_votes(path, ids[lacking])
    return listing, int(lacking.sum())


def _save(image: Image.Image, path: Path) -> None:
    """Leave a file with these pixels as it is, since votes are bound to its bytes."""
    with suppress(UserError):
        if (old := open_image(path)).size == image.size and old.tobytes() == image.convert("RGB").tobytes():
            return
    with atomic(path) as partial:
        image.save(partial)


def _bind_votes(path: Path, ids: pd.Series) -> None:
    """A pair without a factual image stands for the data set's own, so the votes so far are bound to its copy."""
    hashes = [(file_hash(path / attached_original(pair_id)), pair_id) for pair_id in ids]
    with writing(PairSet(path)) as store:
        store.db.executemany("UPDATE OR IGNORE votes SET factual_hash = ? WHERE id = ? AND factual_hash = ''", hashes)
