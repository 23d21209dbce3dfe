"""What qualifies a figure reaches every output, and a newcomer can read them. Predictions are written by hand."""

import json
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from playwright.sync_api import sync_playwright
from scipy import stats

from cfvision.cli import main
from cfvision.config.settings import build
from cfvision.experiments.cells import differences_table, groups_table, main_table
from cfvision.experiments.figures import TableFigure, canvas
from cfvision.experiments.findings import findings
from cfvision.experiments.launch.ledger import Ledger, WorkItem
from cfvision.experiments.results import Results
from cfvision.training.folder import FORMAT

pytestmark = pytest.mark.slow

SWEEP = {"class_path": "cfvision.experiments.figures.sweep.Sweep", "setting": "data.alpha"}
FRONTS = {"class_path": "cfvision.experiments.figures.fronts.DeferralFronts"}
ROW_FLAGS = {"cp": "provisional", "constant": "near-constant", "coin": "worse than chance"}
DATA_FLAGS = ["small cells", "unreviewed edits", "lost edits", "mixed precisions"]
ABOUT_PAIRS = ["91.0", "84.0", "model-labelled", "7 of 50 (Male=0", "The editor blurs faces"]
FIGURES = [
    {"class_path": "cfvision.experiments.figures.Tradeoff"},
    {"class_path": "cfvision.experiments.figures.groups.GroupRates"},
]
PAIRS = {
    "editor": "painter",
    "screening": {
        "changed": {"value": 0.91, "low": 0.88, "high": 0.93},
        "target_kept": {"value": 0.84, "low": 0.8, "high": 0.87},
    },
    "lost": {"Male=0 × Smiling=1": [7, 50], "Male=1 × Smiling=1": [0, 50]},
}


def predictions(errors=5, flips=4, size=50, groups=("0", "1")):
    """Cells of `size`, with 2 errors each and `errors` among the first group's positives. The last rows flip."""
    frame = pd.DataFrame(
        {"group": np.repeat(groups, 2 * size), "target": np.tile(np.repeat([1, 0], size), len(groups))}
    )
    wrong = (frame.index % size < 2) | (frame.index < errors)
    frame["prediction"] = frame["target"] ^ wrong
    return frame.assign(cf_prediction=frame["prediction"] ^ (frame.index >= len(frame) - flips))


def write_run(folder, test, val=None, achieved=None, **info):
    folder.mkdir(parents=True)
    test.to_csv(folder / "predictions.csv", index=False)
    (test if val is None else val).to_csv(folder / "val_predictions.csv", index=False)
    values = [[name] for name in test["group"].unique()]
    schema = {"target": "Smiling", "classes": ["0", "1"], "group_columns": ["Male"], "group_values": values}
    info = {"task": {"schema": schema}, "notes": ["written by hand"], "fingerprint": {}} | info
    (folder / "run.json").write_text(json.dumps({"format": FORMAT, **info}))
    counts = {"val": {"n": len(test if val is None else val)}, "test": {"n": len(test)}}
    metrics = {"format": FORMAT, **counts, "achieved": achieved or {"val": {}, "test": {}}}
    (folder / "metrics.json").write_text(json.dumps(metrics))
    (folder / "config.yaml").write_text("format: 1\ndata: {name: toy}\npairs: []\n")
    (folder / "done").touch()


def write_plan(out, rows, **table):
    """`rows` gives each method, or method and grid weight, a list by seed of `write_run`'s arguments or None."""
    cells = []
    for number, (key, seeds) in enumerate(rows.items()):
        method, point = (key[0], {"w": key[1]}) if isinstance(key, tuple) else (key, {})
        for seed, run in enumerate(seeds):
            labels = {"data": "toy", "backbone": "cnn", "method": method, "point": point}
            cells.append(labels | {"seed": seed, "run": f"{number}-{seed}"})
            if run:
                write_run(out / "runs" / cells[-1]["run"], **run)
    methods, seeds = (list(dict.fromkeys(cell[key] for cell in cells)) for key in ("method", "seed"))
    table = {"data": {"toy": {"data.alpha": 0.5}}, "methods": methods, "seeds": seeds, "figures": []} | table
    (out / "runs").mkdir(parents=True, exist_ok=True)
    (out / "plan.json").write_text(json.dumps({"format": 1, "table": table, "runs": "runs", "cells": cells}))
    return out


