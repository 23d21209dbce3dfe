"""Several devices on one batch.

Each device runs the backbone on its share of the inputs. The features are then gathered, so that every head, term and
solver sees the global batch on every device, and needs no code of its own for it. Gradients are averaged explicitly,
since solvers take several of them in a step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, distributed

from cfvision.data.batch import share_of

_place = ContextVar("place", default=(0, 1))


@contextmanager
def sharing() -> Iterator[None]:
    """Within this, the processes share each batch. Outside it, each works alone."""
    token = _place.set((distributed.get_rank(), distributed.get_world_size()))
    try:
        yield
    finally:
        _place.reset(token)


def place() -> tuple[int, int]:
    """This process's rank, and the number of processes that share the batch."""
    return _place.get()


def gather(mine: Tensor, count: int) -> Tensor:
    """All `count` rows, from each device's `share_of` them, scaled in the backward pass to suit `average`."""
    if len(mine) == count:
        return mine
    rank, world = place()
    share = share_of(count, rank, world)
    whole = mine.new_zeros(count, *mine.shape[1:])
    whole[share] = mine.detach()
    distributed.all_reduce(whole)
    if mine.requires_grad:
        whole[share] = mine.detach() + world * (mine - mine.detach())
    return whole


def average(tensors: list[Tensor]) -> list[Tensor]:
    """The mean of each tensor over the devices."""
    world = place()[1]
    if world == 1 or not tensors:
        return tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    pieces = (flat / world).split([tensor.numel() for tensor in tensors])
    return [torch.empty_like(old).copy_(new.view(old.shape)) for old, new in zip(tensors, pieces, strict=True)]
