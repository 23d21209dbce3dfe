"""What a table's unfinished work will take: images, operations, time, memory and disk.

The time comes from measured rates. For a GPU that has none, it is a range that follows from the operations.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cfvision.config.presets import Settings
from cfvision.data.inputs.cache import worth_keeping
from cfvision.editing.compute import MAX_BATCH_SIZE, Compute
from cfvision.editing.editor import Guidance, Request
from cfvision.editing.kinds import PIX2PIX
from cfvision.editing.learned.folder import EditorFolder
from cfvision.editing.learned.module import EditorModule
from cfvision.editing.learned.settings import EditorSettings
from cfvision.editing.recipe import Recipe
from cfvision.editing.screening import DEFAULT_ENCODER
from cfvision.editing.screening.judges import PROBE_IMAGES
from cfvision.editing.store import PairWriter
from cfvision.editing.weights import find_weights
from cfvision.errors import UserError
from cfvision.experiments.edits import EditJob
from cfvision.experiments.launch.cluster import Cluster, Slurm, requested_memory
from cfvision.experiments.launch.ledger import WorkItem
from cfvision.experiments.plan import Plan
from cfvision.experiments.rates import Footprint, Rate, Speeds, Stopwatch, architecture, count_flops, measure_footprint
from cfvision.experiments.schedule import Job
from cfvision.experiments.weights import has_editor
from cfvision.experiments.workload import FORWARD, PNG_PIXEL, workload
from cfvision.training.config import RunConfig
from cfvision.training.folder import RunFolder
from cfvision.training.resolve import resolve
from cfvision.utils.cores import job_memory

# Assumed, and not measured: the FLOP/s of a fast and of a slow GPU, and the least seconds that a step takes on each.
GPU_FLOPS, GPU_STEP = (100e12, 10e12), (0.005, 0.025)
# Rough figures for the seconds that the host spends beside the networks.
PROCESS, RUN, EPOCH, BATCH, SAMPLE, DECODED_PIXEL = 8.0, 0.5, 0.05, 0.002, 3e-5, 4e-8
EDIT, EDITED_PIXEL, STORED_BYTE = 0.003, 3e-7, 3e-9
# The bytes of a row of a run's CSV files, of a cached feature vector at most, and of an editor.
CSV_ROW, FEATURES, EDITOR = 60, 4 * 2048, 20e6
# FLOPs for each pixel, as `count_flops` gives them: InstructPix2Pix's U-Net and autoencoder, and DINOv2-small.
UNET_PIXEL, AUTOENCODER_PIXEL, ENCODER_PIXEL = 2.9e6, 13.7e6, 0.23e6
ENCODER_SIDE, TRIAL_STEPS = 112, 3
CACHE = "image cache"
Range = tuple[float, float]


@dataclass(frozen=True)
class Cost:
    """One piece of work on a data set. An amount that is not known is None.

    Attributes:
        task: The name of the task that does it.
        images: The inputs that go through networks.
        steps: The batches that are trained on.
        host: The seconds beside the networks.
        timed: The seconds in the networks, at measured rates.
        memory: What a training step takes on each device, in bytes.
        reads: The bytes of the images that a run reads at random.
        unknown: Why its operations are not known, if so.
    """

    task: str
    data: str
    stage: str
    images: float | None = 0
    flops: float | None = 0
    disk: float | None = 0
    host: float = 0
    timed: float | None = 0
    steps: float = 0
    epochs: int = 0
    memory: float = 0
    reads: float = 0
    unknown: str = ""

    @property
    def assumed(self) -> Range | None:
        """The seconds on a fast and on a slow GPU."""
        if self.flops is None:
            return None
        fast, slow = (max(self.flops / rate, self.steps * step) for rate, step in zip(GPU_FLOPS, GPU_STEP, strict=True))
        return self.host + fast, self.host + slow

    def seconds(self, device: str) -> Range | None:
        """The least and the most time on the device whose rates were used."""
        if self.timed is not None:
            return self.host + self.timed, self.host + self.timed
        return self.assumed if device.startswith("cuda") else None


class Estimator:
    """Prices a plan's tasks. What several of them share, such as an image cache, is counted for the first.

    Args:
        plan: The table.
        speeds: The device's rates.
        cluster: Where it would run. There, each task starts a process of its own.

    Attributes:
        memory: The bytes that a run's job asks for, or else that this machine has.
        uncounted: The user's classes among the runs' parts, whose further passes are not known.
    """

    def __init__(self, plan: Plan, speeds: Speeds, cluster: Cluster | None) -> None:
        self.plan, self.speeds, self.start = plan, speeds, PROCESS if cluster else 0.0
        devices = next(iter(plan.jobs.values())).config.machine.devices
        self.memory = requested_memory(cluster, devices) if isinstance(cluster, Slurm) else job_memory()
        self.uncounted: set[str] = set()
        self._footprints: dict[tuple[str, int], Footprint] = {}
        begun = [job for job in plan.jobs.values() if job.sizes and RunFolder(plan.runs / job.name).started]
        self._cached = {key for job in begun for key in (*_files(job), _features(job))}

    def costs(self, tasks: Sequence[WorkItem]) -> list[Cost]:
        """The cost of those of these tasks that are not done."""
        runs, edits = {run.name: run.jobs for run in self.plan.assignments}, self.plan.edits.values()
        folders = {str(job.folder): job for job in edits} | {job.fit.folder: job for job in edits if job.fit}
        stages = {"fit": self._fit, "edit": self._edit, "screen": self._screen}
        found: list[Cost] = []
        for task in (task for task in tasks if not task.done):
            if task.kind == "run":
                for job in runs[task.name]:
                    if not RunFolder(self.plan.runs / job.name).finished:
                        found += self._run(task, job)
            elif (edit := folders[task.folder]).count:
                found.append(stages[task.kind](task, edit))
            else:
                found.append(_without_data(task, edit.data, "editing"))
        return found

    def _run(self, task: WorkItem, job: Job) -> Iterator[Cost]:
        config, sizes, trains = job.config, job.sizes, job.trained_in is None
        if sizes is None:
            yield _without_data(task, config.data, "training")
            return
        data, reads = config.data["name"], 0.0
        for (name, side), (count, file_bytes) in _files(job).items():
            cached = count * 3 * side**2 if worth_keeping(count, side, file_bytes, self.memory) else 0
            reads += cached or count * file_bytes
            if (name, side) not in self._cached:
                self._cached.add((name, side))
                yield Cost(task.name, data, CACHE, disk=cached, host=count * side**2 * DECODED_PIXEL)

        work, network = workload(config, sizes, trains), self._footprint(config, sizes.columns)
        self.uncounted.update(work.uncounted)
        epochs, frozen = config.epochs if trains else 0, config.backbone.get("frozen")
        checkpoint = 3 * network.trained_bytes if frozen else network.weight_bytes + 2 * network.trained_bytes
        checkpoint += network.weight_bytes if config.early_stop and not frozen else 0
        disk: float = checkpoint + network.weight_bytes + CSV_ROW * sum(sizes.samples.values())
        host = self.start + RUN + epochs * EPOCH + work.batches * BATCH
        host += STORED_BYTE * ((epochs + 1) * checkpoint + 4 * network.weight_bytes)
        host += SAMPLE * (sizes.views("val") + sizes.views("test"))

        trained, evaluated, taught = work.trained, work.evaluated, work.taught
        teacher = self.plan.jobs[job.teacher].config if job.teacher else config
        if work.features:  # The backbone sees each image once, in the first run that needs its features.
            looks = sum(map(sizes.views, sizes.samples)) + config.augment.flip * sizes.views("train", ["cf"])
            trained, evaluated = 0, 0 if _features(job) in self._cached else looks
            taught = 0 if job.teacher and teacher.backbone == config.backbone else taught
            self._cached.add(_features(job))
            disk += FEATURES * evaluated
        flops = network.flops * (trained / (1 if frozen else FORWARD) + evaluated)
        flops += self._footprint(teacher, sizes.columns).flops * taught
        rate, teaching = (self.speeds.backbone(model, sizes.columns) for model in (config, teacher))
        timed = None
        if rate and rate.training and teaching:
            timed = trained / rate.training + evaluated / rate.evaluation + taught / teaching.evaluation

        activations = network.activation_bytes / (1 if config.precision == "float32" else 2)
        memory = network.weight_bytes + 3 * network.trained_bytes + activations * work.batch / config.machine.size
        cost = Cost(task.name, data, "training", trained + evaluated + taught, flops, disk, host, timed)
        yield replace(cost, steps=work.batches, epochs=epochs, memory=memory, reads=reads)

    def _fit(self, task: WorkItem, job: EditJob) -> Cost:
        """A step trains the generator on a batch, and the discriminator on three; one of them guides the edits."""
        settings, generator, discriminator = _learned_editor(job)
        stored = task.settings["images"] * settings.size**2
        steps = settings.steps_for(task.settings["images"])
        images = steps * settings.batch_size
        flops = images * (3 * generator + 10 * discriminator)
        host, disk = self.start + stored * DECODED_PIXEL, EDITOR + 3 * stored
        data = task.settings["data"]["name"]
        return Cost(task.name, data, "editors", images, flops, disk, host, self._by_flops(flops), steps)

    def _edit(self, task: WorkItem, job: EditJob) -> Cost:
        recipe = job.recipe
        users = (run.sizes for run in self.plan.jobs.values() if job.folder in run.edits)
        pixels = next((sizes.edited_pixels(recipe.size) for sizes in users if sizes), recipe.side**2)
        begun = len(PairWriter(job.folder).records()) if job.folder.exists() else 0
        count = (job.count - begun) / task.settings["shard"][1]
        host = self.start + count * (EDIT + EDITED_PIXEL * pixels)
        cost = Cost(task.name, job.data["name"], "editing", count, disk=count * 2 * PNG_PIXEL * pixels, host=host)
        if recipe.learned:  # The discriminator tries each strength but the last.
            _, generator, discriminator = _learned_editor(job)
            flops = count * (generator + 4 * discriminator)
            return replace(cost, flops=flops, timed=self._by_flops(flops))
        wanted = Rate(self.speeds.device, f"{recipe.editor} in {recipe.steps} steps", recipe.side, 1, "auto", None, 0)
        rate = self.speeds.find(wanted, partial(_time_editor, recipe, wanted))
        cost = replace(cost, timed=count / rate.evaluation if rate else None)
        if recipe.editor_class != PIX2PIX.editor_class:
            return replace(cost, flops=None, unknown=f"the operations of {recipe.editor} are not known")
        return replace(cost, flops=count * pixels * (3 * recipe.steps * UNET_PIXEL + AUTOENCODER_PIXEL))

    def _screen(self, task: WorkItem, job: EditJob) -> Cost:
        """The judges learn from two views of each image, and see two of each side of a pair."""
        assert job.screening is not None
        images = 2 * PROBE_IMAGES + 4 * min(job.count, job.screening.limit)
        cost = Cost(task.name, job.data["name"], "screening", images, None, 2 * PROBE_IMAGES * FEATURES, self.start)
        if job.screening.encoder != DEFAULT_ENCODER:
            return replace(cost, timed=None, unknown=f"the operations of {job.screening.encoder} are not known")
        flops = images * ENCODER_SIDE**2 * ENCODER_PIXEL
        return replace(cost, flops=flops, timed=self._by_flops(flops))

    def _footprint(self, config: RunConfig, columns: int = 0) -> Footprint:
        if (key := (architecture(config), columns or config.image_size)) not in self._footprints:
            self._footprints[key] = measure_footprint(config, key[1])
        return self._footprints[key]

    def _by_flops(self, flops: float) -> float | None:
        """The seconds of a network that has no rate of its own, at the FLOP/s that ResNet-18 reaches in training."""
        size, batch = (64, 16) if self.speeds.device.startswith("cpu") else (224, 128)
        settings = {"backbone": "resnet18", "image_size": size, "batch_size": batch, "precision": "float32"}
        config = resolve({"data": "portraits"}, settings)
        if not ((rate := self.speeds.backbone(config)) and rate.training):
            return None
        self.speeds.remarks["editors"] = "Rough: learned editors and screening are priced at ResNet-18's FLOP/s."
        return flops / (rate.training * self._footprint(config).flops / FORWARD)


def with_forecasts(plan: Plan, tasks: Sequence[WorkItem], cluster: Cluster | None) -> list[WorkItem]:
    """The tasks with what `status` needs for the time left. Only saved rates are used, with no trial."""
    seconds: dict[str, float | None] = {}
    try:
        speeds = Speeds(plan.accelerator, trials=False)
        costs = Estimator(plan, speeds, cluster).costs(tasks) if speeds.saved else []
    except (UserError, OSError):  # A damaged file of rates is no reason to refuse the table.
        costs = []
    for cost in costs:
        before = seconds.get(cost.task, 0.0)
        seconds[cost.task] = None if before is None or cost.timed is None else before + cost.host + cost.timed
    runs = {run.name: _effort(run.jobs[-1]) for run in plan.assignments}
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


def _without_data(task: WorkItem, data: Settings, stage: str) -> Cost:
    reason = "its size is not known without its files"
    return Cost(task.name, data["name"], stage, images=None, flops=None, disk=None, timed=None, unknown=reason)


def _files(job: Job) -> dict[tuple[str, int], tuple[int, float]]:
    """The sets of images that a run reads, by their name and the side at which they are read."""
    side = job.config.augment.stored_side(job.config.image_size)
    return {(name, side): files for name, files in (job.sizes.files if job.sizes else {}).items()}


def _features(job: Job) -> tuple[object, ...]:
    """What is equal for runs whose frozen backbones give the same features."""
    config = job.config
    by_seed = not config.backbone.get("pretrained") or config.data.get("inject") or "alpha" in config.data
    start = job.teacher if config.teacher and config.teacher.initialise else None
    return repr(config.backbone), start, config.augment.flip, config.seed if by_seed else None, *_files(job)


def _learned_editor(job: EditJob) -> tuple[EditorSettings, int, int]:
    """Its settings, and the FLOPs of its generator and of its discriminator on one image."""
    if job.fit and job.region is not None:
        settings, mask = EditorSettings(**job.fit.settings["editor"]), job.region
    else:
        folder = EditorFolder(Path(job.recipe.editor))
        settings, mask = folder.info().settings, folder.mask()
    with torch.random.fork_rng(devices=[]):
        module = EditorModule(settings, mask, [2, 2], 1)
    box, wanted = torch.zeros(1, 3, *module.generator.mask.shape), torch.zeros(1, dtype=torch.int64)
    return settings, count_flops(lambda: module.generator(box, wanted)), count_flops(lambda: module.discriminator(box))


def _time_editor(recipe: Recipe, wanted: Rate, device: torch.device) -> Rate:
    """Have a diffusion editor edit one batch of noise in a few steps, and allow for the recipe's other steps."""
    if not has_editor(recipe.editor, recipe.revision):
        raise UserError("a trial needs its weights, which `cfvision fetch` downloads")
    from cfvision.editing.runner import Runner

    short = recipe.model_copy(update={"steps": min(recipe.steps, TRIAL_STEPS)})
    runner = Runner(find_weights(recipe.editor, recipe.revision).folder(), short, Compute(str(device)), MAX_BATCH_SIZE)
    noise = np.random.default_rng(0).integers(256, size=(recipe.side, recipe.side, 3), dtype=np.uint8)
    requests = [Request(Image.fromarray(noise), recipe.edits[0].prompt, 0)] * runner.batch_size
    guidance = Guidance(recipe.text_guidance, recipe.image_guidance)
    runner.edit(requests, guidance)
    watch, ends = Stopwatch(device), []
    runner.edit(requests, guidance, lambda: ends.append(watch.read()))
    seconds = watch.read()
    seconds += (recipe.steps - short.steps) * (ends[-1] - ends[-2] if ends[1:] else seconds / short.steps)
    return replace(wanted, evaluation=len(requests) / seconds)
