"""Finding an editor's weights, in a folder or on the Hugging Face hub, and whether they are whole."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from cfvision.data.inputs.cache import cache_folder
from cfvision.editing.learned.folder import EditorFolder
from cfvision.errors import UserError, some
from cfvision.utils.files import file_hash, stable_hash, write_text

INDEX, HALF = "model_index.json", "fp16"
PUBLISHED_EDITOR = "timbrooks/instruct-pix2pix"
PUBLISHED_FILES = ("*.json", "*.txt", f"*/*.{HALF}.safetensors")
"""Its repository holds each model four times, and these are all that is needed."""
WEIGHT_FILE = re.compile(rf"[^.]+?(?:\.({HALF}))?(?:-\d{{5}}-of-(\d{{5}}))?\.(safetensors|bin)")


@dataclass(frozen=True)
class Weights:
    """An editor's weights.

    Attributes:
        name: The hub id or folder.
        revision: The hub's commit, or for a folder a hash of its files.
        local: Whether `name` is a folder.
    """

    name: str
    revision: str
    local: bool

    def folder(self) -> Path:
        """The weights on this machine. Where the hub also has them in float16, only those are downloaded."""
        if self.local:
            return Path(self.name)
        if cached := cached_pipeline(self.name, self.revision):
            return cached
        from diffusers import DiffusionPipeline

        try:
            try:
                folder = Path(DiffusionPipeline.download(self.name, revision=self.revision, variant=HALF))
            except ValueError:  # It has no such files.
                folder = Path(DiffusionPipeline.download(self.name, revision=self.revision))
        except Exception as error:  # The hub client also lets through the errors of its HTTP library.
            raise _unavailable(self.name, type(error).__name__) from None
        if lacking := incomplete(folder):  # Offline, the hub client may return whatever the cache holds.
            raise _unavailable(self.name, f"the cache lacks its {some(lacking)}")
        return folder


def cached_pipeline(name: str, revision: str | None) -> Path | None:
    """A hub editor's folder in the cache, if its download has finished. The network is not asked."""
    from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    if not isinstance(index := try_to_load_from_cache(name, INDEX, revision=revision), str):
        return None
    folder, listed = Path(index).parent, []
    with suppress(CachedRepoTreeNotFoundError):
        listed = [file.path for file in get_cached_repo_tree(name, revision=folder.name)]
    return None if incomplete(folder, listed) else folder


def find_weights(name: str, revision: str | None = None) -> Weights:
    """Identify an editor. Only its small index is fetched, so that missing weights show before any slow work."""
    folder = Path(name).expanduser()
    if (learned := EditorFolder(folder)).started:
        return Weights(str(folder), file_hash(learned.require_finished().weights)[:40], local=True)
    if folder.is_dir():
        if not (folder / INDEX).is_file():
            raise UserError(
                f"{folder} has no {INDEX}. --editor takes a saved diffusers pipeline, or `fit-editor`'s folder."
            )
        return Weights(str(folder), _folder_hash(folder), local=True)
    return Weights(name, hub_index(name, revision).parent.name, local=False)


def hub_index(name: str, revision: str | None) -> Path:
    """Fetch the index of a pipeline on the hub."""
    if Path(name).expanduser().exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UserError(f"The editor {name} is neither a folder nor a hub id such as timbrooks/instruct-pix2pix.")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, INDEX, revision=revision))
    except Exception as error:  # The hub client also lets through the errors of its HTTP library.
        raise _unavailable(name, type(error).__name__) from None


def _folder_hash(folder: Path) -> str:
    """Hash the index and the components' files. Single-file checkpoints beside the index are never loaded.

    The cache remembers the hash while the files' sizes and times stay, so that shards do not each read gigabytes.
    """
    paths = [folder / INDEX, *sorted(path for path in folder.glob("[!.]*/[!.]*") if path.is_file())]
    files = {path.relative_to(folder).as_posix(): path for path in paths}

    def read() -> str:
        return stable_hash({name: file_hash(path) for name, path in files.items()})[:40]

    stats = {name: path.stat() for name, path in files.items()}
    stamps = {name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()}
    with suppress(OSError):  # The cache may be full, or not writable.
        note = cache_folder() / f"editor-{stable_hash(str(folder.resolve()), stamps)[:32]}.txt"
        with FileLock(note.with_suffix(".lock")):
            if not note.exists():
                write_text(note, read())
            return note.read_text(encoding="utf-8")
    return read()


def _unavailable(name: str, reason: str) -> UserError:
    needed = "".join(f' --include "{pattern}"' for pattern in PUBLISHED_FILES if name == PUBLISHED_EDITOR)
    if reason == "GatedRepoError":
        return UserError(f"{name} is gated. Accept its terms at huggingface.co/{name}, and run `hf auth login`.")
    return UserError(
        f"The editor's weights are missing: {name} is not a folder, is not in the Hugging Face cache, and could not "
        f"be downloaded ({reason}). On a machine that reaches the hub, run "
        f"`hf download {name}{needed} --local-dir DIR`, copy DIR here, and pass --editor DIR."
    )


def variant(folder: Path) -> str | None:
    """diffusers' name for the weights to load: the plain ones, unless a model has only its float16 files."""
    return HALF if any(_variants(folder / name) == {HALF} for name in _components(folder)) else None


def incomplete(folder: Path, listed: Collection[str] = ()) -> list[str]:
    """The components that lack a file. `listed` are the paths in the hub's repository, where they are known."""

    def is_whole(name: str) -> bool:
        part, files = folder / name, [path for path in listed if path.startswith(f"{name}/")]
        if (part / "config.json").is_file():
            return bool(_variants(part))
        return any(part.glob("*.json")) and all((folder / path).is_file() for path in files)

    return [name for name in _components(folder) if not is_whole(name)]


def _components(folder: Path) -> list[str]:
    index = json.loads((folder / INDEX).read_bytes())
    return [name for name, part in index.items() if not name.startswith("_") and isinstance(part, list) and all(part)]


def _variants(model: Path) -> set[str | None]:
    """The variants of which every shard is there, with the shards' index."""
    names = [path.name for path in model.glob("*") if path.is_file()]
    found = Counter(match.groups() for name in names if (match := WEIGHT_FILE.fullmatch(name)))
    indexed = any(".index." in name for name in names)
    return {kind for (kind, shards, _), count in found.items() if not shards or (indexed and count == int(shards))}
