"""The edits that a table or `cfvision edit --cluster` asks for."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, PositiveInt

from cfvision.config.presets import Settings
from cfvision.config.settings import STRICT, validate
from cfvision.data.loading import load_manifest
from cfvision.data.manifest import CHANGE_GROUP, Manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.editing import DEFAULT_ENCODER, DEFAULT_LIMIT
from cfvision.editing.compute import Compute
from cfvision.editing.kinds import learned_defaults
from cfvision.editing.learned.settings import EditorSettings, editor_settings
from cfvision.editing.learned.training_set import TrainingSet
from cfvision.editing.plan import make_plan
from cfvision.editing.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from cfvision.editing.weights import find_weights
from cfvision.errors import UserError, some
from cfvision.experiments.launch.cluster import Cluster, Slurm
from cfvision.experiments.launch.ledger import Ledger
from cfvision.experiments.launch.local import find_slots
from cfvision.experiments.launch.task import WorkItem
from cfvision.utils.files import stable_hash

if TYPE_CHECKING:
    from cfvision.training.config import RunConfig


class Screening(BaseModel):
    """The `screen` of an entry in a table's `edits`."""

    model_config = STRICT
    encoder: str = DEFAULT_ENCODER
    limit: PositiveInt = DEFAULT_LIMIT


@dataclass(frozen=True)
class EditJob:
    """One pair folder to fill with `count` edits.

    Attributes:
        fit: The task that first fits its editor, if the table does that.
        screening: How it is screened afterwards, if at all.
    """

    folder: Path
    data: Settings
    root: Path | None
    recipe: Recipe
    count: int
    fit: WorkItem | None = None
    screening: Screening | None = None

    def tasks(self, cluster: Cluster | None, ledger: Ledger, compute: Compute | None = None) -> list[WorkItem]:
        """The editor's fit, the shards of edits, and the screening."""
        compute = compute or Compute()
        if isinstance(cluster, Slurm):
            compute = replace(compute, device=compute.device or ("cuda" if cluster.gpu else "cpu"))
        where = {"data": self.data, "root": self.root and str(self.root), "device": compute.device}
        before = [replace(self.fit, settings=where | self.fit.settings)] if self.fit else []
        shards, after = self._shards(cluster, ledger, compute), []
        if self.screening:
            label = f"screening the edits of {self.data['name']} ({self.recipe.role}, {self.data['target']})"
            needs, settings = [shard.name for shard in shards], where | self.screening.model_dump()
            after.append(WorkItem(f"{self.folder.name}-screen", "screen", label, str(self.folder), needs, settings))
        return [*before, *shards, *after]

    def _shards(self, cluster: Cluster | None, ledger: Ledger, compute: Compute) -> list[WorkItem]:
        """By default, one for each process that a local launcher runs at once. An editor fitted here needs one.

        While any shard is queued or running their number stays, since those of another division would overlap it.
        """
        shards = 1
        if isinstance(cluster, Slurm):
            shards = cluster.edit_shards
        elif cluster:
            shards = cluster.edit_shards or len(find_slots(cluster)[0])
        shards = ledger.shards_under_way(self.folder) or min(shards, 1 if self.fit else self.count)
        settings = {
            "data": self.data,
            "root": self.root and str(self.root),
            "recipe": self.recipe.model_dump(mode="json"),
            "compute": asdict(compute),
        }
        what = f"{self.count:,} edits of {self.data['name']} ({self.recipe.role}, {self.recipe.split})"
        return [
            WorkItem(
                f"{self.folder.name}-{index}-of-{shards}",
                "edit",
                f"{what}, shard {index}/{shards}",
                str(self.folder),
                [self.fit.name] if self.fit else [],
                settings | {"shard": [index, shards]},
            )
            for index in range(shards)
        ]


