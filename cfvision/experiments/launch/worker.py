"""Carry out one task, in whichever process a launcher provides."""

import json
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
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.folder import TABLE, PairFolder
from cfvision.errors import UserError, some
from cfvision.experiments.launch.ledger import CHOICE, CHOICE_FORMAT, Ledger, Submission, WorkItem
from cfvision.training.folder import RunFolder
from cfvision.utils.files import write_json
from cfvision.utils.terminal import log

if TYPE_CHECKING:
    from cfvision.training.config import RunConfig

KEPT_MANIFESTS = 8


class Manifests:
    """Keeps the last few manifests, since neighbouring runs share theirs."""

    def __init__(self) -> None:
        self.kept: dict[str, Manifest] = {}
        self.said: set[str] = set()

    def of(self, config: "RunConfig") -> Manifest:
        """A run's data, with its pairs."""
        from cfvision.training.inputs import run_manifest

        key = data_key(config)
        if key not in self.kept:
            with self.saying_once():
                manifest = run_manifest(config)
            if len(self.kept) == KEPT_MANIFESTS:
                del self.kept[next(iter(self.kept))]
            self.kept[key] = manifest
        return self.kept[key]

    @contextmanager
    def saying_once(self) -> Iterator[None]:
        """Drop the remarks on a data set that an earlier reading of it has made."""

        def new(record: logging.LogRecord) -> bool:
            known = record.getMessage() in self.said
            self.said.add(record.getMessage())
            return not known

        log.addFilter(new)
        try:
            yield
        finally:
            log.removeFilter(new)


def data_key(config: "RunConfig") -> str:
    """What is equal for runs with the same manifest."""
    return json.dumps([config.data, config.root, config.pairs, config.screened, config.seed], default=str)


def perform(task: WorkItem, ledger: Ledger, submission: Submission, manifests: Manifests | None = None) -> bool:
    """Do a task, keep its log, record how it ended, and say whether it succeeded. No error of its own escapes."""
    try:
        with _logging(ledger.log(task.name), f"{task.label}, in {submission.name}"):
            ledger.note(task.name, submission, "running")
            if task.kind == "run":
                _run(task, ledger, manifests or Manifests())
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


def train_run(task: WorkItem, manifests: Manifests) -> None:
    """Train a table's run as one of several processes, of which another keeps the records."""
    for run in _chosen(task)[0]:
        _train(run, manifests)


def _run(task: WorkItem, ledger: Ledger, manifests: Manifests) -> None:
    """Train a table's run. A chosen point may also be another task's run, so the second to come waits for the first."""
    runs, unfinished = _chosen(task)
    for run in runs:
        alone = run.nodes * run.devices == 1  # Other processes would not wait with this one.
        with FileLock(ledger.path / f"{Path(run.folder).name}.lock") if alone else nullcontext():
            _train(run, manifests)
    if unfinished:
        raise UserError(f"Its grid point is not final, since these runs did not finish: {some(unfinished)}.")
    if "search" in task.settings:
        choice = {"format": CHOICE_FORMAT, "run": Path(runs[-1].folder).name if runs else None}
        write_json(Path(task.settings["runs"]) / "choices" / task.name / CHOICE, choice)


def _chosen(task: WorkItem) -> tuple[list[WorkItem], list[str]]:
    """The runs that a task stands for, teachers first, and the unfinished runs without which they were chosen."""
    if "search" not in task.settings:
        return [task], []
    from cfvision.experiments.schedule import Search

    search, runs = Search(**task.settings["search"]), Path(task.settings["runs"])
    unfinished, chosen = search.unfinished(runs), search.choose(runs)
    if chosen is None:
        log.info("No grid point can be chosen, so there is nothing to repeat.")
        return [], unfinished
    log.info(f"Validation data chose the grid point of {search.points[chosen]}.")
    option, machine = task.settings["options"][chosen], task.settings["config"]["machine"]  # As the launcher set it.
    settings = {name: job | {"config": job["config"] | {"machine": machine}} for name, job in option.items()}
    return [replace(task, folder=str(runs / name), settings=job) for name, job in settings.items()], unfinished


def _train(task: WorkItem, manifests: Manifests) -> None:
    """Train a table's run, if its teacher, edits and data are as planned."""
    from cfvision.data.pairs.quality import review_states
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
    manifest = manifests.of(config)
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

    settings = task.settings
    manifest = load_manifest(settings["data"], settings["root"])
    fit_editor(manifest, EditorSettings(**settings["editor"]), Path(task.folder), settings["device"])


def _screen(task: WorkItem) -> None:
    from cfvision.editing.compute import find_device
    from cfvision.editing.screening.encoder import ImageEncoder
    from cfvision.editing.screening.job import screen_folder

    settings, folder = task.settings, PairFolder.open(Path(task.folder))
    encoder = ImageEncoder(settings["encoder"], find_device(settings["device"]))
    screen_folder(folder, load_manifest(settings["data"], settings["root"]), encoder, settings["limit"])


def _edit(task: WorkItem) -> None:
    from cfvision.editing.compute import Compute, Shard
    from cfvision.editing.job import edit_pairs
    from cfvision.editing.recipe import Recipe

    settings = task.settings
    manifest, recipe = load_manifest(settings["data"], settings["root"]), Recipe(**settings["recipe"])
    if not edit_pairs(
        manifest, recipe, Path(task.folder), Compute(**settings["compute"]), Shard(*settings["shard"])
    ).complete:
        task.shard_marker.touch()
        return
    for marker in task.shard_marker.parent.glob("*.done"):  # From here on, pairs.csv speaks for every shard.
        marker.unlink(missing_ok=True)
