"""From presets and a user's settings to a complete, checked configuration."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from cfvision.config.migrations import upgrade_settings
from cfvision.config.presets import Settings, flatten, is_yaml, preset_names, preset_path, read_yaml
from cfvision.config.settings import (
    SHORT_FORMS,
    SettingError,
    complete,
    follow_references,
    merge,
    part_class,
    reference,
    validate,
)
from cfvision.data.loading import data_root, require_class
from cfvision.errors import UserError, choose, fold, some
from cfvision.models.imported import OPTIONS, imported_preset, teacher_content
from cfvision.models.outside.options import ModelOptions, is_outside, is_run, located, short_name
from cfvision.training.config import (
    METHOD_SETTINGS,
    NAMED_PARTS,
    SINGLE_PARTS,
    OptimizerConfig,
    RunConfig,
    TeacherConfig,
)
from cfvision.utils.tables import is_table

DEFAULT_PARTS = {
    "sampler": {"class_path": "cfvision.data.Shuffled"},
    "head": {"class_path": "cfvision.models.Linear"},
    "loss": {"class_path": "cfvision.methods.MeanLoss"},
    "solver": {"class_path": "cfvision.methods.Descent"},
}
HEAD_SHAPE = ("hidden", "dropout")  # These describe the network, and so outlast a change of method.
IMPORTED = "cfvision.models.Imported"
# Resampling would blur injected noise at evaluation but not in training, and a flip would mirror it.
INJECTED = {"augment": {"crop": 1.0, "flip": False}}


def resolve(*layers: Mapping[str, Any]) -> RunConfig:
    """Complete a user's settings. They override the methods' presets, which override the backbone's and the data's.

    `data` and `backbone` may each be a preset's name, or a part with a `name` or a `class_path`.
    """
    user = merge(*map(_expand_names, layers))
    if not isinstance(user.get("data"), dict):
        raise UserError("Name a data set with --data. `cfvision list data` shows them.")
    data = _named_preset("data", user)
    user["method"] = "+".join(_method_names(user.get("method", "erm")))
    stated = _mapping(user.get("constraints") or {}, "constraints").values()
    bounded = any(isinstance(part, dict) and "class_path" in part for part in stated)
    methods = _methods(user["method"], merge(data, user), bounded)
    _name_teacher(user, methods)
    chosen = _mapping(user.get("backbone") or {}, "backbone").keys() & {"name", "class_path"}
    backbone = _named_preset("backbone", user if chosen else data)
    if chosen:
        data.pop("backbone", None)
    injected = {} if merge(data, user)["data"].get("inject") is None else INJECTED
    if injected and backbone.get("backbone", {}).get("class_path") == IMPORTED:
        backbone.pop("augment", None)
    written = merge(DEFAULT_PARTS, data, injected, backbone, methods, user)
    try:
        return _locate(_checked(follow_references(written)))
    except SettingError as error:  # A linked setting is mended at its source.
        faulty = (value for name, value in flatten(written).items() if f"{error.path}.".startswith(f"{name}."))
        raise SettingError(reference(next(faulty, None)) or error.path, error.problem) from None


def data_source(data: str | Path | Mapping[str, Any]) -> Settings:
    """The settings for what Python's `data=` takes: a preset, its settings, or a table of the user's own images."""
    if isinstance(data, str | Path) and is_table(Path(data)):
        return {"data": "custom", "root": str(data)}
    return {"data": data}


def _checked(settings: Settings) -> RunConfig:
    """Fill in every part's defaults, and put the rules in the order in which they run."""
    settings["data"].setdefault("name", "custom")
    label = settings.setdefault("backbone", {}).pop("name", "custom")
    settings["backbone"] = {"name": label} | _complete(settings["backbone"], "backbone")
    for name in "data", *SINGLE_PARTS:
        settings[name] = _complete(settings[name], name)
    for name in NAMED_PARTS:
        parts = _mapping(settings.get(name) or {}, name)
        settings[name] = {key: _complete(part, f"{name}.{key}") for key, part in parts.items() if part is not None}
    rules = settings["rules"]
    order = sorted(rules, key=lambda name: -getattr(part_class(rules[name], name), "comes_first", 0))
    settings["rules"] = {name: rules[name] for name in order}
    return validate(RunConfig, settings)


def teacher_config(student: RunConfig) -> RunConfig:
    """The run that trains a student's teacher: the student's settings, less what its method or backbone brought."""
    assert student.teacher is not None
    teacher = student.teacher
    choices = {"method": teacher.method} | ({"backbone": teacher.backbone} if teacher.backbone else {})
    return resolve(_without(student.plain(), choices), choices, {"callbacks": [], "loggers": []}, teacher.settings)


