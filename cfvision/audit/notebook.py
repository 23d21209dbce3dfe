"""Results as dictionaries that also give data frames, and show as tables in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import pandas as pd

from cfvision.audit import display
from cfvision.audit.glossary import AMOUNTS, RATES
from cfvision.audit.names import named
from cfvision.audit.verdict import verdict
from cfvision.errors import choose


class AuditResult(dict[str, Any]):
    """What `audit` and `audit_model` return."""

    def to_frame(self, part: str = "metrics") -> pd.DataFrame:
        """A row for each metric, or for each entry of a list such as `by_group`, `cells` or a comparison's `changed`.

        Rates are fractions. Beside a figure in a list, such as `accuracy`, stand `accuracy_low` and `accuracy_high`.
        """
        lists = [key for key, entry in self.items() if isinstance(entry, list) and all(map(_is_record, entry))]
        if (part := choose(part, ["metrics", *lists], "part")) != "metrics":
            return pd.json_normalize(self[part], sep="_").rename(columns=lambda name: name.removesuffix("_value"))
        metrics = {name: self[name] for name in RATES | AMOUNTS if name in self}
        return pd.DataFrame.from_dict(metrics, orient="index", dtype=float).rename_axis("metric")

    def _repr_html_(self) -> str:
        result = named(self)
        tables = [display.metric_table(result, display.LEADING), display.group_table(result)]
        shown = "".join(_table(*table) for table in tables)
        return _paragraphs(verdict(result)) + shown + _paragraphs(display.remarks(result))


class ComparisonResult(AuditResult):
    """What `compare` returns."""

    def _repr_html_(self) -> str:
        return _table(*display.difference_table(self)) + _paragraphs(display.comparison_remarks(self))


def _is_record(entry: object) -> bool:
    return isinstance(entry, dict)


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], title: str) -> str:
    with pd.option_context("display.max_colwidth", None):
        table = pd.DataFrame(rows, columns=list(header)).to_html(index=False)
    return f"<p><b>{escape(title)}</b></p>{table}"
