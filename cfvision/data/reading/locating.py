"""Finding a published data set's folder and files, also as the Hugging Face hub serves them, in parquet shards."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cfvision.data.manifest import SPLITS
from cfvision.data.reading.listing import Layout, Listing
from cfvision.data.reading.splits import split_in_name
from cfvision.errors import UserError, some


def locate(root: Path | None, folders: Sequence[str], holds: Callable[[Path], object], what: str, where: str) -> Path:
    """Find a data set's folder: `root` itself, or one of `folders` below it in any letter case.

    Args:
        root: The user's `--root`.
        folders: The usual names of the data set's folder.
        holds: Whether a folder is the data set.
        what: The data set and the file that marks it, for the message.
        where: Where to get it, for the message.
    """
    if root is None:
        raise UserError(f"No folder was given for {what}. Pass --root or set CFVISION_DATA. {where}")
    levels = [[root]]
    for _ in range(2):
        children = (child for parent in levels[-1] if parent.is_dir() for child in sorted(parent.iterdir()))
        levels.append([child for child in children if child.name.lower() in folders])
    for place in (place for level in levels for place in level):
        if place.is_dir() and holds(place):
            return place
    searched = ", ".join(str(place) for place in [root, *(root / name for name in folders)])
    raise UserError(f"Cannot find {what}. Searched {searched}. {where}")


def first_existing(folder: Path, *names: str) -> Path | None:
    """The first of these paths below a folder that exists."""
    return next((folder / name for name in names if (folder / name).exists()), None)


def find_file(root: Path | None, folders: Sequence[str], patterns: Sequence[str], where: str) -> Path:
    """`root` if it is a file, or else the one file in the data set's folder. Earlier patterns take precedence."""
    if root is not None and root.is_file():
        return root

    def matches(folder: Path) -> list[Path]:
        files = sorted(path for path in folder.glob("[!.]*") if path.is_file())
        fitting = ([path for path in files if Path(path.name.lower()).match(name.lower())] for name in patterns)
        return next(filter(None, fitting), [])

    found = matches(locate(root, folders, matches, " or ".join(patterns), where))
    if len(found) > 1:
        raise UserError(f"{found[0].parent} holds {some(path.name for path in found)}. Give one of them as --root.")
    return found[0]


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell a known layout by; nothing, if there is no such file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(64)


def hub_folders(folder: Path) -> list[Path]:
    """The folder itself, or those just below it, if they hold shards of a training split."""
    return sorted({path.parent for pattern in ("", "*/") for path in folder.glob(f"{pattern}train*.parquet")})


def has_column(folder: Path, column: str) -> bool:
    """Whether a folder holds a hub copy with this column."""
    from cfvision.data.reading.shards import column_names

    return any(column in column_names(min(place.glob("train*.parquet"))) for place in hub_folders(folder))


def read_hub_copy(folders: list[Path], splits: set[str]) -> Listing:
    """The shards in the one folder given, which must have these splits."""
    if len(folders) > 1:
        raise UserError(f"There are copies in {some(folders)}. Give one of them as --root.")
    files = {path: split_in_name(Path(path.name)) for path in sorted(folders[0].glob("*.parquet"))}
    if set(files.values()) != splits:
        raise UserError(
            f"{folders[0]} needs the shards of {some(sorted(splits))}, and holds {some(p.name for p in files)}."
        )
    order = sorted(files, key=lambda path: SPLITS.index(files[path]))
    return Layout().read({path: files[path] for path in order}, folders[0], (), ())
