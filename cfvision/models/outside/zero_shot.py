"""CLIP, SigLIP and their like as classifiers, given a prompt for each class."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfvision.errors import UserError, first_line
from cfvision.models.outside.architectures import forward_arguments

SIGLIP_TEXT = {"padding": "max_length", "max_length": 64, "truncation": True}
"""SigLIP pools the last token, so it must be padded as in its training, and as transformers' pipeline does."""


class ZeroShot(nn.Module):
    """The model's `logits_per_image`. The prompts are embedded once, as the rows of a linear layer.

    Args:
        network: A zero-shot image classifier of transformers.
        source: Its folder or hub id, which holds its tokenizer.
        prompts: The text of each output.
        side: The size of its images.
    """

    def __init__(self, network: Any, source: str, prompts: list[str], side: int) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        self.network, self.arguments = network, forward_arguments(network)
        padding = SIGLIP_TEXT if "siglip" in network.config.model_type else {"padding": True}
        probe = torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side)
        try:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            text = tokenizer(prompts, return_tensors="pt", **padding)
            with torch.no_grad():
                whole = network(pixel_values=probe, **text, **self.arguments)
        except Exception as error:  # Each tokenizer and each architecture has errors of its own.
            raise UserError(f"{source} cannot read these prompts: {first_line(error)}.") from None
        if len(text["input_ids"].unique(dim=0)) < len(prompts):
            raise UserError(
                f"The tokenizer of {source} makes the same of two prompts. Check them, and that it was saved beside "
                "the model."
            )
        self.last = nn.utils.skip_init(nn.Linear, *whole.text_embeds.T.shape)
        with torch.no_grad():
            self.last.weight.copy_(network.logit_scale.exp() * whole.text_embeds)
            self.last.bias.copy_(getattr(network, "logit_bias", torch.zeros(1)))
            if not torch.allclose(self(probe), whole.logits_per_image, rtol=1e-3, atol=1e-3):
                raise UserError(f"{source} does more than compare embeddings. Pass it to audit_model as a function.")

    def forward(self, images: Tensor) -> Tensor:
        embedded = self.network.get_image_features(pixel_values=images, **self.arguments)
        return self.last(functional.normalize(getattr(embedded, "pooler_output", embedded), dim=1))
