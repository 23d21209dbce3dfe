"""The editors that `--editor` recognises from their files, and the defaults of each."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from cfvision.config.presets import Settings
from cfvision.data.pairs.folder import LEARNED_EDITOR
from cfvision.editing.learned.folder import EditorFolder
from cfvision.editing.weights import INDEX, PUBLISHED_EDITOR, hub_index
from cfvision.errors import UserError
from cfvision.utils.files import read_text


@dataclass(frozen=True)
class EditorKind:
    """A family of editors.

    Attributes:
        editor_class: Its subclass of `Editor`.
        defaults: Recipe settings, after its model card.
        unused: The recipe settings that mean nothing to it.
        precision: Its default on an accelerator.
        batch_sizes: Its default on a CPU, and on an accelerator.
    """

    editor_class: str
    defaults: Settings = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    precision: str = "float16"
    batch_sizes: tuple[int, int] = (1, 1)


ONE_GUIDANCE = ("image_guidance", "train_image_guidance", "scheduler")
PIX2PIX = EditorKind("cfvision.editing.pix2pix.InstructPix2Pix", batch_sizes=(1, 16))
LEARNED = EditorKind(
    LEARNED_EDITOR,
    defaults={"size": None, "steps": 1, "edits": [], "placebo": None},
    unused=("text_guidance", "placebo", "safety_checker", *ONE_GUIDANCE),
    precision="float32",
    batch_sizes=(64, 64),
)
PIPELINES = {
    "StableDiffusionXLInstructPix2PixPipeline": EditorKind(
        "cfvision.editing.instruction.SDXLInstructPix2Pix",
        defaults={"size": 768, "steps": 30, "text_guidance": 3.0, "image_guidance": 1.5},
        unused=("scheduler",),
    ),
    "FluxKontextPipeline": EditorKind(
        "cfvision.editing.instruction.FluxKontext",
        defaults={"size": 1024, "steps": 28, "text_guidance": 2.5},
        unused=ONE_GUIDANCE,
        precision="bfloat16",
    ),
    "QwenImageEditPipeline": EditorKind(
        "cfvision.editing.instruction.QwenImageEdit",
        defaults={"size": 1024, "steps": 50, "text_guidance": 4.0},
        unused=ONE_GUIDANCE,
        precision="bfloat16",
    ),
}
PIPELINES["QwenImageEditPlusPipeline"] = replace(
    PIPELINES["QwenImageEditPipeline"], editor_class="cfvision.editing.instruction.QwenImageEditPlus"
)


def kind_of(editor_class: str) -> EditorKind:
    """The family of a recipe's `editor_class`. A user's own class gets the defaults of InstructPix2Pix."""
    return next((kind for kind in (*PIPELINES.values(), LEARNED) if kind.editor_class == editor_class), PIX2PIX)


def editor_defaults(editor: str, revision: str | None) -> Settings:
    """The recipe settings that an editor's files imply."""
    folder = EditorFolder(Path(editor).expanduser())
    if folder.started:
        return learned_defaults(folder.info().attribute)
    kind = None if editor == PUBLISHED_EDITOR else PIPELINES.get(_pipeline_name(editor, revision))
    return _settings(kind) if kind else {}


def learned_defaults(attribute: str) -> Settings:
    """The recipe settings of a learned editor."""
    return _settings(LEARNED) | {"attribute": attribute}


def _settings(kind: EditorKind) -> Settings:
    return {"editor_class": kind.editor_class, "train_image_guidance": None} | kind.defaults


def _pipeline_name(editor: str, revision: str | None) -> str:
    """Nothing, for an editor that cannot be read. Loading it says why, and a dry run needs no network."""
    folder = Path(editor).expanduser()
    try:
        index = folder / INDEX if folder.is_dir() else hub_index(editor, revision)
        return str(json.loads(read_text(index))["_class_name"])
    except (UserError, ValueError, KeyError, TypeError):
        return ""
