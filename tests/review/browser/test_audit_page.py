"""The audit's page, which shares the review pages' browser."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow
RIGHTMOST = "Math.max(...[...document.querySelectorAll('td')].map((cell) => cell.getBoundingClientRect().right))"


def test_fourteen_groups_and_nine_classes_fit_a_laptop_and_a_phone(command, tmp_path, tab):
    random, size = np.random.default_rng(0), 6000
    races = ["Black", "East Asian", "Indian", "Latino", "Middle Eastern", "Southeast Asian", "White"]
    frame = pd.DataFrame({"race": random.choice(races, size), "gender": random.choice(["Female", "Male"], size)})
    behind = (frame["race"] == "Indian") & (frame["gender"] == "Male")
    age = random.integers(9, size=size)
    guess = (age + (random.random(size) < np.where(behind, 0.5, 0.2))) % 9
    frame.assign(target=age, prediction=guess, cf_prediction=age).to_csv(tmp_path / "ages.csv", index=False)
    command("audit", tmp_path / "ages.csv", "--group", "race,gender", "--out", tmp_path / "out")
    page = tab.page
    page.set_content((tmp_path / "out" / "audit.html").read_text(encoding="utf-8"))
    assert "is Indian & Male" in page.locator(".verdict p").first.inner_text()
    assert page.locator(".grid td small").count() == 126 and page.locator(".grid .marked").count() == 2
    assert [page.locator("body > .rows").nth(n).locator("tbody tr").count() for n in (0, 1, 3)] == [14, 7, 2]
    for summary in page.locator("summary").all():
        summary.click()
    for width, height in (1280, 720), (375, 667):
        page.set_viewport_size({"width": width, "height": height})
        assert page.locator(".verdict").bounding_box()["y"] < height / 2
        assert page.evaluate(RIGHTMOST) <= width
