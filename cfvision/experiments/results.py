"""The figures of a table's runs, from their saved predictions. It needs no torch."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import stdtrit

from cfvision.config.settings import validate
from cfvision.errors import UserError, some
from cfvision.experiments.published import read_published
from cfvision.experiments.selection import select
from cfvision.experiments.spec import TableSpec, describe, row_selection
from cfvision.training.folder import RunFolder
from cfvision.utils.files import read_versioned

FORMAT = 1
ROW = ["data", "backbone", "method"]
KEYS = [*ROW, "point", "seed", "run"]


@dataclass
class Results:
    """A table's folder.

    Attributes:
        spec: The table.
        runs: The folder of its run folders.
        cells: A row for each run: `data`, `backbone`, `method`, `point` (its grid point, as text), `seed`, `run`.
        published: The figures of the table's paper, if it has one.
    """

    spec: TableSpec
    runs: Path
    cells: pd.DataFrame
    published: pd.DataFrame | None = None
    _audits: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, out: Path, runs: Path | None = None) -> "Results":
        """Read the plan that `reproduce` or `demo` left. `runs` replaces the folder of runs that it names."""
        if not (out / "plan.json").exists():
            raise UserError(f"{out} has no plan.json. `cfvision reproduce TABLE --out {out}` writes one.")
        plan = read_versioned(out / "plan.json", FORMAT)
        cells = pd.DataFrame([cell | {"point": describe(cell["point"])} for cell in plan["cells"]], columns=KEYS)
        spec = validate(TableSpec, plan["table"])
        if not (runs := runs or out / plan["runs"]).is_dir():
            raise UserError(f"The table's runs are not in {runs}. Say with --runs DIR where they are.")
        return cls(spec, runs, cells, read_published(spec.published, out))

    def audit(self, run: str, split: str = "test") -> dict[str, Any]:
        """A finished run's audit, without intervals."""
        if (run, split) not in self._audits:
            self._audits[run, split] = self.folder(run).audit(split, intervals=False)
        return self._audits[run, split]

    def folder(self, run: str) -> RunFolder:
        """A run's folder."""
        return RunFolder(self.runs / run)

    @cached_property
    def val(self) -> pd.DataFrame:
        """The finished runs' cells with their validation figures."""
        return self._measure("val")

    @cached_property
    def test(self) -> pd.DataFrame:
        """The finished runs' cells with their test figures."""
        return self._measure("test")

    @cached_property
    def chosen(self) -> pd.DataFrame:
        """For each row, the `point` that validation data selects, and a `remark` on the choice.

        `unfinished` counts the runs that the row still waits for: its own, and the baseline's if its choice needs them.
        """
        rows, waiting = [], self.cells[~self.cells["run"].isin(self.val["run"])].value_counts(ROW)
        for (data, backbone, method), cells in self.cells.groupby(ROW, sort=False):
            beside = self.val[(self.val["data"] == data) & (self.val["backbone"] == backbone)]
            own, baseline = (beside[beside["method"] == name] for name in (method, self.spec.baseline))
            rule = row_selection(self.spec, data, method)
            needed = {method, self.spec.baseline} if rule.accuracy and cells["point"].nunique() > 1 else {method}
            unfinished = sum(waiting.get((data, backbone, name), 0) for name in needed)
            rows.append((data, backbone, method, *select(cells, own, baseline, rule), unfinished))
        return pd.DataFrame(rows, columns=[*ROW, "point", "remark", "unfinished"])

    @cached_property
    def selected(self) -> pd.DataFrame:
        """The rows of `test` at the chosen points: one for each table row and seed."""
        return self.test.merge(self.chosen[[*ROW, "point"]])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each data, backbone and method, with test means and deviations over seeds."""
        table = self.chosen.merge(summarise(self.selected, ROW), how="left", on=ROW)
        table["seeds"] = table["seeds"].fillna(0).astype(int)
        table["near_constant"] = table["near_constant"].eq(True)
        table.insert(table.columns.get_loc("seeds") + 1, "missing", len(self.spec.seeds) - table["seeds"])
        table["notes"] = table["data"].map({data: "; ".join(own) for data, own in self._about.items()})
        last = ["seeds", "missing", "unfinished", "near_constant", "point", "remark", "notes"]
        return table[[*(name for name in table if name not in last), *last]]

    @cached_property
    def beside_published(self) -> pd.DataFrame:
        """`table`, with the figures of its paper in columns that start with `published_`."""
        if self.published is None:
            return self.table
        keys = [name for name in ROW if name in self.published]
        return self.table.merge(self.published.set_index(keys).add_prefix("published_").reset_index(), "left", keys)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each row less the baseline's, seed by seed, for each `metric` among the columns.

        `difference` is the mean over the `seeds` that both have, and `low` to `high` Student's 95% interval.
        """
        runs, shared = self.selected, ["data", "backbone", "seed"]
        names = [name for name in self.spec.columns if name in runs]
        long = runs[[*ROW, "seed", *names]].melt([*ROW, "seed"], var_name="metric").dropna()
        is_baseline = long["method"] == self.spec.baseline
        baseline = long[is_baseline].drop(columns="method")
        pairs = long[~is_baseline].merge(baseline, on=[*shared, "metric"], suffixes=("", "_baseline"))
        pairs["difference"] = (pairs["value"] - pairs["value_baseline"]).astype(float)
        found = pairs.groupby([*ROW, "metric"], sort=False)["difference"].agg(["mean", "sem", "size"])
        mean, margin = found["mean"], found["sem"] * stdtrit(found["size"] - 1, 0.975)
        columns = {"difference": mean, "low": mean - margin, "high": mean + margin, "seeds": found["size"]}
        return pd.DataFrame(columns).reset_index()

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The audit's `value`, `low` and `high` for each `metric` among the columns, on each row's first `seed`."""
        rows = []
        for *labels, run in self.selected.drop_duplicates(ROW)[[*ROW, "seed", "run"]].itertuples(index=False):
            result = self.folder(run).audit()
            found = {name: result[name] for name in self.spec.columns if name in result}
            rows += [[*labels, name, own["value"], own["low"], own["high"]] for name, own in found.items()]
        return pd.DataFrame(rows, columns=[*ROW, "seed", "metric", "value", "low", "high"]).dropna(subset="value")

    @cached_property
    def groups(self) -> pd.DataFrame:
        """For each row, `group` and `target`: the test samples `n`, `accuracy` and `cd`, as means over seeds."""
        by = [*ROW, "group", "target"]
        cells = [
            [*labels, cell["group"], cell["target"], cell["n"], cell["accuracy"]["value"], cell["cd"]["value"], False]
            for *labels, run in self.selected[[*ROW, "run"]].itertuples(index=False)
            for cell in self.audit(run)["cells"]
            if "target" in cell
        ]
        rates = summarise(pd.DataFrame(cells, columns=[*by, "n", "accuracy", "cd", "near_constant"]), by)
        return rates.drop(columns=["n_sd", "near_constant"])

    @cached_property
    def data_notes(self) -> list[str]:
        """What a reader must know about each data set."""
        about = self._about
        if len(about) > 1:
            shared = [note for note in next(iter(about.values())) if all(note in own for own in about.values())]
            about = {"All data": shared} | {name: [n for n in own if n not in shared] for name, own in about.items()}
        return [f"{name}: {'; '.join(own)}." for name, own in about.items() if own]

    @cached_property
    def notes(self) -> list[str]:
        """The notes on the data, the sources of published figures, and the table's own notes."""
        notes = [*self.data_notes]
        if self.published is not None:
            sources = self.beside_published["published_source"].dropna().unique()
            notes += [f"Published: {source.rstrip('.')}." for source in sources]
        return [*notes, *self.spec.notes]

    @cached_property
    def _about(self) -> dict[str, list[str]]:
        """For each data label: whether it is drawn, injected or a subset, how its pairs came about, and empty cells."""
        about = {}
        for data, cells in self.selected.groupby("data", sort=False):
            audits = [self.audit(run) for run in cells["run"]]
            about[data] = list(dict.fromkeys(note for result in audits for note in result["notes"]))
            empty = dict.fromkeys(" × ".join(cell.values()) for result in audits for cell in result["empty_cells"])
            if empty:
                about[data].append(f"test cells without a sample are left out of every gap: {some(empty, 10)}")
        return about

    def _measure(self, split: str) -> pd.DataFrame:
        finished = [run for run in self.cells["run"].unique() if self.folder(run).finished]
        figures = [{"run": run, **self._figures(run, split)} for run in finished]
        measured = pd.DataFrame(figures or {"run": [], "near_constant": []}).astype({"run": self.cells["run"].dtype})
        return self.cells.merge(measured, on="run")

    def _figures(self, run: str, split: str) -> dict[str, Any]:
        result, achieved = self.audit(run, split), self.folder(run).achieved()
        metrics = {key: entry["value"] for key, entry in result.items() if isinstance(entry, dict) and "value" in entry}
        training = {f"train.{name}": value for name, value in achieved.get("train", {}).items()}
        return metrics | achieved[split] | training | {"near_constant": bool(result.get("near_constant"))}


def summarise(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Means and sample deviations (`<name>_sd`) over seeds. A figure that any seed lacks is left undefined."""
    names = [name for name in runs if name not in (*KEYS, *by, "near_constant")]
    groups = runs.astype(dict.fromkeys(names, float)).groupby(by, sort=False)
    whole = groups[names].count().eq(groups.size(), axis=0)
    means, deviations = groups[names].mean().where(whole), groups[names].std().where(whole).add_suffix("_sd")
    columns = pd.concat([means, deviations], axis=1)[[name + end for name in names for end in ("", "_sd")]]
    return columns.assign(seeds=groups.size(), near_constant=groups["near_constant"].any()).reset_index()