@dataclass(frozen=True)
class EditEntry:
    """An entry of a table's `edits`: a recipe's name, or `recipe` with changes, `fit` and `screen`.

    Attributes:
        fit: The settings of an editor to fit, in place of the recipe's.
        replaces_own: Whether it asked for a fitted editor.
    """

    recipe: Recipe
    fit: Settings | None = None
    screening: Screening | None = None
    replaces_own: bool = False

    @classmethod
    def read(cls, entry: str | Settings, editor: str | None) -> "EditEntry":
        """`editor` replaces the entry's own, unless that is the unseen one, which must stay another."""
        changes: Settings = {"recipe": entry} if isinstance(entry, str) else dict(entry)
        name, fit, screen = (
            str(changes.pop("recipe", DEFAULT_RECIPE)),
            changes.pop("fit", None),
            changes.pop("screen", None),
        )
        for where, own in {"fit": fit, "screen": screen}.items():
            if not isinstance(own, dict | None):
                raise UserError(
                    f"In a table's edits, {where} holds settings, or {{}} for the defaults, and is {own!r}."
                )
        if learns := fit is not None:
            validate(EditorSettings, fit or {}, "fit")
        if editor and changes.get("role") != "unseen":
            changes["editor"], fit = editor, None
        screening = None if screen is None else validate(Screening, screen, "screen")
        recipe = anchored(load_recipe(name, changes))
        if fit is not None and recipe.role not in CHANGE_GROUP:
            raise UserError(f"A fitted editor changes the group, and the recipe {name} does not. Leave out its `fit`.")
        if fit is not None and (unused := sorted(changes.keys() & {"editor", "size", "steps", "edits"})):
            raise UserError(
                f"An entry of a table's edits has `fit`, and so no use for {some(unused)}. "
                "The editor's size and steps go within `fit`."
            )
        return cls(recipe, fit, screening, learns)


def anchored(recipe: Recipe) -> Recipe:
    """The recipe, with an editor's folder named so that any process finds it."""
    folder = Path(recipe.editor).expanduser()
    return recipe.model_copy(update={"editor": str(folder.absolute())}) if folder.is_dir() else recipe


def lacking_edits(config: "RunConfig", entries: list[EditEntry], runs: Path) -> tuple[list[EditJob], list[Path]]:
    """The jobs for those entries whose role and split have no pairs yet, and the other folders of pairs to use.

    An entry that fits its editor is there to learn the pairs, so those that came with the data do not stand in for it.
    """
    plain = load_manifest(config.data, config.root)
    given = attach_pairs(replace(plain, twins={}), config.pairs).twins
    jobs = []
    for entry in entries:
        if not _covered(replace(plain, twins=given if entry.replaces_own else plain.twins | given), entry.recipe):
            jobs.append(_job(config, plain, entry, runs))
    unseen = {job.fit.name for job in jobs if job.fit and job.recipe.role == "unseen"}
    if any(job.fit and job.fit.name in unseen and job.recipe.role == "cf" for job in jobs):
        raise UserError("The table's unseen editor is the same as its first. Give its `fit` another seed.")
    # Folders replace the pairs that came with the data, such as CelebA-CF, unless those are named as a folder too.
    own = {role for role, twins in plain.twins.items() if len(twins.rows) and role not in given}
    learned = {entry.recipe.role for entry in entries if entry.replaces_own}
    keep_own = (own & {job.recipe.role for job in jobs}) - learned
    return jobs, [*config.pairs, config.root] if config.root and keep_own else config.pairs


def _covered(manifest: Manifest, recipe: Recipe) -> bool:
    twins = manifest.twins.get(recipe.role)
    splits = set(manifest.frame["split"].iloc[twins.rows]) if twins else set()
    return bool(splits) if recipe.split == "all" else recipe.split in splits


def _job(config: "RunConfig", manifest: Manifest, entry: EditEntry, runs: Path) -> EditJob:
    recipe, fit = entry.recipe, None
    if entry.fit is not None:
        fit, learned = _fit(config, entry.fit, runs / "editors")
        recipe, editor = Recipe(**recipe.model_dump() | learned), fit.name
    else:
        editor = find_weights(recipe.editor).revision if Path(recipe.editor).is_dir() else recipe.editor
    settings = recipe.model_dump(mode="json", exclude={"editor", "note"})
    digest = stable_hash(settings, editor, manifest.labels_hash, manifest.inputs.digest)
    folder = runs / "pairs" / f"{manifest.name}-{recipe.role}-{recipe.split}-{digest[:12]}"
    return EditJob(folder, config.data, config.root, recipe, len(make_plan(manifest, recipe)), fit, entry.screening)


def _fit(config: "RunConfig", given: Settings, parent: Path) -> tuple[WorkItem, Settings]:
    """The task that fits an editor on the whole training split, whatever the subsample; and its recipe settings."""
    data = config.data | {"subsample": None}
    manifest = load_manifest(data, config.root)
    training = TrainingSet(manifest, settings := editor_settings(manifest, given))
    name = f"{manifest.name}-editor-{stable_hash(training.identity)[:12]}"
    label = f"an editor of {training.attribute} on {manifest.name}, seed {settings.seed}"
    task = WorkItem(name, "fit", label, str(parent / name), settings={"data": data, "editor": settings.model_dump()})
    return task, learned_defaults(training.attribute, settings.size) | {"editor": task.folder}
