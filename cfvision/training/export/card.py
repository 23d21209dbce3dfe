"""The model card: what an exported model is, how it did, and how to run it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cfvision.audit.display import LEADING, achieved_table, sentence, warnings
from cfvision.audit.flags import quality_notes
from cfvision.audit.glossary import cell_name, figure_text, label, meaning, named, scale
from cfvision.audit.verdict import edit_sentences, verdict
from cfvision.errors import some
from cfvision.training.config import RunConfig
from cfvision.training.export.check import check_sentence
from cfvision.training.folder import RunFolder
from cfvision.utils.markdown import escape, table

MOST_CELLS = 20
TENSORS = {
    "image": "float32, (n, 3, {side}, {side}): RGB from 0 to 1, not normalised. It is the image's central square, "
    "resized with a Lanczos filter. Transparent parts are white.",
    "group": "int64, (n,): the position of each sample's group in the JSON file's list of groups. With -1, for an "
    "unknown group, no group's correction or threshold applies.",
    "logits": "(n, classes): the largest is the model's decision, after any correction or threshold.",
    "probabilities": "(n, classes): the model's probabilities. A threshold changes the decision, and not these.",
    "deferred": "(n,): 1 for a case that should go to a person, and otherwise 0.",
    "deferral_score": "(n,): above 0 for a deferred case. It ranks the cases.",
}
PREPARE = """\
import json
from pathlib import Path

import numpy as np
import {library}
from PIL import Image, ImageOps

about = json.loads(Path({description!r}).read_text(encoding="utf-8"))
photo = ImageOps.exif_transpose(Image.open("photo.jpg"))
if photo.mode.startswith("I"):  # Grey of more than 8 bits, which convert() would clip.
    photo = Image.fromarray((np.asarray(photo) * (255 / about["white"])).round().astype(np.uint8))
square = ImageOps.fit(photo.convert("RGB"), (about["side"], about["side"]), Image.Resampling.LANCZOS)
inputs = {{"image": np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 255}}"""
CALLS = {
    ".onnx": ("onnxruntime", "values = onnxruntime.InferenceSession({!r}).run(None, inputs)"),
    ".pt2": ("torch", "values = torch.export.load({!r}).module()(*map(torch.from_numpy, inputs.values()))"),
}


def model_card(
    folder: RunFolder, config: RunConfig, audit: dict[str, Any], about: dict[str, Any], description: str
) -> str:
    """The card in Markdown, with the run's `audit`, for the files that the JSON file `description` holds `about`."""
    schema, record = folder.schema(), folder.record
    splits = folder.samples()["split"]
    facts = {
        "Method": "+".join(Path(name).name for name in config.method.split("+")),
        "Backbone": _backbone_name(config.backbone),
        "Data": config.data["name"],
        "Training samples": f"{(splits == 'train').sum():,}",
        "Classes, in order": some(schema.classes, 20) or "none: the target is a number",
        f"Groups ({', '.join(schema.group_columns)}), in order": some(schema.groups, 20),
        "Epochs at most": config.epochs,
        "Seed": config.seed,
        "Trained with": ", ".join(f"{name} {version}" for name, version in record.versions.items()),
    }
    tensors = TENSORS if schema.classes else TENSORS | {"logits": "(n, 1): the predicted number."}
    rows = [
        (name, kind[:-1], tensors.get(name, "(n,): a column of the method's own.").format(side=about["side"]))
        for kind in ("inputs", "outputs")
        for name in about[kind]
    ]
    blocks = [
        f"# A model that predicts {escape(schema.target)}",
        _bullets([f"{name}: {value}" for name, value in facts.items()]),
        *_audit(named(audit)),
        *_bounds(folder.achieved()),
        "## Terms of use",
        escape(record.terms or "The run records no terms for its data. Ask its owner before you share this model."),
        "Any pretrained weights that the model started from have a licence of their own.",
        "## Inputs and outputs",
        table(["Name", "Kind", "Content"], rows, [False] * 3),
    ]
    for name, check in about["checks"].items():
        blocks += [f"## Running {escape(name)}", check_sentence(check), _example(name, about, description)]
    return "\n\n".join(blocks) + "\n"


def _audit(result: Mapping[str, Any]) -> list[str]:
    scope = f"These are the run's figures on {result['n']:,} test samples and {result['pairs']:,} counterfactual pairs."
    if "deferral" in result:
        scope += " They are those of the model and its decision-maker as one system. The file holds the model alone."
    names = [*LEADING, "model_accuracy", "model_deo", "model_cd"]
    rows = [
        (label(name), *figure_text(result[name], percent=scale(name) == 100), meaning(name))
        for name in names
        if name in result and (result[name]["value"] is not None or name in ("deo", "cd"))
    ]
    blocks = [
        "## Audit",
        f"{scope} They say nothing of other populations, or of groups that the data does not name.",
        *map(escape, dict.fromkeys([*verdict(result), *edit_sentences(result)])),
        table(["Metric", "Value", "95% interval", "Meaning"], rows, [False, True, True, False]),
    ]
    if not result["regression"]:
        cells = sorted((cell for cell in result["cells"] if cell["n"]), key=lambda cell: cell["accuracy"]["value"])
        rows = [(cell_name(cell), f"{cell['n']:,}", *figure_text(cell["accuracy"])) for cell in cells[:MOST_CELLS]]
        heading = "Cell, worst first" if len(cells) <= MOST_CELLS else f"The worst {MOST_CELLS} of {len(cells):,} cells"
        blocks.append(table([heading, "Samples", "Accuracy", "95% interval"], rows, [False, True, True, True]))
    remarks = [f"Warning: {text}" for text in warnings(result)] + [sentence(note) for note in quality_notes(result)]
    remarks += [f"Note: {text}" for text in result["notes"]]
    if not result["pairs"]:
        remarks.append("Note: the run had no counterfactual pairs, so its counterfactual fairness was not measured.")
    return [*blocks, _bullets(remarks)] if remarks else blocks


def _bounds(achieved: dict[str, dict[str, float | None]]) -> list[str]:
    """What the parts reported."""
    shown = achieved_table(achieved)
    splits, rows = shown.header[1:], [(*row, meaning(row[0])) for row in shown.rows]
    numeric = [False, *[True] * len(splits), False]
    return ["## Bounds and achieved values", table(["Figure", *splits, "Meaning"], rows, numeric)] if rows else []


def _example(name: str, about: dict[str, Any], description: str) -> str:
    library, call = CALLS[Path(name).suffix]
    lines = [PREPARE.format(library=library, description=description)]
    if "group" in about["inputs"]:
        lines.append(f'inputs["group"] = np.array([about["groups"].index({about["groups"][0]!r})], np.int64)')
    lines += [call.format(name), 'outputs = dict(zip(about["outputs"], values))']
    answer = 'about["classes"][outputs["logits"][0].argmax()]' if about["classes"] else 'outputs["logits"].item()'
    if "deferred" in about["outputs"]:
        answer = f'"deferred" if outputs["deferred"][0] else {answer}'
    return "\n".join(["```python", *lines, f"print({answer})", "```"])


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _backbone_name(backbone: dict[str, Any]) -> str:
    """A card is made to be passed on, so it names a local model without its path."""
    name = str(backbone.get("model") or backbone.get("name") or backbone["class_path"])
    return Path(name).name if Path(name).is_absolute() else name
