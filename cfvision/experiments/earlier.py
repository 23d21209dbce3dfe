"""Runs that an earlier release began. Their names hash their settings without those that have been added since."""

from collections import defaultdict
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from cfvision.errors import UserError
from cfvision.files import stable_hash
from cfvision.presets import Settings
from cfvision.settings import complete, validate
from cfvision.training.config import NAMED_PARTS, SINGLE_PARTS, RunConfig
from cfvision.training.folder import RunFolder


def earlier_identities(runs: Path) -> dict[str, list[Settings]]:
    """For the hash of an identity in this release, the identities that named the same run in other releases."""
    found, ours = defaultdict(list), next((own.version for own in distributions(name="cfvision")), None)
    for folder in (RunFolder(path.parent) for path in sorted(runs.glob("*/config.yaml"))):
        with suppress(UserError):  # A run that this release cannot read is none that it would plan.
            if folder.info()["versions"].get("cfvision") != ours:
                stored = folder.settings()
                identity = _with_defaults(stored).identity()
                found[stable_hash(identity)].append(_within(identity, stored | {"rule_order": None}))
    return dict(found)


def _with_defaults(stored: Settings) -> RunConfig:
    """Fill in each added setting with its default. Today's presets are not asked: the run was made without them."""
    parts = {name: complete(stored[name], name) for name in ("data", *SINGLE_PARTS)}
    for name in NAMED_PARTS:
        parts[name] = {key: complete(part, name) for key, part in stored[name].items()}
    backbone = dict(stored["backbone"])
    parts["backbone"] = {"name": backbone.pop("name")} | complete(backbone, "backbone")
    return validate(RunConfig, stored | parts)


def _within(value: Any, stored: Any) -> Any:
    """Nested settings, less those that the stored ones lack."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return {name: _within(own, stored[name]) for name, own in value.items() if name in stored}
    return value
