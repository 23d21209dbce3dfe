"""Time CKD in cfvision beside a plain PyTorch loop (reference_loop.py), on real images and the best device present.

Both sides train the same untrained networks on the same pairs. docs/performance.md explains each figure.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import reference_loop
import torch
from lightning.pytorch import Callback
from PIL import ImageOps
from torch import Tensor, nn
from torch.utils.data import Dataset

from cfvision.cli.options import add_root_argument
from cfvision.data.augment import model_inputs
from cfvision.data.batch import Batch, BatchMaker
from cfvision.data.images import square
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.edits import Edits, attach
from cfvision.data.sources import Files
from cfvision.errors import UserError
from cfvision.models.classifier import Classifier
from cfvision.training.config import MachineConfig
from cfvision.training.datamodule import FairDataModule
from cfvision.training.fit import fit
from cfvision.training.folder import RunFolder
from cfvision.training.inputs import open_readers, run_manifest
from cfvision.training.machine import pick_device, pick_precision, pick_workers
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.module import FairModule
from cfvision.training.resolve import resolve
from cfvision.training.step.teacher import Teacher
from cfvision.utils.terminal import print_json, print_table

DEVICE = pick_device(MachineConfig())
ON_CPU = DEVICE.type == "cpu"
CPU_CLOCK = ON_CPU and torch.get_num_threads() == 1  # CPU time, which other jobs disturb less.
WARM_UP = 1 if ON_CPU else 10
PAPER_BATCH = 128
CASES = {
    "cifar10b": {"data": "cifar10b", "data.download": False, "backbone": "resnet56", "epochs": 50},
    "faces": {"data": "celeba", "backbone": "resnet18", "backbone.pretrained": False, "epochs": 70},
}
CPU_BATCH = {"cifar10b": PAPER_BATCH, "faces": 16}
PIPELINE_BATCHES = {"cifar10b": 24, "faces": 6}
FIGURES = {
    "batch": "Pairs in a training batch",
    "reference": "Reference, pairs/s",
    "ours": "cfvision, pairs/s",
    "cache_ms": "  once: hash, decode and cache, ms/pair",
    "targets_ms": "  once: prepare the teacher, ms/pair",
    "epochs": "  epochs that share those costs",
    "amortised": "  with them, pairs/s",
    "speed_up": "  times the reference",
    "step_ms": "Our step without the teacher's forward, ms",
    "bare_ms": "Bare forward and backward, ms",
    "overhead": "  step / bare",
    "reference_inputs": "Reference's inputs alone, pairs/CPU s",
    "our_inputs": "Our inputs alone, pairs/CPU s",
    "inputs_speed_up": "  times the reference",
    "amortised_inputs_speed_up": "  with the cache's fill",
}


def now() -> float:
    """The time, once the device has caught up."""
    if CPU_CLOCK:
        return time.process_time()
    if not ON_CPU:
        torch.accelerator.synchronize()
    return time.perf_counter()


def typical(seconds: Iterable[float]) -> float:
    """The median, after the warm-up."""
    return median(list(seconds)[WARM_UP:])


def cpu_seconds(steps: Iterable[object]) -> float:
    """The median CPU time that an item takes to come, on one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    marks = [time.process_time(), *(time.process_time() for _ in steps)]
    torch.set_num_threads(threads)
    return float(np.median(np.diff(marks)))


@contextmanager
def empty_cache(parent: Path) -> Iterator[None]:
    """Use a new cache folder, and delete it afterwards."""
    with tempfile.TemporaryDirectory(dir=parent) as os.environ["CFVISION_CACHE"]:
        yield


