"""A table's folder in each released format, which every later version must open. Never regenerate one.

Its data is drawn portraits, and its "published" figure is invented. Checkpoints and logs are left out.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from cfvision.experiments.results import FORMAT, Results

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "stored"
TASKS = {
    1: ["portraits-erm-7a966e429ceb", "portraits-ckd-a9d49e5bf2a2", "portraits-ckd-8f82b45f9470"],
    2: ["portraits-cp-baf1d85f3b8f", "portraits-cp-2cbb9e4cb45e", "portraits-cp-chosen-d669f3f864a0"],
}


@pytest.fixture
def stored(tmp_path):
    return lambda number: shutil.copytree(STORED / f"format-{number}", tmp_path / "stored")


def test_format_1_reports_as_it_did(stored, command):
    out = stored(1) / "table"
    assert "drawn portraits" in command("report", out)
    table = pd.read_csv(out / "table.csv", keep_default_na=False)
    assert table[["method", "point", "seeds", "published_accuracy"]].to_numpy().tolist() == [
        ["erm", "", 1, "0.5"],
        ["ckd", "terms.cp.weight=1", 1, ""],
    ]
    for name, values in {"accuracy": [37 / 60, 38 / 60], "cd": [5 / 60, 4 / 60], "deo": [17 / 24, 3 / 4]}.items():
        assert table[name].tolist() == pytest.approx(values)
    assert sorted(path.stem for path in out.glob("*.pdf")) == ["cd-vs-deo", "group-rates"]


def test_format_2_keeps_the_point_that_its_first_seed_chose(stored):
    """Its runs are of format 3. The other point has no run on the second seed."""
    results = Results.open(stored(2) / "table")
    (row,) = results.table.to_dict("records")
    assert (row["point"], row["seeds"], row["unfinished"], results.progress) == ("terms.cp.weight=0.01", 2, 0, "")
    assert (row["accuracy"], row["cd"]) == pytest.approx((21 / 36, (6 + 1) / 72))
    assert any("seed 0 alone" in note for note in results.notes)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_its_command_finds_nothing_to_train(number, stored, command):
    folder, done = stored(number), [["done", name] for name in TASKS[number]]
    assert [[row["state"], row["name"]] for row in command.json("status", folder / "table")["runs"]] == done
    listed = command("reproduce", folder / "table.yaml", "--out", folder / "table", "--list")
    assert [line.split()[:2] for line in listed.splitlines()[:3]] == done


def test_its_command_runs_again_beside_the_files_that_it_wrote(stored, command):
    folder = stored(1)
    (folder / "table" / "pairs.png").write_text("As an earlier release drew it.")
    command("reproduce", folder / "table.yaml", "--out", folder / "table")
    assert pd.read_csv(folder / "table" / "table.csv")["published_accuracy"][0] == 0.5


def test_its_edits_would_keep_their_folder(stored, command):
    folder = stored(1)
    with (folder / "table.yaml").open("a") as table:
        table.write("edits: {portraits: [no-change]}\n")
    listed = command("reproduce", folder / "table.yaml", "--out", folder / "table", "--list")
    assert "portraits-noop-test-a003af667ce4-0-of-1" in listed
