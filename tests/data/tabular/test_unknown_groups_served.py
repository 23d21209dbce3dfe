"""A run that was trained with unknown groups also serves rows without one."""

import numpy as np
import pandas as pd
import pytest

from cfvision import load_run, train
from cfvision.errors import UserError


def test_a_row_without_a_group_is_predicted_as_in_the_test_split(tmp_path):
    random = np.random.default_rng(0)
    sex, x = random.choice(["f", "m", ""], 200), random.normal(size=200)
    split = np.resize(["train", "train", "val", "test"], 200)
    rows = pd.DataFrame({"x": x, "sex": sex, "y": (x + (sex == "m") > 0.5).astype(int), "split": split})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    data = {"data": "csv", "root": tmp_path / "rows.csv", "target": "y", "group": "sex"}
    run = train(**data, method="projection", epochs=2, out=tmp_path / "run")
    model, expected = load_run(run.path), pd.read_csv(run.predictions("test"))
    assert expected["group"].isna().any()
    np.testing.assert_allclose(model.predict(rows[split == "test"])["score"], expected["score"], atol=1e-6)
    with pytest.raises(UserError, match=r"'mal'.*f, m"):
        model.predict(rows.assign(sex="mal"))