class Logits(nn.Module):
    """A classifier as a plain network from images to logits."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.head.layers

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0])


class TimedTeacher(Teacher):
    """Notes what its preparation takes, and each forward pass that it has not cached."""

    def start(self, maker: BatchMaker, device: torch.device) -> None:
        start = now()
        super().start(maker, device)
        self.prepared, self.seconds = now() - start, 0.0

    def __call__(self, *arguments: Any) -> Any:
        if self.cached is not None:
            return super().__call__(*arguments)
        start = now()
        outputs = super().__call__(*arguments)
        self.seconds = now() - start
        return outputs


@dataclass
class Stopwatch(Callback):
    """Times all that happens from one step's end to the next's, and as many steps of the bare model and the reference.

    On a CPU the three take turns, so that a busy host slows them alike. Elsewhere that would let loaders run ahead.
    """

    reference_step: Callable[[], float]
    steps: list[float] = field(default_factory=list)
    students: list[float] = field(default_factory=list)
    bare: list[float] = field(default_factory=list)
    reference: list[float] = field(default_factory=list)

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = now()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Batch, index: int) -> None:
        self.steps.append(now() - self.start)
        self.students.append(self.steps[-1] - module.problem.teacher.seconds)
        if ON_CPU or trainer.is_last_batch:
            due = range(len(self.bare), len(self.steps))
            self.bare += [bare_step(module, batch) for _ in due]
            self.reference += [self.reference_step() for _ in due]
        self.start = now()


def bare_step(module: FairModule, batch: Batch) -> float:
    """The seconds for the model's forward and backward pass alone, in its own layout and arithmetic."""
    inputs = model_inputs(batch.inputs, module.config.image_size, batch.crops)
    start = now()
    with module.trainer.precision_plugin.forward_context():
        logits = Logits(module.model)(inputs)
    torch.autograd.grad(logits.mean(), module.problem.weights)
    return now() - start


class Reference:
    """The reference's side. It lives in a process of its own, so that neither side warms the other's memory."""

    steps: Iterator[float]

    @classmethod
    def start(cls, case: "Case") -> None:
        workers = pick_workers(case.config.machine, DEVICE, images=True)
        epoch = reference_loop.batches(case.reference_pairs(case.trained), case.batch, workers, DEVICE)
        student, teacher = (Logits(case.network()).to(DEVICE) for _ in range(2))
        cls.steps = reference_loop.train(student, teacher, epoch)

    @classmethod
    def step(cls) -> float:
        start = now()
        next(cls.steps)
        return now() - start

    @staticmethod
    def inputs(case: "Case") -> float:
        return cpu_seconds(reference_loop.batches(case.reference_pairs(case.piped), PAPER_BATCH, 0, DEVICE))


