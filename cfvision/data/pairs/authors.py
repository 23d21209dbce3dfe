"""CelebA-CF and LFW-CF (Jung et al., 2024), in the folders that their authors' code reads."""

from pathlib import Path

import pandas as pd

from cfvision.data.datasets import celeba_lists, lfw_lists
from cfvision.data.inputs.images import image_files
from cfvision.data.inputs.sources import Files
from cfvision.data.pairs.edits import NOT_REVIEWED, Edits
from cfvision.errors import UserError, some

CELEBA_EDITS, CELEBA_FACTUAL = "img_align_celeba_edited_", "img_align_celeba_edited_original"
CELEBA_KEPT = "list_attr_celeba_cd_eval.txt"
LFW_EDITS, LFW_FACTUAL = "lfw_funneled_", "lfw_funneled"
LFW_KEPT = "lfw_attributes_binary_cd_eval.txt"


def celeba_edits(folder: Path, samples: pd.DataFrame, originals: Files) -> list[Edits]:
    """The edits in each `img_align_celeba_edited_<attribute>`, for samples with the columns `id` and `split`."""
    found = []
    for edited in _edit_folders(folder, CELEBA_EDITS, skip=CELEBA_FACTUAL):
        kept = None
        if (folder / CELEBA_KEPT).exists():
            kept = set(celeba_lists.read_attributes(folder / CELEBA_KEPT)["id"])
        ids = _paired(samples, {path.name for path in image_files(edited)}, kept)
        factual = dict(zip(samples["id"], originals.paths, strict=True))
        factual |= {path.name: str(path) for path in image_files(folder / CELEBA_FACTUAL)}
        edits, factuals = Files([edited / name for name in ids]), Files([factual[name] for name in ids])
        attribute = edited.name.removeprefix(CELEBA_EDITS)
        found.append(Edits("cf", attribute, ids, edits, factual=factuals, origin=_origin(kept, CELEBA_KEPT)))
    return found


def lfw_edits(folder: Path, samples: pd.DataFrame, originals: Files) -> list[Edits]:
    """The edits in each `lfw_funneled_<attribute>`. Their factual side must be funneled too."""
    found = []
    for edited in _edit_folders(folder, LFW_EDITS):
        kept = None
        if (folder / LFW_KEPT).exists():
            kept = {name for name in lfw_lists.read_attributes(folder / LFW_KEPT)["id"] if name.endswith("_0001")}
        ids = _paired(samples, {path.stem for path in image_files(edited)}, kept)
        paths = [lfw_lists.image_path(name) for name in ids]
        factual = Files([folder / LFW_FACTUAL / path for path in paths]) if (folder / LFW_FACTUAL).is_dir() else None
        if factual is None and not (originals and Path(originals.paths[0]).parts[-3] in (LFW_FACTUAL, "lfw-funneled")):
            raise UserError(f"{edited} holds edits of funneled images. Put the folder {LFW_FACTUAL} beside it.")
        edits, attribute = Files([edited / path for path in paths]), edited.name.removeprefix(LFW_EDITS)
        found.append(Edits("cf", attribute, ids, edits, factual=factual, origin=_origin(kept, LFW_KEPT)))
    return found


def _edit_folders(folder: Path, prefix: str, skip: str = "") -> list[Path]:
    return [path for path in sorted(folder.glob(f"{prefix}*")) if path.is_dir() and path.name != skip]


def _paired(samples: pd.DataFrame, present: set[str], kept: set[str] | None) -> list[str]:
    """Every edit outside the test split; within it, those on the authors' list if there is one."""
    paired, test = samples["id"].isin(present), samples["split"] == "test"
    if kept is not None:
        listed = samples["id"].isin(kept)
        if len(lost := samples["id"][test & listed & ~paired]):
            raise UserError(f"{len(lost):,} evaluation pairs are listed, but their edit is missing: {some(lost)}.")
        paired &= listed | ~test
    return list(samples["id"][paired])


def _origin(kept: set[str] | None, name: str) -> str:
    return NOT_REVIEWED if kept is None else f"reviewed: the test pairs are those listed in {name}"
