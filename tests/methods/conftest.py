import pytest
import torch

from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.models.task import Task


@pytest.fixture
def labelled():
    """A batch from its groups and targets."""

    def make(group, target, paired=()):
        group, paired = torch.as_tensor(group), torch.tensor(paired, dtype=torch.int64)
        return Batch(torch.arange(len(group)), torch.as_tensor(target), group, paired, group[paired])

    return make


@pytest.fixture
def ready():
    """Set a part up for training data with these counts by group and class. One column stands for regression."""

    def set_up(part, counts=((1, 1), (1, 1)), width=2):
        classes = [str(number) for number in range(len(counts[0]))] if len(counts[0]) > 1 else []
        schema = Schema("y", classes, ["a"], [[str(number)] for number in range(len(counts))])
        widths = {"features": width, "feature_map": width}
        part.setup(Task(schema, width, False, [list(row) for row in counts], 8, widths, widths))
        return part

    return set_up
