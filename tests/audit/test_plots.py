from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from cfvision.audit.plots import pareto_front, tradeoff_figure, tradeoff_plot
from cfvision.errors import UserError

TABLE = pd.DataFrame(
    {
        "data": r"$\data$",
        "backbone": "cnn",
        "method": ["erm", "cp", r"$\broken{$", "constant", "no pairs"],
        "cd": [0.2, 0.02, 0.04, 0, None],
        "deo": [0.3, 0.35, 0.1, 0, 0.01],
        "deo_sd": [0.01, 0.02, None, 0, 0],
        "accuracy": [0.9, 0.8, 0.85, 0.5, 0.7],
        "near_constant": [False, False, False, True, False],
    }
)


@pytest.mark.parametrize("kind", [bool, str, float])
def test_front_knows_directions_and_skips_constant_models(kind):
    table = TABLE.astype({"near_constant": kind})
    assert pareto_front(table).tolist() == [False, True, True, False, False]
    assert pareto_front(table, "accuracy", "deo").tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_format_follows_the_suffix_and_text_is_not_math(tmp_path, suffix, start):
    tradeoff_plot(TABLE, tmp_path / f"plot.{suffix}")
    assert (tmp_path / f"plot.{suffix}").read_bytes().startswith(start)


def test_crowded_labels_stay_apart_and_an_undefined_panel_says_so():
    random = np.random.default_rng(0)
    crowd = pd.DataFrame({"data": "a", "backbone": "cnn", "method": [f"balanced+m{index}" for index in range(12)]})
    crowd[["cd", "deo"]] = random.lognormal(-3, 0.7, (12, 2))
    full, empty = tradeoff_figure(pd.concat([crowd, TABLE.tail(1).drop(columns="accuracy")])).axes
    boxes = [text.get_window_extent() for text in full.texts]
    assert len(boxes) == 12
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert "not shown: no pairs" in empty.get_xlabel()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match="Nearest: deo"):
        tradeoff_plot(TABLE, tmp_path / "plot.png", y="deoo")
    with pytest.raises(UserError, match="png, pdf"):
        tradeoff_plot(TABLE, tmp_path / "plot.docx")
    assert not list(tmp_path.iterdir())
