"""What a run records about its evaluation pairs."""

from collections.abc import Sequence
from pathlib import Path

from cfvision.data.manifest import Manifest
from cfvision.data.pairs.folder import REVIEW, PairFolder
from cfvision.utils.files import stable_hash

NAMES = {
    "cf": "counterfactual pairs",
    "unseen": "pairs of the unseen editor",
    "g": "pairs with G changed",
    "noop": "no-change pairs",
}


def pair_notes(manifest: Manifest) -> list[str]:
    """Say how each kind of pair was checked, and repeat what its recipe warns of."""
    notes = []
    for role, twins in manifest.twins.items():
        notes.append(f"{NAMES[role]} are {twins.origin}")
        notes += [f"{NAMES[role]}: {folder['note']}" for folder in twins.folders if folder["note"]]
    return list(dict.fromkeys(notes))


def review_states(folders: Sequence[Path]) -> dict[str, str]:
    """A hash of the kept pairs of each folder that has a review, to notice when it moves on."""
    reviewed = [folder for folder in folders if (folder / REVIEW).exists()]
    return {str(folder): stable_hash(sorted(PairFolder.open(folder).kept() or ())) for folder in reviewed}
