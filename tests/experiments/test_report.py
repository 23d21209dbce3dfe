"""Reports of runs whose predictions are written by hand."""

import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib import rc_context
from PIL import Image
from scipy import stats

from cfvision.cli import main
from cfvision.config.settings import build
from cfvision.errors import UserError
from cfvision.experiments import figures
from cfvision.experiments.cells import main_table
from cfvision.experiments.findings import findings
from cfvision.experiments.results import Results
from cfvision.experiments.spec import read_published
from cfvision.training.folder import FORMAT
from cfvision.utils.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
ODD = r"=[a]_b & 5% <i>#{x}</i> | $\input ~^ α É 漢"
SCHEMA = {"target": "y", "classes": ["0", "1"], "group_columns": ["g"], "group_values": [["a"], ["b"]]}
# Method, weight: for each seed, the errors in group a's 20 positives on (val, test). The test split prefers weight 1.
ERRORS = {
    ("erm", None): [(8, 8), (8, 10), (8, 15)],
    ("cp", 1): [(6, 0), (6, 0), (6, 0)],
    ("cp", 2): [(2, 4), (2, 5), (2, 6)],
    (ODD, None): [(1, 2), None, None],
    ("ckd", None): [None, None, None],
}


def write_run(folder, errors):
    folder.mkdir(parents=True)
    for name, wrong in zip(("val_predictions.csv", "predictions.csv"), errors, strict=True):
        frame = pd.DataFrame({"group": np.repeat(["a", "b"], 40), "target": np.tile(np.repeat([1, 0], 20), 2)})
        frame["cf_prediction"] = frame["target"]
        frame["prediction"] = frame["target"].where(frame.index >= wrong, 0)
        frame.to_csv(folder / name, index=False)
    info = {"task": {"schema": SCHEMA}, "notes": ["written by hand"], "fingerprint": {}}
    (folder / "run.json").write_text(json.dumps({"format": FORMAT, **info}))
    (folder / "metrics.json").write_text(
        json.dumps({"format": FORMAT, "val": {"n": 80}, "test": {"n": 80}, "achieved": {"val": {}, "test": {}}})
    )
    (folder / "config.yaml").write_text("format: 1\ndata: {name: toy}\npairs: []\n")
    (folder / "done").touch()


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out, cells = tmp_path_factory.mktemp("table"), []
    for number, ((method, weight), seeds) in enumerate(ERRORS.items()):
        for seed, errors in enumerate(seeds):
            labels = {"data": "toy", "backbone": "none", "method": method, "point": {"w": weight} if weight else {}}
            cells.append(labels | {"seed": seed, "run": f"{number}-{seed}"})
            if errors:
                write_run(out / "runs" / cells[-1]["run"], errors)
    (out / "paper.csv").write_text("Our paper\n\nData;Method;DEO;deo_sd;Source\ntoy;cp;0,123;0,01;Table 1\n")
    table = {
        "description": ODD,
        "data": {"toy": {"data.alpha": 0.5}},
        "methods": [method for method, _ in ERRORS],
        "seeds": [0, 1, 2],
        "select": {"metric": "deo", "accuracy": 0.98},
        "columns": ["accuracy", "deo"],
        "published": str(out / "paper.csv"),
        "figures": [
            {"class_path": "cfvision.experiments.figures.Tradeoff"},
            {"class_path": "cfvision.experiments.figures.groups.GroupRates"},
            {"class_path": "cfvision.experiments.figures.sweep.Sweep", "setting": "data.alpha", "metrics": ["deo"]},
        ],
    }
    (out / "plan.json").write_text(json.dumps({"format": 1, "table": table, "runs": "runs", "cells": cells}))
    Image.new("RGB", (8, 8)).save(out / "pairs.png")
    assert main(["report", str(out)]) == 0
    return out


class Page(HTMLParser):
    """The rows of a page's tables, and all its tags."""

    def __init__(self, text):
        super().__init__()
        self.rows, self.tags, self.in_cell = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.in_cell = True
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self.in_cell:
            self.rows[-1][-1] += text


@pytest.mark.slow
def test_the_table_has_test_means_at_the_point_that_validation_chose(out):
    row = pd.read_csv(out / "table.csv").set_index("method").loc["cp"]
    assert (row["point"], row["seeds"], row["published_source"]) == ("w=2", 3, "Table 1")
    expected = {"deo": 5 / 20, "deo_sd": 1 / 20, "accuracy": 75 / 80, "cd": 5 / 80, "published_deo": 0.123}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert ODD in set(read_table(out / "table.csv", ["method"])["method"])
    assert "'" + ODD in set(pd.read_csv(out / "table.csv")["method"])  # No spreadsheet runs it.


