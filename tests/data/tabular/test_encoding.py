import numpy as np
import pandas as pd
import pytest

from cfvision.data.datasets.tabular.encoding import encode, fit_categories, fit_numbers, reveals, surprises
from cfvision.data.reading.columns import categories, numbers
from cfvision.data.reading.conditions import Condition
from cfvision.errors import UserError


def cells(*values):
    return pd.Series(values, range(2, 2 + len(values)), object, "x")


def test_encoding_by_hand():
    codes = [
        fit_numbers("size", np.array([1, 5, np.nan]), "standard"),
        fit_numbers("rank", np.array([10.0, 20, 60]), "minmax"),
        fit_categories("city", categories(cells("Oslo", "lima", "OSLO"))),
    ]
    rows = pd.DataFrame({"city": ["LIMA", "Bern", "oslo"], "size": ["7", "?", "3"], "rank": ["35", "110", ""]})
    expected = [[2, 0, 0.5, 0, 1], [0, 1, 2, 0, 0], [0, 0, 0.4, 1, 0]]
    np.testing.assert_allclose(encode(rows, codes, "f").array, expected)
    size, rank, city = surprises(rows, codes, "f")
    assert "training mean, 3." in size and "training mean, 30." in rank and "1 rows: 'Bern'" in city


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1,5", "1,234", "NA"], [1.5, 1.234, np.nan]),
        (["$1,234.50", "$1,000", "$7"], [1234.5, 1000, 7]),
        (["1.234,50 €", "1.000", "7"], [1234.5, 1000, 7]),
        (["1 234", "−2", "1e3", "1 234"], [1234, -2, 1000, 1234]),
    ],
)
def test_numbers_as_people_write_them(written, meant):
    np.testing.assert_allclose(numbers(cells(*written), "f"), meant)


@pytest.mark.parametrize("cell", ["1,234", "12x", "inf"])
def test_a_doubtful_number_is_refused_with_its_line(cell):
    with pytest.raises(UserError, match="line 4"):
        numbers(cells("1", "1", cell), "f")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("x>=25", ["0", "1", "1", ""]), ("x<25", ["1", "0", "0", ""]), ("x=24|30.0", ["1", "0", "1", ""])],
)
def test_conditions(text, expected):
    assert list(Condition.parse(text)(cells("24", "25", "30", ""), "f")) == expected


@pytest.mark.parametrize("seed", range(10))
def test_noise_and_honest_signals_reveal_nothing(seed):
    draw = np.random.default_rng(seed)
    count = draw.integers(40, 400)
    value = draw.normal(size=count)
    noisy = value + draw.normal(size=count)
    for target in noisy, (noisy > 0).astype(int), np.digitize(noisy, [-1, 1]):
        columns = value, value.round(), draw.normal(size=count), draw.integers(count, size=count).astype(str)
        assert not any(reveals(pd.Series(column), target) for column in columns)
