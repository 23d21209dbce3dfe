"""What a device can do."""

import torch


def has_bfloat16(device: torch.device) -> bool:
    """Whether it multiplies bfloat16 natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_amx_tile_supported()
