"""Rules, which are fitted after training, and the numerical steps that they share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


class Standardiser:
    """The mean and deviation of (n, width) features. A constant feature becomes 0."""

    def __init__(self, features: Tensor) -> None:
        deviation = features.std(dim=0, correction=0)
        self.mean, self.deviation = features.mean(dim=0), torch.where(deviation > 1e-6, deviation, torch.inf)

    def inputs(self, features: Tensor) -> Tensor:
        """(n, width + 1) standardised features, and a last column of ones."""
        return functional.pad((features - self.mean) / self.deviation, (0, 1), value=1)

    def raw_layer(self, layer: Tensor) -> Tensor:
        """A (width + 1, outputs) layer on `inputs`, as slopes on the raw features with the bias in its last row."""
        slopes = layer[:-1] / self.deviation[:, None]
        return torch.cat([slopes, layer[-1:] - self.mean @ slopes])


def minimise(loss: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Tensor:
    """Where L-BFGS comes to rest, from zero."""
    point = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([point], max_iter=200, history_size=20, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss(point)).backward()
        return value.detach()

    optimizer.step(evaluate)
    return point.detach()