def make_way(settings: Settings, flags: Mapping[str, Any]) -> Settings:
    """A file's settings, less the parts that would override another method, backbone or data named in `flags`.

    Only a run's `config.yaml` has those written out. It would train its old method under the new one's name.
    """
    if "format" not in settings:
        return settings
    saved = resolve(settings).plain()
    current = {"method": saved["method"], "backbone": saved["backbone"]["name"], "data": saved["data"]["name"]}
    asked = dict(flags) | ({"method": "+".join(_method_names(flags["method"]))} if "method" in flags else {})
    changed = [kind for kind, name in current.items() if kind in asked and fold(asked[kind]) != fold(name)]
    return _without(saved, {kind: asked[kind] for kind in changed})


def _without(saved: Settings, choices: Mapping[str, str]) -> Settings:
    """Complete settings, less what they owe to the choices that these replace, and what the new presets set."""
    replaced, old, new = set(choices), [], []
    if "backbone" in choices:
        name = saved["backbone"]["name"]
        old.append(_preset("backbone", name) if name in preset_names("backbone") else {})
        new.append(_named_preset("backbone", {"backbone": {"name": choices["backbone"]}}))
    if "method" in choices:
        replaced |= set(METHOD_SETTINGS)
        old.append(_methods(saved["method"], saved))
        new.append(_methods("+".join(_method_names(choices["method"])), saved))
    brought, coming = flatten(merge(*old)), flatten(merge(*new))
    if "backbone" in choices:
        coming = {key: value for key, value in coming.items() if key not in _own_schedule(saved, brought)}
    shared = flatten({name: value for name, value in saved.items() if name not in replaced})
    shared |= {f"head.{name}": saved["head"][name] for name in HEAD_SHAPE if saved["head"].get(name)}
    return {key: value for key, value in shared.items() if key not in coming and (key, value) not in brought.items()}


def _own_schedule(saved: Settings, brought: Settings) -> set[str]:
    """Which of the batch size and the optimiser's settings the user chose. Those outlast a change of backbone."""
    name, settings = saved["data"]["name"], flatten(saved)
    usual = {"batch_size": RunConfig.model_fields["batch_size"].default, "optimizer": OptimizerConfig().model_dump()}
    usual = flatten(merge(usual, _preset("data", name) if name in preset_names("data") else {})) | brought
    keys = ("batch_size", "optimizer.lr", "optimizer.warmup", "optimizer.clip")
    return {key for key in keys if settings[key] != usual[key]}


def _expand_names(layer: Mapping[str, Any]) -> Settings:
    """Write out the short forms: `data: NAME`, `backbone: NAME`, `teacher: DIR`, `pairs: DIR`, `bound.NAME: VALUE`."""
    layer = upgrade_settings(dict(layer))
    expanded = {
        name: {SHORT_FORMS[name]: str(value)} if name in SHORT_FORMS and isinstance(value, str | Path) else value
        for name, value in layer.items()
    }
    if isinstance(expanded.get("pairs"), str | Path):
        expanded["pairs"] = [expanded["pairs"]]
    nested = merge(expanded)
    bounds = nested.pop("bound", {})
    if not isinstance(bounds, dict):
        known = some(preset_names("constraint"), 20)
        raise UserError(f"Name what to bound, as in --bound.parity 0.02. Known: {known}.")
    constraints = {
        f"constraints.{preset_path('constraint', name).stem}": _preset("constraint", name) | {"bound": bound}
        for name, bound in bounds.items()
    }
    return merge(nested, constraints)


def _named_preset(kind: str, settings: Settings) -> Settings:
    """Take the name out of `settings[kind]`, and return its preset, which spells the name properly."""
    part = _mapping(settings.get(kind) or {}, kind)
    if "name" not in part or ("class_path" in part and fold(str(part["name"])) not in map(fold, preset_names(kind))):
        return {}
    if part.get("class_path") == IMPORTED:
        return {}
    name = str(part.pop("name"))
    if kind == "backbone" and not is_yaml(name) and (part.get("weights") or _is_saved(name)):
        return _imported(name, part)
    if kind == "backbone" and not is_yaml(name) and name not in preset_names(kind):
        import timm

        known = choose(name.partition(".")[0], [*preset_names(kind), *timm.list_models()], "backbone")
        if known not in preset_names(kind) or "." in name:
            return {kind: {"name": name, "class_path": "cfvision.models.Timm", "model": name}}
        name = known
    preset = _expand_names(_preset(kind, name))
    require_class(preset, kind, name)
    return merge(preset, {kind: {"name": preset_path(kind, name).stem}})


def _is_saved(name: str) -> bool:
    """Whether a backbone's name is a path or a hub id. A preset's name stays one beside a folder that is called so."""
    return name not in preset_names("backbone") and (is_outside(name) or is_run(name) or "/" in name)


def _imported(name: str, part: Settings) -> Settings:
    """The preset of a model from outside. With a shipped preset's name, that one's settings stay.

    Its rates give way where the model brings an `lr`. They suit a new head, and would undo what the model has learned.
    """
    if part.get("weights"):
        part["weights"] = Path(part["weights"]).expanduser().absolute()
    shipped = _preset("backbone", name) if name in preset_names("backbone") else {"backbone": {}}
    for key in "class_path", "model":
        shipped["backbone"].pop(key, None)
    found = imported_preset(located(name) if _is_saved(name) else name, part)
    rates = {"optimizer": found["optimizer"]} if "lr" in found["optimizer"] else {}
    return merge(found, shipped, rates, {"backbone.name": short_name(name)})


