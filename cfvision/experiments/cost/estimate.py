"""The time and disk that a table's unfinished work will take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from cfvision.config.presets import Settings
from cfvision.editing.learned.settings import EditorSettings
from cfvision.editing.screening.job import PROBE_SIDE
from cfvision.editing.screening.judges import PROBE_IMAGES
from cfvision.editing.store import PairWriter
from cfvision.errors import UserError
from cfvision.experiments.cost.speeds import Speeds, Unknown
from cfvision.experiments.cost.workload import FORWARD, workload
from cfvision.experiments.edits import EditJob
from cfvision.experiments.launch.task import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.schedule import Job
from cfvision.experiments.sizes import Sizes
from cfvision.training.folder import RunFolder
from cfvision.training.rates import Stopwatch, architecture

STAGES = ("editors", "editing", "screening", "image cache", "teachers", "training")
# Rough figures for the seconds that the host spends beside the models.
PROCESS, RUN, EPOCH, BATCH, SAMPLE, DECODE = 8.0, 0.5, 0.05, 0.002, 3e-5, 0.002
EDIT, EDITED_PIXEL, STORED_BYTE = 0.003, 3e-7, 3e-9
# The bytes of a pixel in a PNG of a photograph, of a row of a run's CSV files, and of a cached feature vector at most.
PNG_PIXEL, CSV_ROW, FEATURES, EDITOR = 1.7, 60, 4 * 2048, 20e6
NO_SIZE = "the size of {} is not known without its files"
Amounts = tuple[float, float]
"""Seconds and bytes."""


@dataclass(frozen=True)
class Cost:
    """One piece of work on a data set.

    Attributes:
        task: The name of the task that does it.
        unknown: Why its seconds and bytes cannot be estimated, if so. They are then None.
    """

    task: str
    data: str
    stage: str
    seconds: float | None
    bytes: float | None
    unknown: str = ""


class Estimator:
    """Prices a plan's tasks. What several of them share, such as an image cache, is counted for the first.

    Args:
        plan: The table.
        speeds: The device's rates.
        launched: Whether each task starts a process of its own.
    """

    def __init__(self, plan: Plan, speeds: Speeds, launched: bool) -> None:
        self.plan, self.speeds, self.start = plan, speeds, PROCESS if launched else 0.0
        self.teachers = {job.teacher for job in plan.jobs.values()}
        self.uncounted: set[str] = set()
        self._decoding: dict[tuple[str, int], float] = {}
        begun = [job for job in plan.jobs.values() if job.sizes and RunFolder(plan.runs / job.name).started]
        self._cached = {key for job in begun for key in (*self._files(job), self._features(job))}

    def costs(self, tasks: Sequence[WorkItem]) -> list[Cost]:
        """The cost of those of these tasks that are not done."""
        runs, edits = {own.name: own.jobs for own in self.plan.assignments}, self.plan.edits.values()
        folders = {str(job.folder): job for job in edits} | {job.fit.folder: job for job in edits if job.fit}
        found: list[Cost] = []
        for task in tasks:
            if task.done:
                continue
            if task.kind != "run":
                found.append(self._edit_cost(task, folders[task.folder]))
                continue
            for job in runs[task.name]:
                if not RunFolder(self.plan.runs / job.name).finished:
                    found += self._run_costs(task, job)
        return found

    def _run_costs(self, task: WorkItem, job: Job) -> Iterator[Cost]:
        data = job.config.data["name"]
        if job.sizes and (new := {key: count for key, count in self._files(job).items() if key not in self._cached}):
            self._cached |= new.keys()
            side, count = job.config.augment.stored_side(job.config.image_size), sum(new.values())
            yield Cost(task.name, data, "image cache", count * self._decode(job.sizes, side), count * 3 * side**2)
        yield _priced(task, data, "teachers" if job.name in self.teachers else "training", lambda: self._run(job))

    def _run(self, job: Job) -> Amounts:
        if (sizes := job.sizes) is None:
            raise Unknown(NO_SIZE.format(job.config.data["name"]))
        config, trains = job.config, job.trained_in is None
        work, rate = workload(config, sizes, trains), self.speeds.backbone(config, sizes.columns)
        self.uncounted.update(work.uncounted)
        epochs, frozen = config.epochs if trains else 0, config.backbone.get("frozen")
        checkpoint = 3 * rate.trained_bytes if frozen else rate.weight_bytes + 2 * rate.trained_bytes
        checkpoint += rate.weight_bytes if config.early_stop and not frozen else 0
        disk = checkpoint + rate.weight_bytes + CSV_ROW * sum(sizes.samples.values())
        seconds = self.start + RUN + epochs * EPOCH + work.batches * BATCH
        seconds += STORED_BYTE * ((epochs + 1) * checkpoint + 4 * rate.weight_bytes)
        seconds += SAMPLE * (sizes.views("val") + sizes.views("test"))
        if not work.features:
            seconds += work.trained / (rate.training or rate.evaluation) + work.evaluated / rate.evaluation
        elif (key := self._features(job)) not in self._cached:
            self._cached.add(key)
            images = sum(map(sizes.views, sizes.samples))
            seconds, disk = seconds + images / rate.evaluation, disk + FEATURES * images
        if work.taught:
            teacher = self.plan.jobs[job.teacher].config if job.teacher else config
            seconds += work.taught / self.speeds.backbone(teacher, sizes.columns).evaluation
        return seconds, disk

    def _edit_cost(self, task: WorkItem, job: EditJob) -> Cost:
        def fit() -> Amounts:
            settings = EditorSettings(**task.settings["editor"])
            images, rate = task.settings["images"], self.speeds.editor(job)
            seconds = settings.steps_for(images) * settings.batch_size / (rate.training or rate.evaluation)
            return self.start + seconds + images * DECODE, EDITOR + images * 3 * settings.size**2

        def edit() -> Amounts:
            begun = len(PairWriter(job.folder).records()) if job.folder.exists() else 0
            count, pixels = (job.count - begun) / task.settings["shard"][1], job.recipe.side**2
            each = 1 / self.speeds.editor(job).evaluation + EDIT + EDITED_PIXEL * pixels
            return self.start + count * each, count * 2 * PNG_PIXEL * pixels

        def screen() -> Amounts:
            assert job.screening is not None
            rate = self.speeds.encoder(job.screening.encoder, min(PROBE_SIDE, job.recipe.side))
            pairs = min(job.count, job.screening.limit)  # Two judges learn, and each sees both sides of a pair.
            return self.start + (2 * PROBE_IMAGES + 4 * pairs) / rate.evaluation, 2 * PROBE_IMAGES * FEATURES

        stage, price = {"fit": ("editors", fit), "edit": ("editing", edit), "screen": ("screening", screen)}[task.kind]
        if not job.count:
            return Cost(task.name, job.data["name"], stage, None, None, NO_SIZE.format(job.data["name"]))
        return _priced(task, job.data["name"], stage, price)

    def _decode(self, sizes: Sizes, side: int) -> float:
        """The seconds that one core takes to read an image."""
        if not (images := sizes.examples) or not self.speeds.here:
            return DECODE
        if (key := (next(iter(sizes.files)), side)) not in self._decoding:
            try:
                images.pixels(0, side)
                watch = Stopwatch(torch.device("cpu"))
                for row in range(len(images)):
                    images.pixels(row, side)
            except UserError:  # Training names every image that cannot be read.
                return DECODE
            self._decoding[key] = watch.read() / len(images)
        return self._decoding[key]

    @staticmethod
    def _files(job: Job) -> dict[tuple[object, ...], int]:
        side = job.config.augment.stored_side(job.config.image_size)
        return {(name, side): count for name, count in (job.sizes.files if job.sizes else {}).items()}

    @classmethod
    def _features(cls, job: Job) -> tuple[object, ...]:
        """What is equal for runs whose frozen backbones give the same features."""
        config = job.config
        own = not config.backbone.get("pretrained") or config.data.get("inject") or "alpha" in config.data
        return repr(config.backbone), job.teacher, config.seed if own else None, *cls._files(job)


def _priced(task: WorkItem, data: str, stage: str, price: Callable[[], Amounts]) -> Cost:
    try:
        return Cost(task.name, data, stage, *price())
    except Unknown as reason:
        return Cost(task.name, data, stage, None, None, str(reason))


def with_forecasts(plan: Plan, tasks: Sequence[WorkItem], launched: bool) -> list[WorkItem]:
    """The tasks with what `status` needs for the time left. Only saved rates are used, with no trial."""
    seconds: dict[str, float | None] = {}
    try:
        costs = Estimator(plan, Speeds(plan.accelerator, trials=False), launched).costs(tasks)
    except (UserError, OSError):  # A damaged file of rates is no reason to refuse the table.
        costs = []
    for cost in costs:
        before = seconds.get(cost.task, 0.0)
        seconds[cost.task] = None if before is None or cost.seconds is None else before + cost.seconds
    runs = {own.name: _effort(own.jobs[-1]) for own in plan.assignments}
    return [replace(task, forecast=runs.get(task.name, {}) | {"seconds": seconds.get(task.name)}) for task in tasks]


def _effort(job: Job) -> Settings:
    """A run's `work`, which is in proportion to the time of the other runs that it is `like`."""
    if job.sizes is None:
        return {}
    config, trains = job.config, job.trained_in is None
    work = workload(config, job.sizes, trains)
    by_batches = work.features or bool(job.sizes.columns)
    like = f"{architecture(config)} {config.image_size} {config.precision} {config.machine.size} {by_batches}"
    images = work.trained + FORWARD * (work.evaluated + work.taught)
    return {"like": like, "work": work.batches if by_batches else images, "trains": trains}
