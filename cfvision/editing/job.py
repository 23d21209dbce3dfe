"""The editing job: from a data set and a recipe to a pair folder, in one process or in shards."""

import math
import shlex
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from PIL import Image
from rich.progress import Progress

from cfvision.data.inputs.sources import ImageSource
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.folder import FORMAT, STATUSES
from cfvision.editing.compute import Compute, Shard
from cfvision.editing.faces import require_detector
from cfvision.editing.learned.folder import EditorFolder
from cfvision.editing.plan import changed_attribute, images_of, make_plan
from cfvision.editing.recipe import Recipe
from cfvision.editing.store import PairWriter, Record
from cfvision.editing.weights import PUBLISHED_EDITOR, Weights, find_weights
from cfvision.errors import UserError, some
from cfvision.utils.files import stable_hash
from cfvision.utils.terminal import duration, log, progress, say

if TYPE_CHECKING:
    from cfvision.editing.editor import Request
    from cfvision.editing.learned.editor import LearnedEditor
    from cfvision.editing.runner import Runner

UNREADABLE = "unreadable source"
READERS = 4
LOG_SECONDS = 60


@dataclass(frozen=True)
class EditSummary:
    """The state of a folder after a job.

    Attributes:
        table: The finished edits of all shards, with the columns of `pairs.csv`.
        planned: The number of edits in the whole plan.
        made: The number that this call made.
    """

    table: pd.DataFrame
    planned: int
    made: int

    @property
    def complete(self) -> bool:
        """Whether every shard has finished, so that `pairs.csv` exists."""
        return len(self.table) == self.planned

    def losses(self) -> pd.DataFrame:
        """By split and group: the `edits`, how many have each status, and the rate of each kind of loss."""
        flags = {status: self.table["status"] == status for status in STATUSES}
        counts = self.table.assign(edits=1, **flags).groupby(["split", "group"])[["edits", *flags]].sum()
        rates = {f"{status}_rate": counts[status] / counts["edits"] for status in STATUSES[1:]}
        return counts.assign(**rates).reset_index()

    def reasons(self) -> pd.DataFrame:
        """By split, cell and reason, the number of `declined` images, beside the cell's number of `edits`."""
        cell = ["split", "group", "target"]
        table = self.table.assign(edits=self.table.groupby(cell)["id"].transform("size"))
        declined = table[table["status"] == "declined"].groupby([*cell, "reason", "edits"])
        return declined.size().reset_index(name="declined")


class Meter:
    """A bar on a terminal, and lines for a log file. A batch can take minutes, so two steps give a forecast."""

    def __init__(self, bar: Progress, total: int, steps: int, batch_size: int) -> None:
        self.bar, self.task = bar, bar.add_task("Editing", total=total)
        bar.speed_estimate_period = 3600
        self.total = total
        self.total_steps = steps * math.ceil(total / batch_size)
        self.statuses: Counter[str] = Counter()
        self.first_steps: list[float] = []
        self.started = time.monotonic()
        self.logged = -math.inf

    def step(self) -> None:
        """Note the end of a denoising step. The first is not timed, as it includes warming up and compiling."""
        if len(self.first_steps) < 2:
            self.first_steps.append(time.monotonic())
            if len(self.first_steps) == 2:
                seconds = self.first_steps[1] - self.first_steps[0]
                self.started = self.first_steps[0] - seconds
                whole = duration(seconds * self.total_steps)
                say(self.bar, f"At {seconds:.2g} s a step, this will take about {whole}.")

    def advance(self, statuses: Iterable[str]) -> None:
        """Count a finished batch."""
        self.statuses.update(statuses)
        done, now = self.statuses.total(), time.monotonic()
        self.bar.update(self.task, completed=done)
        if done < self.total and now - self.logged >= LOG_SECONDS:
            self.logged = now
            left = duration((now - self.started) / done * (self.total - done))
            losses = ", ".join(f"{self.statuses[status]:,} {status}" for status in STATUSES[1:])
            say(self.bar, f"{done:,} of {self.total:,} edited ({losses}). About {left} left.")


