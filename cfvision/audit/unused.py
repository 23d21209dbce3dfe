"""The columns that an audit leaves alone, and what some of them may have been meant for."""

import re
from difflib import get_close_matches

import pandas as pd

from cfvision.audit.columns import EDITS, OF_THE_MODEL, ROLES, USUAL, option
from cfvision.errors import fold, some

TWINS_SCORE = re.compile(rf"({'|'.join(EDITS)})_(.*_)?(score|probability|threshold)|threshold")
CLASS_PROBABILITY = re.compile(rf"(({'|'.join(EDITS)})_(reference_)?)?(model_)?probability_.+")
# For a role, what the names of its columns look like, and what such a column would hold.
LIKELY = {
    "weight": (r"(.*_)?w|.*(weights?|wgt\d*)|(.*_)?(wt|ipw|pwgtp)(_.*)?|weights?_.*", "the rows' sampling weights"),
    "identity": (
        r"(.*_)?(person|patient|subject|participant|user|speaker|lesion|individual|identity|cluster|celeb)"
        r"(_?(id|name|no|number))?|name|pid",
        "each row's person",
    ),
    "score": (r"(.*_)?(prob|proba|probability|confidence)(_.*)?|y_score", "the model's probability"),
}


def unused_columns(frame: pd.DataFrame) -> list[str]:
    """The names of the source's columns that have no role, but for the numbers that a run adds."""
    own = [name for name in frame.attrs["unused"] if not TWINS_SCORE.fullmatch(name)]
    return [name for name in own if not CLASS_PROBABILITY.fullmatch(name)]


def unused_notes(frame: pd.DataFrame, classes: int) -> list[str]:
    """A remark on each unused column that looks as if it had a role. So many `classes` were declared."""
    absent = [name for name in (*USUAL, "decision" if "deferred" in frame else "deferred") if name not in frame]
    unused, notes = unused_columns(frame), []
    if "prediction" in unused and (others := [name for name in unused if name in OF_THE_MODEL]):
        notes.append(f"Not used, since they go with the column prediction: {some(others)}.")
    for name in unused:
        if name in ROLES and name != "weight":
            continue
        role = next((role for role, (pattern, _) in LIKELY.items() if re.fullmatch(pattern, fold(name))), None)
        if role == "score" and max(classes, frame["target"].nunique()) > 2:  # A score needs two classes.
            continue
        if role and role not in frame:
            notes.append(
                f"The column {name!r} is not used. If it gives {LIKELY[role][1]}, pass {option(frame, role, name)}."
            )
        elif close := get_close_matches(fold(name), absent, n=1, cutoff=0.7):
            notes.append(f"The column {name!r} is not used. If it is {close[0]}, rename it.")
    return notes
