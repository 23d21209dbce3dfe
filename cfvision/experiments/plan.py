"""A table's runs, which rows and tables share wherever their results would be the same."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path

from cfvision.config.presets import Settings
from cfvision.config.settings import build, part_class
from cfvision.data.dataset import DataSet
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.quality import review_states
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError, some
from cfvision.experiments.edits import EditEntry, EditJob, lacking_edits, supposed_edits
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.launch.cluster import Cluster
from cfvision.experiments.launch.ledger import ROSTER, Ledger, WorkItem
from cfvision.experiments.launch.worker import Manifests, data_key
from cfvision.experiments.naming import Identity, Row, RunNames, begun_precisions
from cfvision.experiments.report import PUBLISHED_COPY, outputs, stored_outputs
from cfvision.experiments.results import FORMAT, read_plan
from cfvision.experiments.schedule import Assignment, Job, assign
from cfvision.experiments.spec import TableSpec, Trial, is_shipped, read_published, row_selection, trials
from cfvision.experiments.workload import Sizes
from cfvision.training.config import METHOD_SETTINGS, RunConfig
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import run_fingerprint
from cfvision.training.machine import planned_precision, require_shareable
from cfvision.training.resolve import resolve, teacher_config
from cfvision.utils.files import read_text
from cfvision.utils.guard import remove_ours, require_replaceable, write_guarded
from cfvision.utils.terminal import log

PAIRS_NEEDED = {"cd": "cf", "cd_balanced": "cf", "cd_unseen": "unseen", "cd_unseen_balanced": "unseen", "rfp": "g"}


@dataclass
class Plan:
    """A table's work.

    Attributes:
        spec: The table.
        runs: The folder of its run folders.
        jobs: The runs that it may need by name, teachers before their students.
        edits: The pair folders to make first.
        cells: The job behind each trial.
        missing: What keeps the table from being run, such as absent data.
        downloads: The data sets that were left to download, and whose runs are only counted.
    """

    spec: TableSpec
    runs: Path
    jobs: dict[str, Job] = field(default_factory=dict)
    edits: dict[Path, EditJob] = field(default_factory=dict)
    cells: list[tuple[Trial, Job]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    downloads: set[str] = field(default_factory=set)
    manifests: Manifests = field(default_factory=Manifests)
    _precisions: dict[Row | None, str] = field(default_factory=dict)
    _pairs: dict[str, list[Path]] = field(default_factory=dict)
    _reviews: dict[Path, list[str]] = field(default_factory=dict)
    _teachers: dict[str, Job] = field(default_factory=dict)
    _facts: dict[tuple[str, Path | None], tuple[dict[str, str], Sizes | None]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        spec: TableSpec,
        overrides: Settings,
        runs: Path = Path("runs"),
        editor: str | None = None,
        out: Path | None = None,
        download: bool = True,
    ) -> "Plan":
        """Check every run's settings, then read the data to name the runs.

        Nothing is written but a data set that downloads itself. Without `download`, such a plan cannot be run.
        """
        plan, configs = cls(spec, runs.absolute()), configure(spec, overrides)
        plan._precisions = begun_precisions(out) if out else {}
        by_data: dict[tuple[str, str], dict[int, tuple[Trial, RunConfig]]] = {}
        for index, (trial, config) in enumerate(configs):
            by_data.setdefault((trial.data, data_key(config)), {})[index] = trial, config
        jobs: dict[int, Job] = {}
        unread: set[str] = set()
        for (label, _), together in by_data.items():
            _, first = next(iter(together.values()))
            if not download and _would_download(first):
                unread.add(label)
                plan.downloads.add(first.data["name"])
            if label not in unread:
                try:
                    jobs |= plan._add_together(together, editor)
                except UserError as error:
                    unread.add(label)
                    plan.missing.append(f"{label}: {error}")
            if label in unread:
                with suppress(UserError):
                    jobs |= plan._suppose(together, editor)
        plan.missing = list(dict.fromkeys(plan.missing))
        plan.cells = [(trial, jobs[index]) for index, (trial, _) in enumerate(configs) if index in jobs]
        if out and "search" not in spec.model_fields_set and plan._was_searched_on_all_seeds(out):
            plan.spec = spec.model_copy(update={"search": "all_seeds"})
        return plan

    @property
    def ledger(self) -> Ledger:
        """The record of jobs, which tables with the same runs share."""
        return Ledger(self.runs / "jobs")

    @cached_property
    def _names(self) -> RunNames:
        return RunNames(self.runs)

    @property
    def accelerator(self) -> str:
        """The kind of device that its runs ask for."""
        return next(iter(self.jobs.values())).config.machine.accelerator

    @cached_property
    def assignments(self) -> list[Assignment]:
        """The runs to make, each after those that it needs."""
        return assign(self.spec, self.jobs, self.cells, self.runs)

    def add(self, config: RunConfig, row: Row | None = None, readable: bool = True) -> Job:
        """The job with these settings, after that of its teacher. One whose data is not `readable` is only counted."""
        edits = {folder: self._reviews.get(folder, []) for folder in config.pairs if folder in self.edits}
        fingerprint, sizes = self._about_data(config, readable)
        if config.precision == "auto":
            images = not (sizes and sizes.columns)
            begun = self._precisions.get(row) or self._precisions.get(None)
            precision = begun if images and begun else planned_precision(config, images)
            config = config.model_copy(update={"precision": precision})
        teacher = self._teacher(config, readable).name if config.teacher and not config.teacher.given else None
        identity = Identity(config, fingerprint, [[folder.name, *review] for folder, review in edits.items()], teacher)
        name = self._names.of(identity)
        checked = ["labels", "inputs"] if edits else ["labels", "inputs", "pairs"]
        data = {part: fingerprint[part] for part in checked} if fingerprint else {}
        return self.jobs.setdefault(name, Job(name, config, teacher, edits, data, identity.model, sizes))

    def tasks(self, cluster: Cluster | None, edits_only: bool = False) -> list[WorkItem]:
        """The work on edits, then the runs."""
        shards = {folder: job.tasks(cluster, self.ledger) for folder, job in self.edits.items()}
        edits = {task.name: task for stage in shards.values() for task in stage}
        if edits_only:
            return list(edits.values())
        planned = {assignment.name for assignment in self.assignments}
        return [*edits.values(), *(assignment.task(self.runs, shards, planned) for assignment in self.assignments)]

    def supposed(self, cluster: Cluster | None) -> set[str]:
        """The names of the tasks on data that cannot be read, which only stand for the real ones in an estimate."""
        edits = (job for folder, job in self.edits.items() if folder not in self._reviews)
        names = {task.name for job in edits for task in job.tasks(cluster, self.ledger)}
        return names | {run.name for run in self.assignments if not run.jobs[-1].data}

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
        figures_file = self.spec.published if self.spec.published and not is_shipped(self.spec.published) else None
        table = self.spec.model_dump(mode="json") | ({"published": PUBLISHED_COPY} if figures_file else {})
        text = json.dumps({"format": FORMAT, "table": table, "runs": str(folder), "cells": cells}, ensure_ascii=False)
        files = {out / PUBLISHED_COPY: read_text(Path(figures_file))} if figures_file else {}
        files[out / "plan.json"] = text
        earlier = stored_outputs(out)
        require_replaceable(*files, out / ROSTER, *outputs(self.spec.figures, out))
        if earlier and read_text(out / "plan.json") != text:  # That report would pass for this plan's.
            log.info(f"This replaces the table in {out}. Its runs are kept, so its own command brings it back.")
            remove_ours(*earlier)
        for path, content in files.items():
            write_guarded(path, content)

    def _was_searched_on_all_seeds(self, out: Path) -> bool:
        """A finished table keeps that way of choosing, so that repeating its command changes none of its figures."""
        if not (out / "plan.json").exists() or read_plan(out)["table"].get("search") != "all_seeds":
            return False
        return all(RunFolder(self.runs / job.name).finished for _, job in self.cells)

    def _about_data(self, config: RunConfig, readable: bool) -> tuple[dict[str, str], Sizes | None]:
        """The hashes of a run's data as far as it exists, and its sizes once the table's edits are made."""
        if (key := (data_key(config), config.teacher.run if config.teacher else None)) not in self._facts:
            before, fingerprint, sizes = self._before_edits(config), {}, Sizes.published(config.data)
            if readable:
                manifest = self.manifests.of(before)
                fingerprint, sizes = run_fingerprint(before, manifest), Sizes.of(manifest)
            for job in (self.edits[folder] for folder in config.pairs if folder in self.edits):
                sizes = sizes and sizes.with_pairs(job.folder.name, job.recipe.role, job.splits, job.recipe.size)
            self._facts[key] = fingerprint, sizes
        return self._facts[key]

    def _suppose(self, configs: dict[int, tuple[Trial, RunConfig]], editor: str | None) -> dict[int, Job]:
        """The jobs of trials whose data cannot be read."""
        trial, first = next(iter(configs.values()))
        entries = [EditEntry.read(entry, editor) for entry in self.spec.edits.get(trial.data, ())]
        edits = {job.folder: job for job in supposed_edits(first, entries, self.runs)}
        self.edits |= edits
        paired = {index: config.model_copy(update={"pairs": list(edits)}) for index, (_, config) in configs.items()}
        return {index: self.add(config, readable=False) for index, config in paired.items()}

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

    def _teacher(self, student: RunConfig, readable: bool) -> Job:
        """Students that differ only in parts other than the head, as in a grid, have one teacher."""
        key = student.model_dump_json(exclude=set(METHOD_SETTINGS) - {"method", "teacher", "head"})
        if key not in self._teachers:
            self._teachers[key] = self.add(teacher_config(student), readable=readable)
        return self._teachers[key]


def _would_download(config: RunConfig) -> bool:
    try:
        return bool(build(config.data, DataSet, "data").would_download(config.root))
    except UserError:  # Reading the data says so for its rows alone.
        return False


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


def check_table(spec: TableSpec) -> None:
    """Refuse selection rules, figures and published files that the report would fail on."""
    for data, method in product(spec.data, spec.methods):
        if row_selection(spec, data, method).accuracy and spec.baseline not in spec.methods:
            raise UserError(f"The table selects by the accuracy of its baseline, {spec.baseline}, and has no such row.")
    for settings in spec.figures:
        build(settings, TableFigure, "figures")
    read_published(spec.published)


def lacks(
    spec: TableSpec, rows: Sequence[tuple[Trial, RunConfig]], manifest: Manifest, recipes: Sequence[Recipe]
) -> list[str]:
    """The pairs that these rows need, and that neither their data nor the table's edits give."""

    def has(role: str, split: str) -> bool:
        planned = any(recipe.role == role and recipe.split in (split, "all") for recipe in recipes)
        given = (twins for name, twins in manifest.twins.items() if name == role)
        return planned or any(len(twins.find(manifest.rows(split))[0]) for twins in given)

    label, found, how = rows[0][0].data, [], "Pass --pairs DIR, or list `edits` in the table."
    if not has("cf", "train") and (methods := [trial.method for trial, config in rows if _trains_on_pairs(config)]):
        found.append(f"{label}: it has no counterfactual pairs to train {some(methods)} on. {how}")
    rules = [row_selection(spec, label, trial.method) for trial, _ in rows if trial.point]
    for name in sorted({name for rule in rules for name in (rule.metric, *rule.at_most)} & PAIRS_NEEDED.keys()):
        if not has(PAIRS_NEEDED[name], "val"):
            found.append(f"{label}: it has no validation pairs to select by {name}. {how}")
    return found


def _trains_on_pairs(config: RunConfig) -> bool:
    parts = (part_class(part, where) for where, part in config.parts().items() if "rules." not in where)
    return config.aug or any(getattr(part, "needs_pairs", False) is True for part in parts)