def edit_pairs(
    manifest: Manifest, recipe: Recipe, out: Path, compute: Compute | None = None, shard: Shard | None = None
) -> EditSummary:
    """Make the edits that a folder still lacks, or one shard's part of them.

    A cluster launcher calls this once for each `Shard(i, n)`, at the same time or not, and again after an
    interruption. The call that finishes last writes `pairs.csv`.
    """
    compute, shard, store = compute or Compute(), shard or Shard(), PairWriter(out)
    plan = make_plan(manifest, recipe)
    stored = store.stored_info()
    same_editor = (stored.get("recipe") or {}).get("editor") == recipe.editor  # Then keep to the hub's same commit.
    weights = find_weights(recipe.editor, recipe.revision or (stored.get("revision") if same_editor else None))
    compute = replace(compute, precision=compute.precision or stored.get("precision"))
    compute = compute.resolved(recipe.editor_class)
    info = _info(manifest, recipe, plan, weights, compute)
    store.check(info)
    todo = _remaining(store, plan.iloc[shard.index :: shard.count])
    runner = None
    if len(todo):
        _announce(len(todo), len(plan), recipe, compute)
        runner = open_runner(manifest, recipe, plan, weights, compute)
    with store.claim(info, shard):
        if runner:
            shared = recipe.model_dump(include={"steps", "text_guidance", "scheduler", "editor"})
            shared |= {"size": recipe.size or "", "revision": weights.revision}
            if recipe.size is None:
                shared["source_hash"] = images_of(manifest).take(todo.index.to_numpy()).hashes
            make_edits(runner, images_of(manifest), todo.assign(**shared), store)
    return EditSummary(store.merge(plan["id"].tolist()), len(plan), len(todo))


def open_runner(
    manifest: Manifest, recipe: Recipe, plan: pd.DataFrame, weights: Weights, compute: Compute
) -> "Runner | LearnedEditor":
    """Load the editor. The whole plan caps its batches, so that every shard and rerun has the same shape."""
    from cfvision.editing.learned.editor import LearnedEditor
    from cfvision.editing.runner import Runner

    if not recipe.learned:
        return Runner(weights.folder(), recipe, compute, len(plan))
    folder, attribute = EditorFolder(weights.folder()), str(changed_attribute(manifest, recipe))
    groups = folder.match_values(attribute, manifest.column(attribute)[1], recipe.values or {})
    if unknown := sorted({*plan["value"], *plan["own_value"]} - groups.keys()):
        info = folder.info()
        raise UserError(
            f"The editor {folder.path} changes {info.attribute} between {some(info.values, 12)}, and does not know the "
            f"{attribute} {some(unknown)}. If these are its values under other names, match them, as in "
            f"--values {shlex.quote(f'{unknown[0]}={info.values[0]}')},..."
        )
    folder.require_suitable(manifest, bool(recipe.framed_alike))
    if folder.info().aligned:
        require_detector(manifest.face)
    return LearnedEditor(folder, recipe, compute, len(plan), groups, manifest.face)


def request_for(record: Record, image: Image.Image, recipe: Recipe) -> "Request":
    """What to ask of the editor for a row of the plan. A test pair also gets a placebo, if the editor can make one."""
    from cfvision.editing.editor import Request

    placebo = record["split"] == "test" and recipe.role == "cf" and bool(recipe.learned or recipe.placebo)
    return Request(image, record["prompt"], int(record["seed"]), record["value"], record.get("own_value", ""), placebo)


def photograph(images: ImageSource, row: int, size: int | None) -> Image.Image:
    """The unedited side of a pair: the image as it is, or its central square at this size."""
    return images.square(row, size) if size else images.image(row)


def describe_data(manifest: Manifest, role: str, attribute: str | None) -> dict[str, Any]:
    """What `pairs.json` says of the data."""
    return {
        "format": FORMAT,
        "role": role,
        "attribute": attribute,
        "data": manifest.name,
        "terms": manifest.terms_of_use,
        "notes": list(manifest.notes),
        "target": manifest.schema.target,
        "group": ",".join(manifest.schema.group_columns),
    }


