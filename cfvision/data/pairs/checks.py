"""Whether a pair folder belongs to a data set."""

import numpy as np
import pandas as pd

from cfvision.config.presets import preset_names
from cfvision.data.inputs.images import open_image
from cfvision.data.inputs.sources import ImageSource
from cfvision.data.loading import data_preset
from cfvision.data.manifest import CHANGE_GROUP, Manifest
from cfvision.data.pairs.edits import changeable_columns
from cfvision.data.pairs.folder import INFO, LEARNED_EDITOR, TABLE, PairFolder
from cfvision.data.pairs.geometry import looks_the_same, spread
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import label_key


def require_fitting(manifest: Manifest, folder: PairFolder) -> None:
    """Refuse pairs whose ids name other samples here, as those of another CSV or another draw do."""
    if folder.info.get("data", manifest.name) != manifest.name:
        raise UserError(
            f"{folder.path} holds edits of {folder.info['data']}, and the data set here is {manifest.name}."
        )
    table = folder.usable.assign(row=manifest.find(folder.usable["id"]))
    if (table["row"] < 0).all():
        raise UserError(
            f"None of the {len(table):,} usable edits in {folder.path} belongs to a sample of this data. "
            "Use the data settings, such as --data.subsample, that they were made with."
        )
    table = table[table["row"] >= 0]
    _require_same_test_split(manifest, folder, table)
    _require_same_groups(manifest, folder, table)
    _require_same_images(manifest, folder, table)
    _require_attribute(manifest, folder, table)


def _require_same_test_split(manifest: Manifest, folder: PairFolder, table: pd.DataFrame) -> None:
    """`edit` has checked that a learned editor knows no test image, but only for the splits of its day."""
    if (folder.info.get("recipe") or {}).get("editor_class") != LEARNED_EDITOR:
        return
    tested = manifest.frame["split"].to_numpy()[table["row"]] == "test"
    if len(moved := table["id"][(tested != (table["split"] == "test")) & (table["split"] != "")]):
        raise UserError(
            f"The editor of {folder.path} may have learned from this data's test samples: {len(moved):,} have entered "
            f"or left the test split since it was used ({some(moved)}). Use the data settings, such as --data.seed, "
            "that the pairs were made with."
        )


def _require_same_groups(manifest: Manifest, folder: PairFolder, table: pd.DataFrame) -> None:
    if folder.info.get("group") != (name := ",".join(manifest.schema.group_columns)):
        return
    keys = np.array([*map(label_key, manifest.schema.groups), ""], object)
    actual = keys[manifest.label_arrays[1][table["row"]]]
    listed = table["group"].map({group: label_key(group) for group in table["group"].unique()})
    if len(other := table["id"][(listed != "") & (actual != "") & (listed != actual)]):
        raise UserError(
            f"{len(other):,} pairs in {folder.path} were made for another {name} than their sample has here: "
            f"{some(other)}. Use the data settings that they were made with, or remove them from {TABLE}."
        )


def _require_same_images(manifest: Manifest, folder: PairFolder, table: pd.DataFrame) -> None:
    """Where cfvision made the factual sides from the data's images, they must still show those."""
    if "recipe" not in folder.info or folder.info.get("own_originals") or not isinstance(manifest.inputs, ImageSource):
        return
    other = []
    for pair in table.iloc[spread(len(table))].itertuples():
        if (path := folder.path / pair.factual).is_file():
            factual = open_image(path)
            if not looks_the_same(factual, manifest.inputs.square(pair.row, min(factual.size))):
                other.append(pair.id)
    if other:
        raise UserError(
            f"The pairs in {folder.path} were made from other images than this data has under the same ids: "
            f"{some(other)}. Use the data that they were made from."
        )


def _require_attribute(manifest: Manifest, folder: PairFolder, table: pd.DataFrame) -> None:
    """A folder that names no attribute is taken to change the group only where no other column could be meant."""
    if folder.info.get("attribute") or folder.info["role"] not in CHANGE_GROUP or folder.info.get("group"):
        return
    columns = manifest.schema.group_columns
    usual = manifest.name in preset_names("data") and [data_preset(manifest.name).get("group")] == columns
    values = pd.Series(table["value"].to_numpy(), manifest.attributes.index[table["row"]])
    if not usual and len(found := changeable_columns(manifest.attributes, manifest.schema.target, values)) > 1:
        raise UserError(
            f"{folder.path} does not say which attribute its edits change, and {some(found)} could be meant. "
            f'Write {{"format": 1, "attribute": "{columns[0]}"}}, or the right column, in its {INFO}.'
        )
