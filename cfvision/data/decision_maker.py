"""The person to whom a model defers: recorded decisions, or a simulation.

The decisions join `Manifest.extras`, so they reach terms and rules but never the model. A decision is a class index,
or NaN where there is none.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, NonNegativeFloat

from cfvision.data.manifest import Manifest
from cfvision.errors import UserError
from cfvision.ranges import Share
from cfvision.settings import STRICT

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
            return [f"{edit}{self.column or DECISION}" for edit in ("", "cf_", "g_", "noop_")]
        if isinstance(self.side, str):
            return [name.strip() for name in self.side.split(",")]
        return list(usual_side or () if self.side is None else self.side)

    def attach(self, manifest: Manifest, usual_side: Sequence[str] | None, seed: int) -> Manifest:
        """Add the decisions.

        Args:
            manifest: The data.
            usual_side: The side information of the data set's usual simulation, or None if it has no such simulation.
            seed: Draws the simulation.
        """
        from cfvision.data.recorded_decisions import read_decisions
        from cfvision.data.simulated_decisions import simulate

        if not manifest.schema.classes:
            raise UserError(f"Deferral needs classes, and the target {manifest.schema.target} is a number.")
        simulated = bool(self.simulate or self.side or self.clue is not None)
        if self.recorded and simulated:
            raise UserError(
                "data.decision_maker is either recorded (column, file) or simulated (simulate, side, clue)."
            )
        if self.recorded:
            extras, note = read_decisions(manifest, self.column or DECISION, self.file)
        elif simulated or usual_side is not None:
            extras, note = simulate(manifest, self, self.withheld(usual_side), seed)
        else:
            raise UserError(f"Deferral needs a decision-maker, and {manifest.name} comes with none. {HOW_TO_NAME}")
        return replace(manifest, extras=manifest.extras | extras, notes=(*manifest.notes, note))
