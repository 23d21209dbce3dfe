"""Each family of methods, trained on the device beside the same run on the CPU with its backbone in float64.

Where a method promises something, that is also worked out again from its saved predictions. Runs that are resumed,
shared between devices or compiled stand beside the ordinary run.
"""

from collections.abc import Generator
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from scipy.special import logit

from cfvision.config.presets import Settings
from cfvision.doctor.bench import EXACT, SCORE_TOLERANCE, Bench, Interrupted, predictions, score_difference
from cfvision.doctor.findings import Expectation, Findings
from cfvision.training.folder import RunFolder
from cfvision.training.run import train

ROUNDING = 1e-6


def baselines(bench: Bench) -> Findings:
    """Losses, samplers and terms that need no pairs."""
    for method in "group-dro", "lbc+cov", "fairret":
        yield from _beside_float64(bench, method)


def pairs(bench: Bench) -> Findings:
    """Methods that train on pairs, or distil a teacher."""
    teacher = {"teacher": str(bench.train(EXACT).path)}
    yield from _beside_float64(bench, "ckd", teacher, {"augment": {"crop": 0.8, "flip": True}})
    yield from _beside_float64(bench, "mfd", teacher)
    yield from _beside_float64(bench, "align", {"optimizer.lr": 0.002})  # Larger steps would magnify rounding.


def layer(bench: Bench) -> Findings:
    """The fairness layer, in training and frozen."""
    bound = 0.01
    run = yield from _beside_float64(bench, "fairness-layer", {"rules.layer.eps": bound})
    val = predictions(run, "val")
    gap = _gap(logit(val["score"]), val["group"])
    yield Expectation("fairness-layer, gap in mean log-odds on validation data", gap, high=bound + 10 * ROUNDING)


def rules(bench: Bench) -> Findings:
    """Rules that are fitted after training."""
    bound = 0.05
    run = yield from _beside_float64(bench, "thresholds", {"rules.thresholds.eps": bound})
    val = predictions(run, "val")
    gap = _gap(val["prediction"], val["group"])
    yield Expectation("thresholds, gap in acceptance on validation data", gap, high=bound + ROUNDING)
    yield from _beside_float64(bench, "dfr")


def constraints(bench: Bench) -> Findings:
    """The solvers."""
    sharpness = 3.0
    settings = {"bound.parity": 0.001, "constraints.parity.sharpness": sharpness}
    for method in "ssl-alm", "switching", "ghost":
        run = yield from _beside_float64(bench, method, settings)
        test = predictions(run, "test")
        gap = _gap(1 / (1 + np.exp(-sharpness * logit(test["score"]))), test["group"])
        error = abs(gap - (run.achieved()["test"]["parity.surrogate"] or 0))
        yield Expectation(f"{method}, its reported gap beside that of its predictions", error, high=10 * ROUNDING)


def deferral(bench: Bench) -> Findings:
    """Learning to defer. The gate of `defer` draws from the device's own generator, so only its budget is checked."""
    budget = 0.3
    yield from _beside_float64(bench, "defer-consistent")
    share = predictions(bench.train({"method": "defer", "rules.defer.budget": budget}), "val")["deferred"].mean()
    yield Expectation("defer, share of validation samples deferred", float(share), high=budget)


def _beside_float64(bench: Bench, method: str, *layers: Settings) -> Generator[Expectation, None, RunFolder]:
    run, exact = (bench.train({"method": method}, *layers, arithmetic) for arithmetic in ({}, EXACT))
    difference = score_difference(run, exact)
    yield Expectation(f"{method}, difference in score from the CPU in float64", difference, high=SCORE_TOLERANCE)
    return run


def _gap(values: pd.Series, groups: pd.Series) -> float:
    return float(np.ptp(values.groupby(groups).mean().to_numpy()))


def resume(bench: Bench) -> Findings:
    """A run with every kind of state: Adam, batch statistics, a schedule, multipliers, and the sampler's randomness."""
    settings = {
        "method": "balanced+cp+alm",
        "backbone": {"class_path": "cfvision.models.SmallCNN", "widths": [8, 8]},
        "augment": {"crop": 0.8, "flip": True},
        "epochs": 3,
        "optimizer": {"name": "adamw", "lr": 0.003},
        "machine.deterministic": True,
        "machine.workers": None,
    }
    notes = bench.folder / "epochs.txt"
    config = bench.config(
        settings, {"callbacks": [{"class_path": "cfvision.doctor.bench.InterruptOnce", "notes": str(notes)}]}
    )
    with suppress(Interrupted):
        train(config, bench.folder / "resumed")
    resumed = train(config, bench.folder / "resumed")
    begun = len(notes.read_text(encoding="utf-8").split())
    yield Expectation("epochs begun, of three with the second interrupted", begun, 4, 4)
    difference = score_difference(resumed, bench.train(settings))
    # Apple's GPUs have no deterministic mode.
    tolerance = 1e-2 if bench.device.type == "mps" else 0
    yield Expectation("difference in score from an undisturbed run", difference, high=tolerance)


def several_devices(bench: Bench) -> Findings:
    """Two GPUs if there are two, or else two CPU processes, on batches that do not halve."""
    gpus = bench.on_gpu and torch.cuda.device_count() > 1
    shared = {"batch_size": 61, "machine.accelerator": "cuda" if gpus else "cpu"}
    cases: dict[str, Settings] = {"ckd": {"teacher": str(bench.train(EXACT).path), "backbone.batch_norm": gpus}}
    # A solver averages gradients by itself. It gets no batch normalisation, since its draws would borrow each device's
    # own statistics, and so differ from those on one.
    if gpus:
        cases["ssl-alm"] = {}
    for method, changes in cases.items():
        settings, what = shared | changes | {"method": method}, f"{method} on two {'GPUs' if gpus else 'CPU processes'}"
        (notes := bench.folder / method).mkdir()
        noted = {"callbacks": [{"class_path": "cfvision.doctor.bench.NoteProcess", "folder": str(notes)}]}
        two = bench.train(settings, noted, {"machine.devices": 2})
        yield Expectation(f"{what}, processes that trained", len(list(notes.iterdir())), 2, 2)
        difference = score_difference(two, bench.train(settings))
        yield Expectation(f"{what}, difference in score from one", difference, high=SCORE_TOLERANCE)


def compiled(bench: Bench) -> Findings:
    """`machine.compile`, which needs a C compiler and, on a GPU, Triton."""
    exact = bench.train(EXACT)
    for name, mode in bench.compilations.items():
        difference = score_difference(bench.train({"machine.compile": mode}), exact)
        yield Expectation(f"{name}, difference in score from the CPU in float64", difference, high=SCORE_TOLERANCE)
