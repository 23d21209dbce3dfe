"""The plan: one row for each edit, fixed before any is made."""

import re
import shlex
from fnmatch import fnmatchcase
from itertools import product

import numpy as np
import pandas as pd

from cfvision.data.inputs.sources import ImageSource
from cfvision.data.manifest import CHANGE_GROUP, Manifest
from cfvision.editing.learned.folder import perceived_sex
from cfvision.editing.recipe import Condition, Recipe
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.files import stable_hash, stable_seed
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import label_key


def images_of(manifest: Manifest) -> ImageSource:
    """A data set's images."""
    if not isinstance(manifest.inputs, ImageSource):
        raise UserError(f"{manifest.name} is a table, and only images can be edited.")
    return manifest.inputs


def make_plan(manifest: Manifest, recipe: Recipe) -> pd.DataFrame:
    """Choose the images, and give each its prompt and seed.

    Returns:
        A frame indexed by manifest row, with `id`, `source`, `split`, `group`, `target`, `value`, `prompt`, `seed`
        and `image_guidance`. A seed is a hash of the id, the prompt and the recipe's seed, and of nothing else.
        For a learned editor, it also has the attribute's `own_value`.
    """
    images, attribute = images_of(manifest), changed_attribute(manifest, recipe)
    labels = manifest.attributes.reset_index(drop=True)
    plan = named_samples(manifest)[_selected(manifest, labels, recipe)]
    if attribute in manifest.schema.group_columns and (unknown := plan["group"] == "").any():
        log.info(f"{unknown.sum():,} images have no known group, and are not edited.")
        plan = plan[~unknown]
    if recipe.edits:
        plan = plan.join(_prompts(labels, plan.index, recipe, attribute))
    else:
        plan = plan.assign(prompt="", value=other_values(manifest, str(attribute), plan.index, recipe.seed))
    plan = _sample(plan, manifest, recipe)
    if recipe.learned:
        codes, values = manifest.column(str(attribute))
        plan["own_value"] = np.array([*values, ""], object)[codes[plan.index]]
    return plan.assign(
        source=[images.name(row) for row in plan.index],
        seed=[stable_seed(*pair, recipe.seed) for pair in zip(plan["id"], plan["prompt"], strict=True)],
        image_guidance=plan["split"].map(recipe.image_guidance_for),
    )


def named_samples(manifest: Manifest) -> pd.DataFrame:
    """Each sample's `id` and `split`, and the names of its `group` and `target`."""
    frame, schema = manifest.frame.reset_index(drop=True), manifest.schema
    return frame[["id", "split"]].assign(
        group=np.array([*schema.groups, ""], object)[frame["group"]],
        target=[schema.classes[target] if schema.classes else str(target) for target in frame["target"]],
    )


def other_values(manifest: Manifest, attribute: str, rows: pd.Index, seed: int) -> list[str]:
    """For each of these rows, one of the attribute's other values, drawn from its id; none if its own is unknown."""
    codes, values = manifest.column(attribute)
    ids = manifest.frame["id"].iloc[rows]
    steps = np.array([1 + stable_seed("value", name, seed) % (len(values) - 1) for name in ids], int)
    return np.where(codes[rows] < 0, "", np.array(values)[(codes[rows] + steps) % len(values)]).tolist()


def changed_attribute(manifest: Manifest, recipe: Recipe) -> str | None:
    """The column that the edits change. It must suit the recipe's role, or CD and RFP would measure something else."""
    if recipe.role == "noop":
        return None
    groups = manifest.schema.group_columns
    spelling = {fold(column): column for column in manifest.attributes.columns}
    if recipe.attribute:
        attribute = spelling.get(fold(recipe.attribute), recipe.attribute)
        if recipe.learned and attribute not in manifest.attributes:
            attribute = _stand_in(manifest, attribute)
    elif recipe.role == "g":
        raise UserError("A recipe with role g must name the `attribute` that it changes.")
    else:
        named = {fold(column) for rule in recipe.edits for column in rule.when}
        attribute = next((column for column in groups if fold(column) in named), groups[0])
    if attribute == manifest.schema.target:
        raise UserError(f"The edits would change {attribute}, the target, which a pair must keep. Set --target.")
    if recipe.role in CHANGE_GROUP and attribute not in groups:
        raise UserError(
            f"The edits change {attribute}, but the sensitive attribute is {some(groups)}. "
            f"Pass --group {attribute}, or --role g for an edit of a correlated attribute."
        )
    if recipe.role == "g" and attribute in groups:
        raise UserError(f"{attribute} is the sensitive attribute, so its edits have role cf, not g.")
    return str(attribute)


def _stand_in(manifest: Manifest, attribute: str) -> str:
    """The column for an editor that learned on data with other names: the group's only one, or that of sex."""
    columns = manifest.schema.group_columns
    if len(columns) > 1:
        columns = [name for name in columns if all(perceived_sex(name, value) for value in manifest.column(name)[1])]
    if len(columns) != 1:
        raise UserError(f"This data has no column {attribute}. Say with --attribute which one the editor changes.")
    return columns[0]


