"""Copy into a pair folder what its review needs from the data set, so that the server reads nothing outside it."""

from pathlib import Path

import pandas as pd

from cfvision.data.manifest import Manifest
from cfvision.data.pairs.folder import FORMAT, INFO, PairFolder
from cfvision.data.sources import ImageSource
from cfvision.errors import UserError, some
from cfvision.review.pairs import LABELS, attached_original
from cfvision.utils.csvio import read_table, write_table
from cfvision.utils.files import atomic, write_json


def attach_data(path: Path, manifest: Manifest) -> int:
    """Write `labels.csv`, copy in the original of each pair without a factual image, and count those copied.

    Columns that the user added to an earlier `labels.csv` stay. `pairs.json` gains what it lacks for the datasheet.
    """
    folder, schema = PairFolder.open(path), manifest.schema
    if folder.info.get("data", manifest.name) != manifest.name or not isinstance(manifest.inputs, ImageSource):
        raise UserError(f"{path} does not hold edits of {manifest.name}.")
    ids = folder.usable["id"]
    rows = pd.Index(manifest.frame["id"]).get_indexer(ids)
    if len(unknown := ids[rows < 0]):
        raise UserError(f"{len(unknown):,} pairs of {path} are not in {manifest.name}: {some(unknown)}.")
    lacking = (folder.usable["factual"] == "").to_numpy()
    for pair_id, row in zip(ids[lacking], rows[lacking], strict=True):
        with atomic(path / attached_original(pair_id)) as partial:
            manifest.inputs.image(row).save(partial)
    frame = manifest.frame.iloc[rows]
    labels = manifest.attributes.iloc[rows].astype(str).set_axis(pd.Index(ids, name="id"))
    labels["split"] = frame["split"].to_numpy()
    labels["group"] = [schema.groups[group] for group in frame["group"]]
    labels["target"] = labels[schema.target]
    if (path / LABELS).exists():
        own = read_table(path / LABELS, ("id",)).drop_duplicates("id").set_index("id")
        labels = labels.join(own.drop(columns=labels.columns, errors="ignore"))
    write_table(path / LABELS, labels.reset_index())
    about = {"format": FORMAT, "data": manifest.name, "terms": manifest.terms, "target": schema.target}
    if (info := about | {"group": ",".join(schema.group_columns)} | folder.info) != folder.info:
        write_json(path / INFO, info)
    return int(lacking.sum())
