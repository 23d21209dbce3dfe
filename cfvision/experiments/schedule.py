"""Which of a table's possible runs are made, and by which task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd

from cfvision.config.presets import Settings
from cfvision.config.settings import validate
from cfvision.experiments.launch.ledger import WorkItem
from cfvision.experiments.results import KEYS, Results
from cfvision.experiments.spec import TableSpec, Trial, describe, row_selection
from cfvision.experiments.workload import Sizes
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.utils.files import stable_hash


@dataclass(frozen=True)
class Search:
    """Plain data, so that a job on another machine chooses as the report will.

    Attributes:
        rule: The row's selection rule.
        points: The name of each grid point's run.
        baseline: The baseline's runs on the same seed, if the rule needs them.
    """

    rule: Settings
    points: list[str]
    baseline: list[str]

    def unfinished(self, runs: Path) -> list[str]:
        """The runs that could yet change the choice."""
        return [name for name in (*self.points, *self.baseline) if not RunFolder(runs / name).finished]

    def choose(self, runs: Path) -> int | None:
        """The position of the point that validation data selects among the finished ones, if any can be chosen."""
        rows = {"grid": self.points, "baseline": self.baseline}
        spec = validate(TableSpec, {"data": [""], "methods": list(rows), "baseline": "baseline", "select": self.rule})
        cells = [("", "", row, str(at), 0, name) for row, names in rows.items() for at, name in enumerate(names)]
        point = Results(spec, runs, pd.DataFrame(cells, columns=KEYS)).chosen["point"].iloc[0]
        return None if pd.isna(point) else int(point)


@dataclass(frozen=True)
class Job:
    """One run that a table may need.

    Attributes:
        teacher: The name of the job that trains its teacher.
        edits: Those of its pair folders that the table makes, each with the state of its review.
        data: The hashes of its data, as far as that exists before the edits. Empty if the data cannot be read.
        model: Equal for jobs that differ in their rules alone.
        sizes: How much data it has, if that is known.
        trained_in: The name of the job whose trained model it uses.
    """

    name: str
    config: RunConfig
    teacher: str | None
    edits: dict[Path, list[str]]
    data: dict[str, str]
    model: str
    sizes: Sizes | None
    trained_in: str | None = None

    def settings(self, runs: Path) -> Settings:
        """All that a worker needs."""
        return {
            "config": self.config.plain(),
            "teacher": self.teacher and str(runs / self.teacher),
            "edits": {str(folder): review for folder, review in self.edits.items()},
            "data": self.data,
            "trained_in": self.trained_in and str(runs / self.trained_in),
        }


@dataclass(frozen=True)
class Assignment:
    """What one task trains: a run or, on a later seed of a grid, whichever point the first seed chooses.

    Attributes:
        options: The jobs for each point: any teachers that only this point needs, and then the point's own.
        search: What chooses among the options, if there are several.
        chosen: The option's position, once it is certain.
    """

    name: str
    label: str
    options: list[list[Job]]
    search: Search | None = None
    chosen: int | None = 0

    @property
    def jobs(self) -> list[Job]:
        """The chosen option or, until there is one, the longest."""
        if self.chosen is not None:
            return self.options[self.chosen]
        return max(self.options, key=lambda jobs: sum(job.config.epochs for job in jobs))

    def task(self, runs: Path, edits: Mapping[Path, list[WorkItem]], planned: set[str]) -> WorkItem:
        """The task, which follows its edits and those of the `planned` runs that it needs."""
        jobs, last = [job for option in self.options for job in option], self.jobs[-1]
        needs = [task.name for folder in dict.fromkeys(f for job in jobs for f in job.edits) for task in edits[folder]]
        before = [job.teacher for job in jobs]
        before += [job.trained_in for job in jobs if job.trained_in and not RunFolder(runs / job.trained_in).finished]
        settings, folder = last.settings(runs), runs / last.name
        if self.search:
            before += [*self.search.points, *self.search.baseline]
            options = [{job.name: job.settings(runs) for job in option} for option in self.options]
            settings |= {"search": asdict(self.search), "options": options, "runs": str(runs)}
            folder = runs / "choices" / self.name if self.chosen is None else folder
        needs += [name for name in dict.fromkeys(before) if name and name in planned]
        machine = last.config.machine
        return WorkItem(self.name, "run", self.label, str(folder), needs, settings, machine.nodes, machine.devices)


def assign(
    spec: TableSpec, jobs: Mapping[str, Job], cells: Sequence[tuple[Trial, Job]], runs: Path
) -> list[Assignment]:
    """The runs that are certain, teachers first, and then the repeats of the grids' chosen points.

    Of runs that differ in their rules alone, one trains for all.
    """

    def lineage(job: Job) -> list[Job]:
        return [*lineage(jobs[job.teacher]), job] if job.teacher else [job]

    grids: dict[tuple[tuple[str, str, str], int], list[tuple[Trial, Job]]] = {}
    for trial, job in cells:
        grids.setdefault(((trial.data, trial.backbone, trial.method), trial.seed), []).append((trial, job))
    certain: set[str] = set()
    later = {}
    for (row, seed), grid in grids.items():
        chains = [{ancestor.name for ancestor in lineage(job)} for _, job in grid]
        if spec.search == "first_seed" and seed != spec.seeds[0] and len({job.name for _, job in grid}) > 1:
            later[row, seed] = grid
            certain |= set.intersection(*chains)
        else:
            certain.update(*chains)
    trainers = {job.model: name for name, job in jobs.items() if RunFolder(runs / name).finished}
    for name, job in jobs.items():
        if name in certain:
            trainers.setdefault(job.model, name)

    def sharing(job: Job) -> Job:
        return job if trainers.get(job.model, job.name) == job.name else replace(job, trained_in=trainers[job.model])

    def repeats() -> Iterator[Assignment]:
        choices: dict[tuple[str, str, str], int | None] = {}
        for (row, _), grid in later.items():
            rule = row_selection(spec, row[0], row[2])
            baseline = grids.get(((*row[:2], spec.baseline), spec.seeds[0]), []) if rule.accuracy else []
            names = ([job.name for _, job in points] for points in (grids[row, spec.seeds[0]], baseline))
            search = Search(rule.model_dump(), *names)
            if row not in choices and not search.unfinished(runs):
                choices[row] = search.choose(runs)
            if (chosen := choices.get(row)) is None and row in choices:
                continue
            options = [[sharing(job) for job in lineage(last)[:-1] if job.name not in certain] for _, last in grid]
            options = [[*teachers, sharing(job)] for teachers, (_, job) in zip(options, grid, strict=True)]
            # The name is the same before and after the choice, so that no command launches a repeat twice.
            digest = stable_hash(asdict(search), [job.name for _, job in grid])[:12]
            trial, job = grid[chosen or 0]
            label = _label(trial, "the chosen point" if chosen is None else "")
            yield Assignment(f"{job.name.rpartition('-')[0]}-chosen-{digest}", label, options, search, chosen)

    labels = {job.name: _label(trial) for trial, job in cells}
    first = [
        Assignment(name, labels.get(name) or _teachers_label(job.config), [[sharing(job)]])
        for name, job in jobs.items()
        if name in certain
    ]
    return [*first, *{repeat.name: repeat for repeat in repeats()}.values()]


def _label(trial: Trial, point: str = "") -> str:
    parts = f"{trial.method} on {trial.data}", trial.backbone, point or describe(trial.point), f"seed {trial.seed}"
    return ", ".join(filter(None, parts))


def _teachers_label(config: RunConfig) -> str:
    return f"a teacher: {config.method} on {config.data['name']}, seed {config.seed}"
