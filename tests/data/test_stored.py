"""A run on a user's table as each release stored it, with what it predicted then. Never regenerate one.

To 0.3.0, `1.382` was a decimal in any file, and the condition `race=White` was false of `?`.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def stored(request):
    return request.param


def test_it_predicts_as_it_did(stored, command):
    again = pd.read_csv(io.StringIO(command("predict", stored / "table", stored / "rows.csv")))
    np.testing.assert_allclose(again["score"], pd.read_csv(stored / "table-predictions.csv")["score"], atol=1e-5)


def test_its_test_rows_are_found_in_its_data(stored, command):
    rows, saved = pd.read_csv(stored / "rows.csv", sep=";"), pd.read_csv(stored / "table" / "predictions.csv")
    found = command.json("audit", stored / "table", "--root", stored / "rows.csv", "--group", "team")
    sizes = pd.DataFrame(found["cells"]).groupby("group")["n"].sum()
    assert sizes.to_dict() == rows["team"][saved["id"] - 1].value_counts().to_dict()
