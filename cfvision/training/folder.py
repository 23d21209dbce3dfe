"""The run folder. Reading one needs no torch."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import yaml
from pydantic import BaseModel

from cfvision.audit import read_predictions
from cfvision.audit.result import AuditResult, audit_pairs
from cfvision.config.migrations import format_1_part_versions, later_corrections, upgrade_info, upgrade_settings
from cfvision.config.presets import Settings, read_yaml
from cfvision.config.settings import validate
from cfvision.data.manifest import Schema
from cfvision.data.pairs.quality import with_screening
from cfvision.errors import UserError
from cfvision.utils.files import check_format, read_versioned, write_json, write_text
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import read_table

FORMAT = 3
LIBRARIES = ("cfvision", "torch", "lightning", "timm", "numpy", "pandas", "pillow")
CONFIG_HEADER = """\
# Every part is written out, so the names of the method, backbone and data here are only labels.
# To try another with these settings, pass this file as --config, with --method, --backbone or --data.
"""


class RunRecord(BaseModel, extra="allow", frozen=True):
    """`run.json`, in today's form.

    Attributes:
        format: The format that it was stored in.
        task: The fields of the model's `Task`, with the `schema`.
        fingerprint: Hashes of the `labels`, `inputs` and `pairs`, and of any `teacher`.
        precision: What it was trained in.
        part_versions: The versions of its parts, where they were above 1. Format 1 has none.
        terms: The data set's terms of use.
        reading: How the data's files were read, by topic.
        notes: What a reader of its results must know.
        outside_notes: Those of the notes that concern models from outside, and hold wherever its model is used.
        pair_notes: The notes on its pairs.
        reviews: The state of each pair folder's review.
        data: What was known of its pairs' quality.
        versions: Those of Python and the libraries.
    """

    format: int
    task: dict[str, Any]
    fingerprint: dict[str, str]
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    part_versions: dict[str, Any] = {}
    terms: str = ""
    reading: dict[str, str] = {}
    notes: list[str] = []
    outside_notes: list[str] = []
    pair_notes: list[str] = []
    reviews: dict[str, Any] = {}
    data: dict[str, Any] = {}
    versions: dict[str, str] = {}


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. `run.json` is written first, and `done` last."""

    path: Path

    @property
    def checkpoint(self) -> Path:
        """The state after the last whole epoch."""
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def weights(self) -> Path:
        """The finished model with its rules."""
        return self.path / "checkpoints" / "model.pt"

    @property
    def started(self) -> bool:
        """Whether the folder holds a run."""
        return (self.path / "run.json").exists()

    @property
    def finished(self) -> bool:
        """Whether the run is complete."""
        return (self.path / "done").exists()

    @property
    def records(self) -> list[Path]:
        """The files that training writes."""
        names = "run.json", "config.yaml", "metrics.json", "history.csv", "samples.csv", "done"
        tables = self.predictions("test"), self.predictions("val")
        return [*(self.path / name for name in names), *tables, self.checkpoint, self.weights]

    def predictions(self, split: str) -> Path:
        """The predictions file of `val` or `test`."""
        return self.path / ("predictions.csv" if split == "test" else f"{split}_predictions.csv")

    def require_finished(self) -> "RunFolder":
        """Refuse a folder that holds no finished run."""
        if not self.started:
            raise UserError(f"{self.path} is not a run folder: it has no run.json. `cfvision train` makes one.")
        if not self.finished:
            raise UserError(f"The run in {self.path} has not finished. Repeat its command to carry on.")
        return self

    @cached_property
    def record(self) -> RunRecord:
        """`run.json`, read and migrated once."""
        path = self.path / "run.json"
        return validate(RunRecord, upgrade_info(read_versioned(path, FORMAT)), str(path))

    def settings(self) -> Settings:
        """`config.yaml`: the resolved settings."""
        settings = read_yaml(self.path / "config.yaml")
        check_format(settings.get("format"), FORMAT, self.path / "config.yaml")
        return upgrade_settings(settings)

    def part_versions(self) -> dict[str, int]:
        """The versions that the run's parts had, where they were above 1."""
        record = self.record
        return (
            dict(record.part_versions) if record.format > 1 else format_1_part_versions(dict(record), self.settings())
        )

    def schema(self) -> Schema:
        """The classes and groups."""
        return Schema(**self.record.task["schema"])

    def achieved(self) -> dict[str, dict[str, float | None]]:
        """What the run's parts reported for each split, such as a bound and its achieved value."""
        return dict(read_versioned(self.path / "metrics.json", FORMAT)["achieved"])

    def corrections(self) -> list[str]:
        """What later releases have corrected in runs such as this one."""
        return later_corrections(dict(self.record), self.settings()) if self.record.format < FORMAT else []

    def samples(self) -> pd.DataFrame:
        """The data's `sample_record`. Format 3 added `hash`, and releases after 0.5.0 the labels and people."""
        return read_table(self.path / "samples.csv", ("id", "split"), ("hash",))

    def read_predictions(self, split: str) -> pd.DataFrame:
        """A split's saved predictions. A file that has lost or gained rows since the run finished is refused."""
        frame = read_predictions(self.predictions(split))
        if self.finished and (count := read_versioned(self.path / "metrics.json", FORMAT)[split]["n"]) != len(frame):
            raise UserError(
                f"{self.predictions(split)} has {len(frame):,} rows, and the run predicted {count:,} samples. "
                "Restore the file. To audit a part of the predictions, give a copy of it in place of the run."
            )
        return frame

    def audit(self, split: str = "test", intervals: bool = True, **keywords: Any) -> AuditResult:
        """Measure a split's saved predictions. `keywords` are those of `audit`."""
        notes = [*self.corrections(), *self.record.notes, *self.record.pair_notes]
        quality = self.record.data if split == "test" else {}
        return audit_frame(self.read_predictions(split), self.schema(), notes, quality, intervals, **keywords)

    def require_vacant(self) -> None:
        """Refuse a folder in which a new run would overwrite something."""
        names = *(path.name for path in self.records if path.parent == self.path), "checkpoints", "teacher"
        require_vacant(self.path, *names)

    def start(self, settings: Settings, info: dict[str, Any]) -> None:
        """Record what the run is."""
        write_json(self.path / "run.json", {"format": FORMAT, **info, "versions": _versions()})
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        write_text(self.path / "config.yaml", CONFIG_HEADER + text)


def audit_frame(
    frame: pd.DataFrame,
    schema: Schema,
    notes: list[str],
    quality: Settings | None = None,
    intervals: bool = True,
    **keywords: Any,
) -> AuditResult:
    """Audit predictions whose classes and groups are known, beside their `pair_quality`. `keywords` are `audit`'s."""
    keywords = schema_keywords(schema) | keywords
    return audit_pairs(frame, with_screening(quality or {}), notes=notes, intervals=intervals, **keywords)


def schema_keywords(schema: Schema) -> dict[str, Any]:
    """What `audit` needs to know of a run's predictions."""
    labels: dict[str, Any] = {"classes": schema.classes} if schema.classes else {"regression": True}
    if len(schema.classes) == 2:
        labels |= {"positive": schema.positive_class, "score_of": schema.classes[1]}
    if len(schema.group_columns) > 1:
        labels["attributes"] = dict(zip(schema.group_columns, zip(*schema.group_values, strict=True), strict=True))
    return labels | {"groups": schema.groups, "command_line": True}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
