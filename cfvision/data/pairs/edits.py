"""Edited images, and how they join a manifest as twins."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.inputs.sources import Rows, Source
from cfvision.data.manifest import CHANGE_GROUP, Manifest, Role, Twins
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import MAX_GROUPS, MISSING, Vocabulary, label_key

NOT_REVIEWED = "not reviewed"


@dataclass(frozen=True)
class Edits:
    """Edits of one attribute.

    Attributes:
        role: What they are for.
        attribute: The column that they change, if known.
        ids: The samples that were edited.
        edited: One edited input for each id.
        values: The attribute's value after each edit. Empty text means the other one of two.
        factual: The unedited side of each pair, if it is not the sample's own input.
        origin: How the evaluation pairs were checked.
        folders: What is known of the quality of each pair folder that they came from.
        copies_inputs: Whether each `factual` is known to have the pixels of the sample's own input, which then serves.
        placebos: The same editor's no-change edits of some of these samples.
    """

    role: Role
    attribute: str | None
    ids: list[str]
    edited: Source
    values: list[str] | None = None
    factual: Source | None = None
    origin: str = NOT_REVIEWED
    folders: tuple[dict[str, Any], ...] = ()
    copies_inputs: bool = False
    placebos: "Edits | None" = None

    def conflict(self, manifest: Manifest) -> str | None:
        """Why these edits cannot serve this target and group, if they cannot."""
        schema = manifest.schema
        if self.attribute == schema.target:
            return f"they change the target, {schema.target}, which a twin must keep"
        if self.role in CHANGE_GROUP and self.attribute not in (None, *schema.group_columns):
            return f"they change {self.attribute}, but the group is {','.join(schema.group_columns)}"
        return None


def changeable_columns(labels: pd.DataFrame, target: str, values: pd.Series) -> list[str]:
    """The label columns that edits could have changed, given the new values that some rows state."""
    stated = values[values != ""].map(label_key)
    found = []
    for name in labels.columns.drop(target):
        column = labels[name].astype(str).map(label_key)
        is_label = 2 <= column[column != ""].nunique() <= min(MAX_GROUPS, max(2, len(column) // 2))
        if is_label and stated.isin(column).all() and (stated != column[stated.index]).all():
            found.append(str(name))
    return found


def attach(manifest: Manifest, edits: Edits) -> Manifest:
    """Give the manifest these twins, in place of any of the same role. Edits of absent samples are left out."""
    positions = manifest.find(edits.ids)
    present = np.flatnonzero(positions >= 0)
    present = present[np.argsort(positions[present])]
    rows = positions[present]
    values = [edits.values[index] if edits.values else "" for index in present]
    factual = None if edits.factual is None or edits.copies_inputs else edits.factual.take(present)
    shown = _shown_groups(manifest, edits, rows, values)
    twins = Twins(rows, edits.edited.take(present), shown, factual, edits.origin, edits.attribute, edits.folders)
    return replace(manifest, twins=manifest.twins | {edits.role: twins})


def _shown_groups(manifest: Manifest, edits: Edits, rows: Rows, values: list[str]) -> NDArray[np.int64]:
    """The group on each edited image: the sample's own, with the edited column changed."""
    columns, group = manifest.schema.group_columns, manifest.frame["group"].to_numpy()[rows]
    attribute = edits.attribute or (columns[0] if edits.role in CHANGE_GROUP and len(columns) == 1 else None)
    if attribute not in columns:
        return np.full_like(group, -1) if edits.role in CHANGE_GROUP else group
    at = columns.index(str(attribute))
    known = manifest.schema.group_values
    options = {combination[at] for combination in known}
    labels = Vocabulary(sorted(options))

    def shown(before: int, value: str) -> int:
        if before == MISSING:
            return manifest.schema.find_group([value]) if len(columns) == 1 else MISSING
        others = options - {known[before][at]}
        if value and edits.role in CHANGE_GROUP and labels.find(value) in (MISSING, labels.find(known[before][at])):
            sample = manifest.frame["id"].iloc[rows[cases.index((before, value))]]
            expected = f"one of {some(sorted(others))}" if len(others) > 1 else some(others)
            raise UserError(
                f"The twin of {sample} is said to have the {attribute} {value!r}. The sample's own is "
                f"{known[before][at]}, so its twin's must be {expected}."
            )
        new = value or (others.pop() if len(others) == 1 else "")
        return manifest.schema.find_group([*known[before][:at], new, *known[before][at + 1 :]])

    cases = list(zip(group.tolist(), values, strict=True))
    answers = {case: shown(*case) for case in set(cases)}
    return np.array([answers[case] for case in cases], np.int64)
