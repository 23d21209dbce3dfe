"""Faster wide 3 × 3 convolutions on a CPU, by Winograd's minimal filtering F(4 × 4, 3 × 3).

For a window d of 6 × 6 inputs and a kernel g, a tile of 4 × 4 outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A: 36 multiplications
in place of 144, and the same but for rounding. cuDNN has this method for GPUs, and torch's CPU training does not.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.overrides import TorchFunctionMode

TILE, WINDOW = 4, 6
POINTS = (0, 1, -1, 0.5, -2)  # And ∞.
TILES_PER_PART = 128  # Their windows and products stay in the processor's cache.
# Below these, the transforms cost more than they save. The last is the share of the tiles' area within the image.
FEWEST_CHANNELS, FEWEST_TILES, LEAST_FILLED = 64, 64, 0.75


def _evaluation(terms: int) -> Tensor:
    """The matrix from a polynomial's coefficients to its values at the points."""
    finite = torch.linalg.vander(torch.tensor(POINTS, dtype=torch.float64), N=terms)
    return torch.cat([finite, torch.eye(terms)[-1:]])


# Bᵀ, G and Aᵀ, each for both axes of a flattened square at once.
INPUT, KERNEL, OUTPUT = (
    torch.kron(matrix.contiguous(), matrix.contiguous()).float()
    for matrix in (_evaluation(WINDOW).inverse().T, _evaluation(3), _evaluation(TILE).T)
)


def filtering_pays(device: torch.device) -> bool:
    """Whether this is where the method was measured faster. Threads lose the gain in passing tiles between cores."""
    return device.type == "cpu" and torch.get_num_threads() == 1 and torch.backends.cpu.get_cpu_capability() == "AVX2"


class MinimalFiltering(TorchFunctionMode):
    """Within this, `conv2d` takes Winograd's way wherever its shapes make that faster."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and args[3:] == ((1, 1), (1, 1), (1, 1), 1) and _gains(*args[:2]):
            inputs, weight, bias = args[:3]  # The rest are `Conv2d`'s stride, padding, dilation and groups.
            outputs = _Convolution.apply(inputs, weight)
            return outputs if bias is None else outputs.add_(bias[:, None, None])
        return func(*args, **kwargs or {})


def _gains(inputs: Tensor, weight: Tensor) -> bool:
    if inputs.ndim != 4 or inputs.dtype != torch.float32 or weight.shape[1:] != (inputs.shape[1], 3, 3):
        return False
    tiles = _count_tiles(inputs)
    filled = inputs.shape[2:].numel() / (tiles * TILE**2)
    wide = min(weight.shape[:2]) >= FEWEST_CHANNELS * (2 if tiles == 1 else 1)  # A lone tile's window is half padding.
    return wide and len(inputs) * tiles >= FEWEST_TILES and filled >= LEAST_FILLED


class _Convolution(torch.autograd.Function):
    """`conv2d` with a padding of 1. It keeps no more for the backward pass than that does."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _convolve(inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient is to be differentiated in turn, which torch's own allows.
            return (
                conv2d_input(inputs.shape, weight, gradient, padding=1),
                conv2d_weight(inputs, weight.shape, gradient, padding=1),
            )
        return (
            _convolve(gradient, weight.transpose(0, 1).flip(2, 3)) if ctx.needs_input_grad[0] else None,
            _weight_gradient(inputs, gradient) if ctx.needs_input_grad[1] else None,
        )


def _convolve(inputs: Tensor, weight: Tensor) -> Tensor:
    taps = _planes(9, *weight.shape[:2]).copy_(weight.permute(2, 3, 0, 1).flatten(0, 1))
    kernels = _mix(KERNEL, taps).mT
    outputs = torch.empty(len(inputs), len(weight), *inputs.shape[2:], memory_format=torch.channels_last)
    for images, out in _parts(inputs, outputs):
        windows = _mix(INPUT, _cut(images, WINDOW))
        products = torch.bmm(windows, kernels, out=_planes(WINDOW**2, windows.shape[1], len(weight)))
        _join(_mix(OUTPUT, products), out)
    return outputs


def _weight_gradient(inputs: Tensor, gradient: Tensor) -> Tensor:
    of_kernels = _planes(WINDOW**2, gradient.shape[1], inputs.shape[1]).zero_()
    for images, of_outputs in _parts(inputs, gradient):
        of_kernels.baddbmm_(_mix(OUTPUT.T, _cut(of_outputs, TILE)).mT, _mix(INPUT, _cut(images, WINDOW)))
    return _mix(KERNEL.T, of_kernels).unflatten(0, (3, 3)).permute(2, 3, 0, 1)


def _planes(count: int, rows: int, columns: int) -> Tensor:
    """Empty matrices with a gap between them. A power of two apart, they would evict each other from the cache."""
    return torch.empty_strided((count, rows, columns), (rows * columns + 16, columns, 1))


def _mix(matrix: Tensor, planes: Tensor) -> Tensor:
    """Apply a matrix to the first axis."""
    out = _planes(len(matrix), *planes.shape[1:])
    torch.mm(matrix, planes.flatten(1), out=out.flatten(1))
    return out


def _count_tiles(batch: Tensor) -> int:
    return -(-batch.shape[2] // TILE) * -(-batch.shape[3] // TILE)


def _parts(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few images of each batch at a time, as (n, height, width, channels)."""
    step = max(1, TILES_PER_PART // _count_tiles(batches[0]))
    return zip(*(batch.permute(0, 2, 3, 1).split(step) for batch in batches), strict=True)


def _cut(images: Tensor, side: int) -> Tensor:
    """The window of this side around each tile, as (side², tiles, channels)."""
    edge, (_, height, width, channels) = (side - TILE) // 2, images.shape
    padding = 0, 0, edge, edge + -width % TILE, edge, edge + -height % TILE
    padded = functional.pad(images, padding) if any(padding) else images
    windows = padded.unfold(1, side, TILE).unfold(2, side, TILE).permute(4, 5, 0, 1, 2, 3)
    out = _planes(side**2, windows.shape[2:5].numel(), channels)
    out.view(windows.shape).copy_(windows)
    return out


def _join(tiles: Tensor, out: Tensor) -> None:
    """Lay the tiles out as the images `out`, without what hangs over their edges."""
    count, height, width, channels = out.shape
    laid = tiles.view(TILE, TILE, count, -(-height // TILE), -1, channels).permute(2, 3, 0, 4, 1, 5)
    if height % TILE or width % TILE:
        out.copy_(laid.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        out.view(laid.shape).copy_(laid)
