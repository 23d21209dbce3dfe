"""Do the group methods still lower DEO when most training groups are hidden? Train on `portraits`, or on CelebA."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cfvision.data.manifest import Manifest
from cfvision.experiments.spec import load_table
from cfvision.training.inputs import run_manifest
from cfvision.training.resolve import resolve
from cfvision.training.run import train

METHODS = ("erm", "balanced", "reweight", "lbc", "group-dro", "prior", "balanced+prior")
FIGURES = ("balanced_accuracy", "deo", "cd_balanced")


def hide_groups(manifest: Manifest, known: float, seed: int) -> Manifest:
    """Keep a random share of the training split's groups. The others lose their twins, since an edit needs a group."""
    frame = manifest.frame
    hidden = (np.random.default_rng(seed).random(len(frame)) >= known) & (frame["split"] == "train").to_numpy()
    twins = {role: pairs.take(np.flatnonzero(~hidden[pairs.rows])) for role, pairs in manifest.twins.items()}
    return replace(manifest, frame=frame.assign(group=frame["group"].mask(hidden, -1)), twins=twins)


def main() -> None:
    """Print the mean and deviation over the seeds, in percent."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--known", type=float, nargs="+", default=[1.0, 0.1], help="the shares of groups to keep")
    parser.add_argument("--celeba", metavar="TARGET", help="predict this column of CelebA, as `ckd-faces` does")
    parser.add_argument("--pairs", nargs="+", default=[], help="CelebA's pair folders")
    args, rows = parser.parse_args(), []
    data = [{"data": "portraits"}]
    if args.celeba:
        faces = {"data": "celeba", "data.target": args.celeba, "backbone": "small-cnn", "pairs": args.pairs}
        data = [faces, load_table("ckd-faces", "small").settings]
    for seed in args.seeds:
        for method in args.methods:
            config = resolve(*data, {"method": method, "seed": seed})
            for known in args.known:
                manifest = hide_groups(run_manifest(config), known, seed)
                unshifted = args.out / f"{method.removesuffix('+shift')}-{known}-{seed}"
                audit = train(config, args.out / f"{method}-{known}-{seed}", manifest, trained_in=unshifted).audit()
                rows.append({"method": method, "known": known} | {name: 100 * audit[name]["value"] for name in FIGURES})
    print(pd.DataFrame(rows).groupby(["method", "known"], sort=False).agg(["mean", "std"]).round(1).to_string())


if __name__ == "__main__":
    main()
