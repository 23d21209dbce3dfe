"""Samples whose group is unknown, -1, take no part in fitting a rule that reads groups, nor in its gaps."""

from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.models.task import Outputs


def with_known_group(outputs: Outputs, batch: Batch) -> tuple[Outputs, Batch]:
    """The outputs and labels of the samples whose group is known, without their twins."""
    known, no_twins = batch.group >= 0, batch.paired[:0]
    extras = {name: values[known] for name, values in batch.extras.items()}
    labels = Batch(
        batch.index[known],
        batch.target[known],
        batch.group[known],
        no_twins,
        no_twins,
        extras,
        person=None if batch.person is None else batch.person[known],
    )
    return outputs.map(lambda values: values[known]), labels


def to_fit_on(rule: object, outputs: Outputs, batch: Batch) -> tuple[Outputs, Batch]:
    """`with_known_group` for a validation split, which must have such a sample."""
    if not (batch.group >= 0).any():
        raise UserError(
            f"{type(rule).__name__} is fitted on validation samples whose group is known, and there are none. "
            "Give some of them a group, or choose a method that needs none."
        )
    return with_known_group(outputs, batch)


def of_group(values: Tensor, group: Tensor, unknown: float) -> Tensor:
    """Each sample's entry of (groups,) values, or `unknown` where it has no group."""
    return values[group.clamp(min=0)].masked_fill(group < 0, unknown)
