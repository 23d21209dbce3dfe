"""Simulate the coverage of `audit` and `compare` where rows have weights or share a person.

Each scenario makes a population of people, whose own figures are the truth. Test sets draw people from it.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from cfvision.audit.result import audit, encode
from cfvision.audit.statistics.comparison import compare_encoded
from cfvision.utils.terminal import print_table

POPULATION = 2000  # People for each group.
AUDITED = {
    "classes": (
        *("accuracy", "balanced_accuracy", "worst_group_accuracy", "deo", "dp", "disparate_impact", "separation"),
        *("sufficiency", "cd", "cd_balanced", "auc", "average_precision", "wasserstein", "score_gap"),
    ),
    "deferral": ("deferral_rate", "deferral_gap", "kept_accuracy", "model_deo"),
    "regression": ("mse", "mae", "prediction_gap", "worst_group_residual", "cf_change"),
}
COMPARED = {
    "classes": ("accuracy", "balanced_accuracy", "worst_group_accuracy", "deo", "dp", "cd", "cd_balanced", "auc"),
    "regression": ("mse", "mae", "prediction_gap", "cf_change"),
}


@dataclass(frozen=True)
class Scenario:
    """A population, and the number of people in a test set.

    Attributes:
        images: Images of each person, or 0 for a long-tailed number.
        shared: The share of the variance of a model's noise that a person's images have in common.
        skill: How far apart the classes are, in deviations of that noise.
        gaps: For each of the two models, how far the last group's scores are shifted.
        spans: Whether a person's images differ in target and group. Their noise is then opposite in adjacent groups.
        weights: The deviation of the log-weights, which are also higher for hard images.
    """

    people: int
    images: int = 10
    shared: float = 0.8
    skill: float = 2.0
    groups: int = 2
    gaps: tuple[float, float] = (0, 0)
    spans: bool = False
    weights: float = 0


SCENARIOS = {
    "Ten images, no gap": Scenario(200),
    "Ten images, gap": Scenario(200, gaps=(1, 0.8)),
    "Rare errors": Scenario(200, skill=4, gaps=(0.3, 0)),
    "Five groups, 8 people a cell": Scenario(80, groups=5),
    "People span cells": Scenario(100, gaps=(0.8, 0.2), spans=True),
    "1 to 60 images": Scenario(200, images=0, gaps=(0.8, -0.8)),
    "Weights": Scenario(600, images=1, gaps=(0.8, 0.6), weights=1),
    "Plain, cells of 25": Scenario(100, images=1, gaps=(0.3, 0)),
    "Plain, cells of 500": Scenario(2000, images=1, gaps=(0.5, 0.4)),
}


def population(scenario: Scenario, random: np.random.Generator) -> pd.DataFrame:
    """Rows by person. Every group has the same people, so that a gap of 0 is exactly 0."""
    sizes = np.full(POPULATION, scenario.images) if scenario.images else random.zipf(1.8, POPULATION).clip(max=60)
    person = np.repeat(np.arange(POPULATION), sizes)

    def noise() -> np.ndarray:
        common, private = random.normal(size=POPULATION)[person], random.normal(size=len(person))
        return np.sqrt(scenario.shared) * common + np.sqrt(1 - scenario.shared) * private

    target = random.integers(2, size=len(person)) if scenario.spans else person % 2
    turn = random.integers(2, size=len(person)) if scenario.spans else 0 * person
    hard, lean = noise(), noise()
    error = (1 - 2 * turn) * (0.8 * hard * (1 - 2 * target) + 0.6 * lean)
    logits = [scenario.skill * (target - 0.5) + 0.95 * error + 0.3 * noise() for _ in scenario.gaps]
    rows = pd.DataFrame({"target": target, "edit": 0.5 * noise(), "deferred": noise() > 0.8})
    rows["weight"] = np.exp(scenario.weights * (random.normal(size=len(person)) + 0.5 * hard))
    copies = []
    for copy in range(scenario.groups):
        group = (copy + turn) % scenario.groups
        shifted = {
            f"logit {at}": logits[at] + gap * (group == scenario.groups - 1) for at, gap in enumerate(scenario.gaps)
        }
        copies.append(rows.assign(identity=person + copy * POPULATION, group=group, **shifted))
    return pd.concat(copies, ignore_index=True)


def keywords(rows: pd.DataFrame, kind: str, model: int = 0) -> dict[str, Any]:
    """What `audit` is given for one of the two models, as a classifier, a deferring system or a regressor."""
    found = {name: rows[name].to_numpy() for name in ("target", "group", "identity", "weight")}
    logit = rows[f"logit {model}"].to_numpy()
    edited = logit + rows["edit"].to_numpy() / (1 + model)
    if kind == "regression":
        return found | {"prediction": logit + 0.5, "cf_prediction": edited + 0.5, "regression": True}
    if kind == "deferral":
        return found | {"prediction": logit > 0, "deferred": rows["deferred"].to_numpy(), "decision": found["target"]}
    return found | {"prediction": logit > 0, "cf_prediction": edited > 0, "score": expit(logit)}


def figures(rows: pd.DataFrame, kind: str, compared: bool) -> dict[str, Any]:
    """The first model's audit, or the second's differences from it."""
    if compared:
        return compare_encoded(*(encode(**keywords(rows, kind, model)) for model in (0, 1))).differences
    return audit(**keywords(rows, kind))


def coverage(scenario: Scenario, kind: str, compared: bool, repeats: int, seed: int = 0) -> dict[str, float]:
    """For each metric, the share of the test sets that define it whose interval holds the population's value."""
    random = np.random.default_rng(seed)
    everyone = population(scenario, random)
    truth, rows_of = figures(everyone, kind, compared), list(everyone.groupby("identity").indices.values())
    covered: dict[str, list[bool]] = {name: [] for name in (COMPARED if compared else AUDITED)[kind]}
    for _ in range(repeats):
        drawn = [rows_of[person] for person in random.integers(len(rows_of), size=scenario.people)]
        person = np.repeat(np.arange(len(drawn)), list(map(len, drawn)))
        found = figures(everyone.iloc[np.concatenate(drawn)].assign(identity=person), kind, compared)
        for name, hits in covered.items():
            if found[name]["value"] is not None:
                low, high, value = found[name]["low"], found[name]["high"], truth[name]["value"]
                hits.append((low is None or low <= value + 1e-9) and (high is None or value - 1e-9 <= high))
    return {name: float(np.mean(hits)) for name, hits in covered.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["audit", "compare"])
    parser.add_argument("--repeats", type=int, default=400)
    arguments = parser.parse_args()
    compared = arguments.command == "compare"
    for kind, names in (COMPARED if compared else AUDITED).items():
        shares = {name: coverage(scenario, kind, compared, arguments.repeats) for name, scenario in SCENARIOS.items()}
        table = [[name, *(f"{100 * share:.1f}" for share in covered.values())] for name, covered in shares.items()]
        print_table(["Scenario", *names], table, kind)
