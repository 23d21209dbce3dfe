"""A table's runs, which rows and tables share wherever their results would be the same."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cfvision.config.presets import Settings
from cfvision.errors import UserError, some
from cfvision.experiments.checks import check_table, lacks
from cfvision.experiments.edits import EditEntry, EditJob, lacking_edits
from cfvision.experiments.launch.cluster import Cluster
from cfvision.experiments.launch.ledger import Ledger
from cfvision.experiments.launch.task import WorkItem
from cfvision.experiments.manifests import Manifests, data_key
from cfvision.experiments.naming import Identity, Row, RunNames, begun_precisions
from cfvision.experiments.published import is_shipped
from cfvision.experiments.report import outputs
from cfvision.experiments.results import FORMAT
from cfvision.experiments.spec import TableSpec, Trial, describe, trials
from cfvision.training.config import METHOD_SETTINGS, RunConfig
from cfvision.training.evaluation.reviews import review_states
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_fingerprint
from cfvision.training.machine import planned_precision, require_shareable
from cfvision.training.resolve import resolve, teacher_config
from cfvision.utils.files import read_text, read_versioned, write_text
from cfvision.utils.terminal import log

PUBLISHED_COPY = "plan-published.csv"


@dataclass(frozen=True)
class Job:
    """One run to make.

    Attributes:
        teacher: The name of the job that trains its teacher.
        edits: Those of its pair folders that the table makes.
        data: The hashes of its data, as far as that exists before the edits.
        model: Equal for jobs that differ in their rules alone.
    """

    name: str
    config: RunConfig
    teacher: str | None
    edits: list[Path]
    data: dict[str, str]
    model: str


@dataclass
class Plan:
    """A table's work.

    Attributes:
        spec: The table.
        runs: The folder of its run folders.
        jobs: The runs by name, teachers before their students.
        edits: The pair folders to make first.
        cells: The job behind each trial.
        missing: What keeps the table from being run, such as absent data.
        unplanned: The trials that have no job for that reason.
    """

    spec: TableSpec
    runs: Path
    jobs: dict[str, Job] = field(default_factory=dict)
    edits: dict[Path, EditJob] = field(default_factory=dict)
    cells: list[tuple[Trial, Job]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unplanned: list[Trial] = field(default_factory=list)
    manifests: Manifests = field(default_factory=Manifests)
    _precisions: dict[Row | None, str] = field(default_factory=dict)
    _pairs: dict[str, list[Path]] = field(default_factory=dict)
    _reviews: dict[Path, list[str]] = field(default_factory=dict)
    _teachers: dict[str, Job] = field(default_factory=dict)
    _fingerprints: dict[tuple[str, Path | None], dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        spec: TableSpec,
        overrides: Settings,
        runs: Path = Path("runs"),
        editor: str | None = None,
        out: Path | None = None,
    ) -> "Plan":
        """Check every run's settings, then read the data to name the runs. Nothing is written."""
        plan, configs = cls(spec, runs.absolute()), configure(spec, overrides)
        plan._precisions = begun_precisions(out) if out else {}
        by_data: dict[tuple[str, str], list[int]] = {}
        for index, (trial, config) in enumerate(configs):
            by_data.setdefault((trial.data, data_key(config)), []).append(index)
        jobs: dict[int, Job] = {}
        unreadable: set[str] = set()
        for (label, _), indices in by_data.items():
            if label in unreadable:
                continue
            try:
                jobs |= plan._add_together({index: configs[index] for index in indices}, editor)
            except UserError as error:
                unreadable.add(label)
                plan.missing.append(f"{label}: {error}")
        plan.missing = list(dict.fromkeys(plan.missing))
        plan.cells = [(trial, jobs[index]) for index, (trial, _) in enumerate(configs) if index in jobs]
        plan.unplanned = [trial for index, (trial, _) in enumerate(configs) if index not in jobs]
        return plan

    @property
    def ledger(self) -> Ledger:
        """The record of jobs, which tables with the same runs share."""
        return Ledger(self.runs / "jobs")

    @cached_property
    def _names(self) -> RunNames:
        return RunNames(self.runs)

    def add(self, config: RunConfig, row: Row | None = None) -> Job:
        """The job with these settings, after that of its teacher."""
        edits, before = [folder for folder in config.pairs if folder in self.edits], self._before_edits(config)
        if config.precision == "auto":
            images = self.manifests.of(before).inputs.are_images
            begun = self._precisions.get(row) or self._precisions.get(None)
            precision = begun if images and begun else planned_precision(config, images)
            config = config.model_copy(update={"precision": precision})
        teacher = self._teacher(config).name if config.teacher and not config.teacher.run else None
        key = data_key(before), config.teacher.run if config.teacher else None
        if key not in self._fingerprints:
            self._fingerprints[key] = run_fingerprint(before, self.manifests.of(before))
        fingerprint = self._fingerprints[key]
        identity = Identity(config, fingerprint, [[folder.name, *self._reviews[folder]] for folder in edits], teacher)
        name, checked = self._names.of(identity), ["labels", "inputs"] if edits else ["labels", "inputs", "pairs"]
        data = {part: fingerprint[part] for part in checked}
        return self.jobs.setdefault(name, Job(name, config, teacher, edits, data, identity.model))

    def tasks(self, cluster: Cluster | None) -> list[WorkItem]:
        """The work on edits, then the runs. Of runs that differ in their rules alone, one trains for all."""
        shards = {folder: job.tasks(cluster, self.ledger) for folder, job in self.edits.items()}
        labels = {job.name: _label(trial) for trial, job in self.cells}
        tasks = list({task.name: task for own in shards.values() for task in own}.values())
        trainers = {job.model: name for name, job in self.jobs.items() if RunFolder(self.runs / name).finished}
        for name, job in self.jobs.items():
            config, trainer = job.config, trainers.setdefault(job.model, name)
            settings = {
                "config": config.plain(),
                "teacher": job.teacher and str(self.runs / job.teacher),
                "edits": {str(folder): self._reviews[folder] for folder in job.edits},
                "data": job.data,
                "trained_in": None if trainer == name else str(self.runs / trainer),
            }
            label = labels.get(name, f"a teacher: {config.method} on {config.data['name']}, seed {config.seed}")
            needs = [task.name for folder in job.edits for task in shards[folder]]
            if job.teacher:
                needs.append(job.teacher)
            if trainer != name and not RunFolder(self.runs / trainer).finished:
                needs.append(trainer)
            size = config.machine.nodes, config.machine.devices
            tasks.append(WorkItem(name, "run", label, str(self.runs / name), needs, settings, *size))
        return tasks

    def save(self, out: Path) -> None:
        """Write `plan.json`, from which the table is rebuilt without the data."""
        cells = [
            {
                "data": trial.data,
                "backbone": trial.backbone or job.config.backbone["name"],
                "method": trial.method,
                "point": trial.point,
                "seed": trial.seed,
                "run": job.name,
            }
            for trial, job in self.cells
        ]
        folder = self.runs.relative_to(out.absolute()) if self.runs.is_relative_to(out.absolute()) else self.runs
        own_figures = self.spec.published if self.spec.published and not is_shipped(self.spec.published) else None
        table = self.spec.model_dump(mode="json") | ({"published": PUBLISHED_COPY} if own_figures else {})
        text = json.dumps({"format": FORMAT, "table": table, "runs": str(folder), "cells": cells}, ensure_ascii=False)
        self._make_room(out, text)
        if own_figures:
            write_text(out / PUBLISHED_COPY, read_text(Path(own_figures)))
        write_text(out / "plan.json", text)

    def _make_room(self, out: Path, text: str) -> None:
        """Remove the report of another plan, which would pass for this one's, and overwrite no file of the user's."""
        path = out / "plan.json"
        if not path.exists():
            if taken := [own.name for own in outputs(self.spec.figures, out) if own.exists()]:
                raise UserError(f"{out} holds {some(taken)} but no table's plan. Choose another --out.")
        elif read_text(path) != text:
            figures = read_versioned(path, FORMAT)["table"]["figures"]
            log.info(f"This replaces the table in {out}. Its runs are kept, so its own command brings it back.")
            stale = outputs([], out)
            with suppress(UserError):  # A figure's class may be gone.
                stale = outputs(figures, out)
            for own in stale:
                own.unlink(missing_ok=True)

    def _add_together(self, configs: dict[int, tuple[Trial, RunConfig]], editor: str | None) -> dict[int, Job]:
        """The jobs of trials with the same data."""
        trial, first = next(iter(configs.values()))
        pairs = self._pair_folders(trial.data, first, editor)
        jobs = {
            index: self.add(config.model_copy(update={"pairs": pairs}), (trial.data, trial.method))
            for index, (trial, config) in configs.items()
        }
        rows = {trial.method: (trial, config) for trial, config in configs.values()}
        manifest = self.manifests.of(self._before_edits(first.model_copy(update={"pairs": pairs})))
        recipes = [self.edits[folder].recipe for folder in pairs if folder in self.edits]
        self.missing += lacks(self.spec, list(rows.values()), manifest, recipes)
        return jobs

    def _pair_folders(self, label: str, config: RunConfig, editor: str | None) -> list[Path]:
        if not self.spec.edits.get(label):
            return config.pairs
        key = label + data_key(config.model_copy(update={"seed": 0}))
        if key not in self._pairs:
            entries = [EditEntry.read(entry, editor) for entry in self.spec.edits[label]]
            with self.manifests.saying_once():
                jobs, given = lacking_edits(config, entries, self.runs)
            self.edits |= {job.folder: job for job in jobs}
            self._reviews |= {job.folder: list(review_states([job.folder]).values()) for job in jobs}
            self._pairs[key] = [*given, *(job.folder for job in jobs)]
        return self._pairs[key]

    def _before_edits(self, config: RunConfig) -> RunConfig:
        return config.model_copy(update={"pairs": [folder for folder in config.pairs if folder not in self.edits]})

    def _teacher(self, student: RunConfig) -> Job:
        """Students that differ only in their parts' settings, as in a grid, have one teacher."""
        key = student.model_dump_json(exclude=set(METHOD_SETTINGS) - {"method", "teacher"})
        if key not in self._teachers:
            self._teachers[key] = self.add(teacher_config(student))
        return self._teachers[key]


def configure(spec: TableSpec, overrides: Settings) -> list[tuple[Trial, RunConfig]]:
    """Each trial's checked settings. Trials that differ in the seed alone are resolved once."""
    check_table(spec)
    configs: list[tuple[Trial, RunConfig]] = []
    for trial in trials(spec, overrides):
        if trial.seed == spec.seeds[0] or "${seed}" in repr(trial.layers):
            try:
                config = resolve(*trial.layers)
                require_shareable(config, config.machine.size)
            except UserError as error:
                raise UserError(f"In the row {trial.method} on {trial.data}: {error}") from None
        configs.append((trial, config.model_copy(update={"seed": trial.seed})))
    return configs


def _label(trial: Trial) -> str:
    parts = f"{trial.method} on {trial.data}", trial.backbone, describe(trial.point), f"seed {trial.seed}"
    return ", ".join(filter(None, parts))
