"""Does training in bfloat16 move the metrics? Train the same seeds in both precisions, on a subset of CIFAR-10B.

On a CPU without bfloat16, convolutions compute as that hardware does: from bfloat16 operands, summing in float32, and
rounding the result. Everything else is the product's own path.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from cfvision.cli.options import add_root_argument
from cfvision.errors import UserError
from cfvision.training.machine import pick_device, pick_precision
from cfvision.training.resolve import resolve
from cfvision.training.run import train
from cfvision.utils.terminal import print_table

SETTINGS = {  # Those of `cfvision reproduce cifar10b`.
    "data": "cifar10b",
    "backbone": "small-cnn",
    "data.subsample": {"train": 15000, "val": 3000, "test": 5000},
    "epochs": 8,
    "optimizer.lr": 3e-3,
}
METHODS, PRECISIONS = ("erm", "ckd", "align", "realign"), ("float32", "bfloat16")
METRICS = ["accuracy", "balanced_accuracy", "cd", "deo"]
CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default


class EmulatedConvolutions(TorchDispatchMode):
    """torch's own bfloat16 convolutions are too slow on such a CPU."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in CONVOLUTIONS and args[0].dtype == torch.bfloat16:
            return tree_map_only(Tensor, Tensor.bfloat16, func(*tree_map_only(Tensor, Tensor.float, args)))
        return func(*args, **kwargs or {})


def measure(args: argparse.Namespace, seed: int, precision: str, method: str) -> dict[str, Any]:
    """Train one run, unless it is finished, and return its test percentages. A teacher is the run of `erm`."""
    config = resolve(SETTINGS, {"root": args.root, "method": method, "seed": seed, "precision": precision})
    device = pick_device(config.machine)
    native = pick_precision(config.model_copy(update={"precision": "auto"}), device, images=True) == "bfloat16"
    folder = args.out / f"{precision}-{seed}"
    with EmulatedConvolutions() if precision == "bfloat16" and not native else nullcontext():
        found = train(config, folder / method, teacher_out=folder / "erm").audit(intervals=False)
    return {"method": method, "precision": precision} | {name: 100 * found[name]["value"] for name in METRICS}


def main() -> None:
    """Print each metric's mean and deviation over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_root_argument(parser)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2")
    args = parser.parse_args()
    try:
        runs = [measure(args, seed, kind, method) for seed in args.seeds for kind in PRECISIONS for method in METHODS]
    except UserError as error:
        parser.error(str(error))
    rows = [
        [*names, *(f"{seeds[name].mean():.1f} ± {seeds[name].std():.1f}" for name in METRICS)]
        for names, seeds in pd.DataFrame(runs).groupby(["method", "precision"], sort=False)
    ]
    print_table(["method", "precision", *METRICS], sorted(rows, key=lambda row: METHODS.index(row[0])), labels=2)


if __name__ == "__main__":
    main()
