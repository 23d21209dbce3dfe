import pandas as pd
import pytest

from cfvision.experiments.selection import select
from cfvision.experiments.spec import Selection

# Point: accuracy, CD and DEO of its two seeds. 98% of the baseline's 0.9 is 0.882.
POINTS = {
    "weak": [(0.90, 0.10, 0.30), (0.90, 0.10, 0.30)],
    "lucky seed": [(0.89, 0.00, 0.10), (0.89, 0.12, 0.10)],
    "steady": [(0.87, 0.05, 0.20), (0.90, 0.05, 0.20)],
    "strong": [(0.88, 0.01, 0.05), (0.88, 0.01, 0.05)],
    "constant": [(0.95, 0.00, 0.00), (0.95, 0.00, 0.00)],
}
RUNS = pd.DataFrame(
    [
        (point, seed, *figures, (point, seed) == ("constant", 1))
        for point in POINTS
        for seed, figures in enumerate(POINTS[point])
    ],
    columns=["point", "seed", "accuracy", "cd", "deo", "near_constant"],
).assign(worse_than_chance=False)
BASELINE = pd.DataFrame({"point": "", "accuracy": [0.88, 0.92]})


@pytest.mark.parametrize(
    ("rule", "point", "remark"),
    [
        ({}, "weak", ""),
        ({"metric": "cd"}, "strong", ""),
        ({"metric": "Accuracy"}, "weak", ""),
        ({"metric": "cd", "accuracy": 0.98}, "steady", ""),
        ({"metric": "deo", "accuracy": 0.98}, "lucky seed", ""),
        ({"metric": "cd", "accuracy": 1.01}, "weak", "no grid point keeps 101% of the baseline's accuracy"),
        ({"at_most": {"deo": 0.25}}, "lucky seed", ""),
        ({"at_most": {"deo": 0.01}}, "strong", "no grid point meets the bounds"),
    ],
)
def test_rules_choose_by_means_over_seeds_and_never_a_constant(rule, point, remark):
    assert select(RUNS, RUNS, BASELINE, Selection(**rule)) == (point, remark)


def test_a_point_that_is_worse_than_chance_on_a_seed_does_not_compete():
    runs = RUNS.assign(worse_than_chance=RUNS.index == 7)
    assert select(RUNS, runs, BASELINE, Selection(metric="cd")) == ("steady", "")


def test_a_point_that_lacks_a_seed_does_not_compete():
    finished = RUNS.drop(index=3)
    assert select(RUNS, finished, BASELINE, Selection(metric="cd")) == ("strong", "4 of 5 grid points finished")


def test_nothing_is_chosen_without_grounds():
    rule = Selection(metric="cd", accuracy=0.98)
    remark = "every grid point is near-constant or worse than chance"
    assert select(RUNS, RUNS.assign(near_constant=True), BASELINE, rule) == (None, remark)
    assert select(RUNS, RUNS, BASELINE[:0], rule)[0] is None
    assert select(RUNS, RUNS.drop(columns="cd"), BASELINE, rule)[0] is None


def test_a_point_whose_figure_is_undefined_on_a_seed_does_not_compete():
    runs = RUNS.assign(cd=RUNS["cd"].drop(index=7))
    remark = "cd is undefined on validation data at 1 of 5 grid points"
    assert select(RUNS, runs, BASELINE, Selection(metric="cd")) == ("steady", remark)


def test_an_unfinished_baseline_is_named_and_a_lucky_seed_of_it_sets_no_floor():
    rule = Selection(metric="cd", accuracy=0.98)
    assert select(RUNS, RUNS, BASELINE[:1], rule) == ("strong", "chosen against 1 of the baseline's 2 seeds")
    gridded = pd.concat([BASELINE, pd.DataFrame({"point": ["one seed"], "accuracy": 0.99})], ignore_index=True)
    assert select(RUNS, RUNS, gridded, rule) == ("steady", "")
