"""The manual's example of a new data set."""

import re
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
SMALL = "--backbone", "small-cnn", "--backbone.widths", "[4]", "--image-size", 16, "--epochs", 1


def test_the_page_adds_a_data_set_with_integer_and_text_labels(command, photo, tmp_path, monkeypatch):
    section = PAGE.read_text(encoding="utf-8").partition("## Adding a method")[0]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    (tmp_path / "my_data.py").write_text(blocks["python"], encoding="utf-8")
    (tmp_path / "faces.yaml").write_text(blocks["yaml"], encoding="utf-8")
    for number in range(60):
        race = ["Asian", "Black", "White"][number % 3]
        photo(number, tmp_path / "photos" / f"{number}_{number % 2}_{race}_{number:04}.jpg", 16)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    _, look, train = (line.split()[1:] for line in blocks["sh"].splitlines())
    counts = pd.DataFrame(command.json(*look)["counts"]).groupby(["target", "group"])["n"].sum()
    assert counts.to_dict() == {(race, gender): 10 for race in ("Asian", "Black", "White") for gender in (0, 1)}
    command(*train, *SMALL, "--data.adult_from", 30)
    saved = pd.read_csv("runs/faces/predictions.csv")
    age, _, race, _ = zip(*saved["id"].str.split("_"), strict=True)
    assert saved["target"].tolist() == [int(years) >= 30 for years in age] and tuple(saved["group"]) == race
    assert command.json("audit", "runs/faces", "--group", "gender")["groups"] == ["0", "1"]
