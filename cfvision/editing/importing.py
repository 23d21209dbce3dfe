"""Make a pair folder from images that another tool has edited."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
from PIL import Image, JpegImagePlugin

from cfvision.data.datasets.custom import TWIN_COLUMNS
from cfvision.data.inputs.images import SUFFIXES, image_files, open_image, square
from cfvision.data.inputs.sources import Files
from cfvision.data.manifest import CHANGE_GROUP, Manifest, Role
from cfvision.data.pairs.folder import INFO
from cfvision.data.pairs.geometry import (
    SLIGHT_MOVES,
    Geometry,
    Lineup,
    find_geometry,
    is_displaced,
    is_moved,
    looks_the_same,
    reshaped,
    same_shape,
    spread,
)
from cfvision.data.reading.image_paths import IMAGE_COLUMNS
from cfvision.editing.compute import Shard
from cfvision.editing.job import EditSummary, describe_data
from cfvision.editing.plan import changed_attribute, images_of, named_samples, other_values
from cfvision.editing.recipe import Recipe
from cfvision.editing.store import PairWriter
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import file_hash, stable_hash, write_json
from cfvision.utils.guard import require_replaceable, write_guarded
from cfvision.utils.tables import read_table, table_text
from cfvision.utils.terminal import log, progress
from cfvision.utils.vocabulary import NULL_WORDS, label_key

UNMATCHED = "unmatched.csv"
INSPECTED = 128
NO_SAMPLE = -1


@dataclass(frozen=True)
class Import:
    """Where the edits are, and what they change.

    Attributes:
        edits: A folder of images that are named as their originals are, or a CSV that lists them.
        originals: The images that the tool was given, if they are not the data set's own.
        strip: Text that the tool added to the names.
        attribute: The column that the edits change; by default the group.
        value: Its value in every edit; by default the other one of two.
        geometry: How the tool changed the images' shape; by default their content tells.
        size: The side of the pairs; by default that of each edit.
    """

    edits: Path
    originals: Path | None = None
    strip: str = ""
    role: Role = "cf"
    attribute: str | None = None
    value: str = ""
    geometry: Geometry | None = None
    size: int | None = None


def import_pairs(manifest: Manifest, job: Import, out: Path) -> tuple[EditSummary, list[Path]]:
    """Write the folder, and return it with the files that match no sample. Nothing is written if it must stop."""
    images, store = images_of(manifest), PairWriter(out)
    if job.edits.is_dir() and out.resolve().is_relative_to(job.edits.resolve()):
        raise UserError(f"--out lies within {job.edits}. Choose a folder outside it.")
    if job.role != "noop" and not job.attribute and len(manifest.schema.group_columns) > 1:
        raise UserError(f"Say with --attribute which of {some(manifest.schema.group_columns)} the edits change.")
    attribute = changed_attribute(manifest, Recipe(role=job.role, attribute=job.attribute, edits=[]))
    if attribute and attribute not in manifest.attributes:
        log.warning(f"{attribute} is not a column of this data, so no judge can check that the edits change it.")
    require_replaceable(out / UNMATCHED)
    edits, unmatched = by_sample(list_edits(job.edits, job.strip, job.role), manifest)
    if missing := [path for path in edits["file"] if not path.is_file()]:
        raise UserError(f"{len(missing):,} of the edits that {job.edits} lists are missing: {some(missing)}.")
    plan = named_samples(manifest).loc[edits.index].assign(value=_values(manifest, attribute, edits, job.value))
    given = _originals(manifest, job.originals, edits) if job.originals else {}

    def original(row: int) -> Image.Image:
        return open_image(given[row]) if given else images.image(row)

    usual, note, lineup = _inspect(edits["file"], original, job)
    content = stable_hash(plan.to_dict("list"), [file_hash(path) for path in (*edits["file"], *given.values())])
    recipe: dict[str, Any] = {
        "editor": f"imported from {job.edits.resolve().name}",
        "role": job.role,
        "attribute": attribute,
        "geometry": usual,
        "size": job.size,
        "note": note,
    }
    info = describe_data(manifest, job.role, attribute) | {"recipe": recipe, "plan": content}
    reframed = bool(given)  # Then the factual sides cannot be checked against the data's images.
    with store.claim(info, Shard()), progress() as bar:
        if note:
            log.warning(note)
        for row, sample in bar.track(list(plan.iterrows()), description="Importing"):
            record, path = dict(sample) | {"source": images.name(row), "editor": recipe["editor"]}, edits["file"][row]
            try:
                before = original(row)
                factual, edited = matched_pair(before, path, job.geometry, usual, job.size)
                if lineup.rejects(factual, edited):
                    raise UserError(f"{path} is more like another image than like its original")
                reframed = reframed or not looks_the_same(factual, before)
                store.add(record | {"status": "ok", "size": str(edited.width)}, factual, edited)
            except UserError as error:
                store.add(record | {"status": "failed", "reason": str(error)}, None, None)
        write_json(out / INFO, info | {"own_originals": reframed})
    if unmatched:
        write_guarded(out / UNMATCHED, table_text(pd.DataFrame({"file": map(str, unmatched)})))
    else:
        (out / UNMATCHED).unlink(missing_ok=True)
    return EditSummary(store.merge(plan["id"].tolist()), len(plan), len(plan)), unmatched


def matched_pair(
    original: Image.Image, path: Path, asked: Geometry | None, usual: Geometry, side: int | None
) -> tuple[Image.Image, Image.Image]:
    """Put an original through the edit's resizing and JPEG compression, then give both the data set's framing."""
    edit = open_image(path)
    geometry = asked or find_geometry(original, edit) or usual
    factual, side = reshaped(original, edit.size, geometry), side or min(edit.size)
    if edit.getcolors(1):  # As safety filters leave.
        raise UserError(f"{path} is blank")
    if is_displaced(factual, edit):
        raise UserError(f"{path} is framed unlike its original, or shows something else")
    with Image.open(path) as stored:
        if isinstance(stored, JpegImagePlugin.JpegImageFile) and stored.mode in ("RGB", "L"):
            encoding = {"qtables": stored.quantization, "subsampling": JpegImagePlugin.get_sampling(stored)}
            factual.convert(stored.mode).save(compressed := io.BytesIO(), "JPEG", **encoding)
            factual = Image.open(compressed).convert("RGB")
    if geometry == "stretch" and not same_shape(original, edit):
        scale = side / min(original.size)
        size = round(scale * original.width), round(scale * original.height)
        factual, edit = (reshaped(image, size, "stretch") for image in (factual, edit))
    return square(factual, side), square(edit, side)


def _values(manifest: Manifest, attribute: str | None, edits: pd.DataFrame, value: str) -> pd.Series:
    """The attribute's value after each edit."""
    stated = edits["value"].mask(edits["value"] == "", value)
    if attribute not in manifest.attributes:
        return stated
    codes, values = manifest.column(str(attribute))
    if len(values) == 2:
        other = other_values(manifest, str(attribute), edits.index, 0)
        stated = stated.mask(stated == "", pd.Series(other, edits.index))
    if (stated == "").any():
        raise UserError(
            f"Say with --value, or in a CSV's column value, which {attribute} the edits show: {some(values)}."
        )
    spelt = {label_key(name): name for name in values}
    stated = stated.map(lambda text: spelt.get(label_key(text)) or choose(text, values, f"value of {attribute}:"))
    before = [values[code] if code >= 0 else "" for code in codes[edits.index]]
    if len(same := edits["name"][stated == before]):
        raise UserError(f"{len(same):,} edits are to show the {attribute} that their original has: {some(same)}.")
    return stated


