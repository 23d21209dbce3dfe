"""The figures of a table's runs, from their saved predictions. It needs no torch."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cfvision.audit.flags import (
    FLAG_COLUMNS,
    Figures,
    audit_flags,
    flag_notes,
    flag_words,
    flags_of,
    is_ranked,
    method_flags,
)
from cfvision.audit.glossary import BESIDE_CD, ENDS, bound_split, bounded_figure, direction, named
from cfvision.audit.statistics.intervals import TAIL, Metric, metric
from cfvision.config.settings import validate
from cfvision.errors import UserError
from cfvision.experiments.launch.ledger import Ledger
from cfvision.experiments.notes import Clauses, data_clauses, pair_clauses, placebo_clause, selection_notes, sentences
from cfvision.experiments.selection import select
from cfvision.experiments.spec import TableSpec, describe, read_published, row_selection
from cfvision.training.evaluation.current import current_audit
from cfvision.training.folder import RunFolder
from cfvision.utils.files import read_versioned

FORMAT = 2
SETTING = ["data", "backbone"]
ROW = [*SETTING, "method"]
KEYS = [*ROW, "point", "seed", "run"]
PUBLISHED = "published_"
PRECISION = "training_precision"
RUN_FLAGS = [name for name in FLAG_COLUMNS if name not in ("unfinished", "failed")]


@dataclass
class Results:
    """A table's folder.

    Attributes:
        spec: The table.
        runs: The folder of its run folders.
        cells: A row for each possible run: `data`, `backbone`, `method`, `point` (as text), `seed` and `run`.
        published: The figures of the table's paper, if it has one.
        failed: The runs whose last attempt ended in an error.
    """

    spec: TableSpec
    runs: Path
    cells: pd.DataFrame
    published: pd.DataFrame | None = None
    failed: Collection[str] = ()
    _audits: dict[tuple[str, str, bool], dict[str, Any]] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, out: Path, runs: Path | None = None) -> "Results":
        """Read the plan that `reproduce` or `demo` left. `runs` replaces the folder of runs that it names."""
        if not (out / "plan.json").exists():
            raise UserError(f"{out} has no plan.json. `cfvision reproduce TABLE --out {out}` writes one.")
        plan = read_plan(out)
        cells = pd.DataFrame([cell | {"point": describe(cell["point"])} for cell in plan["cells"]], columns=KEYS)
        spec = validate(TableSpec, plan["table"])
        if not (runs := runs or out / plan["runs"]).is_dir():
            raise UserError(f"The table's runs are not in {runs}. Say with --runs DIR where they are.")
        return cls(spec, runs, cells, read_published(spec.published, out), _failed_runs(out))

    def audit(self, run: str, split: str = "test", intervals: bool = False) -> dict[str, Any]:
        """A finished run's audit, on the test pairs that count now. Validation figures stay those that chose it."""
        if (run, split, intervals) not in self._audits:
            folder = self.folder(run)
            found = (
                current_audit(folder, intervals=intervals).result if split == "test" else folder.audit(split, intervals)
            )
            self._audits[run, split, intervals] = found
        return self._audits[run, split, intervals]

    def run_intervals(self, run: str) -> dict[str, Metric]:
        """A finished run's test figures that have an interval: the audit's, and those of its parts."""
        found, parts = _metrics(self.audit(run, intervals=True)), self.folder(run).achieved()["test"]
        for name in parts:
            if name + ENDS[0] in parts:
                found[name] = metric(parts[name], *(parts[name + end] for end in ENDS))
        return found

    def folder(self, run: str) -> RunFolder:
        """A run's folder."""
        return RunFolder(self.runs / run)

    @cached_property
    def finished(self) -> list[str]:
        """The finished runs. They are listed once, so that one which ends meanwhile is in no output."""
        return [run for run in self.cells["run"].unique() if self.folder(run).finished]

    @cached_property
    def searched(self) -> pd.DataFrame:
        """The cells whose validation figures choose the grid points."""
        first = self.cells["seed"] == self.spec.seeds[0]
        return self.cells[first] if self.spec.search == "first_seed" else self.cells

    @cached_property
    def needed(self) -> pd.DataFrame:
        """The `searched` cells, and those of the chosen points. While a row has none, its first stands in."""
        choices = self._choices.set_index(ROW)
        stand_in = self.cells.groupby(ROW)["point"].first().reindex(choices.index).where(choices["unfinished"] > 0)
        points = choices["point"].where(choices["point"].notna(), stand_in).rename("wanted")
        wanted = self.cells.join(points, on=ROW)["wanted"] == self.cells["point"]
        return self.cells[wanted | self.cells.index.isin(self.searched.index)]

    @cached_property
    def val(self) -> pd.DataFrame:
        """The finished runs among the `searched` cells, with their validation figures."""
        return self._measure("val", self.searched)

    @cached_property
    def test(self) -> pd.DataFrame:
        """The finished runs among the `needed` cells, with their test figures."""
        return self._measure("test", self.needed)

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """For each row, the `point` that validation data selects, and a `remark` on the choice.

        `unfinished` counts the runs that the row still waits for: its own, and the baseline's if its choice needs them.
        """
        repeats = self.needed.drop(self.searched.index)
        waiting, choices = repeats[~repeats["run"].isin(self.finished)].value_counts(ROW), self._choices
        more = [waiting.get(row, 0) for row in choices[ROW].itertuples(index=False, name=None)]
        return choices.assign(unfinished=choices["unfinished"] + more)

    @cached_property
    def _choices(self) -> pd.DataFrame:
        rows, waiting = [], self.searched[~self.searched["run"].isin(self.finished)].value_counts(ROW)
        for (data, backbone, method), cells in self.searched.groupby(ROW, sort=False):
            beside = self.val[(self.val["data"] == data) & (self.val["backbone"] == backbone)]
            runs, baseline = (beside[beside["method"] == name] for name in (method, self.spec.baseline))
            rule = row_selection(self.spec, data, method)
            needed = {method, self.spec.baseline} if rule.accuracy and cells["point"].nunique() > 1 else {method}
            unfinished = sum(waiting.get((data, backbone, name), 0) for name in needed)
            rows.append((data, backbone, method, *select(cells, runs, baseline, rule), unfinished))
        return pd.DataFrame(rows, columns=[*ROW, "point", "remark", "unfinished"])

    @cached_property
    def selected(self) -> pd.DataFrame:
        """The rows of `test` at the chosen points: one for each table row and seed."""
        return self.test.merge(self.chosen[[*ROW, "point"]])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each data, backbone and method, with test means and deviations over seeds, and its flags."""
        table = self.chosen.merge(summarise(self.selected, ROW), how="left", on=ROW)
        table["seeds"] = table["seeds"].fillna(0).astype(int)
        table[RUN_FLAGS] = table[RUN_FLAGS].eq(True)
        precisions = self.selected.dropna(subset=PRECISION).groupby(ROW)[PRECISION].unique()
        for row, kinds in precisions[precisions.map(len) > 1].items():
            in_row = (table[ROW] == list(row)).all(axis=1)
            remark = f"; averages seeds trained in {' and '.join(sorted(kinds))}"
            table.loc[in_row, "remark"] = (table.loc[in_row, "remark"] + remark).str.removeprefix("; ")
        failures = self.needed[self.needed["run"].isin(self.failed)].value_counts(ROW)
        table["failed"] = [failures.get(row, 0) for row in table[ROW].itertuples(index=False, name=None)]
        table["missing"] = len(self.spec.seeds) - table["seeds"]
        last = ["seeds", "missing", *FLAG_COLUMNS, "point", "remark"]
        return self._described(table[[*(name for name in table if name not in last), *last]])

    @cached_property
    def each_run(self) -> pd.DataFrame:
        """`test`, with each run's own flags and the notes on its data."""
        return self._described(self.test)

    @cached_property
    def beside_published(self) -> pd.DataFrame:
        """`table`, with the figures of its paper in columns that start with `published_`."""
        if self.published is None:
            return self.table
        keys = [name for name in ROW if name in self.published]
        return self.table.merge(self.published.set_index(keys).add_prefix(PUBLISHED).reset_index(), "left", keys)

    @cached_property
    def columns(self) -> list[str]:
        """The figures to show: the table's columns, but for those that no finished run has, with their companions.

        A bound on validation data comes with the value achieved there, and a test gap with the gap to expect. CD comes
        with the placebo's rate, the screened CD, and the parts that are due to blur and to a model's group input.
        """
        table, names = self.beside_published, []
        beside_cd = [name for name in BESIDE_CD if name != "cd_excess"]  # That is for the notes and the intervals.
        if "blur_flip_rate" in table and not table["blur_flip_rate"].any():
            beside_cd.remove("blur_flip_rate")
        companions = {"cd": beside_cd, "cd_balanced": beside_cd, "cf_change": ["noop_change"]}
        for name in self.spec.columns:
            names.append(name)
            if bound_split(name) == "val":
                names.append(f"val.{bounded_figure(name)}")
            names += [other for other in companions.get(name, [name.replace(".", ".expected_")]) if has(table, other)]
        known = [name for name in names if has(table, name) or has(table, PUBLISHED + name)]
        return list(dict.fromkeys(known if table["seeds"].any() else names))

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The columns' differences from the baseline. Each is provisional if its row or the baseline is."""
        found = self._flagged(self.differences_from(self.spec.baseline, self.spec.columns))
        baseline = found[SETTING].merge(self.table[self.table["method"] == self.spec.baseline])
        found["unfinished"] = np.maximum(found["unfinished"], baseline["unfinished"])
        found["baseline_flags"] = [flag_words(method_flags(row)) for row in baseline.to_dict("records")]
        return self._described(found)

    def ranking(self, rows: Sequence[Figures], name: str) -> list[Figures]:
        """The ranked rows of one data set and backbone that have this figure, from the best down, if there are two.

        Each two are compared on the seeds that both have, and the row that beats most others comes first.
        """
        rivals = [row for row in rows if direction(name) and is_ranked(row) and pd.notna(row.get(name))]
        if len(rivals) < 2:
            return []
        runs, sign = self.selected, 1 if direction(name) == "higher" else -1
        runs = runs[(runs[SETTING] == [rows[0][key] for key in SETTING]).all(axis=1)]
        by_seed = sign * runs.pivot(index="seed", columns="method", values=name)[[row["method"] for row in rivals]]
        wins = {method: (by_seed.rsub(by_seed[method], axis=0).mean() > 1e-12).sum() for method in by_seed}
        return sorted(rivals, key=lambda row: (-wins[row["method"]], -sign * row[name]))

    def differences_from(self, method: str, names: Sequence[str]) -> pd.DataFrame:
        """Each other row less this method's, seed by seed, for each `metric` among the names.

        `difference` is the mean over the `seeds` that both have, and `low` to `high` Student's 95% interval.
        """
        runs = self.selected
        long = runs[[*ROW, "seed", *(name for name in names if name in runs)]].melt([*ROW, "seed"], var_name="metric")
        long = long.dropna()
        ours, others = long[long["method"] == method].drop(columns="method"), long[long["method"] != method]
        pairs = others.merge(ours, on=[*SETTING, "seed", "metric"], suffixes=("", "_theirs"))
        pairs["difference"] = (pairs["value"] - pairs["value_theirs"]).astype(float)
        found = pairs.groupby([*ROW, "metric"], sort=False)["difference"].agg(["mean", "sem", "size"])
        mean, margin = found["mean"], found["sem"] * stdtrit(found["size"] - 1, 1 - TAIL)
        columns = {"difference": mean, "low": mean - margin, "high": mean + margin, "seeds": found["size"]}
        return pd.DataFrame(columns).reset_index()

    @cached_property
    def all_intervals(self) -> pd.DataFrame:
        """The `value`, `low` and `high` of every `metric` that has an interval, on each row's first `seed`."""
        rows = []
        for *labels, run in self.selected.drop_duplicates(ROW)[[*ROW, "seed", "run"]].itertuples(index=False):
            found = self.run_intervals(run)
            rows += [[*labels, name, figure["value"], figure["low"], figure["high"]] for name, figure in found.items()]
        table = pd.DataFrame(rows, columns=[*ROW, "seed", "metric", "value", "low", "high"])
        return table.astype(dict.fromkeys(["value", "low", "high"], float)).dropna(subset="value")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The rows of `all_intervals` for the table's `columns`, with CD's excess after the placebo's rate."""
        names = list(self.columns)
        if "noop_flip_rate" in names and "cd_excess" not in names:
            names.insert(names.index("noop_flip_rate") + 1, "cd_excess")
        order = self.table[ROW].merge(pd.DataFrame({"metric": names}), "cross")
        return self._described(self._flagged(order.merge(self.all_intervals)[self.all_intervals.columns]))

    def with_intervals(self, names: Sequence[str]) -> pd.DataFrame:
        """`beside_published`, with the first seed's `<name>_low` and `<name>_high`, for error bars."""
        table, found = self.beside_published, self.all_intervals
        for name in dict.fromkeys(names):
            ends = found.loc[found["metric"] == name, [*ROW, "low", "high"]]
            table = table.merge(ends.rename(columns={"low": f"{name}_low", "high": f"{name}_high"}), "left", ROW)
        return table

    @cached_property
    def groups(self) -> pd.DataFrame:
        """For each row, `group` and `target`: the test samples `n`, `accuracy` and `cd`, as means over seeds.

        `group_name` and `target_name` put the column's name before a code such as 0. `effective_n` is how many
        independent samples the cell is worth, which is fewer where people repeat.
        """
        by, cells = [*ROW, "group", "target", "group_name", "target_name"], []
        for *labels, run in self.selected[[*ROW, "run"]].itertuples(index=False):
            for cell, shown in zip(self.audit(run)["cells"], named(self.audit(run))["cells"], strict=True):
                if "target" in cell:
                    names = cell["group"], cell["target"], shown["group"], shown["target"]
                    figures = cell["n"], cell["accuracy"]["value"], cell["cd"]["value"]
                    cells.append([*labels, *names, *figures, cell.get("effective_n", cell["n"])])
        rates = summarise(pd.DataFrame(cells, columns=[*by, "n", "accuracy", "cd", "effective_n"]), by)
        rates = rates.drop(columns=["n_sd", "effective_n_sd"])
        return self._described(self._flagged(rates[[*rates.columns.drop(by[-2:]), *by[-2:]]]))

    @property
    def progress(self) -> str:
        """How many of the runs have finished, unless all have."""
        planned, finished = self.needed["run"].nunique(), self.test["run"].nunique()
        return f"{finished:,} of {planned:,} runs finished" if finished < planned else ""

    @property
    def warning(self) -> str:
        """What heads every table and figure while runs are unfinished."""
        return f"Provisional: {self.progress}" if self.progress else ""

    @cached_property
    def pair_clauses(self) -> Clauses:
        """For each data label, how good the edits behind its CD are, and where CD clearly exceeds the placebo."""
        clauses = {}
        for data, runs in self.test.groupby("data", sort=False)["run"]:
            clauses[data] = pair_clauses([self.audit(run) for run in runs])
        if has(self.selected, "cd_excess"):
            excess = self.all_intervals[self.all_intervals["metric"] == "cd_excess"]
            for data, rows in excess.groupby("data", sort=False):
                clauses[data].insert(0, placebo_clause(rows))
        return clauses

    @property
    def pair_notes(self) -> list[str]:
        """What stands beside every CD."""
        return sentences(self.pair_clauses)

    @property
    def run_notes(self) -> list[str]:
        """What a reader must know about each data set and the runs on it."""
        return sentences(self._data_clauses)

    @property
    def data_notes(self) -> list[str]:
        """The `run_notes` and the `pair_notes`."""
        return [*self.run_notes, *self.pair_notes]

    @cached_property
    def notes(self) -> list[str]:
        """The flags' meanings, the notes on the data, the selection, the published figures' sources, and its own."""
        notes = [*flag_notes(self.table), *self.data_notes, *selection_notes(self.spec, self.cells)]
        if self.published is not None:
            sources = self.beside_published["published_source"].dropna().unique()
            notes += [f"Published: {source.rstrip('.')}." for source in sources]
        return [*notes, *self.spec.notes]

    @cached_property
    def _data_clauses(self) -> Clauses:
        parts = self.test.groupby("data", sort=False)
        return {data: data_clauses([named(self.audit(run)) for run in runs["run"]], runs) for data, runs in parts}

    def _flagged(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Figures with the flags of their rows in the table."""
        return frame.merge(self.table[[*ROW, *FLAG_COLUMNS]], on=ROW)

    def _described(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Figures with their `flags` in words, and the `notes` on their data."""
        notes = {}
        for data in frame["data"].unique():
            clauses = [*self._data_clauses.get(data, ()), *self.pair_clauses.get(data, ()), self.progress]
            notes[data] = "; ".join(filter(None, clauses))
        flags = [flag_words(flags_of(row)) for row in frame.to_dict("records")]
        return frame.assign(flags=flags, notes=frame["data"].map(notes))

    def _measure(self, split: str, cells: pd.DataFrame) -> pd.DataFrame:
        wanted = set(cells["run"])
        figures = [{"run": run, **self._figures(run, split)} for run in self.finished if run in wanted]
        measured = pd.DataFrame(figures or {name: [] for name in ("run", PRECISION, *RUN_FLAGS)})
        runs = cells.merge(measured.astype({"run": cells["run"].dtype}), on="run")
        return runs.assign(mixed_precision=runs.groupby(SETTING)[PRECISION].transform("nunique") > 1)

    def _figures(self, run: str, split: str) -> dict[str, Any]:
        result, achieved = self.audit(run, split), self.folder(run).achieved()
        metrics = {name: figure["value"] for name, figure in _metrics(result).items()}
        parts = achieved[split] | {f"train.{name}": value for name, value in achieved.get("train", {}).items()}
        bounded = [bounded_figure(name) for name in achieved["val"] if bound_split(name) == "val"]
        parts |= {f"val.{name}": achieved["val"].get(name) for name in bounded}
        parts = {name: value for name, value in parts.items() if not _is_end(name, parts)}
        return metrics | parts | audit_flags(result) | {PRECISION: self.folder(run).record.precision}


def read_plan(out: Path) -> dict[str, Any]:
    """A folder's `plan.json`, in today's format."""
    plan = read_versioned(out / "plan.json", FORMAT)
    if not plan.keys() >= {"table", "runs", "cells"}:
        raise UserError(f"{out / 'plan.json'} is not a table's plan. Move it, or choose another --out.")
    if plan["format"] == 1:
        plan["table"]["search"] = "all_seeds"
    if plan["table"].get("published") == "ckd-faces.csv":  # Releases up to 0.5.0 shipped it.
        plan["table"]["published"] = None
    return plan


def _failed_runs(out: Path) -> list[str]:
    """A table's folder need not have a ledger, nor this machine a way to ask the cluster that ran it."""
    with suppress(UserError):
        ledger, tasks = Ledger.of(out)
        return [name for name, state in ledger.states(tasks).items() if state.word == "failed"]
    return []


def summarise(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Means and sample deviations (`<name>_sd`) over seeds, and the flags of any seed.

    A figure that any seed lacks is left undefined.
    """
    names = [name for name in runs if name not in (*KEYS, *by, *RUN_FLAGS, PRECISION)]
    groups = runs.astype(dict.fromkeys(names, float)).groupby(by, sort=False)
    whole = groups[names].count().eq(groups.size(), axis=0)
    means, deviations = groups[names].mean().where(whole), groups[names].std().where(whole).add_suffix("_sd")
    columns = pd.concat([means, deviations], axis=1)[[name + end for name in names for end in ("", "_sd")]]
    flags = {name: groups[name].any() for name in RUN_FLAGS if name in runs}
    return columns.assign(seeds=groups.size(), **flags).reset_index()


def has(table: pd.DataFrame, name: str) -> bool:
    """Whether any row has this figure."""
    return name in table and bool(table[name].notna().any())


def _metrics(result: dict[str, Any]) -> dict[str, Any]:
    return {name: entry for name, entry in result.items() if isinstance(entry, dict) and "value" in entry}


def _is_end(name: str, figures: dict[str, Any]) -> bool:
    """Whether this is an end of another figure's interval. A mean of those over seeds would be no interval."""
    return name.endswith(ENDS) and name.rpartition("_")[0] in figures