def runs(*errors, **settings):
    return [{"test": predictions(count, **settings)} for count in errors]


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """A table with every flag. The better of cp's grid points lacks a seed."""
    notes = ["counterfactual pairs are not reviewed", "counterfactual pairs: The editor blurs faces"]
    info = {"data": {"pairs": PAIRS}, "pair_notes": notes, "precision": "float32"}
    plain = predictions(size=25)
    coin = plain["target"] ^ (plain.index % 25 < 13)  # 48% in every cell: no gap, and no flip.
    rows = {
        "erm": runs(9, 10, 12, size=25, flips=20),
        ("cp", 1): runs(6, 7, 7, size=25),
        ("cp", 2): runs(3, 3, 3, size=25),
        "ckd": runs(4, 5, 4, size=25, flips=8),
        "constant": [{"test": plain.assign(prediction=0, cf_prediction=0), "precision": "bfloat16"}] * 3,
        "coin": [{"test": plain.assign(prediction=coin, cf_prediction=coin)}] * 3,
    }
    rows = {key: [info | run for run in seeds] for key, seeds in rows.items()}
    rows["cp", 2][2] = None
    columns = ["accuracy", "balanced_accuracy", "worst_group_accuracy", "cd", "cd_balanced", "deo", "rfp"]
    out = write_plan(tmp_path_factory.mktemp("flawed"), rows, columns=columns, select={"metric": "deo"})
    assert main(["report", str(out)]) == 0
    return out


@pytest.fixture
def draw(monkeypatch, tmp_path):
    """Draw one of a table's figures, and return it as it was saved."""

    def figure_of(out, settings):
        saved, save = [], canvas.write_figure
        monkeypatch.setattr(canvas, "write_figure", lambda *args: (save(*args), saved.append(args[0])))
        build(settings, TableFigure, "figures").draw(Results.open(out), tmp_path / "figure.png")
        return saved[0]

    return figure_of


def texts_of(figure):
    """The texts that are drawn: ticks beyond an axis's ends are not."""
    hidden = set()
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        shown = [tick for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
        hidden |= {tick.label1 for tick in (*axis.majorTicks, *axis.minorTicks) if tick not in shown}
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text() and text not in hidden]


@pytest.mark.parametrize("name", ["table", "runs", "differences", "intervals", "groups"])
def test_every_csv_has_each_rows_flags_and_the_notes(flawed, name):
    table = pd.read_csv(flawed / f"{name}.csv")
    for row in table.to_dict("records"):
        own = [ROW_FLAGS[row["method"]]] if row["method"] in ROW_FLAGS else []
        if name == "runs" and own == ["provisional"]:  # A finished run's own figures are final.
            own = []
        assert row["flags"].split(", ") == own + DATA_FLAGS
        assert all(words in row["notes"] for words in ["17 of 18 runs", "has 25", "bfloat16 (constant)", *ABOUT_PAIRS])
    assert set(table["method"]) >= set(ROW_FLAGS)


@pytest.mark.parametrize("name", ["table.md", "table.tex", "report.md", "report.tex", "report.html", "terminal"])
def test_every_text_shows_every_flag(flawed, name, command):
    text = command("report", flawed) if name == "terminal" else (flawed / name).read_text("utf-8")
    shown = "\n".join(line for line in text.splitlines() if not line.startswith("%")).replace("{-}", "-").lower()
    for words in ["17 of 18 runs", *ROW_FLAGS.values(), *DATA_FLAGS, *ABOUT_PAIRS]:
        assert words.lower() in shown
    if name.startswith("report"):
        assert shown.index("17 of 18 runs") < shown.index("93.0") < shown.index("test split")
        assert shown.count("17 of 18 runs") == shown.count("model-labelled") == 5  # The top, and four tables.