def _originals(manifest: Manifest, folder: Path, edits: pd.DataFrame) -> dict[int, Path]:
    if not folder.is_dir():
        raise UserError(f"--originals must be a folder, and {folder} is not.")
    files = by_sample(list_edits(folder), manifest)[0]["file"]
    if len(absent := edits["name"][~edits.index.isin(files.index)]):
        raise UserError(f"{folder} lacks the originals of {len(absent):,} edits: {some(absent)}.")
    return {row: files[row] for row in edits.index}


def _inspect(files: pd.Series, original: Callable[[int], Image.Image], job: Import) -> tuple[Geometry, str, Lineup]:
    """The usual geometry, any caveats and some originals. Refuse edits that it does not bring into line."""
    pairs = []
    for row, path in files.iloc[spread(len(files), INSPECTED)].items():
        with suppress(UserError):  # It is recorded as a failed edit.
            pairs.append((path, original(row), open_image(path)))
    if not pairs:
        raise UserError(f"These edits, or their originals, cannot be read: {some(files, 3)}.")
    found = [job.geometry or find_geometry(before, after) for _, before, after in pairs]
    votes = Counter(way for way, (_, *sides) in zip(found, pairs, strict=True) if way and not same_shape(*sides))
    if None in found and not votes:
        raise UserError(
            "The edits have another shape than their originals, and their content does not tell why. Pass "
            "--geometry crop or stretch; or, if the tool was given other crops, pass those as --originals."
        )
    usual: Geometry = votes.most_common(1)[0][0] if votes else "crop"
    aligned = {
        path: (reshaped(before, after.size, way or usual), after)
        for way, (path, before, after) in zip(found, pairs, strict=True)
    }
    displaced = [path for path, sides in aligned.items() if is_displaced(*sides)]
    if 2 * len(displaced) > len(aligned):
        raise UserError(
            f"Most edits are framed unlike their originals, or show something else: {some(displaced, 3)}. "
            "Pass the images that the tool was given as --originals."
        )
    notes = []
    if 2 * sum(is_moved(*sides, SLIGHT_MOVES) for sides in aligned.values()) > len(aligned):
        notes.append("Most edits are slightly shifted or zoomed, which alone can change predictions.")
    if any(map(_compression_differs, aligned)):
        notes.append("Some edits are GIF, AVIF or lossy WebP files, whose compression their originals lack.")
    if job.role != "noop" and all(before.tobytes() == after.tobytes() for before, after in aligned.values()):
        notes.append("The edits that were inspected equal their originals, so any model will look fair on them.")
    return usual, " ".join(notes), Lineup(before for _, before, _ in pairs)


def _compression_differs(path: Path) -> bool:
    """Whether a file's encoding loses detail in a way that `matched_pair` does not copy."""
    if path.suffix.lower() == ".webp":
        return b"VP8L" not in path.read_bytes()  # The name of a lossless image's chunk.
    return path.suffix.lower() in (".avif", ".gif")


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
            found = [(row, path) for row, path in found if _folder(path) == _folder(parts)]
        shared = {(sum(takewhile(bool, map(eq, parts, path))), row) for row, path in found}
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
