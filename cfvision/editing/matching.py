"""Find the sample behind each file that another tool has edited."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

import pandas as pd

from cfvision.data.datasets.custom import IMAGE_COLUMNS, NO_VALUE
from cfvision.data.images import SUFFIXES, image_files
from cfvision.data.manifest import Manifest
from cfvision.data.sources import Files
from cfvision.errors import UserError, some
from cfvision.utils.csvio import read_table

NO_SAMPLE = -1


def list_edits(source: Path, strip: str = "") -> pd.DataFrame:
    """Each edit's `file`, the `name` of its original and its new `value`, if known; from a folder or a CSV."""
    if source.is_dir():
        files = image_files(source)
        names = [str(path.relative_to(source).with_stem(path.stem.replace(strip, "") or path.stem)) for path in files]
        edits = pd.DataFrame({"file": files, "name": names, "value": ""})
    else:
        table = read_table(source, ("edited",), ("id", "value", "edited_group", *IMAGE_COLUMNS))
        table = table[(table["edited"] != "") & ~table["edited"].str.fullmatch(NO_VALUE)]
        if not (key := next((name for name in (*IMAGE_COLUMNS, "id") if name in table), None)):
            raise UserError(f"{source} needs a column image or id, which names each edit's original.")
        files = [source.parent / name.replace("\\", "/") for name in table["edited"]]
        values = table.get("edited_group", table.get("value", ""))
        edits = pd.DataFrame({"file": files, "name": table[key], "value": values})
    if edits.empty:
        raise UserError(f"{source} holds no edited images.")
    return edits.reset_index(drop=True)


def match_samples(names: Sequence[str], manifest: Manifest) -> list[int]:
    """The manifest row that each name stands for, or `NO_SAMPLE`.

    Letter case and the file's type do not count. Folders count only to tell apart samples with one file name.
    """
    known: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    paths = manifest.inputs.paths if isinstance(manifest.inputs, Files) else []
    for row, name in (*enumerate(manifest.frame["id"]), *enumerate(paths)):
        parts = _parts(name)
        known[parts[0]].append((row, parts))
    rows = []
    for name in names:
        parts = _parts(name)
        shared = {(sum(takewhile(bool, map(eq, parts, own))), row) for row, own in known.get(parts[0], ())}
        best = sorted(row for length, row in shared if length == max(shared)[0])
        if len(best) > 1:
            raise UserError(
                f"{name} could be any of the samples {some(manifest.frame['id'].iloc[best])}. "
                "Keep the data set's subfolders, or list the edits in a CSV with the columns id and edited."
            )
        rows.append(best[0] if best else NO_SAMPLE)
    return rows


def by_sample(files: pd.DataFrame, manifest: Manifest) -> tuple[pd.DataFrame, list[Path]]:
    """`list_edits` indexed by manifest row, and the files that match no sample."""
    files = files.set_axis(match_samples(files["name"].tolist(), manifest))
    matched = files[files.index != NO_SAMPLE].sort_index(kind="stable")
    if matched.empty:
        raise UserError(
            f"None of these is named after a sample of {manifest.name}: {some(files['name'], 3)}. Its samples are "
            f"{some(manifest.frame['id'], 3)}. If the tool has added to the names, remove that with --strip TEXT."
        )
    if len(repeated := matched["file"][matched.index.duplicated(keep=False)]):
        raise UserError(f"Several files stand for one sample: {some(repeated, 4)}. Keep one for each.")
    return matched, files["file"][files.index == NO_SAMPLE].tolist()


def _parts(name: str) -> list[str]:
    """A name's parts from the last to the first."""
    path = PurePosixPath(name.replace("\\", "/").casefold())
    return [path.stem if path.suffix in SUFFIXES else path.name, *reversed(path.parent.parts)]