@pytest.mark.parametrize("settings", [*FIGURES, SWEEP, FRONTS], ids=lambda settings: settings["class_path"][29:])
def test_every_figure_shows_every_flag_and_gives_a_method_one_look(flawed, draw, settings):
    figure = draw(flawed, settings)
    texts = [text.get_text() for text in texts_of(figure)]
    assert {"Provisional: 17 of 18 runs finished", "cp *", "constant †", "coin ‡"} <= set(texts)
    assert all(words.lower() in " ".join(" ".join(texts).split()).lower() for words in DATA_FLAGS + ABOUT_PAIRS)
    points = [line for axes in figure.axes for line in axes.lines if line.get_linestyle() == "None"]
    assert {(line.get_color(), line.get_marker(), line.get_markerfacecolor() == "white") for line in points} == {
        ("#0072b2", "o", False),
        ("#d55e00", "s", False),
        ("#009e73", "^", False),
        ("#cc79a7", "D", True),
        ("#e69f00", "v", True),
    }
    assert all(min(*axes.get_xlim(), axes.get_ylim()[0]) >= 0 for axes in figure.axes)


def test_the_trade_off_shows_accuracy_and_keeps_a_coin_off_its_front(flawed, draw):
    panel, strip = draw(flawed, FIGURES[0]).axes
    front = next(line for line in panel.lines if line.get_linestyle() == "--")
    assert front.get_xydata() == pytest.approx(np.array([[4, 4 * (20 / 3 - 2)], [8, 4 * (13 / 3 - 2)]]))  # cp and ckd.
    assert strip.get_xlabel().startswith("Accuracy")
    assert strip.lines[-1].get_xdata() == pytest.approx(48)


@pytest.mark.parametrize(("groups", "methods"), [(14, 3), (2, 22)])
def test_nothing_is_overprinted(tmp_path, draw, groups, methods, recwarn):
    names = [f"gender=Female & race=Southeast Asian {number}" for number in range(groups)]
    rows = {f"balanced+m{n}": runs(3 + n % 7, flips=25 - n, groups=names) for n in range(methods)}
    out = write_plan(tmp_path / "out", rows)
    for settings in [*FIGURES, SWEEP]:
        figure = draw(out, settings)
        figure.draw_without_rendering()
        boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in texts_of(figure)]
        assert [(one, other) for (one, a), (other, b) in combinations(boxes, 2) if a.overlaps(b)] == []
        assert set(rows) <= {text for text, _ in boxes}
    assert [str(warning.message) for warning in recwarn if "layout" in str(warning.message)] == []


@pytest.fixture(scope="module")
def page(lacking):
    with sync_playwright() as playwright:
        found = filter(None, map(shutil.which, ("chromium", "google-chrome", playwright.chromium.executable_path)))
        yield playwright.chromium.launch(executable_path=next(found, None) or lacking("No Chromium")).new_page()


