"""A model of timm, transformers or torchvision, found on the hub, in a folder, or as a name with a file of weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cfvision.config.presets import preset_names, preset_path, read_yaml
from cfvision.errors import UserError, choose, first_line, some
from cfvision.models.outside import preprocessing
from cfvision.models.outside.architectures import Architecture, output_layer
from cfvision.models.outside.declared import Declared
from cfvision.models.outside.options import TIMM_SOURCES, TORCHVISION, ModelOptions, is_hub_id, is_outside, is_run
from cfvision.models.outside.preprocessing import STATE_IT, Preprocessing
from cfvision.models.outside.state_dicts import State, read_checkpoint, state_digest, unwrap
from cfvision.utils.files import read_json, stable_hash
from cfvision.utils.terminal import log

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# The entries of a transformers configuration that say nothing of the network's body.
INCIDENTAL = (
    *("_name_or_path", "transformers_version", "architectures", "dtype", "torch_dtype"),
    *("id2label", "label2id", "num_labels", "problem_type", "finetuning_task"),
)
KINDS = "a hub id or a folder of timm or transformers, a name with --weights, an .onnx or .pt2 file, or a run's folder"


@dataclass(frozen=True)
class SavedModel:
    """All that a model's files say.

    Attributes:
        state: Its tensors, under the network's own names.
        head: The names of the output layer's tensors.
        outputs: That layer's width, or 0 if the weights have none.
        labels: The outputs' names, if it has any.
        multi_label: Whether each output has a sigmoid of its own.
        batch_norm: Whether it has batch normalisation.
        notes: What a reader must know of how it was loaded.
        repository: The folder or hub id that describes it, if any.
    """

    architecture: Architecture
    preprocessing: Preprocessing
    labels: list[str] | None = None
    multi_label: bool = False
    state: State = field(default_factory=dict)
    head: list[str] = field(default_factory=list)
    outputs: int = 0
    batch_norm: bool = False
    notes: tuple[str, ...] = ()
    repository: str = ""

    @property
    def digest(self) -> str:
        """A hash of the weights and the outputs' meaning, wherever they are kept."""
        return stable_hash(state_digest(self.state), self.labels, self.multi_label)

    def load(self) -> tuple[Any, str | None, list[str]]:
        """The network, the name of its linear output layer if it has one, and notes."""
        network, unused = self.architecture.load(self.state, self.outputs, self.head)
        notes = [f"the encoder has no use for {some(unused, 3)}"] if unused else []
        return network, output_layer(network, self.head), [*self.notes, *notes]


def find_saved(name: str, options: ModelOptions) -> SavedModel:
    """Read a model's description and its weights, downloading them if it is on the hub."""
    name = TIMM_SOURCES.sub("", name)
    if Path(name).expanduser().is_file():
        raise UserError(
            f"{name} does not say which network it belongs to. Name that, as in --model resnet18 --weights {name}."
        )
    named = options.weights and name == Path(name).name and not is_outside(name)  # Its folder may be called so too.
    in_repository = is_hub_id(name) or (Path(name).expanduser().is_dir() and not named)
    if not in_repository and ("/" in name or "\\" in name or name.endswith((".pt", ".pth", ".ckpt", ".safetensors"))):
        raise UserError(f"There is no folder or file {name}. A model is {KINDS}.")
    checkpoints, declared = [], Declared()
    if options.weights:
        checkpoints = [read_checkpoint(options.weights.expanduser())]
        declared = Declared.read(checkpoints[0], options.weights.name, checkpoint=True)
    recorded = declared.options(options)
    known = options.model_copy(update=recorded.model_dump(exclude_unset=True))
    saved = _from_repository(name, known) if in_repository else _from_name(name, known)
    checkpoints = checkpoints or [read_checkpoint(file) for file in _weight_files(saved.repository)]
    fed = saved.preprocessing.with_options(recorded, f"{declared.source}'s").with_options(options)
    saved = replace(saved, preprocessing=fed, multi_label=saved.multi_label or options.multi_label)
    return _with_weights(saved, checkpoints, declared, options)