def test_differences_are_paired_by_seed(out):
    found = Results.open(out).differences.set_index(["method", "metric"])
    interval = stats.ttest_rel(np.array([4, 5, 6]) / 20, np.array([8, 10, 15]) / 20).confidence_interval()
    assert list(found.loc["cp", "deo"][["difference", "low", "high"]]) == pytest.approx([-6 / 20, *interval])
    alone = found.loc[ODD, "deo"]
    assert (alone["difference"], alone["seeds"]) == (pytest.approx((2 - 8) / 20), 1)
    assert np.isnan(alone["low"])


def test_the_first_seed_has_its_sampling_interval(out):
    found = pd.read_csv(out / "intervals.csv").set_index(["method", "metric"]).loc["cp", "accuracy"]
    exact = stats.binomtest(76, 80).proportion_ci()
    assert (found["seed"], found["value"]) == (0, 76 / 80)
    assert [found["low"], found["high"]] == pytest.approx(exact, abs=0.01)
    assert f"95.0 ({100 * found['low']:.1f} to {100 * found['high']:.1f})" in (out / "report.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("removed", "cell"),
    [("1-0", "93.8 ± 1.2"), ("0-2", "93.8 ± 1.2"), ("[12]-0", "missing")],
)
def test_a_choice_that_waits_for_runs_says_so_beside_its_name(out, tmp_path, removed, cell):
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(removed))
    assert main_table(Results.open(copy)).lines()[1][2:4] == ["cp (provisional)", cell]


def test_an_empty_cell_is_named_and_the_csv_says_what_its_data_is(out, tmp_path):
    path = shutil.copytree(out, tmp_path / "copy") / "runs" / "0-1" / "predictions.csv"
    pd.read_csv(path).query("group == 'a' or target == 1").to_csv(path, index=False)
    metrics = path.with_name("metrics.json")
    metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"test": {"n": 60}}))
    assert "left out of every gap: b × y=0;" in Results.open(tmp_path / "copy").data_notes[0]
    assert pd.read_csv(out / "table.csv")["notes"].str.startswith("written by hand").all()


def test_runs_that_have_moved_are_asked_for_and_the_report_is_kept(out, tmp_path, command):
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("runs"))
    assert "--runs DIR" in command.error("report", copy)
    assert (copy / "table.csv").read_bytes() == (out / "table.csv").read_bytes()
    assert Results.open(copy, out / "runs").table["seeds"].tolist() == [3, 3, 1, 0]


def test_a_front_names_the_rows_that_it_lacks(out, monkeypatch):
    drawn = []
    monkeypatch.setattr(figures, "save", lambda figure, *_: drawn.append(figure))
    figures.Tradeoff().draw(Results.open(out), out / "unwritten.png")
    assert drawn[0].axes[0].get_xlabel().endswith("not shown: ckd *")


@pytest.mark.slow
def test_each_figures_file_says_what_its_data_is(out, tmp_path):
    results = Results.open(out)
    for settings in results.spec.figures:
        with rc_context({"svg.fonttype": "none"}):
            build(settings, figures.TableFigure, "figures").draw(results, tmp_path / "figure.svg")
        texts = ElementTree.parse(tmp_path / "figure.svg").getroot().findall(".//{*}text")
        assert any(text.text.startswith("toy: written by hand; 4 cells") for text in texts)


def test_group_rates_are_means_over_seeds(out):
    rates = pd.read_csv(out / "groups.csv").query("method == 'erm'").set_index(["group", "target"])["accuracy"]
    assert rates.to_dict() == pytest.approx({("a", 0): 1, ("a", 1): 9 / 20, ("b", 0): 1, ("b", 1): 1})


@pytest.mark.parametrize("name", ["report.html", "report.md", "table.md"])
def test_pages_show_the_same_cells_and_keep_text_as_text(out, name):
    text = (out / name).read_text(encoding="utf-8")
    page = Page(text if name.endswith("html") else MarkdownIt().enable("table").render(text))
    rows = [[cell.replace(" provisional", " (provisional)") for cell in row[-5:]] for row in page.rows if row[1:]]
    assert rows[:5] == [
        ["method", "Accuracy (%) ↑", "DEO (%) ↓", "Published", "remarks"],
        ["erm", "86.2 ± 4.5", "55.0 ± 18.0", "n/a", ""],
        ["cp", "93.8 ± 1.2", "25.0 ± 5.0", "12.3 ± 1.0", "w=2"],
        [f"{ODD} (provisional)", "97.5 (1 of 3 seeds)", "10.0 (1 of 3 seeds)", "n/a", ""],
        ["ckd (provisional)", "missing", "missing", "n/a", ""],
    ]
    assert "i" not in dict(page.tags)
    assert "written by hand" in text


