"""The three simulated decision-makers of Madras, Pitassi and Zemel (2018), for any data set.

Each is a logistic regression on the group, the side information and a table's inputs; the paper's is a small network.
It sees no pixels, so on a twin only the group that it sees changes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from cfvision.data.decisions import DECISION, PROBABILITIES, RELIABLE, DecisionMaker
from cfvision.data.inputs.sources import ImageSource
from cfvision.data.manifest import Manifest
from cfvision.data.reading.columns import measurements
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import stable_seed
from cfvision.utils.vocabulary import label_key

FOLDS = 5
USUAL_CLUE = 1.5
RIDGE = 1.0  # Against the summed loss.
MAX_LEVELS = 1000
DECIMALS = 4  # The decisions are hashed into a run's name, so they must not depend on a machine's last digits.


def simulate(
    manifest: Manifest, settings: DecisionMaker, side: list[str], seed: int
) -> tuple[dict[str, NDArray[np.float32]], str]:
    """The extras, and a note on them.

    Only training rows are fitted. Each of those is judged by a fit to the other folds, so every decision is out of
    sample.
    """
    kind, schema, frame = settings.simulate or "accurate", manifest.schema, manifest.frame
    train = (frame["split"] == "train").to_numpy()
    if train.sum() < FOLDS:
        raise UserError(f"A simulated decision-maker needs {FOLDS} training samples, and there are {train.sum()}.")
    target, group, groups = frame["target"].to_numpy(int), frame["group"].to_numpy(int), len(schema.groups)
    if (group < 0).any():
        raise UserError(f"A simulated decision-maker sees the group, which {(group < 0).sum():,} samples lack.")
    side = [choose(name, manifest.attributes, "column of side information") for name in side]
    if known := [name for name in side if name in (schema.target, *schema.group_columns)]:
        raise UserError(f"Side information cannot be the target or the group, as {some(known)} is.")
    clue = (0.0 if side else USUAL_CLUE) if settings.clue is None else settings.clue
    random, rank = np.random.default_rng(stable_seed("decisions", seed)), frame["id"].argsort().argsort().to_numpy()
    fold, chance = random.permutation(len(frame))[rank], random.random(len(frame))[rank]
    fold[train] = fold[train].argsort().argsort() % FOLDS
    fold[~train] = FOLDS

    inputs = _table_inputs(manifest)
    blocks = [inputs[:, ~_set_by_group(inputs[train], group[train])]]
    blocks += [_encode(manifest.attributes[name], train) for name in side]
    if clue:
        noise = random.normal(size=(len(frame), schema.outputs))[rank]
        blocks.append(noise + clue * np.eye(schema.outputs)[target])
    seen = _standardise(np.hstack(blocks), train)

    counts = np.zeros((groups, schema.outputs))
    np.add.at(counts, (group[train], target[train]), 1)
    favour = _favour(counts) * (settings.bias if kind == "biased" else 0)
    logits, offsets = np.zeros((len(frame), schema.outputs)), np.zeros((FOLDS + 1, groups, schema.outputs))
    for number in range(FOLDS + 1):
        rows = train & (fold != number)
        weights = _Fit(np.hstack([np.eye(groups)[group[rows]], seen[rows]]), target[rows], favour, group[rows]).solve()
        offsets[number], logits[fold == number] = weights[:groups], seen[fold == number] @ weights[groups:]

    also_seen = [*side, f"a clue drawn from the label (strength {clue:g})"] if clue else side
    note = f"a simulated decision-maker ({kind}) who also sees {some(also_seen) or 'nothing more'}"
    everyone, extras = np.arange(len(frame)), {}
    flips = np.zeros((len(frame), groups), bool)
    if kind == "inconsistent":
        unreliable, where = _unreliable(manifest, settings.unreliable, inputs, train)
        flips |= unreliable & (chance < settings.flip)[:, None]
        extras[RELIABLE] = ~np.broadcast_to(unreliable, flips.shape)[everyone, group]
        note += f", and reverses {settings.flip:.0%} of decisions where {where}"

    def judge(shown: np.ndarray | int) -> np.ndarray:
        probabilities = softmax(logits + offsets[fold, shown], axis=1).round(DECIMALS)
        return np.where(flips[everyone, shown][:, None], np.roll(probabilities, 1, axis=1), probabilities)

    extras[PROBABILITIES] = judge(group)
    extras |= dict.fromkeys([DECISION, f"g_{DECISION}", f"noop_{DECISION}"], extras[PROBABILITIES].argmax(axis=1))
    by_group = [judge(shown).argmax(axis=1) for shown in range(groups)]
    extras[f"cf_{DECISION}"] = np.column_stack([*by_group, np.full(len(frame), np.nan)])
    return {name: values.astype(np.float32) for name, values in extras.items()}, note


@dataclass
class _Fit:
    """Mean cross-entropy, less the sum over cells of `favour` × the cell's mean probability of its true class."""

    inputs: np.ndarray
    target: np.ndarray
    favour: np.ndarray
    group: np.ndarray

    def solve(self) -> np.ndarray:
        """The weights, of shape (columns, classes)."""
        count, shape = len(self.target), (self.inputs.shape[1], self.favour.shape[1])
        sizes = np.zeros_like(self.favour)
        np.add.at(sizes, (self.group, self.target), 1)
        reward, truth = (self.favour / sizes.clip(1))[self.group, self.target], np.eye(shape[1])[self.target]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(self.inputs @ flat.reshape(shape), axis=1)
            of_truth = logs[np.arange(count), self.target]
            pull = (1 / count + reward * np.exp(of_truth))[:, None] * (np.exp(logs) - truth)
            value = -of_truth.mean() - reward @ np.exp(of_truth) + RIDGE * flat @ flat / (2 * count)
            return value, (self.inputs.T @ pull).ravel() + RIDGE * flat / count

        found = minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
        return np.asarray(found.x.reshape(shape).round(DECIMALS))


