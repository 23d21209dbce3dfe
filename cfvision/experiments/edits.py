"""The edits that a table or `cfvision edit --cluster` asks for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, PositiveInt

from cfvision.config.presets import Settings
from cfvision.config.settings import STRICT, validate
from cfvision.data.loading import data_preset, load_manifest
from cfvision.data.manifest import CHANGE_GROUP, Manifest, Twins
from cfvision.data.pairs.attach import attach_pairs
from cfvision.data.pairs.authors import CELEBA_EDITS, LFW_EDITS
from cfvision.data.region import Mask, region_mask
from cfvision.editing.compute import Compute
from cfvision.editing.kinds import learned_defaults
from cfvision.editing.learned.settings import EditorSettings, editor_settings
from cfvision.editing.learned.training_set import TrainingSet
from cfvision.editing.plan import make_plan
from cfvision.editing.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from cfvision.editing.screening import DEFAULT_ENCODER, DEFAULT_LIMIT
from cfvision.editing.weights import find_weights
from cfvision.errors import UserError, some
from cfvision.experiments.launch.cluster import Cluster, Slurm
from cfvision.experiments.launch.ledger import Ledger, WorkItem
from cfvision.experiments.launch.local import find_slots
from cfvision.experiments.workload import Sizes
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
        splits: How many of the edits are in each split.
        region: What the fitted editor may change.
    """

    folder: Path
    data: Settings
    root: Path | None
    recipe: Recipe
    count: int
    fit: WorkItem | None = None
    screening: Screening | None = None
    splits: dict[str, int] = field(default_factory=dict)
    region: Mask | None = None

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
        shards = ledger.shards_under_way(self.folder) or min(shards, 1 if self.fit else self.count or shards)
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
        fit_on: The data set on which that editor is fitted, if not the one that it edits.
    """

    recipe: Recipe
    fit: Settings | None = None
    screening: Screening | None = None
    replaces_own: bool = False
    fit_on: str | None = None

    @classmethod
    def read(cls, entry: str | Settings, editor: str | None) -> "EditEntry":
        """`editor` replaces the entry's own, unless that is the unseen one, which must stay another."""
        changes: Settings = {"recipe": entry} if isinstance(entry, str) else dict(entry)
        name = str(changes.pop("recipe", DEFAULT_RECIPE))
        fit, screen = changes.pop("fit", None), changes.pop("screen", None)
        for where, given in {"fit": fit, "screen": screen}.items():
            if not isinstance(given, dict | None):
                raise UserError(
                    f"In a table's edits, {where} holds settings, or {{}} for the defaults, and is {given!r}."
                )
        learns, fit_on = fit is not None, changes.pop("fit_on", None)
        if fit_on and not learns:
            raise UserError("An entry of a table's edits has `fit_on`, and so needs `fit`, which may be {}.")
        validate(EditorSettings, fit or {}, "fit")
        if editor and changes.get("role") != "unseen":
            changes["editor"], fit = editor, None
        screening = None if screen is None else validate(Screening, screen, "screen")
        recipe = anchored(load_recipe(name, changes))
        if fit is not None and recipe.role not in CHANGE_GROUP:
            raise UserError(f"A fitted editor changes the group, and the recipe {name} does not. Leave out its `fit`.")
        if fit is not None and (unused := sorted(changes.keys() & {"editor", "steps", "edits"})):
            raise UserError(
                f"An entry of a table's edits has `fit`, and so no use for {some(unused)}. "
                "The editor's steps go within `fit`."
            )
        if fit is not None:  # Its pairs have the images' own size, unless the entry gives one.
            recipe = recipe.model_copy(update={"size": changes.get("size")})
        return cls(recipe, fit, screening, learns, fit_on and str(fit_on))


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
    whole = cache(lambda: load_manifest(_whole(config), config.root) if config.data.get("subsample") else plain)
    jobs = []
    for entry in entries:
        if not _covered(replace(plain, twins=given if entry.replaces_own else plain.twins | given), entry.recipe):
            jobs.append(_job(config, plain, whole, entry, runs))
    unseen = {job.fit.name for job in jobs if job.fit and job.recipe.role == "unseen"}
    if any(job.fit and job.fit.name in unseen and job.recipe.role == "cf" for job in jobs):
        raise UserError("The table's unseen editor is the same as its first. Give its `fit` another seed.")
    # Folders replace the pairs that came with the data, such as CelebA-CF, unless those are named as a folder too.
    shipped = {role for role, twins in plain.twins.items() if len(twins.rows) and role not in given}
    learned = {entry.recipe.role for entry in entries if entry.replaces_own}
    keep_own = (shipped & {job.recipe.role for job in jobs}) - learned
    folders = [_own_folder(plain.twins[role]) or config.root for role in sorted(keep_own)]
    return jobs, list(dict.fromkeys([*config.pairs, *filter(None, folders)]))


