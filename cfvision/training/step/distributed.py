"""Several devices on one batch.

Lightning starts the processes. Each runs the backbone on its share of the inputs, and the features are then gathered,
so that every head, term and solver sees the global batch and needs no code of its own for several devices.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from cfvision.data.batches.batch import share_of


@dataclass(frozen=True)
class Processes:
    """This process's rank, and the number of processes that share each batch."""

    rank: int = 0
    world_size: int = 1

    def gather(self, mine: Tensor, count: int) -> Tensor:
        """All `count` rows, from each process's share of them. Their gradients are scaled to survive averaging."""
        if len(mine) == count:
            return mine
        share = share_of(count, self.rank, self.world_size)
        whole = mine.new_zeros(count, *mine.shape[1:])
        whole[share] = mine.detach()
        distributed.all_reduce(whole)
        if mine.requires_grad:
            whole[share] = mine.detach() + self.world_size * (mine - mine.detach())
        return whole

    def average(self, tensors: list[Tensor]) -> list[Tensor]:
        """The mean of each tensor over the processes. DDP does this for one gradient in a step, but not for more."""
        if self.world_size == 1 or not tensors:
            return tensors
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        pieces = (flat / self.world_size).split([tensor.numel() for tensor in tensors])
        return [torch.empty_like(old).copy_(new.view(old.shape)) for old, new in zip(tensors, pieces, strict=True)]


ALONE = Processes()
