"""Today's instruction editors with a few random weights."""

import string

import diffusers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

LETTERS = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def _clip(model=transformers.CLIPTextModel):
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *LETTERS])}
    config = transformers.CLIPTextConfig(**LAYERS, vocab_size=64, projection_dim=16, bos_token_id=0, eos_token_id=1)
    return model(config), transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77)


def _autoencoder(**more):
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    return diffusers.AutoencoderKL(**blocks, block_out_channels=(4,) * 4, norm_num_groups=2, **more)


def sdxl():
    (first, tokenizer), (second, _) = _clip(), _clip(transformers.CLIPTextModelWithProjection)
    unet = diffusers.UNet2DConditionModel(
        sample_size=4,
        in_channels=8,
        block_out_channels=(8, 16),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=2,
        norm_num_groups=4,
        cross_attention_dim=32,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + 16,
    )
    parts = _autoencoder(), first, second, tokenizer, tokenizer, unet, diffusers.EulerDiscreteScheduler()
    return diffusers.StableDiffusionXLInstructPix2PixPipeline(*parts)


def kontext():
    text, tokenizer = _clip()
    t5 = transformers.T5EncoderModel(transformers.T5Config(vocab_size=64, d_model=16, d_kv=4, d_ff=16, num_layers=1))
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase)]
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=16,
        pooled_projection_dim=16,
        guidance_embeds=True,
        axes_dims_rope=(2, 2, 4),
    )
    scheduler, words = diffusers.FlowMatchEulerDiscreteScheduler(), transformers.T5Tokenizer(vocab=pieces, extra_ids=0)
    return diffusers.FluxKontextPipeline(
        scheduler, _autoencoder(shift_factor=0.1), text, tokenizer, t5, words, transformer
    )


def qwen():
    names = "endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"
    special = [f"<|{name}|>" for name in names]
    vocabulary = {token: index for index, token in enumerate([*special, *sorted(ByteLevel.alphabet())])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[], extra_special_tokens=special[1:])
    rope = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e6}
    ids = {"vocab_size": len(vocabulary), "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.Qwen2_5_VLConfig(
        text_config=LAYERS | ids | {"num_key_value_heads": 2, "rope_parameters": rope},
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16},
        **{f"{name}_token_id": at for at, name in enumerate(("vision_start", "vision_end", "image", "video"), 3)},
    )
    images = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 56**2})
    processor = transformers.Qwen2VLProcessor(images, tokenizer, transformers.Qwen2VLVideoProcessor())
    # The pipeline enlarges every image to a megapixel, so this autoencoder shrinks by 16 where the real one does by 8.
    shape = {"base_dim": 2, "dim_mult": [1] * 5, "temperal_downsample": [False] * 4, "num_res_blocks": 1}
    autoencoder = diffusers.AutoencoderKLQwenImage(**shape, z_dim=4, latents_mean=[0.0] * 4, latents_std=[1.0] * 4)
    transformer = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=16,
        axes_dims_rope=(2, 2, 4),
    )
    text, scheduler = (
        transformers.Qwen2_5_VLForConditionalGeneration(config),
        diffusers.FlowMatchEulerDiscreteScheduler(),
    )
    return diffusers.QwenImageEditPipeline(scheduler, autoencoder, text, tokenizer, processor, transformer)


def save(name, folder):
    torch.manual_seed(0)
    {"sdxl": sdxl, "kontext": kontext, "qwen": qwen}[name]().save_pretrained(folder)
    return folder
