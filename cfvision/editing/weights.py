"""Finding an editor's weights, in a folder or on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from cfvision.editing.learned.folder import EditorFolder
from cfvision.errors import UserError
from cfvision.utils.files import file_hash, stable_hash

INDEX = "model_index.json"
PUBLISHED_EDITOR = "timbrooks/instruct-pix2pix"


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
        """The weights on this machine, downloaded if need be."""
        if self.local:
            return Path(self.name)
        from diffusers import DiffusionPipeline

        try:
            return Path(DiffusionPipeline.download(self.name, revision=self.revision))
        except (OSError, ValueError) as error:
            raise _unavailable(self.name, error) from None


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
        raise _unavailable(name, error) from None


def first_line(error: BaseException) -> str:
    """The gist of a library's error."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _folder_hash(folder: Path) -> str:
    """Hash the index and the components' files. Single-file checkpoints beside the index are never loaded."""
    files = [folder / INDEX, *sorted(path for path in folder.glob("[!.]*/[!.]*") if path.is_file())]
    return stable_hash({path.relative_to(folder).as_posix(): file_hash(path) for path in files})[:40]


def _unavailable(name: str, error: Exception) -> UserError:
    unused = ' --exclude "instruct-pix2pix-*"' * (name == PUBLISHED_EDITOR)  # Single-file checkpoints.
    return UserError(
        f"The editor's weights are missing: {name} is not a folder, is not in the Hugging Face cache, and could not "
        f"be downloaded ({type(error).__name__}). On a machine that reaches the hub, run "
        f"`hf download {name}{unused} --local-dir DIR`, copy DIR here, and pass --editor DIR."
    )