@pytest.mark.parametrize("width", [390, 1280])
def test_names_and_flags_stay_in_view_beside_numbers(flawed, page, width):
    page.set_viewport_size({"width": width, "height": 720})
    page.goto((flawed / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator(".findings summary").bounding_box()["y"] < 250
    spans = "parts => parts.map(part => part.getBoundingClientRect()).map(box => [box.left, box.right])"
    tables = page.locator("div.scroll").all()
    assert len(tables) == 4
    for table in tables:
        assert width < 1280 or table.evaluate("box => box.scrollWidth <= box.clientWidth")
        for distance in 0, 9999:
            table.evaluate("(box, distance) => box.scrollLeft = distance", distance)
            names, numbers = (table.locator(own).evaluate_all(spans) for own in (".name, .flag", "td span"))
            assert all(0 <= left < right <= width for left, right in names)
            assert any(names[0][1] <= left < right <= width for left, right in numbers)


def test_the_latex_table_and_its_notes_fit_an_article(flawed, tmp_path, lacking):
    if not shutil.which("pdflatex"):
        lacking("pdflatex is not installed: apt-get install texlive-latex-recommended")
    (tmp_path / "paper.tex").write_text(
        r"\pdfcompresslevel=0\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\begin{table}"
        r"\input{table}\end{table}\end{document}"
    )
    words = "pdflatex", "-interaction=nonstopmode", "-halt-on-error", f"-output-directory={tmp_path}"
    done = subprocess.run([*words, tmp_path / "paper.tex"], cwd=flawed, capture_output=True, check=True)
    assert b"Overfull" not in done.stdout
    assert b"(Unreview)" in (tmp_path / "paper.pdf").read_bytes()  # A kern follows.


def test_a_failed_run_and_a_shift_that_did_nothing_are_flagged(tmp_path):
    def shifted(weight):
        figures = {"shift.weight": weight, "shift.cells_left_out": 1}
        return [{"test": predictions(), "achieved": {"val": figures, "test": figures}}]

    out = write_plan(tmp_path, {"erm": [None], "shift": shifted(0), "cp+shift": shifted(5)})
    ledger, task = Ledger(out / "jobs"), WorkItem("0-0", "train", "erm", str(out / "runs" / "0-0"))
    ledger.enrol(out, [task])
    ledger.note(task.name, ledger.add("local", out, [[task]]), "failed", "Out of memory.")
    results = Results.open(out)
    assert results.table["flags"].tolist() == ["provisional, failed runs", "nothing shifted", ""]
    assert main_table(results).lines()[0][3] == "failed"


def test_a_report_replaces_that_of_an_earlier_release_and_keeps_a_users_edits(tmp_path, command):
    out = write_plan(tmp_path, {"erm": runs(5)})
    for name in "table.csv", "table.tex":
        (out / name).write_text("by 0.5.0")
    command("report", out)
    assert "tabular" in (out / "table.tex").read_text()
    (out / "table.tex").write_text("edited for the paper")
    assert "table.tex" in command.error("report", out)
    assert (out / "table.tex").read_text() == "edited for the paper"


def test_a_difference_is_provisional_while_the_baseline_is(tmp_path):
    results = Results.open(write_plan(tmp_path, {"erm": [*runs(9, 10), None], "cp": runs(3, 4, 5)}))
    assert results.table["flags"].tolist() == ["provisional", ""]
    assert set(results.differences["flags"]) == {"provisional"}
    assert differences_table(results).lines()[0][2] == "cp (provisional)"
    assert "over up to 3 seeds" in main_table(results).title


def test_a_run_that_ends_while_the_report_is_written_is_in_none_of_it(tmp_path):
    results = Results.open(write_plan(tmp_path, {"erm": [*runs(9), None]}))
    assert len(results.val) == 1
    write_run(tmp_path / "runs" / "0-1", predictions())
    assert results.table[["seeds", "unfinished"]].to_numpy().tolist() == [[1, 1]]


def test_the_top_says_who_is_best_by_how_much_and_how_surely(tmp_path):
    errors = {"erm": [20, 22, 25], "cp": [10, 11, 12], "ckd": [5, 7, 7]}
    flips = {"erm": 30, "cp": 4, "ckd": 4}
    rows = {method: runs(*own, flips=flips[method]) for method, own in errors.items()}
    results = Results.open(write_plan(tmp_path, rows, columns=["cd", "deo"]))
    (finding,) = findings(results)
    assert finding.headline == "toy · cnn: cp and ckd tie on CD; ckd is best on DEO."
    assert "lower is better): ckd has 8.7%" in finding.details[1]
    for rival in "cp", "erm":
        ours, theirs = 2 * np.array(errors["ckd"]), 2 * np.array(errors[rival])
        low, high = stats.ttest_rel(theirs, ours).confidence_interval()
        lead = f"{(theirs - ours).mean():.1f} points lower than {rival}"
        assert f"{lead} (95% interval over 3 seeds: {low:.1f} to {high:.1f}), which holds" in finding.details[1]
    assert [[cell.best for cell in row.cells] for row in main_table(results).rows] == [[0, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"erm": [10, 11, 12], "cp": [5, 6, 7], "kd": [3, 4, 40]}, "Its lead over kd may be chance"),
        ({"erm": [4, 12, 9], "cp": [5, 6, 7]}, "which may be chance"),
        ({"erm": [9], "cp": [5]}, "on one seed, which may be chance"),
        ({"erm": [40], "cp": [3]}, "beyond the test split's sampling error"),
    ],
)
def test_an_unsure_lead_is_not_called_best(tmp_path, rows, words):
    out = write_plan(tmp_path, {method: runs(*errors) for method, errors in rows.items()}, columns=["deo"])
    (finding,) = findings(Results.open(out))
    verb = "leads clearly, for this one seed," if "beyond" in words else "leads, but not surely,"
    assert finding.headline == f"toy · cnn: cp {verb} on DEO."
    assert words in finding.details[0]


