"""The pretrained weights that runs and edits download."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cfvision.config.settings import build
from cfvision.data.manifest import Schema
from cfvision.editing.compute import find_device
from cfvision.editing.weights import cached_pipeline, find_weights
from cfvision.experiments.edits import EditEntry, EditJob
from cfvision.models.backbones import Backbone
from cfvision.models.outside.options import TIMM_SOURCES, is_hub_id
from cfvision.models.task import Task
from cfvision.training.config import RunConfig
from cfvision.training.resolve import IMPORTED
from cfvision.utils.terminal import log

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch_weights(configs: Iterable[RunConfig], edits: Sequence[EditEntry | EditJob]) -> list[str]:
    """Put the weights of these runs' backbones and these edits' editors and encoders in the cache, and name them."""
    configs = list(configs)
    backbones, editors = _pretrained(configs), _hub_editors(edits)
    for name, config in backbones.items():
        if not _backbone_cached(config):
            log.info(f"Fetching {name}.")
            settings = {key: value for key, value in config.backbone.items() if key != "name"}
            task = Task(Schema("", [], [], []), config.image_size, True, [], config.batch_size)
            build(settings, Backbone, "backbone").setup(task, fetch_weights=True)
    for name, revision in editors:
        find_weights(name, revision).folder()
    for name in _hub_encoders(edits):
        from cfvision.editing.screening.encoder import ImageEncoder

        ImageEncoder(name, find_device("cpu"))
    return [*backbones, *_hub_models(configs), *(name for name, _ in editors), *_hub_encoders(edits)]


def uncached_weights(configs: Iterable[RunConfig], edits: Sequence[EditEntry | EditJob]) -> list[str]:
    """The weights that would be downloaded. The network is not asked."""
    backbones = [name for name, config in _pretrained(configs).items() if not _backbone_cached(config)]
    editors = [name for name, revision in _hub_editors(edits) if not has_editor(name, revision)]
    return [*backbones, *editors, *(name for name in _hub_encoders(edits) if not _cached(name))]


def has_editor(name: str, revision: str | None) -> bool:
    """Whether an editor's weights are on this machine."""
    return Path(name).is_dir() or bool(cached_pipeline(name, revision))


def _pretrained(configs: Iterable[RunConfig]) -> dict[str, RunConfig]:
    pretrained = (config for config in configs if config.backbone.get("pretrained"))
    return {str(config.backbone.get("model", config.backbone["name"])): config for config in pretrained}


def _hub_models(configs: Iterable[RunConfig]) -> list[str]:
    """The backbones and teachers from outside that are on the hub. Resolving their settings has downloaded them."""
    names = []
    for config in configs:
        parts = [config.backbone] if config.backbone["class_path"] == IMPORTED else []
        parts += [config.teacher.model_dump()] if config.teacher and config.teacher.model else []
        names += [part["model"] for part in parts if is_hub_id(part["model"]) or not part["weights"]]
    return [name for name in dict.fromkeys(names) if not Path(TIMM_SOURCES.sub("", name)).exists()]


def _hub_editors(edits: Sequence[EditEntry | EditJob]) -> list[tuple[str, str | None]]:
    recipes = (edit.recipe for edit in edits if edit.fit is None)
    names = dict.fromkeys((recipe.editor, recipe.revision) for recipe in recipes)
    return [(name, revision) for name, revision in names if not Path(name).is_dir()]


def _hub_encoders(edits: Sequence[EditEntry | EditJob]) -> list[str]:
    names = dict.fromkeys(edit.screening.encoder for edit in edits if edit.screening)
    return [name for name in names if not Path(name).is_dir()]


def _backbone_cached(config: RunConfig) -> bool:
    import timm

    try:
        published = timm.get_pretrained_cfg(config.backbone.get("model", ""))
    except RuntimeError:  # An unknown tag, which building the backbone explains.
        return False
    return bool(published and published.hf_hub_id and _cached(published.hf_hub_id))


def _cached(repository: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return any(isinstance(try_to_load_from_cache(repository, name), str) for name in WEIGHT_FILES)
