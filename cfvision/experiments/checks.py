"""Find out before any training what would keep a table from being finished."""

from collections.abc import Sequence
from itertools import product

from cfvision.config.settings import build, part_class
from cfvision.data.manifest import Manifest
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError, some
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.published import read_published
from cfvision.experiments.spec import TableSpec, Trial, row_selection
from cfvision.training.config import RunConfig

PAIRS_NEEDED = {"cd": "cf", "cd_balanced": "cf", "cd_unseen": "unseen", "cd_unseen_balanced": "unseen", "rfp": "g"}


def check_table(spec: TableSpec) -> None:
    """Refuse selection rules, figures and published files that the report would fail on."""
    for data, method in product(spec.data, spec.methods):
        if row_selection(spec, data, method).accuracy and spec.baseline not in spec.methods:
            raise UserError(f"The table selects by the accuracy of its baseline, {spec.baseline}, and has no such row.")
    for settings in spec.figures:
        build(settings, TableFigure, "figures")
    read_published(spec.published)


def lacks(
    spec: TableSpec, rows: Sequence[tuple[Trial, RunConfig]], manifest: Manifest, recipes: Sequence[Recipe]
) -> list[str]:
    """The pairs that these rows need, and that neither their data nor the table's edits give."""

    def has(role: str, split: str) -> bool:
        planned = any(recipe.role == role and recipe.split in (split, "all") for recipe in recipes)
        own = (twins for name, twins in manifest.twins.items() if name == role)
        return planned or any(len(twins.find(manifest.rows(split))[0]) for twins in own)

    label, found, how = rows[0][0].data, [], "Pass --pairs DIR, or list `edits` in the table."
    if not has("cf", "train") and (methods := [trial.method for trial, config in rows if _trains_on_pairs(config)]):
        found.append(f"{label}: it has no counterfactual pairs to train {some(methods)} on. {how}")
    rules = [row_selection(spec, label, trial.method) for trial, _ in rows if trial.point]
    for name in sorted({name for rule in rules for name in (rule.metric, *rule.at_most)} & PAIRS_NEEDED.keys()):
        if not has(PAIRS_NEEDED[name], "val"):
            found.append(f"{label}: it has no validation pairs to select by {name}. {how}")
    return found


def _trains_on_pairs(config: RunConfig) -> bool:
    parts = (part_class(part, where) for where, part in config.parts().items() if "rules." not in where)
    return config.aug or any(getattr(part, "needs_pairs", False) is True for part in parts)