def timm_name(name: str) -> str:
    """timm's name for a backbone preset, or any of its own names as it spells it."""
    import timm
    from torchvision.models import list_models

    architecture, dot, tag = name.partition(".")
    if architecture in list_models() and not timm.is_model(architecture):
        raise UserError(f"timm has no {name}. For torchvision's, write {TORCHVISION}{name}.")
    known = choose(architecture, [*preset_names("backbone"), *timm.list_models()], "model")
    if known in preset_names("backbone") and not (tag and timm.is_model(known)):
        if not (model := read_yaml(preset_path("backbone", known))["backbone"].get("model")):
            raise UserError(f"Only cfvision trains a {known}. Pass the folder of its run.")
        return str(model)
    return choose(known + dot + tag, timm.list_pretrained(f"{known}.*"), "timm weight tag") if tag else known


def _from_name(name: str, options: ModelOptions) -> SavedModel:
    if name.startswith(TORCHVISION):
        import torchvision

        name = choose(name.removeprefix(TORCHVISION), torchvision.models.list_models(torchvision.models), "model")
        if not options.weights:
            raise UserError(f"Give the weights of {TORCHVISION}{name} as --weights FILE.")
        sized = {"image_size": options.size} if name.startswith("vit_") and options.size else {}
        if name in ("googlenet", "inception_v3"):
            raise UserError(f"The weights of {name} do not say whether it rescales its input. Export it as ONNX.")
        saved = SavedModel(Architecture("torchvision", name, sized), preprocessing.from_torchvision(name))
    else:
        import timm

        name = timm_name(name)
        published = timm.get_pretrained_cfg(name)
        if not options.weights:
            if not (published and published.hf_hub_id):
                raise UserError(f"timm has published no weights for {name}. Give yours as --weights FILE.")
            return _from_repository(published.hf_hub_id, options)
        config = published.to_dict() if published else {}
        usual = preprocessing.from_timm(config, f"timm's default for {name}")
        saved = SavedModel(Architecture("timm", name, _timm_size(config, options)), usual)
    if options.size is None or options.mean is None or options.std is None:
        note = (
            "the file of weights does not record all of its preprocessing, so the library's default fills in. If the "
            "model was trained with another, pass --model.size, --model.mean, --model.std and, in an audit, "
            "--model.crop or --model.transform"
        )
        saved = replace(saved, notes=(note,))
    return saved


def _from_repository(name: str, options: ModelOptions) -> SavedModel:
    if is_run(name):
        raise UserError(f"{name} is a run. To start from it, pass --teacher {name} --teacher.initialise true.")
    if (path := _fetch(name, "config.json")) is None:
        if _fetch(name, "adapter_config.json"):
            raise UserError(f"{name} holds an adapter alone. Save the model after peft's merge_and_unload().")
        raise UserError(f"{name} has no config.json. A model is {KINDS}.")
    config = read_json(path)
    if "auto_map" in config:
        raise UserError(f"{name} comes with code of its own, which cfvision does not run. Export it as ONNX or .pt2.")
    if "architecture" in config:
        saved = _timm(config, options)
    elif "model_type" in config:
        labels = _labels(config.get("id2label"))
        if labels is None:  # transformers leaves its default names out of the file.
            labels = [f"LABEL_{output}" for output in range(config.get("num_labels", 2))]
        arguments = {key: value for key, value in config.items() if key not in INCIDENTAL}
        architecture = Architecture("transformers", config["model_type"], arguments)
        multi_label = config.get("problem_type") == "multi_label_classification"
        saved = SavedModel(architecture, load_processor(name, options), labels, multi_label)
    else:
        raise UserError(f"{path} is neither timm's configuration nor that of transformers.")
    return replace(saved, repository=name)


def load_processor(name: str, options: ModelOptions) -> Preprocessing:
    """The preprocessing of a transformers model, from its folder or hub id, or else as the user states it."""
    from transformers import AutoImageProcessor

    try:
        files = (_fetch(name, file) for file in ("preprocessor_config.json", "processor_config.json") if name)
        if (path := next(filter(None, files), None)) is None:
            raise UserError(
                f"{name or 'The model'} has no preprocessor_config.json, so its preprocessing is unknown. "
                f"Save the image processor beside the model. Or: {STATE_IT}"
            )
        try:
            processor = AutoImageProcessor.from_pretrained(path.parent, trust_remote_code=False)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(f"Cannot open {path}: {first_line(error)}. {STATE_IT}") from None
        return preprocessing.from_processor(processor)
    except UserError:
        if stated := preprocessing.stated(options):
            return stated
        raise


