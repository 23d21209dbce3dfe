"""What users see when they stack methods, or give one a setting that it cannot take."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from cfvision.errors import UserError
from cfvision.training.folder import RunFolder
from cfvision.training.resolve import resolve

TINY = "train --data portraits --data.samples 400 --image-size 16 --backbone.widths [4] --epochs 1"


@pytest.mark.parametrize(
    ("options", "split", "column"),
    [
        ("--method fairness-layer+dfr", "val", "score"),
        ("--method dfr+fairness-layer --rules.layer.mode pooled", "test", "score"),
        ("--method thresholds+dfr --rules.thresholds.eps 0.01", "val", "prediction"),
    ],
)
@pytest.mark.slow
def test_dfr_does_not_undo_another_rule(command, tmp_path, options, split, column):
    command(*TINY.split(), *options.split(), "--rules.dfr.c", 1, "--out", tmp_path)
    rows = pd.read_csv(RunFolder(tmp_path).predictions(split))
    values = logit(rows["score"]) if column == "score" else rows["prediction"]
    assert np.ptp(values.groupby(rows["group"]).mean()) <= 0.01 + 1e-6


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("defer", "rules.defer.budget", 20),
        ("defer", "loss.budget", 20),
        ("fairness-layer", "rules.layer.bounds", [0, "one"]),
        ("penalty", "rules.layer.constraint", "odds"),
    ],
)
def test_a_linked_setting_is_refused_under_the_name_that_was_typed(method, name, value):
    with pytest.raises(UserError, match=f"^Setting {name}:"):
        resolve({"data": "portraits", "method": method, name: value})
