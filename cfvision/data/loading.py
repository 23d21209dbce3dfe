"""From `data.*` settings to a manifest."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cfvision.config.presets import Settings, preset_path, read_yaml
from cfvision.config.settings import build, merge
from cfvision.data.dataset import DataSet
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError


def data_preset(name: str) -> Settings:
    """The `data.*` settings of a shipped data set, or of a user's YAML file."""
    path = preset_path("data", name)
    preset = merge(read_yaml(path))
    require_class(preset, "data", name)
    return {"name": path.stem} | dict(preset["data"])


def require_class(preset: Settings, kind: str, name: str) -> None:
    """Refuse a user's YAML file that stands for a data set or backbone and does not define one."""
    if not isinstance(preset.get(kind), dict) or "class_path" not in preset[kind]:
        raise UserError(f"{name} must set {kind}.class_path, as the files in configs/{kind} do.")


def data_root(root: Path | str | None) -> Path | None:
    """The folder given, or else `CFVISION_DATA`."""
    chosen = root or os.environ.get("CFVISION_DATA")
    return Path(chosen).expanduser().absolute() if chosen else None


def load_manifest(settings: Mapping[str, Any], root: Path | str | None, seed: int = 0) -> Manifest:
    """Read a data set. `seed` is the run's, which deals injected attributes."""
    dataset: DataSet = build(settings, DataSet, "data")
    return dataset.manifest(data_root(root), seed)
