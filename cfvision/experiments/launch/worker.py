"""Carry out one task, in whichever process a launcher provides."""

import logging
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from cfvision.data.loading import load_manifest
from cfvision.data.pairs.folder import TABLE, PairFolder
from cfvision.errors import UserError, some
from cfvision.experiments.launch.ledger import Ledger, Submission
from cfvision.experiments.launch.task import CHOICE, CHOICE_FORMAT, WorkItem
from cfvision.training.folder import RunFolder
from cfvision.utils.files import write_json
from cfvision.utils.terminal import log

if TYPE_CHECKING:
    from cfvision.experiments.manifests import Manifests


def perform(task: WorkItem, ledger: Ledger, submission: Submission, manifests: "Manifests | None" = None) -> bool:
    """Do a task, keep its log, record how it ended, and say whether it succeeded. No error of its own escapes."""
    try:
        with _logging(ledger.log(task.name), f"{task.label}, in {submission.name}"):
            ledger.note(task.name, submission, "running")
            if task.kind == "run":
                _run(task, ledger, manifests)
            else:
                {"fit": _fit, "edit": _edit, "screen": _screen, "report": _report}[task.kind](task)
        ledger.note(task.name, submission, "done")
    except Exception as error:
        message = str(error) if isinstance(error, UserError | OSError) else f"{type(error).__name__}: {error}"
        log.error(f"Failed: {message}")
        with suppress(OSError):  # The disk may be full.
            ledger.note(task.name, submission, "failed", " ".join(message.split())[:1000])
        return False
    return True


@contextmanager
def _logging(path: Path, title: str) -> Iterator[None]:
    with path.open("a", encoding="utf-8", buffering=1) as file:
        print(f"== {time.strftime('%Y-%m-%d %H:%M:%S')} on {socket.gethostname()}: {title}", file=file)
        log.addHandler(handler := logging.StreamHandler(file))
        try:
            yield
            print("Done.", file=file)
        except Exception as error:
            print(f"Failed: {error}" if isinstance(error, UserError) else traceback.format_exc(), file=file)
            raise
        finally:
            log.removeHandler(handler)


def train_run(task: WorkItem, manifests: "Manifests | None") -> None:
    """Train a table's run as one of several processes, of which another keeps the records."""
    for own in _chosen(task)[0]:
        _train(own, manifests)


def _run(task: WorkItem, ledger: Ledger, manifests: "Manifests | None") -> None:
    """Train a table's run. A chosen point may also be another task's run, so the second to come waits for the first."""
    runs, unfinished = _chosen(task)
    for own in runs:
        alone = own.nodes * own.devices == 1  # Other processes would not wait with this one.
        with FileLock(ledger.path / f"{Path(own.folder).name}.lock") if alone else nullcontext():
            _train(own, manifests)
    if unfinished:
        raise UserError(f"Its grid point is not final, since these runs did not finish: {some(unfinished)}.")
    if "search" in task.settings:
        choice = {"format": CHOICE_FORMAT, "run": Path(runs[-1].folder).name if runs else None}
        write_json(Path(task.settings["runs"]) / "choices" / task.name / CHOICE, choice)


def _chosen(task: WorkItem) -> tuple[list[WorkItem], list[str]]:
    """The runs that a task stands for, teachers first, and the unfinished runs without which they were chosen."""
    if "search" not in task.settings:
        return [task], []
    from cfvision.experiments.search import Search

    search, runs = Search(**task.settings["search"]), Path(task.settings["runs"])
    unfinished, chosen = search.unfinished(runs), search.choose(runs)
    if chosen is None:
        log.info("No grid point can be chosen, so there is nothing to repeat.")
        return [], unfinished
    log.info(f"Validation data chose the grid point of {search.points[chosen]}.")
    option, machine = task.settings["options"][chosen], task.settings["config"]["machine"]  # As the launcher set it.
    settings = {name: own | {"config": own["config"] | {"machine": machine}} for name, own in option.items()}
    return [replace(task, folder=str(runs / name), settings=own) for name, own in settings.items()], unfinished


def _train(task: WorkItem, manifests: "Manifests | None") -> None:
    """Train a table's run, if its teacher, edits and data are as planned."""
    from cfvision.data.pairs.quality import review_states
    from cfvision.experiments.manifests import Manifests
    from cfvision.training.config import RunConfig
    from cfvision.training.run import train

    config = RunConfig.stored(task.settings["config"])
    teacher = Path(task.settings["teacher"]) if task.settings["teacher"] else None
    if teacher and not RunFolder(teacher).finished:
        raise UserError(f"Its teacher, {teacher.name}, did not finish.")
    if unmade := [Path(folder).name for folder in task.settings["edits"] if not (Path(folder) / TABLE).exists()]:
        raise UserError(f"Its edits did not finish: {some(unmade)}.")
    for folder, planned in task.settings["edits"].items():
        if list(review_states([Path(folder)]).values()) != planned:
            raise UserError(f"The review of {folder} has changed since the table was planned. Repeat the command.")
    manifest = (manifests or Manifests()).of(config)
    if changed := [name for name, digest in task.settings["data"].items() if manifest.fingerprint[name] != digest]:
        raise UserError(f"The data's {some(changed)} have changed since the table was planned. Repeat the command.")
    source = task.settings.get("trained_in")
    train(config, Path(task.folder), manifest, teacher, source and Path(source))


def _report(task: WorkItem) -> None:
    from cfvision.experiments.report import write_report

    write_report(Path(task.folder))


def _fit(task: WorkItem) -> None:
    from cfvision.editing.learned.fit import fit_editor
    from cfvision.editing.learned.settings import EditorSettings

    own = task.settings
    manifest = load_manifest(own["data"], own["root"])
    fit_editor(manifest, EditorSettings(**own["editor"]), Path(task.folder), own["device"])


def _screen(task: WorkItem) -> None:
    from cfvision.editing.compute import find_device
    from cfvision.editing.screening.encoder import ImageEncoder
    from cfvision.editing.screening.job import screen_folder

    own, folder = task.settings, PairFolder.open(Path(task.folder))
    encoder = ImageEncoder(own["encoder"], find_device(own["device"]))
    screen_folder(folder, load_manifest(own["data"], own["root"]), encoder, own["limit"])


def _edit(task: WorkItem) -> None:
    from cfvision.editing.compute import Compute, Shard
    from cfvision.editing.job import edit_pairs
    from cfvision.editing.recipe import Recipe

    own = task.settings
    manifest, recipe = load_manifest(own["data"], own["root"]), Recipe(**own["recipe"])
    if not edit_pairs(manifest, recipe, Path(task.folder), Compute(**own["compute"]), Shard(*own["shard"])).complete:
        task.shard_marker.touch()
        return
    for marker in task.shard_marker.parent.glob("*.done"):  # From here on, pairs.csv speaks for every shard.
        marker.unlink(missing_ok=True)
