"""Measure the stream rules on drawn scores, and `thresholds` beside fairlearn on the predictions of finished runs.

    python scripts/benchmark_guarantees.py streams
    python scripts/benchmark_guarantees.py thresholds RUN [RUN ...]

The runs need two classes, and should have no rule that changes their scores. fairlearn is in the `dev` extra.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.special import logit
from sklearn.linear_model import LinearRegression

from cfvision import FairnessLayer, FairStream
from cfvision.methods import Batch, Outputs, Task
from cfvision.methods.rules.thresholds import Thresholds
from cfvision.training.folder import RunFolder

EPS = 0.05
WARM_UP = 200  # Samples of each group.
STREAMS = (2, 6000, 1), (2, 6000, 32), (14, 6000, 32), (14, 20_000, 32)  # Groups, samples and batch size.


def drifting(groups: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Unit-variance scores. The upper half of the groups grows from 10% to 90%, and the means' range from 1 to 2."""
    random, time = np.random.default_rng(0), np.arange(length) / length
    group = random.integers(groups // 2, size=length) + groups // 2 * (random.random(length) < 0.1 + 0.8 * time)
    return torch.tensor((1 + time) * group / (groups - 1) + random.normal(size=length)), torch.tensor(group)


def streams() -> pd.DataFrame:
    """The final pooled gap and, after the warm-up, the least correlation with the raw scores within a group."""
    rows = []
    for groups, length, size in STREAMS:
        scores, group = drifting(groups, length)
        late = [(group == number).nonzero()[WARM_UP:, 0] for number in range(groups)]
        for rule in "hard", "primal-dual", "pooled":
            serve = FairnessLayer(eps=EPS) if rule == "hard" else FairStream(EPS, rule)
            fair = torch.cat([serve(*batch) for batch in zip(scores.split(size), group.split(size), strict=True)])
            correlation = min(np.corrcoef(scores[rows], fair[rows])[0, 1] for rows in late)
            rows.append((groups, length, size, rule, FairnessLayer().gap(fair, group), correlation))
    return pd.DataFrame(rows, columns=["groups", "samples", "batch", "rule", "pooled gap", "correlation"])


def read_split(folder: RunFolder, split: str) -> tuple[Outputs, Batch]:
    """A run's saved predictions as logits and labels."""
    table, schema = pd.read_csv(folder.predictions(split), dtype=str, keep_default_na=False), folder.schema()
    log_odds = torch.tensor(logit(table["score"].to_numpy(float)))
    target = torch.tensor(pd.Index(schema.classes).get_indexer(table["target"]))
    group = torch.tensor(pd.Index(schema.groups).get_indexer(table["group"]))
    batch = Batch(torch.arange(len(table)), target, group, group[:0], group[:0])
    return Outputs(torch.stack([-log_odds, log_odds], 1) / 2), batch


def thresholds(path: Path, eps: float) -> pd.DataFrame:
    """Fit both on a run's validation predictions, and measure their decisions on both splits."""
    folder, rows = RunFolder(path).require_finished(), []
    splits = {split: read_split(folder, split) for split in ("val", "test")}
    outputs, batch = splits["val"]
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    for constraint, name in ("parity", "demographic_parity"), ("equalized_odds", "equalized_odds"):
        ours = Thresholds(constraint, eps)  # type: ignore[arg-type]
        ours.setup(Task(**folder.record.task | {"schema": folder.schema()}))
        ours.fit(outputs, batch)
        peer = ThresholdOptimizer(estimator=identity, constraints=name, prefit=True, predict_method="predict")
        peer.fit(outputs.logits.diff().numpy(), batch.target.numpy(), sensitive_features=batch.group.numpy())
        for split, (new, labels) in splits.items():
            theirs = peer.predict(new.logits.diff().numpy(), sensitive_features=labels.group.numpy(), random_state=0)
            decisions = {"none": new.prediction, "cfvision": ours(new, labels.group, {}).prediction}
            for rule, decision in (decisions | {"fairlearn": torch.tensor(theirs)}).items():
                figures = {
                    f"{split} accuracy": (decision == labels.target).double().mean().item(),
                    f"{split} gap": FairnessLayer(constraint).gap(decision, labels.group, labels.target),
                    "population bound": ours.population_bound.item() if rule == "cfvision" else np.nan,
                }
                rows.append({"constraint": constraint, "rule": rule} | figures)
    return pd.DataFrame(rows)


def main() -> None:
    """Print the table that was asked for."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("streams")
    compare = commands.add_parser("thresholds")
    compare.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="the table shows the mean over these")
    compare.add_argument("--eps", type=float, default=EPS, help="cfvision's bound; fairlearn's is 0, in expectation")
    options = parser.parse_args()
    if options.command == "streams":
        table = streams()
    else:
        figures = pd.concat([thresholds(run, options.eps) for run in options.runs])
        table = figures.groupby(["constraint", "rule"], sort=False).mean().reset_index()
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
