"""`cfvision screen`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfvision.errors import UserError
from cfvision.utils.terminal import log, print_table

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from cfvision.editing.screening import Judge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pairs", type=Path, metavar="PAIRS_DIR")
    add("--attribute-run", type=Path, metavar="RUN_DIR", help="a run that predicts the attribute that was edited")
    add("--target-run", type=Path, metavar="RUN_DIR", help="a run that predicts the target")
    add("--encoder", default="facebook/dinov2-small", metavar="HUB_ID | DIR | none", help="default: %(default)s")
    add("--min-similarity", type=float, default=0.5, metavar="X", help="the least cosine that passes (%(default)s)")
    add("--device", metavar="NAME", help="such as cuda:1 or cpu (default: the GPU, if there is one)")


def run(args: argparse.Namespace) -> None:
    from cfvision.data.pairs.folder import SCREENING, PairFolder
    from cfvision.editing.compute import find_device
    from cfvision.editing.screening import screen

    folder, device = PairFolder.open(args.pairs), find_device(args.device)
    attribute, target = (_classifier(path, device) if path else None for path in (args.attribute_run, args.target_run))
    encoder = None
    if args.encoder.lower() != "none":
        from cfvision.editing.encoder import load_encoder

        encoder = load_encoder(args.encoder, device)
    _show(screen(folder, attribute, target, encoder, args.min_similarity))
    log.info(
        f"The scores are in {args.pairs / SCREENING}. `cfvision train --screened true` uses the pairs that passed."
    )


def _classifier(path: Path, device: "torch.device") -> "Judge":
    import numpy as np
    import torch

    from cfvision.data.cache import Uncached
    from cfvision.data.sources import Files
    from cfvision.editing.screening import Judge
    from cfvision.training.evaluation.inference import infer
    from cfvision.training.trained import TrainedModel

    trained = TrainedModel.load(path)
    model, schema = trained.model.to(device), trained.schema
    if trained.needs_groups or not schema.classes or not model.task.images:
        raise UserError(
            f"Screening needs a run that classifies from the image alone, such as erm, and {path} does not."
        )

    def probabilities(files: Sequence[Path]) -> Any:
        read, unknown_group = Uncached(Files(files).pixels, trained.side), torch.full((len(files),), -1)
        return infer(model, read, np.arange(len(files)), unknown_group).logits.double().softmax(dim=1).numpy()

    return Judge(str(path), schema.target, schema.classes, probabilities)


def _show(table: "pd.DataFrame") -> None:
    from cfvision.editing.screening import SCORES

    scores = [name for name in SCORES if table[name].notna().any()]
    rows = []
    for (split, group), part in table.groupby(["split", "group"]):
        passed = f"{(part['passed'] == 'true').mean():.1%}" if split in ("train", "") else "not filtered"
        rows.append([split, group, f"{len(part):,}", passed, *(f"{part[name].mean():.2f}" for name in scores)])
    print_table(["split", "group", "pairs", "passed", *scores], rows, "Screening (model-labelled; mean scores)", 2)
