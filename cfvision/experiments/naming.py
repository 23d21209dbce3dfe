"""A run's identity in a table, and the folder that holds it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import mode

from cfvision.config.migrations import format_1_digest
from cfvision.config.presets import Settings, read_yaml
from cfvision.errors import UserError
from cfvision.experiments.results import read_plan
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.utils.files import stable_hash

Row = tuple[str, str]
"""A row's data and method."""


@dataclass(frozen=True)
class Identity:
    """All that decides a run's result.

    Attributes:
        config: Its settings, with the precision that it really uses.
        fingerprint: Hashes of its data, as far as that exists before the edits, and of a given teacher.
        edits: The name and review of each pair folder that the table makes, which stand for its content.
        teacher: The name of the teacher that the table trains.
    """

    config: RunConfig
    fingerprint: dict[str, str]
    edits: list[list[str]]
    teacher: str | None

    @cached_property
    def settings(self) -> str:
        """A hash of the settings alone."""
        return _settings_hash(self.config, self.config.part_versions())

    @property
    def digest(self) -> str:
        """The hash in which its name ends."""
        return stable_hash(self.settings, self.fingerprint, self.edits, _suffix(self.teacher or ""))[:12]

    @property
    def model(self) -> str:
        """What is equal for runs that train the same model. Rules are fitted after training."""
        return replace(self, config=self.config.model_copy(update={"rules": {}})).digest


class RunNames:
    """Names runs as DATA-METHOD-DIGEST. A run keeps the folder that it has, whatever row or release named that."""

    def __init__(self, runs: Path) -> None:
        self.runs = runs
        self.known = {_suffix(path.parent.name): path.parent.name for path in sorted(runs.glob("*/config.yaml"))}

    def of(self, identity: Identity) -> str:
        """The name of a run's folder."""
        config, digest = identity.config, identity.digest
        while digest in self.known and self._had_other_defaults(self.known[digest], config):
            digest = stable_hash(digest)[:12]
        if digest not in self.known:
            method = "+".join(Path(part).stem for part in config.method.split("+"))
            self.known[digest] = self._from_format_1(identity) or f"{config.data['name']}-{method}-{digest}"
        return self.known[digest]

    def _had_other_defaults(self, name: str, config: RunConfig) -> bool:
        """Users change their own parts' defaults without raising a version."""
        folder = RunFolder(self.runs / name)
        if all(part["class_path"].startswith("cfvision.") for part in config.parts().values()) or not folder.started:
            return False
        try:
            return RunConfig.stored(folder.settings()).identity() != config.identity()
        except UserError:  # It has a setting that is gone.
            return True

    def _from_format_1(self, identity: Identity) -> str | None:
        if identity.teacher and all(identity.teacher not in names for names in self._format_1.values()):
            return None
        for name, stored in self._format_1.get(identity.settings, {}).items():
            if _suffix(name) == format_1_digest(stored, identity.fingerprint, identity.edits, identity.teacher):
                return name
        return None

    @cached_property
    def _format_1(self) -> dict[str, dict[str, Settings]]:
        """The names and stored settings of the runs in format 1, by the hash that their settings have today."""
        found: dict[str, dict[str, Settings]] = {}
        for path in sorted(self.runs.glob("*/config.yaml")):
            try:
                folder = RunFolder(path.parent)
                if folder.record.format == 1:
                    stored = read_yaml(path)
                    config = RunConfig.stored(stored)
                    config.precision = folder.record.precision
                    found.setdefault(_settings_hash(config, folder.part_versions()), {})[path.parent.name] = stored
            except UserError:  # Another table's run, whose own classes cannot be imported here.
                continue
        return found


def begun_precisions(out: Path) -> dict[Row | None, str]:
    """The precision with which each row of the table in a folder began to train on images; for `None`, the commonest.

    `precision: auto` keeps to these, so that a table carries on unchanged on other hardware.
    """
    if not (out / "plan.json").exists():
        return {}
    plan = read_plan(out)
    begun: dict[Row | None, str] = {}
    for cell in plan["cells"]:
        row, folder = (cell["data"], cell["method"]), RunFolder(out / plan["runs"] / cell["run"])
        if row not in begun and folder.started and folder.record.task["images"]:
            begun[row] = folder.record.precision
    if begun:
        begun[None] = mode(begun.values())
    return begun


def _settings_hash(config: RunConfig, versions: dict[str, int]) -> str:
    return stable_hash(config.identity(), config.precision, versions)


def _suffix(name: str) -> str:
    return name.rpartition("-")[2]