def supposed_edits(config: "RunConfig", entries: list[EditEntry], runs: Path) -> list[EditJob]:
    """The jobs of a data set that cannot be read, at its published size, if it came with no pairs. They never run."""
    sizes, jobs = Sizes.published(config.data), []
    for entry in entries:
        data = _editor_data(config, entry)
        whole = Sizes.published(data)
        recipe, fit, region, name = entry.recipe, None, None, config.data["name"]
        if entry.fit is not None:
            settings = validate(EditorSettings, entry.fit, "fit")
            work = {"editor": settings.model_dump(), "images": whole.samples["train"] if whole else 0}
            folder = runs / "editors" / f"{data['name']}-editor-{stable_hash(work)[:12]}"
            fit = WorkItem(folder.name, "fit", "", str(folder), settings=work)
            region = region_mask(None, None, settings.size)
            recipe = _fitted(recipe, fit, "")
        samples = sizes.samples if sizes else {}
        most = recipe.limit or (recipe.per_cell and 4 * recipe.per_cell)
        splits = {split: min(n, most or n) for split, n in samples.items() if recipe.split in (split, "all")}
        digest = stable_hash(recipe.model_dump(mode="json"), config.data)[:12]
        folder, count = runs / "pairs" / f"{name}-{recipe.role}-{recipe.split}-{digest}", sum(splits.values())
        jobs.append(EditJob(folder, config.data, config.root, recipe, count, fit, entry.screening, splits, region))
    return jobs


def _own_folder(twins: Twins) -> Path | None:
    """The folder of the CKD authors' edits, wherever below the root the data set has found it."""
    folders = Path(twins.edited.name(0)).parents
    return next((folder for folder in folders if folder.name.startswith((CELEBA_EDITS, LFW_EDITS))), None)


def _whole(config: "RunConfig") -> Settings:
    return config.data | {"subsample": None}


def _editor_data(config: "RunConfig", entry: EditEntry) -> Settings:
    return data_preset(entry.fit_on) if entry.fit_on else _whole(config)


def _covered(manifest: Manifest, recipe: Recipe) -> bool:
    twins = manifest.twins.get(recipe.role)
    splits = set(manifest.frame["split"].iloc[twins.rows]) if twins else set()
    return bool(splits) if recipe.split == "all" else recipe.split in splits


def _job(
    config: "RunConfig", manifest: Manifest, whole: Callable[[], Manifest], entry: EditEntry, runs: Path
) -> EditJob:
    recipe, fit, region = entry.recipe, None, None
    if entry.fit is not None:
        data = _editor_data(config, entry)
        learned = load_manifest(data, config.root) if entry.fit_on else whole()
        training = TrainingSet(learned, editor_settings(learned, entry.fit))
        fit, region = _fit(training, data, runs / "editors"), training.mask
        recipe, editor = _fitted(recipe, fit, training.attribute), fit.name
    else:
        editor = find_weights(recipe.editor).revision if Path(recipe.editor).is_dir() else recipe.editor
    digest = stable_hash(recipe.decisive(), editor, manifest.labels_hash, manifest.inputs.digest)
    folder = runs / "pairs" / f"{manifest.name}-{recipe.role}-{recipe.split}-{digest[:12]}"
    splits = {str(split): n for split, n in make_plan(manifest, recipe)["split"].value_counts().items()}
    return EditJob(folder, config.data, config.root, recipe, sum(splits.values()), fit, entry.screening, splits, region)


def _fitted(recipe: Recipe, fit: WorkItem, attribute: str) -> Recipe:
    """The recipe with the editor that this task fits."""
    chosen = {"editor": fit.folder, "size": recipe.size}
    return Recipe.model_validate(recipe.model_dump() | learned_defaults(attribute) | chosen)


def _fit(training: TrainingSet, data: Settings, parent: Path) -> WorkItem:
    """The task that fits an editor on the whole training split, whatever the table's subsample."""
    manifest, settings = training.manifest, training.settings
    name = f"{manifest.name}-editor-{stable_hash(training.identity)[:12]}"
    label = f"an editor of {training.attribute} on {manifest.name}, seed {settings.seed}"
    work = {"data": data, "editor": settings.model_dump(), "images": len(manifest.rows("train"))}
    return WorkItem(name, "fit", label, str(parent / name), settings=work)
