"""Measure a finished run on new pairs, without training."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.quality import pair_quality
from cfvision.errors import UserError
from cfvision.training.evaluation.predictions import predictions_frame
from cfvision.training.evaluation.reviews import pair_notes
from cfvision.training.folder import RunFolder, audit_frame
from cfvision.training.inputs import open_readers
from cfvision.training.method import require_shown_groups
from cfvision.training.stored_data import reload_data
from cfvision.training.trained import TrainedModel
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log


def audit_on_pairs(
    folder: RunFolder, pairs: Sequence[Path], root: Path | None, split: str = "test", **keywords: Any
) -> dict[str, Any]:
    """Audit a split with these pairs in place of the run's own. `predictions` names the file that this adds to it."""
    trained = TrainedModel.load(folder.path)
    plain = reload_data(folder, trained.config, root)
    paired = attach_pairs(plain, pairs)
    given = {role for role, twins in paired.twins.items() if twins is not plain.twins.get(role)}
    manifest = paired.take(plain.rows(split))
    if not any(len(manifest.twins[role].rows) for role in given):
        raise UserError(
            f"These folders hold no usable pair of the run's {split} split (after a review, only kept pairs count)."
        )
    if trained.needs_groups:
        require_shown_groups(manifest)
    batch, views = trained.evaluate(manifest, open_readers(manifest, trained.side), split, manifest.twins)
    frame = predictions_frame(manifest, batch, views, trained.rules)
    path = folder.path / "audits" / f"{split}-{manifest.fingerprint['pairs'][:12]}.csv"
    write_table(path, frame)
    log.info(f"The predictions on these pairs are in {path}.")
    notes = [*manifest.notes, *pair_notes(manifest, trained.config.image_size)]
    result = audit_frame(frame, manifest.schema, notes, pair_quality(manifest) if split == "test" else {}, **keywords)
    result["predictions"] = str(path)
    return result
