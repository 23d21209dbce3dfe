"""The edits that a table or `cfvision edit --cluster` asks for."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cfvision.config.presets import Settings
from cfvision.data.loading import load_manifest
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.attach import attach_pairs
from cfvision.editing.compute import Compute
from cfvision.editing.plan import make_plan
from cfvision.editing.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from cfvision.editing.weights import find_weights
from cfvision.experiments.launch.cluster import Cluster, Slurm
from cfvision.experiments.launch.ledger import Ledger
from cfvision.experiments.launch.local import find_slots
from cfvision.experiments.launch.task import WorkItem
from cfvision.utils.files import stable_hash

if TYPE_CHECKING:
    from cfvision.training.config import RunConfig


@dataclass(frozen=True)
class EditJob:
    """One pair folder to fill with `count` edits."""

    folder: Path
    data: Settings
    root: Path | None
    recipe: Recipe
    count: int

    def tasks(self, cluster: Cluster | None, ledger: Ledger, compute: Compute | None = None) -> list[WorkItem]:
        """Its shards: by default, one for each process that a local launcher runs at once.

        While any shard is queued or running their number stays, since those of another division would overlap it.
        """
        compute, shards = compute or Compute(), 1
        if isinstance(cluster, Slurm):
            compute = replace(compute, device=compute.device or ("cuda" if cluster.gpu else "cpu"))
            shards = cluster.edit_shards
        elif cluster:
            shards = cluster.edit_shards or len(find_slots(cluster)[0])
        shards = ledger.shards_under_way(self.folder) or min(shards, self.count)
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
                settings=settings | {"shard": [index, shards]},
            )
            for index in range(shards)
        ]


def table_recipe(entry: str | Settings, editor: str | None) -> Recipe:
    """An entry of a table's `edits`: a recipe's name, or `recipe` with changes."""
    changes = {"recipe": entry} if isinstance(entry, str) else dict(entry)
    name = str(changes.pop("recipe", DEFAULT_RECIPE))
    return anchored(load_recipe(name, changes, {"editor": editor} if editor else {}))


def anchored(recipe: Recipe) -> Recipe:
    """The recipe, with an editor's folder named so that any process finds it."""
    folder = Path(recipe.editor).expanduser()
    return recipe.model_copy(update={"editor": str(folder.absolute())}) if folder.is_dir() else recipe


def lacking_edits(config: "RunConfig", recipes: list[Recipe], parent: Path) -> tuple[list[EditJob], list[Path]]:
    """The jobs for those recipes whose role and split have no pairs yet, and the other folders of pairs to use."""
    plain = load_manifest(config.data, config.root)
    given = attach_pairs(replace(plain, twins={}), config.pairs).twins
    have = replace(plain, twins=plain.twins | given)
    jobs = [_job(config, plain, recipe, parent) for recipe in recipes if not _covered(have, recipe)]
    # Folders replace the pairs that came with the data, such as CelebA-CF, unless those are named as a folder too.
    own = {role for role, twins in plain.twins.items() if len(twins.rows) and role not in given}
    keep_own = config.root and own & {job.recipe.role for job in jobs}
    return jobs, [*config.pairs, config.root] if config.root and keep_own else config.pairs


def _covered(manifest: Manifest, recipe: Recipe) -> bool:
    twins = manifest.twins.get(recipe.role)
    splits = set(manifest.frame["split"].iloc[twins.rows]) if twins else set()
    return bool(splits) if recipe.split == "all" else recipe.split in splits


def _job(config: "RunConfig", manifest: Manifest, recipe: Recipe, parent: Path) -> EditJob:
    editor = find_weights(recipe.editor).revision if Path(recipe.editor).is_dir() else recipe.editor
    settings = recipe.model_dump(mode="json", exclude={"editor", "note"})
    digest = stable_hash(settings, editor, manifest.labels_hash, manifest.inputs.digest)
    folder = parent / f"{manifest.name}-{recipe.role}-{recipe.split}-{digest[:12]}"
    return EditJob(folder, config.data, config.root, recipe, len(make_plan(manifest, recipe)))
