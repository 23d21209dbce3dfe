"""Each backbone's rate, for dry runs; CKD on JPEG files beside the plain reference loop; and compilation."""

import gc
import json
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from cfvision.config.presets import Settings
from cfvision.doctor import reference_loop
from cfvision.doctor.bench import Bench, draw_photographs, goal
from cfvision.doctor.findings import Figure, Findings
from cfvision.experiments.rates import Stopwatch, measure_rate
from cfvision.training.config import RunConfig
from cfvision.training.datamodule import FairDataModule
from cfvision.training.inputs import run_manifest
from cfvision.training.machine import pick_precision, pick_workers
from cfvision.training.method import build_classifier, describe_task
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.utils.files import write_json

SMALL_INPUTS = {"small-cnn": 32, "resnet56": 32, "mlp": 100}
"""The side of the images that these are made for, or a table's columns."""
CKD: Settings = {"data": "custom", "method": "ckd", "backbone": "resnet18", "backbone.pretrained": False}
SPEED_GOAL, WAITING_GOAL = 10, 0.05
PAPER_EPOCHS, PAPER_BATCH = 70, 128
BYTES_PER_PAIR = 2**27
"""The GPU memory to allow for each pair in a batch. The reference keeps two networks' activations in float32."""


def rate(bench: Bench, backbone: str) -> Findings:
    """At the papers' size on an accelerator, and on a CPU at a size that it can afford."""
    config, on_cpu = resolve({"data": "portraits", "backbone": backbone}), bench.device.type == "cpu"
    size, images = SMALL_INPUTS.get(backbone, 64 if on_cpu else 224), backbone != "mlp"
    batch_size = 128 if bench.on_gpu or backbone in SMALL_INPUTS else 16
    precision = pick_precision(config, bench.device, images)
    while True:
        try:
            found = measure_rate(config, size, batch_size, bench.device, precision, seconds=1 if on_cpu else 2)
            break
        except torch.OutOfMemoryError:
            if (batch_size := batch_size // 2) < 2:
                raise
        gc.collect()  # Outside the handler, whose traceback keeps the failed batch's tensors alive.
        torch.cuda.empty_cache()
    bench.rates.append(found)
    inputs, unit = (f"{size} px", "images/s") if images else (f"{size} columns", "rows/s")
    yield Figure("training", f"training, {inputs}, batches of {batch_size}, {precision}", found.training or 0, unit)
    yield Figure("evaluation", "evaluation", found.evaluation, unit)


def beside_reference(bench: Bench) -> Findings:
    """Both sides train untrained networks on the same files, with the same number of loader processes."""
    batch_size, warm_up, steps = _sizes(bench)
    labels = draw_photographs(bench.folder / "data", {"train": batch_size * (warm_up + steps), "val": 8, "test": 8})
    settings = CKD | {"root": str(labels), "batch_size": batch_size}
    config = resolve(settings, {"machine.accelerator": bench.device.type})
    watch = Stopwatch(bench.device)
    data = FairDataModule.from_config(config, run_manifest(config))
    _ = data.manifest.fingerprint, data.readers
    once = watch.read() / len(data.manifest)
    precision, timed = _timed_run(bench, settings, warm_up)
    pair, waiting = timed["seconds"] / (timed["steps"] * batch_size), timed["waiting"] / timed["seconds"]
    yield Figure("ours", f"cfvision, batches of {batch_size} pairs, {precision}", 1 / pair, "pairs/s")
    yield Figure("once", "hashing, decoding and caching, once", 1000 * once, "ms a pair")
    below = goal(bench, f"under {WAITING_GOAL:.0%}", waiting < WAITING_GOAL)
    yield Figure("waiting", "the device waits between steps", waiting, "%", **below)

    gc.collect()
    torch.cuda.empty_cache()
    reference = _reference_seconds(config, data, labels, bench.device, warm_up) / (steps * batch_size)
    yield Figure("reference", "plain reference loop, float32", 1 / reference, "pairs/s")
    ratio = reference / (pair + once / PAPER_EPOCHS)
    above = goal(bench, f"{SPEED_GOAL} times", ratio >= SPEED_GOAL)
    yield Figure("speed_up", f"speed-up end to end, over {PAPER_EPOCHS} epochs", ratio, "times", **above)


def compiled(bench: Bench) -> Findings:
    """What `machine.compile` gains in the steps of a small network, after it has compiled."""
    backbone, batch_size, steps = ("resnet56", 128, 60) if bench.on_gpu else ("small-cnn", 32, 20)
    size = {"data": "portraits", "data.samples": 2 * batch_size * steps, "backbone": backbone, "batch_size": batch_size}
    rates = {}
    for name, mode in ({"eager": False} | bench.compilations).items():
        _, timed = _timed_run(bench, size | {"machine.compile": mode}, warm_up=steps // 4)
        rates[name] = batch_size * timed["steps"] / timed["seconds"]
        yield Figure(name, f"{name}, {backbone} in batches of {batch_size}", rates[name], "images/s")
        if mode:
            yield Figure(f"{name}_speed_up", "speed-up", rates[name] / rates["eager"], "times")


def _timed_run(bench: Bench, settings: Settings, warm_up: int) -> tuple[str, dict[str, float]]:
    """Train for one epoch, and give the run's precision and what `StepTimer` noted."""
    folder = Path(mkdtemp(dir=bench.folder))
    timer = {"class_path": f"{__name__}.StepTimer", "warm_up": warm_up, "notes": str(folder / "steps.json")}
    config = resolve(settings, {"epochs": 1, "callbacks": [timer], "machine.accelerator": bench.device.type})
    run = train(config, folder / "run")
    return run.record.precision, json.loads((folder / "steps.json").read_text(encoding="utf-8"))


class StepTimer(Callback):
    """Times an epoch's steps after a warm-up, and the gaps between them, in which a batch is fetched and copied.

    A GPU is timed by events in its own stream. So the host still runs ahead of it, and a gap counts only while the GPU
    has no work left.
    """

    def __init__(self, warm_up: int, notes: Path) -> None:
        self.warm_up, self.notes = warm_up, Path(notes)
        self.starts: list[Any] = []
        self.ends: list[Any] = []

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_gpu, self.watch = module.device.type == "cuda", Stopwatch(module.device)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self.starts.append(self._mark())

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(self._mark())

    def on_train_end(self, *_: Any) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()
        starts, ends = self.starts[self.warm_up :], self.ends[self.warm_up - 1 :]
        timed = {"seconds": self._between(ends[0], ends[-1]), "waiting": sum(map(self._between, ends, starts))}
        write_json(self.notes, timed | {"steps": len(starts)})

    def _mark(self) -> Any:
        if not self.on_gpu:
            return self.watch.read()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _between(self, earlier: Any, later: Any) -> float:
        return earlier.elapsed_time(later) / 1000 if self.on_gpu else later - earlier


def _sizes(bench: Bench) -> tuple[int, int, int]:
    """The batch, and the steps of warm-up and of timing. A GPU's warm-up outlasts what eight loaders read ahead."""
    if not bench.on_gpu:
        return 4, 1, 3
    fits = max(4, torch.cuda.mem_get_info()[0] // BYTES_PER_PAIR)
    return min(PAPER_BATCH, 2 ** (fits.bit_length() - 1)), 20, 40


def _reference_seconds(
    config: RunConfig, data: FairDataModule, labels: Path, device: torch.device, warm_up: int
) -> float:
    rows = pd.read_csv(labels).query("split == 'train'")
    photographs, edits = ([str(labels.parent / name) for name in rows[side]] for side in ("image", "edited"))
    pairs = reference_loop.Photographs(photographs, edits, rows["target"].tolist())
    task, workers = describe_task(config, data.manifest), pick_workers(config.machine, device, images=True)
    student, teacher = (reference_loop.Logits(build_classifier(config, task, False)).to(device) for _ in range(2))
    losses = reference_loop.train(student, teacher, reference_loop.batches(pairs, config.batch_size, workers, device))
    for _ in range(warm_up):
        next(losses)
    watch = Stopwatch(device)
    return [watch.read() for _ in losses][-1]  # The loaders' shutdown is left out.
