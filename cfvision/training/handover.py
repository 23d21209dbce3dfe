"""Join a deferring model's predictions with those of its decision-maker, for the predictions file."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cfvision.data.decisions.decision_maker import DECISION


def decisions(extras: dict[str, Tensor], edit: str | None, shown: Tensor) -> Tensor:
    """The decision on each sample or, under an edit, on its twin, which shows the group `shown`. NaN if unknown."""
    found = extras.get(f"{edit}_{DECISION}" if edit else DECISION, torch.full((len(shown),), torch.nan))
    return found if found.ndim == 1 else found[torch.arange(len(shown)), shown]


def hand_over(columns: pd.DataFrame, decided: Tensor, classes: list[str]) -> pd.DataFrame:
    """Make `prediction` the system's: the decision on a deferred sample that has one, and otherwise the model's."""
    decision = np.array([*classes, ""], object)[decided.nan_to_num(-1).long().numpy()]
    columns = columns.rename(columns={"prediction": "model_prediction", "score": "model_score"})
    answered = (columns["deferred"] == 1) & (decision != "")
    columns.insert(0, "prediction", np.where(answered, decision, columns["model_prediction"]))
    return columns.assign(decision=decision)
