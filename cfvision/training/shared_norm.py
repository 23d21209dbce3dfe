"""Batch normalisation over the global batch, on CPUs and GPUs alike.

torch's SyncBatchNorm needs a GPU, and converting to it drops the activation that timm builds into some of its
normalisation layers. Here the layers stay as they are, and their call of `batch_norm` gets global statistics.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from cfvision.training.step.distributed import place


@contextmanager
def global_statistics(backbone: nn.Module) -> Iterator[None]:
    """Within this, the backbone normalises as if one device held the whole batch."""
    inside = ExitStack()

    def enter(*_: Any) -> None:
        inside.enter_context(_GlobalStatistics())

    with ExitStack() as hooks:
        for layer in backbone.modules():
            if isinstance(layer, _BatchNorm) and place()[1] > 1:
                hooks.enter_context(layer.register_forward_pre_hook(enter))
                hooks.enter_context(layer.register_forward_hook(lambda *_: inside.close(), always_call=True))
        yield


def global_moments(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean, biased variance and number of values, over all devices' shares, with gradients."""
    rank, world = place()
    own_variance, own_mean = torch.var_mean(inputs, dim=[0, *range(2, inputs.ndim)], correction=0)
    own_count = torch.full_like(own_mean, inputs.numel() // inputs.shape[1])
    if world == 1:
        return own_mean, own_variance, own_count
    table = inputs.new_zeros(3, world, inputs.shape[1])
    table[:, rank] = torch.stack([own_count, own_mean, own_variance])
    counts, means, variances = _SumOverDevices.apply(table)
    count = counts.detach().sum(dim=0)
    shares = counts.detach() / count
    mean = (shares * means).sum(dim=0)
    return mean, (shares * (variances + (means - mean).square())).sum(dim=0), count


class _GlobalStatistics(TorchFunctionMode):
    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        answer = _batch_norm if func is functional.batch_norm and kwargs["training"] else func
        return answer(*args, **kwargs or {})


class _SumOverDevices(torch.autograd.Function):
    """Every device uses the sum, so each summand's gradient is the sum of theirs."""

    @staticmethod
    def forward(ctx: Any, summand: Tensor) -> Tensor:
        total = summand.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverDevices.forward(ctx, gradient)


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    exact = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
    mean, variance, count = global_moments(exact)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = -1, *[1] * (inputs.ndim - 2)
    return torch.addcmul(shift.view(shape), exact, scale.view(shape)).to(inputs.dtype)
