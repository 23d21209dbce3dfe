"""CLIP and SigLIP with tiny random weights, against transformers' own pipeline."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cfvision import audit_model, load_run
from cfvision.data.loading import data_preset, load_manifest
from cfvision.errors import UserError
from cfvision.training.method import describe_task
from cfvision.training.teachers import load_teacher

pytestmark = pytest.mark.slow
PROMPTS = {"1": "a smiling face", "0": "a frown"}
WORDS = "--data", "portraits", "--data.samples", 60, "--prompts", *(f"{name}={text}" for name, text in PROMPTS.items())


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def folder(request, tmp_path_factory):
    import tokenizers
    import transformers as hf

    words = ["<pad>", "<unk>", "a", "smiling", "face", "frown", "<end>"]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    splitter.post_processor = tokenizers.processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 6)])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 7, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 6}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    model = getattr(hf, f"{request.param}Model")(
        getattr(hf, f"{request.param}Config")(text_config=text, vision_config=vision)
    )
    model.logit_scale.data.fill_(3)
    if request.param == "CLIP":
        processor = hf.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32})
    else:
        processor = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
        model.logit_bias.data.fill_(-1)
    path = tmp_path_factory.mktemp(request.param)
    for part in model, processor, hf.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>"):
        part.save_pretrained(path)
    return path


def stock_scores(folder, images):
    """The probability of the class 1. SigLIP's pipeline gives each prompt a sigmoid of its own."""
    from transformers import AutoImageProcessor, AutoTokenizer, pipeline

    parts = {"tokenizer": AutoTokenizer.from_pretrained(folder)}
    parts["image_processor"] = AutoImageProcessor.from_pretrained(folder)
    stock = pipeline("zero-shot-image-classification", str(folder), device="cpu", **parts)
    answers = stock(images, candidate_labels=list(PROMPTS.values()), hypothesis_template="{}")
    scores = torch.tensor(
        [[{e["label"]: e["score"] for e in row}[text] for text in PROMPTS.values()] for row in answers]
    )
    return scores.logit().softmax(1)[:, 0] if "Siglip" in folder.name else scores[:, 0]


def test_an_audit_and_a_teacher_give_the_pipelines_scores(folder, command, tmp_path):
    manifest = load_manifest(data_preset("portraits") | {"samples": 60}, None)
    images = [manifest.inputs.image(row) for row in manifest.rows("test")]
    expected = stock_scores(folder, images)
    command("audit", "--model", folder, *WORDS, "--out", tmp_path / "audit")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "audit" / "predictions.csv")["score"], expected, atol=1e-5)
    assert np.ptp(expected.numpy()) > 1e-3

    role = "--model" if "CLIP" in folder.name else "--teacher"
    printed = command("train", role, folder, *WORDS, "--method", "kd", "--epochs", 1, "--out", tmp_path / "run")
    assert ("On validation data" in printed) == (role == "--model")
    config = load_run(tmp_path / "run").config
    teacher = load_teacher(config, describe_task(config, manifest), manifest)
    plain = torch.tensor([[200, 30, 90], [10, 220, 130]], dtype=torch.uint8)[:, None, None].expand(-1, 32, 32, -1)
    found = teacher(plain.permute(0, 3, 1, 2) / 255, torch.zeros(2)).logits.softmax(1)[:, 1]
    expected = stock_scores(folder, [Image.fromarray(pixels.numpy()) for pixels in plain])  # No crop changes these.
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "prompts", [None, {"1": "a face"}, {"yes": "a face", "0": "a frown"}, ["a face"], {"0": "x", "1": "y"}]
)
def test_each_class_needs_a_prompt_of_its_own(prompts, folder, few):
    with pytest.raises(UserError, match="prompts"):
        audit_model(folder, "portraits", prompts=prompts, **few)
