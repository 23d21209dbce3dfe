"""The layer's tables and their plot."""

import numpy as np
import pandas as pd
import pytest
import yaml

from cfvision.experiments.figures import pooled_gap
from cfvision.experiments.spec import load_table, read_published, trials
from cfvision.training.resolve import resolve


@pytest.mark.parametrize("name", ["layer-images", "layer-small-batch"])
def test_every_published_figure_has_its_row_at_the_papers_scale(name):
    spec = load_table(name, "paper", [0])
    found = {(trial.data, trial.backbone, trial.method): resolve(*trial.layers) for trial in trials(spec, {})}
    published = read_published(spec.published)
    backbones = published.get("backbone", ["resnet18"] * len(published))
    assert set(zip(published["data"], backbones, published["method"], strict=True)) <= set(found)


def test_pooled_gaps_by_hand():
    gaps = pooled_gap.pooled_gaps(np.array([1.0, 3, 6, 0, 5]), np.array([[0], [0], [1], [1], [0]]), 2)
    assert gaps.to_dict() == {2: 0, 4: 1, 5: 0}


@pytest.mark.slow
def test_the_plot_ends_at_the_gap_that_the_table_reports(command, tmp_path, monkeypatch):
    table = {
        "data": ["portraits"],
        "methods": {"erm": {}, "projection": {"rules.layer": {"mode": "primal-dual", "batch_size": 4}}},
        "settings": {"data.samples": 200, "image_size": 16, "epochs": 1},
        "columns": ["layer.pooled_gap"],
        "figures": [{"class_path": "cfvision.experiments.figures.pooled_gap.PooledGap"}],
    }
    (tmp_path / "table.yaml").write_text(yaml.safe_dump(table))
    curves, measure = [], pooled_gap.pooled_gaps
    monkeypatch.setattr(pooled_gap, "pooled_gaps", lambda *args: curves.append(measure(*args)) or curves[-1])
    command("reproduce", tmp_path / "table.yaml", "--out", tmp_path / "out")
    reported = pd.read_csv(tmp_path / "out" / "table.csv")["layer.pooled_gap"].dropna().item()
    assert curves[0].iloc[-1] == pytest.approx(reported, abs=1e-6)
    assert (tmp_path / "out" / "pooled-gap.png").exists()