def _name_teacher(user: Settings, methods: Settings) -> None:
    """Tell a model from outside from a run. A student that starts from one has its backbone by default."""
    teacher = user.get("teacher")
    if not isinstance(teacher, dict):
        return
    if (name := teacher.get("run")) and not is_run(str(name)) and (teacher.get("weights") or is_outside(str(name))):
        teacher |= {"model": str(name), "run": None, "content": None}
    elif name:
        teacher |= {"model": None, "content": None}
    backbone = _mapping(user.get("backbone") or {}, "backbone")
    starts = merge(methods, user)["teacher"].get("initialise")
    if teacher.get("model") and starts and not backbone.keys() & {"name", "class_path"}:
        described = {key: teacher[key] for key in OPTIONS if key in teacher}
        user["backbone"] = described | backbone | {"name": teacher["model"]}


def _method_names(method: object) -> list[str]:
    """The stacked methods, each once. `erm` adds nothing to another."""
    listed = method if isinstance(method, list) else [method]
    names = [name.strip() for item in listed for name in str(item).split("+")]
    names = [str(Path(name).absolute()) if is_yaml(name) else preset_path("method", name).stem for name in names]
    return [name for name in dict.fromkeys(names) if name != "erm"] or ["erm"]


def _methods(method: str, run: Settings, bounded: bool = False) -> Settings:
    """Stack methods. Two that fill one place with different parts are refused; a method's `defaults` give way.

    Under `for`, a method may have further defaults for a data set, such as its authors' settings. For a `run`
    with a frozen backbone, those under `frozen` take their place.
    """
    presets = {name: _preset("method", name) for name in method.split("+")}
    defaults = [_mapping(preset.pop("defaults", {}), "defaults") for preset in presets.values()]
    frozen = isinstance(run.get("backbone"), dict) and run["backbone"].get("frozen")
    case = "frozen" if frozen else str(run["data"].get("name"))
    defaults += [_mapping(preset.pop("for", {}), "for").get(case, {}) for preset in presets.values()]
    if bounded:  # The user's constraints replace a solver's default one.
        defaults = [{name: value for name, value in preset.items() if name != "constraints"} for preset in defaults]
    owners: dict[str, tuple[str, str]] = {}
    for name, preset in presets.items():
        for key, value in flatten(merge(preset)).items():
            if key.endswith(".class_path") and owners.setdefault(key, (name, value))[1] != value:
                place = key.removesuffix(".class_path")
                raise UserError(f"The methods {owners[key][0]} and {name} cannot stack: each has its own {place}.")
    return merge(*defaults, *presets.values())


def _preset(kind: str, name: str) -> Settings:
    path = preset_path(kind, name)
    preset = read_yaml(path) if is_yaml(name) else deepcopy(_shipped(path))
    preset.pop("description", None)
    return preset


@cache
def _shipped(path: Path) -> Settings:
    return read_yaml(path)


def _mapping(value: object, where: str) -> Settings:
    if not isinstance(value, dict):
        raise UserError(f"Setting {where} holds further settings, such as {where}.class_path, and cannot be {value!r}.")
    return value


def _complete(part: object, where: str) -> Settings:
    return complete(_mapping(part, where), where)


def _locate(config: RunConfig) -> RunConfig:
    """Make folders absolute, and give a teacher to a run that needs one."""
    config.root = data_root(config.root)
    config.pairs = list(dict.fromkeys(path.expanduser().absolute() for path in config.pairs))
    parts = [config.loss, *config.terms.values(), *config.constraints.values()]
    wanted = any(getattr(part_class(part, "terms"), "needs_teacher", False) for part in parts)
    if config.teacher is None:
        return validate(RunConfig, config.plain() | {"teacher": {}}) if wanted else config
    if not wanted and not config.teacher.initialise:
        raise UserError(
            f"The method {config.method} uses no teacher. Add --method ckd or kd, or leave the teacher out."
        )
    if config.teacher.run:
        config.teacher.run = config.teacher.run.expanduser().absolute()
    _locate_teacher(config.teacher)
    return config


def _locate_teacher(teacher: TeacherConfig) -> None:
    """Record where a teacher from outside is, and what it holds."""
    stated = teacher.model_dump(include=set(ModelOptions.model_fields), exclude_defaults=True)
    if not teacher.model:
        if stated:
            raise UserError(f"teacher.{next(iter(stated))} describes a model from outside. Name one as --teacher.")
        return
    if unused := stated.keys() & {"crop", "stretch", "interpolation"}:
        raise UserError(f"A teacher sees its student's crops, so leave out {some(sorted(unused))}.")
    teacher.weights = teacher.weights and teacher.weights.expanduser().absolute()
    teacher.model = located(teacher.model) if _is_saved(teacher.model) else teacher.model
    teacher.content = teacher.content or teacher_content(teacher.model, teacher)