@pytest.mark.slow
def test_the_page_stands_alone_and_shows_photographs_only_on_request(out, command):
    def images():
        tags = Page((out / "report.html").read_text(encoding="utf-8")).tags
        assert not {"script", "link", "a", "iframe"} & dict(tags).keys()
        assert all(own["src"].startswith("data:image/png") for tag, own in tags if tag == "img")
        return [own["alt"] for tag, own in tags if tag == "img"]

    assert images() == ["cd vs deo", "group rates", "alpha sweep"]
    assert [path.read_bytes()[:4] for path in out.glob("*.pdf")] == [b"%PDF"] * 3
    command("report", out, "--photographs")
    assert images()[3:] == ["pairs"]


def test_the_latex_compiles(out, tmp_path, lacking):
    if not shutil.which("pdflatex"):
        lacking("pdflatex is not installed: apt-get install texlive-latex-recommended")
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    for source in tmp_path / "paper.tex", out / "report.tex":
        words = "pdflatex", "-interaction=nonstopmode", "-halt-on-error", f"-output-directory={tmp_path}", source
        done = subprocess.run(words, cwd=out, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        assert "Overfull \\hbox" not in done.stdout
    assert re.search(r"\\toprule.*25\.0 \$\\pm\$ 5\.0.*\\bottomrule", (out / "table.tex").read_text(), re.DOTALL)


@pytest.mark.slow
def test_reports_and_status_need_no_torch():
    modules = "cfvision.experiments.report", "cfvision.experiments.launch"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"], check=True
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,erm,78.0,x", "Write rates as fractions"), ("a,erm,0.7,x\na,erm,0.8,x", "line 3: .* already have a row")],
)
def test_doubtful_published_figures_are_refused(tmp_path, rows, message):
    (tmp_path / "paper.csv").write_text(f"data,method,accuracy,source\n{rows}\n")
    with pytest.raises(UserError, match=message):
        read_published(str(tmp_path / "paper.csv"))


def summary(out, errors):
    """The finding on DEO. `errors` gives each method's test errors by seed, or None for an unfinished run."""
    cells = []
    for method, seeds in errors.items():
        for seed, wrong in enumerate(seeds):
            labels = {"data": "toy", "backbone": "none", "method": method, "point": {}}
            cells.append(labels | {"seed": seed, "run": f"{method}-{seed}"})
            if wrong is not None:
                write_run(out / "runs" / cells[-1]["run"], (0, wrong))
    table = {"data": ["toy"], "methods": list(errors), "seeds": list(range(len(seeds))), "columns": ["deo"]}
    (out / "plan.json").write_text(json.dumps({"format": 1, "table": table, "runs": "runs", "cells": cells}))
    (finding,) = findings(Results.open(out))
    return finding


@pytest.mark.parametrize(
    ("errors", "verdict", "words"),
    [
        ({"erm": [3, 5], "cp": [2, 4]}, "cp leads, but not surely,", "on each of 2 seeds, which may be chance"),
        ({"erm": [17, 18], "cp": [0, 1]}, "cp is best", "on each of 2 seeds, beyond sampling error"),
        ({"erm": [18, 2], "cp": [None, 1]}, "cp (provisional) leads, but not surely,", "one seed, which may be chance"),
        ({"erm": [2, 18], "cp": [None, 1]}, "cp (provisional) leads clearly,", "85.0 points lower than erm on one"),
        ({"erm": [1, 2, 18], "cp": [3, 5, None]}, "erm leads", "12.5 points lower than cp (provisional) on the seeds"),
        ({"erm": [9], "cp": [2], "kd": [2]}, "cp and kd tie", "cp and kd have 10.0%. cp is 35.0 points lower than erm"),
        ({"erm": [7, 8, 10], "cp": [2, 3, 4], "kd": [1, 9, 18]}, "not surely", "across seeds. Its lead over kd may be"),
    ],
)
@pytest.mark.slow
def test_the_summary_claims_no_more_than_the_shared_seeds_show(tmp_path, errors, verdict, words):
    finding = summary(tmp_path, errors)
    assert verdict in finding.headline
    assert words in finding.details[0]


def test_a_winner_is_provisional_while_a_rival_has_no_figure(tmp_path):
    finding = summary(tmp_path, {"erm": [15, 17, 16], "cp": [1, 2, 3], "kd": [None] * 3})
    assert finding.headline == "toy · none (provisional, small cells): cp is best on DEO."
    assert finding.details[0].endswith("There is no such figure for kd (provisional).")