def _timm(config: dict[str, Any], options: ModelOptions) -> SavedModel:
    import timm

    if not timm.is_model(str(config["architecture"])) or re.search("[:/]", config["architecture"]):
        raise UserError(f"This timm has no architecture {config['architecture']}.")
    pretrained, arguments = config.get("pretrained_cfg", config), dict(config.get("model_args") or {})
    for name in "num_classes", "pretrained", "checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay":
        arguments.pop(name, None)
    if isinstance(size := arguments.get("img_size"), int) and pretrained.get("fixed_input_size"):
        pretrained = pretrained | {"input_size": (3, size, size)}
    pooling = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
    architecture = Architecture("timm", config["architecture"], pooling | arguments | _timm_size(pretrained, options))
    labels = _labels(config.get("label_names") or pretrained.get("label_names") or config.get("id2label"))
    return SavedModel(architecture, preprocessing.from_timm(pretrained, "the model's own timm configuration"), labels)


def _timm_size(config: dict[str, Any], options: ModelOptions) -> dict[str, int]:
    return {"img_size": options.size or config["input_size"][-1]} if config.get("fixed_input_size") else {}


def _labels(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise UserError(f"The model's labels are numbered {some(names)}, and must be numbered from 0.")
        names = [names[str(output)] for output in range(len(names))]
    return [str(name) for name in names] if names else None


def _with_weights(
    saved: SavedModel, checkpoints: list[Mapping[Any, Any]], declared: Declared, options: ModelOptions
) -> SavedModel:
    names, head, batch_norm = saved.architecture.outline()
    state, others = unwrap(checkpoints, names, options.prefix)
    notes = [f"these tensors in the file are not used: {some(others, 3)}"] if others else []
    if head and head[0] not in state:  # The usual replacement of an output layer: Sequential(Dropout(), Linear()).
        layer = head[0].rpartition(".")[0]
        inner = [name for name in state if re.fullmatch(rf"{re.escape(layer)}\.\d+\.(weight|bias)", name)]
        if len({name.rpartition(".")[0] for name in inner}) == 1:
            notes.append(f"{inner[0].rpartition('.')[0]} is read as {layer}, with nothing but dropout before it")
            state = {f"{layer}.{key.rpartition('.')[2]}" if key in inner else key: state[key] for key in state}
    outputs = next((len(state[name]) for name in head if name in state), 0)
    labels = saved.labels if saved.labels and len(saved.labels) == outputs else None
    labels = declared.labels(options, outputs) or labels
    all_notes = (*saved.notes, *notes)
    return replace(
        saved, state=state, head=head, outputs=outputs, labels=labels, batch_norm=batch_norm, notes=all_notes
    )


def _weight_files(name: str) -> list[Path]:
    for file in WEIGHT_FILES:
        if path := _fetch(name, file):
            return [path]
        if index := _fetch(name, f"{file}.index.json"):
            shards = sorted({Path(shard).name for shard in read_json(index).get("weight_map", {}).values()})
            return [_fetch(name, shard) or index.with_name(shard) for shard in shards]
    raise UserError(f"{name} has neither {' nor '.join(WEIGHT_FILES)}. Give its weights as --weights FILE.")


def _fetch(name: str, file: str) -> Path | None:
    """A file of a folder or of a hub repository, or None if it has no such file."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder / file if (folder / file).is_file() else None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    if file == WEIGHT_FILES[0] and try_to_load_from_cache(name, file) is None:
        log.info(f"Downloading {name} from the hub.")
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        unreachable = isinstance(error, LocalEntryNotFoundError)
        if isinstance(error, EntryNotFoundError) and not (unreachable and file == "config.json"):
            return None
        raise UserError(
            f"There is no folder {name}, and the hub did not give its {file}: {first_line(error)}."
        ) from None
