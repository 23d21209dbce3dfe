"""The page of `audit --out`, for a predictions file."""

import json
import re

import numpy as np
import pandas as pd

from cfvision.audit.page import MOST_PAIRS

HOSTILE = "<script>alert(1)</script>"
ROWS = [
    ["a", 1, HOSTILE, 1, 0.9, 0, 0.25, None, None],
    ["b", 1, HOSTILE, 1, 0.8, 1, 0.7, None, None],
    ["c", 0, "men", 0, 0.4, 0, 0.35, 1, 0.6],
    ["d", 0, "men", 0, 0.4, 1, 0.7, 1, 0.6],
    ["e", 1, "men", 1, 0.9, None, None, None, None],
]
COLUMNS = ["id", "target", "group", "prediction", "score", "cf_prediction", "cf_score"]


def page_of(command, frame, folder, *words):
    frame.to_csv(folder / "given.csv", index=False)
    result = command.json("audit", folder / "given.csv", "--out", folder / "out", *words)
    assert json.loads((folder / "out" / "audit.json").read_text()) == result
    return (folder / "out" / "audit.html").read_text()


def by_hand():
    return pd.DataFrame(ROWS, columns=[*COLUMNS, "cf_reference", "cf_reference_score"])


def test_the_gallery_holds_the_pairs_that_flipped_against_their_references(command, tmp_path):
    page = page_of(command, by_hand(), tmp_path)
    pairs = re.findall(r"score (\S+)</small>.*?score (\S+)</small>.*?<figcaption>(\w)<", page, re.DOTALL)
    assert sorted(pairs) == [("0.600", "0.350", "c"), ("0.900", "0.250", "a")]
    assert page.count("1 of 2 pairs flipped") == 2
    assert "<strong>50.0%</strong>" in page and "small cells" in page
    assert HOSTILE not in page and "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|https?:", page)
    assert command.json("audit", tmp_path / "out" / "predictions.csv")["cd"]["value"] == 0.5


def test_the_page_is_bounded(command, tmp_path):
    random = np.random.default_rng(0)
    sizes = {"target": 10, "prediction": 10, "cf_prediction": 10, "group": 12}
    page = page_of(command, pd.DataFrame({name: random.integers(n, size=5000) for name, n in sizes.items()}), tmp_path)
    assert page.count("<figure") == MOST_PAIRS
    assert "96 sections with smaller shares" in page and len(page) < 100_000


def test_a_regression_has_a_page(command, tmp_path):
    frame = pd.DataFrame({"target": [1.5, 2.5, 3.5, 4.5], "prediction": [2.5, 2.5, 3.5, 3.5], "group": list("aabb")})
    assert "<strong>0.5</strong>" in page_of(command, frame, tmp_path, "--regression")


def test_only_an_audits_own_files_are_replaced(command, tmp_path):
    page_of(command, by_hand(), tmp_path)
    page_of(command, by_hand()[:4], tmp_path)
    (edited := tmp_path / "out" / "predictions.csv").write_text("my notes")
    assert "--out" in command.error("audit", tmp_path / "given.csv", "--out", tmp_path / "out")
    assert edited.read_text() == "my notes"
    assert "has no images" in command.error("audit", tmp_path / "given.csv", "--out", tmp_path / "new", "--photographs")


def test_the_audited_file_is_never_replaced(command, tmp_path):
    page_of(command, by_hand(), tmp_path)
    own = tmp_path / "out" / "predictions.csv"
    assert "overwrite the input" in command.error("audit", own, "--out", own.parent)
    assert str(own) in command.error("compare", own.parent, own)


def test_the_page_names_its_columns_and_no_folder_or_wrong_attribute(command, tmp_path):
    ids = ["/home/Ann Lee/a.jpg", "b", r"C:\Users\Ann Lee\c.jpg", "d", "e"]
    frame = by_hand().assign(id=ids, group=["blond", "blond", "dark", "dark", "dark"])
    frame = frame.rename(columns={"group": "hair", "target": "smile"})
    page = page_of(command, frame, tmp_path, "--group", "hair", "--target", "smile")
    assert "smile by hair" in page and "a.jpg" in page and "c.jpg" in page
    assert not any(text in page for text in ("Ann Lee", str(tmp_path), "of hair", "→"))


def test_each_side_shows_the_threshold_that_it_met(command, tmp_path):
    page = page_of(command, by_hand().assign(threshold=0.1, cf_threshold=0.3, cf_reference_threshold=0.5), tmp_path)
    assert sorted(re.findall(r"threshold (\S+)</small>.*?threshold ([\d.]+)", page, re.DOTALL)) == [
        ("0.100", "0.300"),
        ("0.500", "0.300"),
    ]
