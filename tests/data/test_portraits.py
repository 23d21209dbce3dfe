import numpy as np
import pytest


def test_the_causal_graph(load):
    labels = load("portraits", samples=20_000).attributes
    female, smiling, long_hair = labels["sex"] == "female", labels["smiling"] == "1", labels["hair"] == "long"
    assert female[smiling].mean() == pytest.approx(0.8, abs=0.015)
    for cell in smiling, ~smiling:  # G depends on A alone.
        assert long_hair[female & cell].mean() == pytest.approx(0.9, abs=0.02)
    assert abs(np.corrcoef(labels["glasses"] == "1", female)[0, 1]) < 0.025


def test_each_twin_changes_its_own_part_of_the_picture(load):
    manifest = load("portraits", samples=20)
    plain, cf, g = (
        source.reader(64)(np.arange(20)) for source in (manifest.inputs, *(t.edited for t in manifest.twins.values()))
    )
    assert (plain != cf)[:, 32:].any(axis=(1, 2, 3)).all()
    assert (plain != g).any(axis=(1, 2, 3)).all()
    mouth = np.s_[:, 40:44, 29:35]
    assert np.array_equal(plain[mouth], cf[mouth])
    assert np.array_equal(plain[:, :30], cf[:, :30])
    assert np.array_equal(plain[:, 24:42, 26:38], g[:, 24:42, 26:38])


def test_a_subsample_is_seeded_and_keeps_twins_with_their_samples(load):
    whole = load("portraits", samples=200)
    part = load("portraits", samples=200, subsample=50)
    assert part.frame["split"].value_counts().to_dict() == {"train": 30, "test": 15, "val": 5}
    assert part.frame.equals(load("portraits", samples=200, subsample=50, run_seed=3).frame)
    row = whole.frame["id"].tolist().index(part.frame["id"][7])
    assert np.array_equal(part.twins["cf"].edited.pixels(7, 32), whole.twins["cf"].edited.pixels(row, 32))
    assert "a subsample of 50 of 200" in part.notes