def test_cells_have_names_and_a_column_without_a_figure_gives_way_to_a_note(tmp_path):
    results = Results.open(write_plan(tmp_path, {"erm": [{"test": predictions().drop(columns="cf_prediction")}]}))
    assert main_table(results).columns == ["Accuracy (%) ↑", "Balanced accuracy (%) ↑", "DEO (%) ↓"]
    assert "CD is not shown: it needs pairs" in main_table(results).notes[-1]
    assert groups_table(results).lines()[1] == ["toy", "cnn", "erm", "Male=0", "Smiling=1", "50", "90.0"]


@pytest.mark.parametrize(
    ("origin", "flags"),
    [
        ("exact", ""),
        ("reviewed: 5 of 9 edits kept, and 2 still undecided", "unreviewed edits"),
        ("reviewed: 5 of 9 edits kept (test split); not reviewed (validation split)", ""),
        ("not reviewed (test split); exact (validation split)", "unreviewed edits"),
    ],
)
def test_only_test_pairs_count_as_unreviewed(tmp_path, origin, flags):
    run = {"test": predictions(), "pair_notes": [f"counterfactual pairs are {origin}"]}
    assert Results.open(write_plan(tmp_path, {"erm": [run]})).table["flags"].item() == flags


def test_a_bound_on_validation_data_stands_beside_that_splits_gap(tmp_path):
    bound = {"layer.val_pooled_gap_bound": 0.01}
    test = {"layer.pooled_gap": 0.55, "layer.pooled_gap_low": 0.1, "layer.pooled_gap_high": 0.9}
    test["layer.expected_pooled_gap"] = 0.4
    run = {"test": predictions(), "achieved": {"val": bound | {"layer.pooled_gap": 0.009}, "test": bound | test}}
    results = Results.open(write_plan(tmp_path, {"layer": [run]}, columns=["layer.pooled_gap", *bound]))
    table = main_table(results)
    assert dict(zip(table.columns, table.lines()[0][3:], strict=True)) == {
        "layer: pooled gap ↓": "0.55",
        "layer: expected pooled gap": "0.4",
        "layer: pooled gap bound, on validation data": "0.01",
        "layer: pooled gap, on validation data": "0.009",
    }
    assert results.intervals[["value", "low", "high"]].to_numpy().tolist() == [[0.55, 0.1, 0.9]]


def test_cd_brings_the_part_that_the_group_input_causes(tmp_path):
    rows = {"erm": runs(5), "layer": [{"test": predictions().eval("group_only_prediction = cf_prediction")}]}
    table = main_table(Results.open(write_plan(tmp_path, rows, columns=["cd"])))
    assert table.columns == ["CD (%) ↓", "CD from the group input (%)"]
    assert [line[3:] for line in table.lines()] == [["2.0", "n/a"], ["2.0", "2.0"]]


def test_a_runs_audit_names_its_cells_and_puts_the_quality_of_its_pairs_beside_cd(tmp_path, command):
    unseen = {"editor": "sketcher", "screening": None, "lost": {}}
    write_run(
        tmp_path / "run",
        predictions().assign(unseen_prediction=1),
        data={"pairs": PAIRS, "unseen_pairs": unseen},
        pair_notes=["counterfactual pairs: The editor blurs faces"],
    )
    shown = command("audit", tmp_path / "run")
    for words in [*ABOUT_PAIRS, "of 50 in Male=1", "CD, unseen editor", "(sketcher) were not screened"]:
        assert words in shown
    assert command.json("audit", tmp_path / "run")["pair_quality"] == {"pairs": PAIRS, "unseen_pairs": unseen}
