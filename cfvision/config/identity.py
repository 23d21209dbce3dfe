"""What identifies a part: its class, the settings that differ from its defaults, and its version.

So a new setting changes no identity. Whoever changes a part's results, through its code or through a default, raises
the `version` attribute of its class. That is 1 where the class has none.
"""

from cfvision.config.presets import Settings
from cfvision.config.settings import arguments, part_class


def part_identity(part: Settings, where: str, defaults: bool = False) -> Settings:
    """A part's class and settings, but for those listed as `not_decisive`. Only `defaults` keeps the default ones."""
    exclude = set(getattr(part_class(part, where), "not_decisive", ()))
    own = arguments(part, where).model_dump(mode="json", exclude=exclude, exclude_defaults=not defaults)
    return {"class_path": part["class_path"]} | own


def raised_versions(parts: dict[str, Settings]) -> dict[str, int]:
    """The version of each of these parts whose results have changed since it was written."""
    versions = {where: getattr(part_class(part, where), "version", 1) for where, part in parts.items()}
    return {where: version for where, version in versions.items() if version != 1}