class Case:
    """One data set and network, with enough pairs for every measurement."""

    def __init__(self, name: str, args: argparse.Namespace, scratch: Path) -> None:
        self.batch = args.batch_size or (CPU_BATCH[name] if ON_CPU else PAPER_BATCH)
        self.trained, self.piped = self.batch * (args.steps + WARM_UP), PAPER_BATCH * PIPELINE_BATCHES[name]
        sizes = {"train": max(self.trained, self.piped), "val": 4, "test": 4}
        settings = {"method": "ckd", "root": args.root, "batch_size": self.batch, "data.subsample": sizes}
        self.config = resolve(CASES[name], settings, {"epochs": 1})
        self.epochs, self.scratch, self.whole = CASES[name]["epochs"], scratch, run_manifest(self.config)
        if len(self.whole.rows("train")) < sizes["train"]:
            raise UserError(f"{name} has fewer than {sizes['train']:,} training images. Lower --steps or --batch-size.")
        if isinstance(self.whole.inputs, Files):
            self.whole = with_stand_ins(self.whole, self.whole.inputs, scratch)
        self.task = describe_task(self.config, self.whole)

    def manifest(self, pairs: int) -> Manifest:
        """The data with this many training pairs. Nothing of it has been hashed yet."""
        return self.whole.take(np.setdiff1d(np.arange(len(self.whole)), self.whole.rows("train")[pairs:]))

    def network(self) -> Classifier:
        """An untrained model."""
        return build_classifier(self.config, self.task, fetch_weights=False)

    def reference_pairs(self, pairs: int) -> Dataset:
        """The same training pairs, for the reference."""
        manifest = self.whole.take(self.whole.rows("train")[:pairs])
        sides, targets = (manifest.inputs, manifest.twins["cf"].edited), manifest.frame["target"].tolist()
        if isinstance(manifest.inputs, Files):
            return reference_loop.Faces(*(side.paths for side in sides), targets)
        with empty_cache(self.scratch):
            images, twins = (side.reader(self.config.image_size)(np.arange(pairs)) for side in sides)
        return reference_loop.Arrays(images, twins, targets)

    def maker(self, pairs: int) -> BatchMaker:
        """Our batches of this many training pairs, after filling the cache."""
        manifest, config = self.manifest(pairs), self.config
        readers = open_readers(manifest, config.augment.stored_side(config.image_size))
        return BatchMaker(manifest, readers, config.augment, config.image_size, pairs=True)

    def measure(self, other: Executor) -> dict[str, float]:
        """The `FIGURES`, with the reference in the other process."""
        other.submit(Reference.start, self).result()
        watch = Stopwatch(lambda: other.submit(Reference.step).result())
        with empty_cache(self.scratch):
            targets = self._train(watch)
        reference_inputs = other.submit(Reference.inputs, self).result() / PAPER_BATCH
        with empty_cache(self.scratch):
            start, cpu_start = now(), time.process_time()
            maker = self.maker(self.piped)
            fill, cpu_fill = (now() - start) / self.piped, (time.process_time() - cpu_start) / self.piped
            inputs = cpu_seconds(self._inputs(maker)) / PAPER_BATCH
        pair, reference = (typical(steps) / self.batch for steps in (watch.steps, watch.reference))
        amortised = 1 / (pair + (fill + targets) / self.epochs)
        return {
            "batch": self.batch,
            "reference": 1 / reference,
            "ours": 1 / pair,
            "cache_ms": 1000 * fill,
            "targets_ms": 1000 * targets,
            "epochs": self.epochs,
            "amortised": amortised,
            "speed_up": amortised * reference,
            "step_ms": 1000 * typical(watch.students),
            "bare_ms": 1000 * typical(watch.bare),
            "overhead": typical(watch.students) / typical(watch.bare),
            "reference_inputs": 1 / reference_inputs,
            "our_inputs": 1 / inputs,
            "inputs_speed_up": reference_inputs / inputs,
            "amortised_inputs_speed_up": reference_inputs / (inputs + cpu_fill / self.epochs),
        }

    def _train(self, watch: Stopwatch) -> float:
        """Run one epoch as `cfvision train` does, and return the seconds a pair that the teacher took to prepare."""
        teacher, folder = self.network(), RunFolder(Path(tempfile.mkdtemp(dir=self.scratch)))
        module = FairModule.from_config(self.config, self.task)
        module.problem.teacher = timed = TimedTeacher(teacher, module.method.keep)
        module.configure_callbacks = lambda: watch
        data = FairDataModule.from_config(self.config, self.manifest(self.trained))
        fit(module, data, folder, folder.checkpoint, DEVICE, pick_precision(self.config, DEVICE, images=True))
        return timed.prepared / self.trained

    def _inputs(self, maker: BatchMaker) -> Iterator[Tensor]:
        order = np.random.default_rng(0).permutation(maker.manifest.rows("train"))
        for seed, rows in enumerate(order.reshape(-1, PAPER_BATCH)):
            batch = maker[rows, seed].to(DEVICE)
            yield model_inputs(batch.inputs, self.config.image_size, batch.crops)


def with_stand_ins(manifest: Manifest, photographs: Files, folder: Path) -> Manifest:
    """Give each photograph its mirror image as a twin, in a JPEG of 256 px like the paper's edits."""
    paths = [folder / f"twin-{row}.jpg" for row in range(len(manifest))]
    for row, path in enumerate(paths):
        ImageOps.mirror(square(photographs.image(row), 256)).save(path)
    return attach(manifest, Edits("cf", None, list(manifest.frame["id"]), Files(paths)))


def main() -> None:
    """Print the figures of each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_root_argument(parser)
    parser.add_argument("--only", choices=CASES, help="one case (default: both)")
    parser.add_argument("--steps", type=int, default=3 if ON_CPU else 50, help="timed steps, after the warm-up")
    parser.add_argument("--batch-size", type=int, help="pairs (default: 128, or 16 for faces on a CPU)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as other:
        try:
            cases = {name: Case(name, args, Path(scratch)) for name in ([args.only] if args.only else CASES)}
        except UserError as error:
            parser.error(str(error))
        results = {name: case.measure(other) for name, case in cases.items()}
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else DEVICE.type
    threads = "CPU time of 1 thread" if CPU_CLOCK else f"{torch.get_num_threads()} threads"
    about = f"{device}, {threads}, torch {torch.__version__}"
    if args.json:
        print_json({"machine": about, **results})
    else:
        rows = [
            [label, *(f"{float(f'{found[key]:.3g}'):,g}" for found in results.values())]
            for key, label in FIGURES.items()
        ]
        print_table([about, *results], rows)


if __name__ == "__main__":
    main()
