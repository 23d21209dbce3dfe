"""The one guard on writing: no command replaces a file that cfvision did not write, or that was edited since.

Each file's hash is noted in a hidden record in its folder, which travels with the folder. A `loose` file stands among
the user's own, so its note goes to the cache. A run, a pair folder and an editor are claimed whole by `require_vacant`.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os.path import lexists
from pathlib import Path
from typing import Any

from PIL import Image

from cfvision.errors import UserError, some
from cfvision.utils.files import atomic, cache_folder, file_hash

RECORD = ".cfvision-written"
OUTPUTS = ("run.json", "pairs.json", "editor.json", "plan.json", "audit.json")
"""The files by which a folder of results is known."""


def require_replaceable(*paths: Path, overwrite: bool | None = None, inputs: Iterable[Path] = ()) -> None:
    """Refuse to lose any of these files. Call it with all of a command's outputs, before the work starts.

    Args:
        paths: The files that will be written.
        overwrite: The command's `--overwrite`, or None if it has no such option.
        inputs: Files that the command reads, which not even `overwrite` gives up.
    """
    read = {path.resolve() for path in inputs}
    for path in paths:
        _require_folder(path.parent)
        if path.is_dir():
            raise UserError(f"{path} is a folder, where a file is to be written. Move it, or choose another --out.")
        if path.resolve() in read:
            raise UserError(f"--out would overwrite the input {path}. Choose another file.")
    taken = [path for path in paths if lexists(path) and not overwrite and not is_ours(path)]
    if taken:
        option = "" if overwrite is None else ", or pass --overwrite"
        raise UserError(
            f"This would overwrite {some(taken)}, which cfvision did not write or which was edited since. "
            f"Move that away, or choose another --out{option}."
        )


def require_vacant(folder: Path, *names: str) -> None:
    """Refuse to claim a folder that holds any of these names or, if none is given, anything at all."""
    _require_folder(folder)
    wanted = [folder / name for name in names] or sorted(folder.glob("*"))
    if taken := [path.name for path in wanted if lexists(path)]:
        raise UserError(f"{folder} already holds {some(taken)}. Move that away, or choose another --out.")


@contextmanager
def guarded(path: Path, overwrite: bool | None = None, loose: bool = False) -> Iterator[Path]:
    """`atomic`, for a file that may be in use for something else. It is noted before it takes its place."""
    require_replaceable(path, overwrite=overwrite)
    with atomic(path) as partial:
        yield partial
        if loose:
            with suppress(OSError):  # With a full or read-only cache, the next command asks for --overwrite.
                _receipt(path, file_hash(partial)).touch()
        else:
            _note(path, file_hash(partial))


def write_guarded(path: Path, content: str | bytes, overwrite: bool | None = None, loose: bool = False) -> None:
    """Write bytes, or text as UTF-8, through `guarded`."""
    with guarded(path, overwrite, loose) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_ours(*paths: Path) -> None:
    """Delete those of these files that are as cfvision wrote them."""
    for path in filter(is_ours, paths):
        path.unlink()


def is_ours(path: Path) -> bool:
    """Whether a file is as cfvision wrote it."""
    if not path.is_file():
        return False
    digest = file_hash(path)
    if _receipt(path, digest).exists():
        return True
    noted = _noted(path)
    return digest in noted if noted else _is_of_a_release(path, digest)


def was_written(path: Path) -> bool:
    """Whether cfvision wrote a file of this name here, whatever became of it. Some are there for users to extend."""
    return path.name in written_names(path.parent)


def written_names(folder: Path) -> set[str]:
    """The names in a folder's record."""
    return {name for name, _ in _record(folder)}


def is_output(folder: Path) -> bool:
    """Whether a folder is a run, a pair folder, an editor, a table or an audit."""
    return any(isinstance(_json_object(folder / name).get("format"), int) for name in OUTPUTS)


def adopt(*paths: Path) -> None:
    """Note files as they are now. The caller knows that a release which kept no record wrote them."""
    for path in paths:
        if path.is_file() and not was_written(path):
            _note(path, file_hash(path))


def _require_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UserError(f"{nearest} is a file, where a folder is needed. Choose another --out.")


def _note(path: Path, digest: str) -> None:
    """Append to the record, so that processes which write side by side need no lock."""
    if digest not in _noted(path):
        with (path.parent / RECORD).open("a", encoding="utf-8") as record:
            record.write(f"{digest} {json.dumps(path.name)}\n")


def _noted(path: Path) -> set[str]:
    """Every hash that cfvision has written under this name."""
    return {digest for name, digest in _record(path.parent) if name == path.name}


def _record(folder: Path) -> Iterator[tuple[str, str]]:
    """Each name and hash. A line that a kill cut short is passed over."""
    if (folder / RECORD).is_file():
        for line in (folder / RECORD).read_text("utf-8", "replace").splitlines():
            digest, _, name = line.partition(" ")
            with suppress(ValueError):
                yield json.loads(name), digest


def _receipt(path: Path, digest: str) -> Path:
    return cache_folder() / f"wrote-{hashlib.sha256(f'{path.resolve()}{digest}'.encode()).hexdigest()[:32]}"


def _is_of_a_release(path: Path, digest: str) -> bool:
    """Whether a file bears one of the marks by which releases up to 0.5.0 knew their own."""
    match path.name:
        case "audit.html" | "audit.json" | "predictions.csv":
            return digest in _json_object(path.with_name(".audit-files.json")).get("hashes", ())
        case "doctor.json":
            return _json_object(path).get("written_by") == "cfvision doctor"
        case "jobs.json":
            return _json_object(path).keys() >= {"format", "ledger", "tasks"}
        case "screening.json" | "screening.png":
            return _json_object(path.with_suffix(".json")).keys() >= {"format", "labelled", "edits"}
        case "screening.csv":
            with path.open("rb") as file:
                return b",labelled,attribute_model,target_model,encoder,min_similarity" in file.readline(1000)
        case "unmatched.csv":
            return "own_originals" in _json_object(path.with_name("pairs.json"))
        case "preview.png":
            with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
                return image.info.get("cfvision-preview") == hashlib.sha256(image.tobytes()).hexdigest()
    description = path.with_name(path.name.removesuffix(".data")).with_suffix(".json")
    export = _json_object(description)
    if not export.keys() >= {"format", "run", "checks", "sha256"}:
        return False
    return path == description or export["sha256"].get(path.name) == digest


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
