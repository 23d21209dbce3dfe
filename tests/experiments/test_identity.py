"""What makes a table train a run again, and what does not."""

import json
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml

from cfvision.config.presets import flatten, preset_names
from cfvision.config.settings import arguments, part_class
from cfvision.experiments.plan import Plan
from cfvision.experiments.spec import load_table
from cfvision.methods import CounterfactualPairing, MeanLoss
from cfvision.training import machine
from cfvision.training.config import RunConfig
from cfvision.training.module import FairModule
from cfvision.training.resolve import resolve

pytestmark = pytest.mark.slow


def names(table, out=Path("nowhere"), **overrides):
    plan = Plan.of(load_table(str(table), "small"), overrides, out / "runs", out=out)
    return {trial.method: job.name for trial, job in plan.cells}


def changed(before, after):
    return {method for method in before if before[method] != after[method]}


@pytest.fixture
def own_term(monkeypatch):
    """Define, or define anew, the class `own.Term`."""

    def define(init):
        module = ModuleType("own")
        module.Term = type("Term", (CounterfactualPairing,), {"__init__": init})
        monkeypatch.setitem(sys.modules, "own", module)

    return define


def test_a_new_setting_retrains_nothing_and_a_new_default_or_new_code_does(
    own_term, write_table, tmp_path, command, monkeypatch
):
    def first(self, weight: float = 1.0):
        CounterfactualPairing.__init__(self, weight)

    def with_setting(self, weight: float = 1.0, scale: float = 1.0):
        CounterfactualPairing.__init__(self, weight * scale)

    def with_default(self, weight: float = 2.0):
        CounterfactualPairing.__init__(self, weight)

    table = write_table(methods={"own": {"method": "erm", "terms.own.class_path": "own.Term"}})
    own_term(first)
    by_code = names(table)
    own_term(with_setting)
    assert names(table) != by_code

    monkeypatch.setattr("cfvision.training.config.code_hash", lambda kind: None)  # As for a shipped part.
    own_term(first)
    command("reproduce", table, "--out", tmp_path)
    before = names(table, tmp_path)
    own_term(with_setting)
    assert names(table, tmp_path) == before
    command("reproduce", table, "--out", tmp_path)
    assert len(list(tmp_path.glob("runs/*/done"))) == 1
    own_term(with_default)
    assert names(table, tmp_path) != before


def test_a_corrected_part_retrains_its_runs_and_their_students(write_table, monkeypatch):
    rows = {"erm": None, "cp": None, "kd": None, "kd from cp": {"method": "kd", "teacher.method": "cp"}}
    before = names(table := write_table(methods=rows))
    monkeypatch.setattr(CounterfactualPairing, "version", 2)
    assert changed(before, names(table)) == {"cp", "kd from cp"}
    monkeypatch.setattr(MeanLoss, "version", 2)
    assert changed(before, names(table)) == set(rows)


def test_each_student_has_the_erm_run_of_its_own_head_as_its_teacher(write_table, tmp_path):
    rows = {f"{name} {width}": {"method": name, "head.hidden": width} for name in ("erm", "jtt") for width in (0, 8)}
    plan = Plan.of(load_table(str(write_table({"epochs": 1}, methods=rows)), "small"), {}, tmp_path, out=tmp_path)
    jobs = {trial.method: job for trial, job in plan.cells}
    assert [jobs["jtt 0"].teacher, jobs["jtt 8"].teacher] == [jobs["erm 0"].name, jobs["erm 8"].name]


def test_the_precision_really_used_counts_and_a_begun_table_keeps_it(write_table, tmp_path, command, monkeypatch):
    table = write_table(methods=["erm"])
    monkeypatch.setattr(machine, "has_bfloat16", lambda device: False)
    command("reproduce", table, "--out", tmp_path)
    exact = names(table)
    assert exact == names(table, precision="float32") != names(table, precision="bfloat16")
    monkeypatch.setattr(machine, "has_bfloat16", lambda device: True)
    assert names(table) == names(table, precision="bfloat16")
    assert names(table, tmp_path) == exact


def test_rows_that_differ_in_their_rules_share_one_model(write_table, tmp_path, command, monkeypatch):
    fits = []
    monkeypatch.setattr(FairModule, "on_fit_start", lambda module: fits.append(module.config.method))
    table = write_table(methods=["dfr", "erm", "thresholds"])
    command("reproduce", table, "--out", tmp_path / "shared")
    assert fits == ["dfr"]
    command("reproduce", table, "--out", tmp_path / "alone", "--only", "thresholds", "--runs", tmp_path / "runs")
    command("reproduce", write_table(methods=["thresholds"]), "--out", tmp_path / "single")
    for folder in tmp_path / "runs", tmp_path / "single" / "runs":
        for path in folder.glob("*/predictions.csv"):
            assert path.read_text() == (tmp_path / "shared/runs" / path.parent.name / path.name).read_text()
    assert fits == ["dfr", "erm", "thresholds"]


def shipped_defaults():
    """The defaults of a run and of every shipped part, beside the part's version."""
    defaults = RunConfig(data={}, backbone={}, sampler={}, head={}, loss={}, solver={}).plain()
    found = {"run": {"version": 1, "defaults": defaults}}
    for kind in "method", "backbone", "data":
        for name in preset_names(kind):
            columns = {"data.target": "y", "data.group": "a"}
            for where, part in resolve({"data": "portraits"}, columns, {kind: name}).parts().items():
                model = arguments(part, where)
                fields = type(model).model_fields.items()
                defaults = {key: field.default for key, field in fields if not field.is_required()}
                version = getattr(part_class(part, where), "version", 1)
                found[part["class_path"]] = {"version": version, "defaults": defaults}
    return json.loads(json.dumps(found, default=repr))


def test_no_default_changes_without_a_new_version():
    """Runs are named by what differs from the defaults, so a changed default would pass old results off as new."""
    now = shipped_defaults()
    for name, then in yaml.safe_load(Path(__file__).with_name("defaults.yaml").read_text()).items():
        if now[name]["version"] == then["version"]:
            assert flatten(then["defaults"]).items() <= flatten(now[name]["defaults"]).items(), name
