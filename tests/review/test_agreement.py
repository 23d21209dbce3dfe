import krippendorff
import numpy as np
import pandas as pd
import pytest
from statsmodels.stats import inter_rater

from cfvision.review.status import estimate, fleiss_kappa, krippendorff_alpha, with_the_rest


@pytest.mark.parametrize("seed", range(12))
def test_both_coefficients_equal_the_libraries(seed):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([0.6] * (2 + seed % 3), 40)
    whole, uneven = random.multinomial(2 + seed % 5, chances), random.multinomial(random.integers(0, 7, 40), chances)
    assert estimate(fleiss_kappa, whole)["value"] == pytest.approx(inter_rater.fleiss_kappa(whole))
    for counts in (whole, uneven):
        expected = krippendorff.alpha(value_counts=counts, level_of_measurement="nominal")
        assert estimate(krippendorff_alpha, counts)["value"] == pytest.approx(expected)


def test_kappa_with_unequal_panels_by_hand():
    # Agreeing pairs of votes: 1, 1/3 and 1. The mean share of the first answer is 5/9. A lone vote is left out.
    chance = (5 / 9) ** 2 + (4 / 9) ** 2
    found = estimate(fleiss_kappa, np.array([[2, 0], [2, 1], [0, 4], [1, 0]]))
    assert found["value"] == pytest.approx((7 / 9 - chance) / (1 - chance))


@pytest.mark.parametrize("coefficient", [fleiss_kappa, krippendorff_alpha])
def test_one_answer_is_undefined_and_a_few_unanimous_items_prove_little(coefficient):
    assert estimate(coefficient, np.array([[5, 0], [5, 0], [0, 1]])) == {"value": None, "low": None, "high": None}
    found = estimate(coefficient, np.array([[5, 0], [0, 5], [5, 0]]))
    assert found["value"] == found["high"] == pytest.approx(1) and found["low"] < 0.6


@pytest.mark.parametrize(("items", "share", "error"), [(15, 0.5, 0.03), (30, 0.2, 0.1), (150, 0.35, 0.25)])
@pytest.mark.slow
def test_intervals_cover_the_true_agreement(items, share, error):
    random, yes = np.random.default_rng(items), share * (1 - error) + (1 - share) * error
    truth, covered = 1 - error * (1 - error) / (yes * (1 - yes)), []
    for _ in range(200):
        votes = random.binomial(5, np.where(random.random(items) < share, 1 - error, error))
        found = estimate(krippendorff_alpha, np.stack([votes, 5 - votes], axis=1))
        covered.append(found["low"] <= truth <= found["high"])
    assert np.mean(covered) >= 0.91


def test_each_reviewer_is_compared_with_the_other_people_alone():
    votes = ["p a y", "p b y", "p c n", "p m n", "q a n", "q b n", "q m y", "r a y"]
    answers = pd.DataFrame([vote.split() for vote in votes], columns=["id", "reviewer", "answer"])
    answers = answers.assign(question="v", kind=np.where(answers["reviewer"] == "m", "model-labelled", "human"))
    found = {name: (row["compared"], row["agreement"]) for name, row in with_the_rest(answers).iterrows()}
    assert found == {"a": (2, 0.75), "b": (2, 0.75), "c": (1, 0), "m": (2, pytest.approx(1 / 6))}
    # With a's two answers shuffled, each meets the others' answers to p (half yes) and to q (no) equally often.
    assert with_the_rest(answers).loc[["a", "c"], "chance"].tolist() == [0.5, 0]