def _favour(counts: np.ndarray) -> np.ndarray:
    """The signs that make the paper's gap R linear: for each class, + where it is commonest and − where rarest.

    Fixing them beforehand keeps all folds biased in one direction.
    """
    favour, shares = np.zeros_like(counts), counts / counts.sum(axis=1, keepdims=True).clip(1)
    for label, share in enumerate(shares.T):
        ranked = [group for group in share.argsort(kind="stable") if share[group]]
        if len(ranked) > 1:
            favour[[ranked[0], ranked[-1]], label] = -1, 1
    return favour / counts.shape[1]


def _table_inputs(manifest: Manifest) -> np.ndarray:
    if isinstance(manifest.inputs, ImageSource):
        return np.zeros((len(manifest), 0))
    return manifest.inputs.reader(0)(np.arange(len(manifest))).astype(float)


def _set_by_group(inputs: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Which inputs only repeat the group, and would still show the old one on a twin."""
    return np.asarray(np.all([np.ptp(inputs[group == code], axis=0) == 0 for code in np.unique(group)], axis=0))


def _encode(column: pd.Series, train: np.ndarray) -> np.ndarray:
    """Numbers with a flag for empty cells, or a flag for each word that occurs in training."""
    if (numbers := measurements(column)) is not None:
        return np.column_stack([np.nan_to_num(numbers), np.isnan(numbers)])
    words = column.astype(str).map(label_key).to_numpy(str)
    if len(levels := np.unique(words[train])) > MAX_LEVELS:
        raise UserError(f"The side information {column.name} has {len(levels):,} labels; the limit is {MAX_LEVELS:,}.")
    return np.asarray(words[:, None] == levels)


def _standardise(values: np.ndarray, train: np.ndarray) -> np.ndarray:
    values = values[:, np.ptp(values[train], axis=0) > 0].astype(float)
    return np.asarray((values - values[train].mean(axis=0)) / values[train].std(axis=0))


def _unreliable(manifest: Manifest, rule: str | None, inputs: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, str]:
    """Where decisions may flip, as a mask that broadcasts to (samples, group shown), and in words."""
    schema = manifest.schema
    if rule is None and inputs.size:
        return inputs[:, :1] < inputs[train, 0].mean(), "the first input is below its mean"
    name, equals, value = (rule or f"{schema.group_columns[0]}={schema.group_values[0][0]}").partition("=")
    name = choose(name.strip(), manifest.attributes, "column in data.decision_maker.unreliable:")
    column, shape = manifest.attributes[name], (-1, 1)
    if name in schema.group_columns:
        column, shape = pd.DataFrame(schema.group_values, columns=schema.group_columns)[name], (1, -1)
    if equals:
        keys = column.astype(str).map(label_key)
        wanted = choose(label_key(value), keys.unique(), f"value of {name}")
        return (keys == wanted).to_numpy().reshape(shape), f"{name} is {value.strip()}"
    if (numbers := measurements(manifest.attributes[name])) is None:
        raise UserError(f"{name} is not numeric. Write data.decision_maker.unreliable as {name}=VALUE.")
    mean = np.nanmean(numbers[train])
    return np.less(np.asarray(measurements(column)), mean).reshape(shape), f"{name} is below its mean, {mean:.4g}"
