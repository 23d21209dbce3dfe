"""The person to whom a model defers: recorded decisions, or a simulation.

The decisions join `Manifest.extras`, so they reach terms and rules but never the model. A decision is a class index,
or NaN where there is none.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, NonNegativeFloat

from cfvision.config.settings import STRICT, Share
from cfvision.data.manifest import Manifest, Role
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.tables import read_table
from cfvision.utils.vocabulary import MISSING, NULL_WORDS, Vocabulary, as_number, is_fraction, label_key, split_names

DECISION = "decision"
"""(n,). `cf_decision`, `g_decision` and `noop_decision` hold the decisions on the twins, where they are known. One
that depends on the group shown has a column for each group, and a last one for an unknown group."""
PROBABILITIES = "decision_probabilities"
"""(n, classes)."""
RELIABLE = "decision_reliable"
"""(n,) 1 where an inconsistent decision-maker never flips, and 0 elsewhere."""
HOW_TO_NAME = (
    "Name recorded decisions with --data.decision_maker.column COLUMN or --data.decision_maker.file CSV, or simulate "
    "them with --data.decision_maker.simulate accurate (or biased, or inconsistent)."
)
EDITS = get_args(Role)
FEWEST_TO_JUDGE = 100


class DecisionMaker(BaseModel):
    """The `data.decision_maker.*` settings. With none of the first three, it is the data set's usual simulation.

    Attributes:
        column: The column of recorded decisions: classes or, for two classes, the second one's probability.
        file: A CSV with `id` and that column (by default `decision`), if the data set itself does not hold it.
        simulate: The kind of simulation.
        side: The columns that only the simulation sees. By default the data set's usual ones, or else a drawn clue.
        clue: The strength of a drawn clue: normal noise for each class, plus this much for the true one.
        bias: For `biased`, the reward for an equalized-odds gap.
        flip: For `inconsistent`, the share of decisions that are reversed where it is unreliable.
        unreliable: Where that is: `COLUMN=VALUE`, or a numeric `COLUMN` for values below its training mean. By
            default a table's first input, or for images the first group.
    """

    model_config = STRICT
    column: str | None = None
    file: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None = None
    simulate: Literal["accurate", "biased", "inconsistent"] | None = None
    side: list[str] | str | None = None
    clue: NonNegativeFloat | None = None
    bias: NonNegativeFloat = 0.1
    flip: Share = 0.3
    unreliable: str | None = None

    @property
    def recorded(self) -> bool:
        """Whether the decisions are read, and not simulated."""
        return bool(self.column or self.file)

    def withheld(self, usual_side: Sequence[str] | None) -> list[str]:
        """The data set's columns that must not be inputs of the model."""
        if self.recorded:
            column = self.column or DECISION
            return [column, *(f"{role}_{column}" for role in get_args(Role))]
        return list(usual_side or ()) if self.side is None else split_names(self.side)


def attach_decisions(manifest: Manifest, maker: DecisionMaker, usual_side: Sequence[str] | None, seed: int) -> Manifest:
    """Add the decisions.

    Args:
        manifest: The data.
        maker: The settings.
        usual_side: The side information of the data set's usual simulation, or None if it has no such simulation.
        seed: Draws the simulation.
    """
    if not manifest.schema.classes:
        raise UserError(f"Deferral needs classes, and the target {manifest.schema.target} is a number.")
    simulated = bool(maker.simulate or maker.side or maker.clue is not None)
    if maker.recorded and simulated:
        raise UserError("data.decision_maker is either recorded (column, file) or simulated (simulate, side, clue).")
    if maker.recorded:
        extras, note = read_decisions(manifest, maker.column or DECISION, maker.file)
    elif simulated or usual_side is not None:
        from cfvision.data.simulated_decisions import simulate  # SciPy takes most of a second to import.

        extras, note = simulate(manifest, maker, maker.withheld(usual_side), seed)
    else:
        raise UserError(f"Deferral needs a decision-maker, and {manifest.name} comes with none. {HOW_TO_NAME}")
    return replace(manifest, extras=manifest.extras | extras).with_notes(note)


