"""Batch normalisation for the batches that a solver draws.

Such a batch is small, or balanced unlike the data. Its own statistics would normalise it unlike anything that the model
is served on, would spoil the running statistics, and would tie each sample to its batch mates. So it borrows the
statistics of the sampler's batch, as in virtual batch normalisation (Salimans et al., 2016). Gradients flow through
them, so a solver sees that normalisation undoes a shift of a layer's input, as ordinary training does. With
several devices, each lends the statistics of its own share.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class SharedStatistics:
    """What each batch normalisation that trains saw of the sampler's batch."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = [
            layer
            for layer in model.modules()
            if isinstance(layer, _BatchNorm) and layer.training and layer.track_running_stats
        ]
        self.inputs: dict[nn.Module, Tensor] = {}
        self.changes: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def forget(self) -> None:
        """Let go of the batch and its graph."""
        self.inputs.clear()
        self.changes.clear()

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Normalise as usual, and remember the inputs."""
        self.forget()
        with ExitStack() as stack:
            for layer in self.layers:
                stack.enter_context(layer.register_forward_pre_hook(self._remember))
            yield

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        """Normalise with the remembered inputs' statistics, and leave the running ones alone."""
        with ExitStack() as stack:
            for layer in self.layers:
                stack.enter_context(layer.register_forward_pre_hook(self._restate))
                stack.callback(layer.train)
                layer.eval()
            yield

    def _remember(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.inputs[layer] = inputs[0]

    def _restate(self, layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> Tensor:
        """Shift and scale the input so that the running statistics normalise it as the remembered ones would."""
        if layer not in self.changes:
            assert layer.running_mean is not None and layer.running_var is not None
            with torch.enable_grad():
                seen = self.inputs[layer].float()
                variance, mean = torch.var_mean(seen, dim=[0, *range(2, seen.ndim)], correction=0, keepdim=True)
                scale = ((layer.running_var.view_as(mean) + layer.eps) / (variance + layer.eps)).sqrt()
                self.changes[layer] = layer.running_mean.view_as(mean) - mean * scale, scale
        shift, scale = self.changes[layer]
        return torch.addcmul(shift, inputs[0], scale).to(inputs[0].dtype)
