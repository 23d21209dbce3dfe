"""A frozen rule's gap on new data, against many simulated pairs of splits."""

from dataclasses import replace

import numpy as np
import pytest

from cfvision.methods.rules.correction import Correction
from cfvision.methods.rules.thresholds import Thresholds

SHIFTS = np.array([0.0, 1, -1])


def draw(split, random, size, first):
    group = np.arange(3 * size) % 3
    scores = random.normal(SHIFTS[group], 2)
    outputs, batch = split(scores, group, (scores + random.normal(size=len(group)) > 0).astype(int))
    return outputs, replace(batch, index=batch.index + first)


def reports(rule, split, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        val, test = draw(split, random, 40, 0), draw(split, random, 100, 1000)
        rule.fit(*val)
        yield [rule.report(rule(outputs, batch.group, {}), batch) for outputs, batch in (val, test)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "gap"),
    [
        (Correction(eps=0.01, batch_size=300), "pooled_gap"),
        (Correction(constraint="residual", eps=0.001, batch_size=300), "pooled_gap"),
        (Thresholds(eps=0.01), "decision_gap"),
    ],
)
@pytest.mark.slow
def test_the_expected_gap_is_the_mean_gap_on_new_data(ready, split, rule, gap):
    val, test = zip(*reports(ready(rule, attributes=(3,)), split, 100), strict=True)
    assert not [name for name in val[0] if "expected" in name or name.endswith("_low")]
    expected, found = (np.mean([own[name] for own in test]) for name in (f"expected_{gap}", gap))
    assert expected == pytest.approx(found, rel=0.15)
    assert all(own[f"{gap}_low"] <= own[gap] <= own[f"{gap}_high"] for own in test)


@pytest.mark.slow
def test_the_interval_covers_the_corrected_models_true_gap(ready, split):
    rule, covered = ready(Correction(eps=0.01, batch_size=300), attributes=(3,)), 0
    for _, test in reports(rule, split, 100):
        covered += (
            test["pooled_gap_low"] <= np.ptp(SHIFTS + rule.corrections[:, 0, 0].numpy()) <= test["pooled_gap_high"]
        )
    assert covered >= 92
