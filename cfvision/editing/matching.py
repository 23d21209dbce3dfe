"""Find the sample behind each file that another tool has edited."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

import pandas as pd

from cfvision.data.datasets.custom import TWIN_COLUMNS
from cfvision.data.inputs.images import SUFFIXES, image_files
from cfvision.data.inputs.sources import Files
from cfvision.data.manifest import CHANGE_GROUP, Manifest, Role
from cfvision.data.reading.image_paths import IMAGE_COLUMNS
from cfvision.errors import UserError, some
from cfvision.utils.tables import read_table
from cfvision.utils.vocabulary import NULL_WORDS

NO_SAMPLE = -1


def list_edits(source: Path, strip: str = "", role: Role = "cf") -> pd.DataFrame:
    """Each edit's `file`, the `name` of its original and its new `value`, if known; from a folder or a CSV.

    A CSV lists them in the role's own column, such as `g_edited`, or else in `edited`.
    """
    if source.is_dir():
        files = image_files(source)
        names = [str(path.relative_to(source).with_stem(path.stem.replace(strip, "") or path.stem)) for path in files]
        edits = pd.DataFrame({"file": files, "name": names, "value": ""})
    else:
        table = read_table(source, (), ("id", "value", "edited_group", *TWIN_COLUMNS.values(), *IMAGE_COLUMNS))
        if role not in CHANGE_GROUP and TWIN_COLUMNS[role] in table:
            table = table.assign(edited=table[TWIN_COLUMNS[role]]).drop(columns="edited_group", errors="ignore")
        if "edited" not in table:
            raise UserError(f"{source} needs a column edited, of file names. It has {some(table.columns, 20)}.")
        table = table[~table["edited"].str.casefold().isin(NULL_WORDS)]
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

    An id stands for its sample. Otherwise letter case and the file's type do not count, and a folder counts only if
    it is one of the data's: val/1.jpg is not train/1.jpg, though a subsample may lack the first.
    """
    known: dict[str, list[tuple[int, list[str]]]] = defaultdict(list)
    paths = manifest.inputs.paths if isinstance(manifest.inputs, Files) else []
    for row, name in (*enumerate(manifest.frame["id"]), *enumerate(paths)):
        parts = _parts(name)
        known[parts[0]].append((row, parts))
    ids = {name: row for row, name in enumerate(manifest.frame["id"])}
    folders = {_folder(parts) for found in known.values() for _, parts in found} - {""}
    rows = []
    for name in names:
        if name in ids:
            rows.append(ids[name])
            continue
        parts = _parts(name)
        found = known.get(parts[0], [])
        if _folder(parts) in folders:
            found = [(row, own) for row, own in found if _folder(own) == _folder(parts)]
        shared = {(sum(takewhile(bool, map(eq, parts, own))), row) for row, own in found}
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


def _folder(parts: list[str]) -> str:
    return parts[1] if len(parts) > 1 else ""


def _parts(name: str) -> list[str]:
    """A name's parts from the last to the first."""
    path = PurePosixPath(name.replace("\\", "/").casefold())
    return [path.stem if path.suffix in SUFFIXES else path.name, *reversed(path.parent.parts)]
