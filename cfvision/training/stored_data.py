"""A finished run's data, as the run read it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from cfvision.config.settings import build
from cfvision.data.dataset import DataSet, present_files, with_units
from cfvision.data.datasets.listed import ListedDataSet
from cfvision.data.inputs.cache import file_hashes
from cfvision.data.inputs.copies import STORED_DIGITS, sample_record
from cfvision.data.loading import data_root
from cfvision.data.manifest import Manifest, Schema
from cfvision.data.reading.columns import codes_of
from cfvision.errors import UserError, choose, fold
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import Vocabulary


def reload_data(folder: RunFolder, config: RunConfig, root: Path | None) -> Manifest:
    """A run's data without its pair folders, from `root` if it has moved. Other labels or inputs are refused.

    The run says which samples there are, with their splits, classes, groups and people, so nothing is decided anew. The
    files give the inputs, the twins and the columns. Releases up to 0.5.0 stored no people, who are then found again.
    """
    root, record, schema = root or config.root, folder.record, folder.schema()
    dataset: DataSet = build(config.data, DataSet, "data").settled(schema)
    samples, stored = dataset.checked_samples(data_root(root), config.seed), folder.samples().set_index("id")
    samples = samples.take(np.flatnonzero(samples.table["id"].isin(stored.index)))
    stored = stored.loc[samples.table["id"]]
    table = samples.table.assign(split=stored["split"].to_numpy())
    if schema.early_reading and isinstance(dataset, ListedDataSet):
        table = _with_early_conditions(table, dataset)
    if dataset.inject:  # It deals the groups afterwards.
        schema = replace(schema, group_columns=[], group_values=[])
    target, group = _labels_in(table, schema)
    samples = replace(samples, table=table, notes=())
    manifest = dataset.assemble(samples, target, group, schema)
    if dataset.skip_missing and len(manifest):
        manifest = present_files(manifest)
    if "identity" not in stored:
        manifest = with_units(manifest)
    else:
        stored = stored.loc[manifest.frame["id"]]
        people = stored["identity"].to_numpy(object) if (stored["identity"] != "").any() else None
        manifest = replace(manifest, people=people)
    manifest = dataset.finish(manifest, samples, config.seed)
    same_labels = manifest.labels_hash == record.fingerprint["labels"]
    if not same_labels or manifest.inputs.digest != record.fingerprint["inputs"]:
        what = "inputs" if same_labels else "labels"
        raise UserError(f"The {what} under {root} are not those of the run in {folder.path}. Check --root.")
    return replace(manifest, notes=(*folder.corrections(), *record.notes))


def learned_samples(folder: RunFolder, config: RunConfig, manifest: Manifest | None) -> pd.DataFrame:
    """A run's `sample_record`. One that stored no hashes gets them from its data, or else by its samples' names."""
    samples = folder.samples()
    if "hash" in samples:
        return samples
    try:
        return sample_record(reload_data(folder, config, None))
    except UserError:
        log.warning(
            f"The data of the run in {folder.path} is gone or changed, so what it learned from is known by name alone."
        )
    same = manifest is not None and manifest.name == config.data["name"]
    hashes = sample_record(manifest).set_index("id")["hash"] if manifest and same else {}
    found = samples["id"].map(hashes).fillna("")
    if config.root:  # A user's image without an id was named by its path from the label file.
        beside = config.root if config.root.is_dir() else config.root.parent
        files = file_hashes([str(beside / name) for name in samples["id"]])
        found = [digest[:STORED_DIGITS] or named for digest, named in zip(files, found, strict=True)]
    return samples.assign(hash=found)


def _labels_in(table: pd.DataFrame, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each row's target and group among those of the schema."""
    cells = table[choose(schema.target, table, "column")]
    target = codes_of(cells, Vocabulary(schema.classes)) if schema.classes else cells.to_numpy()
    if not schema.group_columns:
        return target, np.zeros(len(table), np.int64)
    rows = table[[choose(name, table, "column") for name in schema.group_columns]].itertuples(index=False, name=None)
    return target, np.array(list(map(cache(schema.find_group), rows)), np.int64)


def _with_early_conditions(table: pd.DataFrame, dataset: ListedDataSet) -> pd.DataFrame:
    """A table as releases before run format 3 read it, to which a condition on a word such as `NA` had an answer."""
    for name in table:
        if (condition := dataset.condition(name)) and fold(condition.column) in map(fold, table):
            unanswered = (table[name] == "") & (table[choose(condition.column, table, "column")] != "")
            table[name] = table[name].mask(unanswered, "1" if condition.relation == "!=" else "0")
    return table