def read_decisions(manifest: Manifest, column: str, file: Path | None) -> tuple[dict[str, NDArray[np.float32]], str]:
    """The extras, and a note on them. Decisions on twins are read from `cf_<column>` and the like, if present."""
    if file:
        table, unused = _match(read_table(file, ("id", column), [f"{edit}_{column}" for edit in EDITS]), manifest, file)
    else:
        table, unused = manifest.attributes, 0
        column = choose(column, table, "column of decisions")
        if column == manifest.schema.target:
            raise UserError(f"The decisions cannot be the target, {column}.")
    table, classes = table.set_axis(manifest.frame["id"]), manifest.schema.classes
    probabilities, soft = _parse(table[column], classes)
    extras = {DECISION: _decide(probabilities)}
    if not (count := int(np.isfinite(extras[DECISION]).sum())):
        raise UserError(f"The column {column} holds no decision on a sample of {manifest.name}.")
    written = {fold(name): name for name in table}
    for edit in EDITS:
        if name := written.get(fold(f"{edit}_{column}")):
            extras[f"{edit}_{DECISION}"] = _decide(_parse(table[name], classes, soft)[0])
    extras[PROBABILITIES] = (probabilities if soft else _soften(probabilities, manifest)).astype(np.float32)
    note = f"recorded decisions ({column}) on {count:,} of {len(manifest):,} samples"
    note += f", read as the probability of {classes[1]}" if soft else ""
    if unused:
        note += f"; {unused:,} ids of their file are not among these samples"
    if _like_chance(extras[DECISION], manifest):
        note += "; they match the target no more often than chance, so check their ids and which class they name"
    return extras, note


def _match(table: pd.DataFrame, manifest: Manifest, file: Path) -> tuple[pd.DataFrame, int]:
    """The file's rows in the manifest's order, and the number left over."""
    ours, theirs = manifest.frame["id"], table["id"]
    if (theirs == "").any():
        raise UserError(f"{file}, line {(theirs == '').idxmax()}: the id is empty.")
    loose = [
        ids.str.replace("\\", "/").str.removeprefix("./").map(partial(label_key, loose=True)) for ids in (ours, theirs)
    ]
    if loose[0].is_unique:
        ours, theirs = loose
    if (repeated := theirs.duplicated()).any():
        raise UserError(
            f"{file} has several decisions for {some(table['id'][repeated].unique())}. Give one row for each sample."
        )
    if not (used := theirs.isin(ours)).any():
        raise UserError(
            f"No id in {file} ({some(table['id'], 2)}) is one of {manifest.name} ({some(manifest.frame['id'], 2)})."
        )
    return table.set_axis(theirs).reindex(ours).fillna(""), int((~used).sum())


def _parse(column: pd.Series, classes: list[str], soft: bool = False) -> tuple[np.ndarray, bool]:
    """(n, classes) probabilities, NaN without a decision; and whether the column holds probabilities."""
    codes, texts = pd.factorize(column.astype(str).str.strip())
    known = Vocabulary(classes)
    found = {at: known.find(text) for at, text in enumerate(texts) if text}
    found = {at: code for at, code in found.items() if code != MISSING or texts[at].casefold() not in NULL_WORDS}
    foreign = [texts[at] for at, code in found.items() if code == MISSING]
    soft = len(classes) == 2 and (soft or any(map(is_fraction, foreign)))
    rows = np.full((len(texts), len(classes)), np.nan)
    for at, code in found.items():
        number = as_number(texts[at])
        if soft and number is not None and 0 <= number <= 1:
            rows[at] = 1 - float(number), float(number)
        elif code != MISSING and (number is None or not soft):  # Beside 0.5 and 2, what would 1 mean?
            rows[at] = np.arange(len(classes)) == code
        else:
            chance = f" throughout, or probabilities of {classes[1]}, such as 0.8" if len(classes) == 2 else ""
            raise UserError(
                f"{column.name} is {texts[at]!r} for the sample {column.index[(codes == at).argmax()]}. Expected "
                f"one of {some(classes, 10)}{chance}. Leave it empty where nobody decided."
            )
    return rows[codes], soft


def _decide(probabilities: np.ndarray) -> NDArray[np.float32]:
    return np.where(np.isnan(probabilities[:, 0]), np.nan, probabilities.argmax(axis=1)).astype(np.float32)


def _like_chance(decisions: np.ndarray, manifest: Manifest) -> bool:
    """Whether shuffling the decisions outside the test split could well make them as accurate as they are."""
    rows = np.isfinite(decisions) & (manifest.frame["split"] != "test").to_numpy()
    if rows.sum() < FEWEST_TO_JUDGE:
        return False
    said, target = decisions[rows].astype(int), manifest.frame["target"].to_numpy(int)[rows]
    chance = (np.bincount(target, minlength=manifest.schema.outputs) / len(target))[said].mean()
    return bool((said == target).mean() <= chance + 2 * np.sqrt(chance * (1 - chance) / len(target)))


def _soften(hard: np.ndarray, manifest: Manifest) -> np.ndarray:
    """Trust each hard decision as far as such decisions are right outside the test split.

    A fixed clip would charge every error so much that no gate defers to a person who is better but far from perfect.
    """
    size = hard.shape[1]
    right = hard[np.arange(len(hard)), manifest.frame["target"]][manifest.frame["split"] != "test"]
    trust = max((np.nansum(right) + 1) / (np.isfinite(right).sum() + 2), 1 / size)
    return np.asarray(hard * trust + (1 - hard) * (1 - trust) / (size - 1))
