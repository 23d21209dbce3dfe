"""InstructPix2Pix pipelines with random weights, for tests, benchmarks and trial runs with no download."""

import string
from pathlib import Path
from typing import Any

import torch
import transformers
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionInstructPix2PixPipeline, UNet2DConditionModel
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from transformers import CLIPConfig, CLIPImageProcessor, CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from cfvision.editing.weights import HALF
from cfvision.utils.terminal import without_bars

TOKENS = 77


def _transformer(width: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


TINY: dict[str, dict[str, Any]] = {
    "unet": {
        "block_out_channels": (8, 16),
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        "layers_per_block": 1,
        "attention_head_dim": 2,
        "norm_num_groups": 4,
    },
    "vae": {"block_out_channels": (8, 8, 8, 8), "layers_per_block": 1, "norm_num_groups": 4},
    "text": _transformer(16, 1, 2) | {"vocab_size": 256},
    "vision": _transformer(16, 1, 2) | {"image_size": 32, "patch_size": 8},
}
FULL: dict[str, dict[str, Any]] = {
    "unet": {"block_out_channels": (320, 640, 1280, 1280), "layers_per_block": 2, "attention_head_dim": 8},
    "vae": {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2},
    "text": _transformer(768, 12, 12) | {"vocab_size": 49408},
    "vision": _transformer(1024, 24, 16) | {"image_size": 224, "patch_size": 14},
}
"""The published model's shape: Stable Diffusion 1.5 with four more input channels, and CLIP ViT-L/14."""


def save_untrained(folder: str | Path, full_size: bool = False, half: bool = False) -> Path:
    """Save a pipeline of the real classes, which `--editor` loads like any other. Its edits are noise.

    The tiny one takes under 1 MB and the full-size one 5.5 GB, or half of that with `half`, which saves only the
    float16 files. The safety checker runs, and blocks nothing.
    """
    shape = FULL if full_size else TINY
    letters = [letter + end for letter in string.ascii_lowercase + string.digits for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    text = shape["text"] | {"max_position_embeddings": TOKENS, "bos_token_id": 0, "eos_token_id": 1}
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    side = shape["vision"]["image_size"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        pipeline = StableDiffusionInstructPix2PixPipeline(
            unet=UNet2DConditionModel(in_channels=8, cross_attention_dim=text["hidden_size"], **shape["unet"]),
            vae=AutoencoderKL(**blocks, **shape["vae"]),
            text_encoder=CLIPTextModel(CLIPTextConfig(**text)),
            tokenizer=CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=TOKENS),
            scheduler=PNDMScheduler(
                beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", skip_prk_steps=True, steps_offset=1
            ),
            safety_checker=StableDiffusionSafetyChecker(
                CLIPConfig(vision_config=shape["vision"], projection_dim=text["hidden_size"])
            ),
            feature_extractor=CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side),
        )
    if half:
        pipeline.to(dtype=torch.float16, silence_dtype_warnings=True)
    with without_bars(transformers):
        pipeline.save_pretrained(folder, variant=HALF if half else None)
    return Path(folder)
