"""CelebA-CF and LFW-CF (Jung et al., 2024), in the folders that their authors' code reads."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from cfvision.data.inputs.images import image_files
from cfvision.data.inputs.sources import Files
from cfvision.data.pairs.edits import NOT_REVIEWED, Edits
from cfvision.errors import UserError, some

CELEBA_EDITS, CELEBA_FACTUAL = "img_align_celeba_edited_", "img_align_celeba_edited_original"
CELEBA_KEPT = "list_attr_celeba_cd_eval.txt"
LFW_EDITS, LFW_FACTUAL = "lfw_funneled_", "lfw_funneled"
LFW_KEPT = "lfw_attributes_binary_cd_eval.txt"


def authors_edits(
    listing: Path, prefix: str, samples: pd.DataFrame, read_ids: Callable[[Path], pd.Series], file: Callable[[str], str]
) -> Iterator[Edits]:
    """The edits in each folder `<prefix><attribute>`: all outside the test split, and within it the listed ones.

    Args:
        listing: The authors' list of test pairs, which lies beside those folders. Without it, all edits count.
        prefix: The start of the folders' names.
        samples: Their `id` and `split`.
        read_ids: Reads the list.
        file: An id's path within a folder.
    """
    for folder in sorted(listing.parent.glob(f"{prefix}*")):
        if not folder.is_dir() or folder.name == CELEBA_FACTUAL:
            continue
        present = {path.relative_to(folder).as_posix() for path in image_files(folder)}
        paired, origin = samples["id"].map(file).isin(present), NOT_REVIEWED
        if listing.exists():
            listed, test = samples["id"].isin(read_ids(listing)), samples["split"] == "test"
            if len(lost := samples["id"][test & listed & ~paired]):
                raise UserError(f"{len(lost):,} evaluation pairs are listed, but their edit is missing: {some(lost)}.")
            paired &= listed | ~test
            origin = f"reviewed: the test pairs are those listed in {listing.name}"
        ids = list(samples["id"][paired])
        edited = Files([folder / file(sample) for sample in ids])
        yield Edits("cf", folder.name.removeprefix(prefix), ids, edited, origin=origin)