def file_name(pair_id: str) -> str:
    """A relative path for an id. It is safe for any text, and spreads a large set over 256 folders."""
    digest = stable_hash(pair_id)
    return f"{digest[:2]}/{re.sub(r'[^A-Za-z0-9]+', '_', pair_id)[-60:]}-{digest[2:16]}.png"


def _selected(manifest: Manifest, labels: pd.DataFrame, recipe: Recipe) -> pd.Series:
    """Which rows are in the recipe's split and pass its filters."""
    for column in recipe.where:
        choose(column, labels.columns, "column in `where`:")
    in_split = (manifest.frame["split"].to_numpy() == recipe.split) | (recipe.split == "all")
    if not in_split.any():
        raise UserError(f"{manifest.name} has no image in split {recipe.split}. Choose another --split.")
    named = manifest.frame["id"].map(lambda name: fnmatchcase(name, recipe.ids)).to_numpy(bool)
    selected = _meets(labels, recipe.where) & in_split & named
    if not selected.any():
        raise UserError(f"No image of {manifest.name} fits the recipe's `where` {recipe.where} and `ids` {recipe.ids}.")
    return selected


def _meets(labels: pd.DataFrame, condition: Condition) -> pd.Series:
    """Which rows meet a condition. None does if the data set lacks one of its columns."""
    columns = {fold(column): column for column in labels.columns}
    met = pd.Series(True, index=labels.index)
    for name, values in condition.items():
        if fold(name) not in columns:
            return met & False
        wanted = {label_key(value) for value in ([values] if isinstance(values, str) else values)}
        column = labels[columns[fold(name)]].astype(str)
        met &= column.isin([value for value in column.unique() if label_key(value) in wanted])
    return met


def _prompts(labels: pd.DataFrame, rows: pd.Index, recipe: Recipe, attribute: str | None) -> pd.DataFrame:
    """The prompt and new value of each row, from the first rule that it meets."""
    labelled = attribute in labels.columns
    values = sorted(labels[attribute].astype(str).unique()) if labelled else []
    chosen = pd.DataFrame({"prompt": None, "value": ""}, index=rows, dtype=object)
    for rule in recipe.edits:
        if labelled and fold(str(attribute)) not in map(fold, rule.when):
            continue  # Where the attribute is labelled, no other column stands in for it.
        met = rows[_meets(labels, rule.when)[rows] & chosen["prompt"].isna()]
        if len(met) and labelled:
            value = choose(rule.value, values, f"`value` of {attribute} after {rule.prompt!r}:")
            if _meets(labels.loc[met], {str(attribute): value}).any():
                raise UserError(f"{rule.prompt!r} is given to images whose {attribute} is already {value}.")
            chosen.loc[met, "value"] = value
        elif attribute:
            chosen.loc[met, "value"] = rule.value
        chosen.loc[met, "prompt"] = rule.prompt
    if len(missed := rows[chosen["prompt"].isna()]):
        raise UserError(_no_prompt(labels.loc[missed], attribute, values))
    return chosen


def _no_prompt(missed: pd.DataFrame, attribute: str | None, values: list[str]) -> str:
    start = f"The recipe has no prompt for {len(missed):,} images"
    if not values:
        return f"{start}. Check its `when` conditions against the columns: {some(missed.columns, 12)}."
    found = sorted(missed[attribute].astype(str).unique())
    other = next((value for value in values if value != found[0]), "NEW_VALUE")
    return (
        f"{start}, whose {attribute} is {some(found)}. Give one for each value, as in "
        f'--prompt {shlex.join([found[0], other])} "turn the ... into a ...", or write a recipe (--recipe FILE).'
    )


def _sample(plan: pd.DataFrame, manifest: Manifest, recipe: Recipe) -> pd.DataFrame:
    """Draw by a hash of seed and id, so that every recipe draws the same images and a larger draw holds a smaller."""
    if not (recipe.per_cell or recipe.limit):
        return plan
    if recipe.per_cell and recipe.limit:
        raise UserError("`limit` would unbalance the draw of `per_cell`. Use --per-cell alone for fewer images.")
    shuffled = plan.sort_values("id", key=lambda ids: ids.map(lambda name: stable_hash("draw", recipe.seed, name)))
    if recipe.per_cell:
        parts = [_balanced(part, manifest, recipe.per_cell) for _, part in shuffled.groupby("split")]
        return pd.concat(parts).sort_index()
    return shuffled.head(recipe.limit).sort_index()


def _balanced(part: pd.DataFrame, manifest: Manifest, per_cell: int) -> pd.DataFrame:
    """Equally many rows of each group × target cell of one split."""
    if not manifest.schema.classes:
        raise UserError(f"`per_cell` needs classes, and {manifest.schema.target} is a number. Use --limit.")
    cells = part.groupby(["group", "target"])
    sizes = cells.size().reindex(list(product(manifest.schema.groups, manifest.schema.classes)), fill_value=0)
    smallest = "group {}, target {} in split {}".format(*sizes.idxmin(), part["split"].iloc[0])
    if sizes.min() == 0:
        raise UserError(f"No image has {smallest}, so the draw cannot be balanced. Use --limit.")
    if sizes.min() < per_cell:
        log.warning(f"Only {sizes.min()} images have {smallest}: drawing that many per cell, not {per_cell}.")
    return cells.head(min(per_cell, sizes.min()))
