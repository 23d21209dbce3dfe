"""What a run records about its evaluation pairs."""

from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import PLACEBOS

NAMES = {
    "cf": "counterfactual pairs",
    "unseen": "pairs of the unseen editor",
    "g": "pairs with G changed",
    "noop": "no-change pairs",
}


def pair_notes(manifest: Manifest, side: int) -> list[str]:
    """Say how each kind of pair was checked, what its recipe warns of, and if a model of this side sees it blurred."""
    notes = []
    for role, twins in manifest.twins.items():
        if twins.origin != PLACEBOS:
            notes.append(f"{NAMES[role]} are {twins.origin}")
        notes += [f"{NAMES[role]}: {folder['note']}" for folder in twins.folders if folder["note"]]
        notes += [
            f"{NAMES[role]} have {folder['size']:.0f} px, and are enlarged to the model's {side}"
            for folder in twins.folders
            if folder["size"] < side
        ]
    return list(dict.fromkeys(notes))
