"""Measure the audit: its time and memory on synthetic predictions, or its intervals' coverage by simulation."""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from cfvision.audit import audit
from cfvision.utils.terminal import print_table

# P(prediction = 1) and the number of samples in each group × target cell.
SCENARIOS = {
    "2 groups, no gap, cells of 40": ([[0.2, 0.8]] * 2, [[40, 40]] * 2),
    "2 groups, no gap, cells of 1,000": ([[0.2, 0.8]] * 2, [[1000, 1000]] * 2),
    "2 groups, gap 0.2, cells of 40": ([[0.1, 0.7], [0.3, 0.9]], [[40, 40]] * 2),
    "2 groups, gap 0.4, one cell of 40": ([[0.05, 0.85], [0.01, 0.45]], [[2000, 550], [1700, 40]]),
    "7 groups, no gap, cells of 40": ([[0.2, 0.8]] * 7, [[40, 40]] * 7),
}
COVERED = ("accuracy", "balanced_accuracy", "worst_group_accuracy", "deo", "dp", "disparate_impact", "separation")


def predictions(rows: int, groups: int, classes: int) -> pd.DataFrame:
    """A classifier that is right four times in five, with pairs for half the rows."""
    random = np.random.default_rng(0)
    target = random.integers(classes, size=rows)
    prediction = np.where(random.random(rows) < 0.8, target, (target + random.integers(1, classes, rows)) % classes)
    edited = np.where(random.random(rows) < 0.9, prediction, target)
    frame = pd.DataFrame({"id": np.arange(rows), "target": target, "prediction": prediction})
    frame["group"] = np.array([f"group {code}" for code in range(groups)], object)[random.integers(groups, size=rows)]
    frame["cf_prediction"] = np.where(random.random(rows) < 0.5, edited, np.nan)
    if classes == 2:
        frame["score"] = (prediction + random.uniform(0.001, 0.999, rows)) / 2
    return frame


def measure(source: Path | tuple[int, int, int]) -> tuple[str, str]:
    """Seconds for one audit, and the process's peak memory."""
    data = source if isinstance(source, Path) else predictions(*source)
    start = time.perf_counter()
    audit(data)
    return f"{time.perf_counter() - start:.2f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


def write(path: Path, rows: int) -> None:
    """Save binary predictions of two groups."""
    predictions(rows, 2, 2).to_csv(path, index=False)


def speed() -> None:
    """Time each case in a fresh process, so that its peak memory is its own."""
    table = []
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for rows in (100_000, 1_000_000):
            path = Path(folder, "predictions.csv")
            pool.submit(write, path, rows).result()
            table.append(["file", f"{rows:,}", 2, 2, *pool.submit(measure, path).result()])
            table.append(["data frame", f"{rows:,}", 2, 2, *pool.submit(measure, (rows, 2, 2)).result()])
        table.append(["data frame", "1,000,000", 256, 1000, *pool.submit(measure, (1_000_000, 256, 1000)).result()])
    print_table(["Input", "Rows", "Groups", "Classes", "Seconds", "Peak MiB"], table)


def coverage(repeats: int) -> None:
    """Print the share of simulated test sets whose interval holds the true value."""
    random, table = np.random.default_rng(0), []
    for name, (chances, counts) in SCENARIOS.items():
        chance, sizes = np.array(chances), np.array(counts)
        recall = np.column_stack([1 - chance[:, 0], chance[:, 1]])
        selected, gaps = np.average(chance, axis=1, weights=sizes), np.ptp(chance, axis=0)
        truth = [np.average(recall, weights=sizes), recall.mean(), recall.min(), gaps.max()]
        truth += [np.ptp(selected), selected.min() / selected.max(), gaps.sum()]
        covered = np.zeros(len(COVERED))
        group, target = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 2)
        for _ in range(repeats):
            result = audit(target=target, group=group, prediction=random.random(len(group)) < chance[group, target])
            covered += [result[m]["low"] <= t <= result[m]["high"] for m, t in zip(COVERED, truth, strict=True)]
        table.append([name, *(f"{share:.1%}" for share in covered / repeats)])
    print_table(["Scenario", *COVERED], table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coverage", type=int, metavar="REPEATS", help="simulate coverage instead of timing")
    arguments = parser.parse_args()
    if arguments.coverage:
        coverage(arguments.coverage)
    else:
        speed()
