"""The folder of `cfvision audit --out`: the page, the predictions and the JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.audit.page import Gallery, audit_page
from cfvision.audit.samples import Samples
from cfvision.utils.files import json_text
from cfvision.utils.guard import require_replaceable, write_guarded
from cfvision.utils.tables import table_text
from cfvision.utils.terminal import log

PAGE, PREDICTIONS, FIGURES = FILES = "audit.html", "predictions.csv", "audit.json"


def describe_data(name: str, split: str, target: str, columns: list[str], values: list[list[str]]) -> dict[str, Any]:
    """The key `data` of a result: what was measured, and the groups' columns and values, which name them."""
    return {"data": {"name": name, "split": split, "target": target, "group_columns": columns, "group_values": values}}


@dataclass(frozen=True)
class AuditFolder:
    """Where an audit is written."""

    path: Path

    def require_writable(self, *inputs: Path) -> "AuditFolder":
        """Refuse a folder in which an audit would replace one of its inputs, or a file of the user's."""
        require_replaceable(*(self.path / name for name in FILES), inputs=inputs)
        return self

    def write(
        self, result: Mapping[str, Any], data: Samples, table: pd.DataFrame, title: str, gallery: Gallery | None = None
    ) -> None:
        """Write an audit's result, its page, and the table of predictions that `data` encodes."""
        texts = {
            PREDICTIONS: table_text(table),
            FIGURES: json_text(result),
            PAGE: audit_page(result, data, table, title, gallery or Gallery()),
        }
        self.require_writable()
        for name, text in texts.items():
            write_guarded(self.path / name, text)
        log.info(f"The page is {self.path / PAGE}, with the predictions and the JSON beside it.")
