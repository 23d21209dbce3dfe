import itertools

import pytest
import torch

from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.models.task import Outputs, Task


@pytest.fixture
def ready():
    """Set a part up for groups that cross attributes with these numbers of values."""

    def set_up(part, classes=2, attributes=(2,), batch_size=50):
        values = [list(map(str, row)) for row in itertools.product(*map(range, attributes))]
        schema = Schema("target", list(map(str, range(classes))), list("abc"[: len(attributes)]), values)
        part.setup(Task(schema, 3, False, [[1000]] * len(values), batch_size, {"features": 3}))
        return part

    return set_up


@pytest.fixture
def split():
    """Outputs and labels from lists or arrays. A vector of scores is the log-odds, or for float targets the value."""

    def build(scores, group, target):
        scores, group, target = torch.as_tensor(scores).float(), torch.as_tensor(group), torch.as_tensor(target)
        if target.is_floating_point():
            scores, target = scores[:, None], target.float()
        elif scores.ndim == 1:
            scores = torch.stack([torch.zeros_like(scores), scores], 1)
        return Outputs(scores), Batch(torch.arange(len(group)), target, group, group[:0], group[:0])

    return build
