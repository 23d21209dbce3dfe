"""Which of a model's groups stands for which of the data's, for a model that reads them."""

from dataclasses import dataclass

import numpy as np

from cfvision.data.inputs.sources import Rows
from cfvision.data.manifest import Manifest, Schema
from cfvision.errors import UserError, fold, some
from cfvision.utils.vocabulary import MISSING, Vocabulary


@dataclass(frozen=True)
class GroupInput:
    """What a model takes as `group`.

    Attributes:
        names: The groups, in the order that it counts them.
        columns: The columns that they come from, if it says.
        unknown: Its number for an unknown group, if it has one.
    """

    names: list[str]
    columns: list[str] | None = None
    unknown: int | None = None

    @classmethod
    def of(cls, schema: Schema) -> "GroupInput":
        """That of a model which cfvision trained."""
        return cls(schema.groups, schema.group_columns, MISSING)

    def codes(self, manifest: Manifest, model: str) -> Rows:
        """The model's number for each of the data's groups, matched by name, and last for an unknown one."""
        schema = manifest.schema
        if self.columns and list(map(fold, self.columns)) != list(map(fold, schema.group_columns)):
            raise UserError(
                f"{model} reads the group from {some(self.columns)}, and would be given {some(schema.group_columns)}. "
                f"Pass --group {','.join(self.columns)}."
            )
        codes = list(map(Vocabulary(self.names).find, schema.groups))
        if MISSING in codes:
            raise UserError(f"{model} reads the groups {some(self.names)}, and the data has {some(schema.groups)}.")
        if self.unknown is None and (count := int((manifest.label_arrays[1] == MISSING).sum())):
            raise UserError(
                f"{model} reads each image's group, and that of {count:,} samples is unknown. If it has a number for "
                "an unknown group, give that as `unknown_group` in its JSON file."
            )
        return np.array([*codes, MISSING if self.unknown is None else self.unknown])