def _info(manifest: Manifest, recipe: Recipe, plan: pd.DataFrame, weights: Weights, compute: Compute) -> dict[str, Any]:
    return describe_data(manifest, recipe.role, changed_attribute(manifest, recipe)) | {
        "recipe": recipe.model_dump(mode="json"),
        "revision": weights.revision,
        "precision": compute.precision,
        "aligned": recipe.learned and EditorFolder(weights.folder()).info().aligned,
        "plan": stable_hash(plan[["id", "split", "group", "target", "value", "prompt"]].to_dict("list")),
    }


def _remaining(store: PairWriter, share: pd.DataFrame) -> pd.DataFrame:
    """The edits still to make. Those whose source was unreadable are tried again, in case it has been mended."""
    records = store.records()
    done = [records[name] for name in share["id"] if name in records and UNREADABLE not in records[name]["reason"]]
    if damaged := store.damaged([record for record in done if record["status"] == "ok"]):
        log.warning(f"The images of {len(damaged):,} finished edits are missing or altered, and will be made again.")
    return share[~share["id"].isin({record["id"] for record in done} - damaged)]


def _announce(todo: int, planned: int, recipe: Recipe, compute: Compute) -> None:
    how = f"{recipe.size} px" if recipe.size else "the images' own size"
    if not recipe.learned:
        how += f" and {recipe.steps} steps"
    log.info(f"Making {todo:,} of {planned:,} edits at {how}, on {compute.device} in {compute.precision}.")
    if recipe.note:
        log.warning(recipe.note)
    if compute.device == "cpu" and recipe.editor == PUBLISHED_EDITOR:  # Said before gigabytes are downloaded.
        log.warning(
            f"No GPU is in use. Even at one second a step, this job would take {duration(todo * recipe.steps)}. "
            "Use a GPU, or try a few images with --limit."
        )


def make_edits(runner: "Runner | LearnedEditor", images: ImageSource, todo: pd.DataFrame, store: PairWriter) -> None:
    """Edit batch after batch, while other threads read the next images and write the last."""
    from cfvision.editing.editor import Guidance, Outcome

    recipe = runner.recipe
    writes: list[Future[None]] = []
    with progress() as bar, ThreadPoolExecutor(READERS) as readers, ThreadPoolExecutor(1) as writer:
        passes = 1 + (todo["split"] == "test").mean() * bool(recipe.placebo)
        meter = Meter(bar, len(todo), round(passes * recipe.steps), runner.batch_size)
        for image_guidance, part in todo.groupby("image_guidance"):
            guidance = Guidance(recipe.text_guidance, float(image_guidance))
            loaded = _read_ahead(readers, images, part, recipe.size, 2 * runner.batch_size)
            while batch := list(islice(loaded, runner.batch_size)):
                readable = [(record, image) for record, image in batch if isinstance(image, Image.Image)]
                requests = [request_for(record, image, recipe) for record, image in readable]
                edits = iter(runner.edit(requests, guidance, meter.step))
                earlier, writes, statuses = writes, [], []
                for record, image in batch:
                    factual = image if isinstance(image, Image.Image) else None
                    outcome = next(edits) if factual else Outcome("failed", reason=f"{UNREADABLE}: {image}")
                    record |= {"status": outcome.status, "reason": outcome.reason, "precision": outcome.precision}
                    record["strength"] = outcome.strength
                    record |= dict.fromkeys(record.keys() & recipe.unused, "")
                    writes.append(writer.submit(store.add, record, factual, outcome.image, outcome.placebo))
                    statuses.append(outcome.status)
                meter.advance(statuses)
                _wait(earlier)
        _wait(writes)


def _wait(writes: list[Future[None]]) -> None:
    """Raise a writer's error, such as a full disk, before more work is wasted."""
    for write in writes:
        write.result()


def _read_ahead(
    readers: ThreadPoolExecutor, images: ImageSource, rows: pd.DataFrame, size: int | None, ahead: int
) -> Iterator[tuple[Record, Image.Image | UserError]]:
    """Each row with its image, or with the reason why it has none."""

    def read(row: int, record: Record) -> tuple[Record, Image.Image | UserError]:
        try:
            return record, photograph(images, row, size)
        except UserError as error:
            return record, error

    pending: deque[Future[tuple[Record, Image.Image | UserError]]] = deque()
    for row, record in zip(rows.index, rows.astype(str).to_dict("records"), strict=True):
        pending.append(readers.submit(read, row, record))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
