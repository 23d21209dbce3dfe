"""What a screening found: rates with intervals, by direction, and a sheet of the best and worst edits."""

from typing import Any

import pandas as pd

from cfvision.audit.statistics.design import Design
from cfvision.data.inputs.images import open_image
from cfvision.data.pairs.folder import SCREENING, SUMMARY, SUMMARY_FORMAT, PairFolder
from cfvision.data.sheets import SheetRow, save_sheet
from cfvision.utils.files import json_text
from cfvision.utils.guard import guarded, write_guarded
from cfvision.utils.tables import table_text

SHEET = "screening.png"
PERSON = "own_person"  # A column that the data adds to the pairs, if people repeat in it.
SHOWN, MOST_DIRECTIONS, TILE = 5, 8, 160
RATES = {
    "valid": "valid",
    "changed": "changed",
    "target_kept": "kept",
    "same_person": "same_person",
    "attribute_judge_accuracy": "attribute_right",
    "target_judge_accuracy": "target_right",
}
"""Each rate, and the column of `screening.csv` whose mean it is."""


def write_report(folder: PairFolder, scores: pd.DataFrame, drawn: pd.DataFrame, limit: int | None) -> None:
    """Write the scores, their summary and the sheet. A direction is the value that edits lead to.

    Args:
        folder: The pairs.
        scores: The rows of `screening.csv`.
        drawn: The rows of `pairs.csv` that the summary is about. Those without an edit count as not valid.
        limit: The most pairs that were to be scored.
    """
    rows = drawn.filter(["split", "value", PERSON]).join(scores.drop(columns=["split", "value"]))
    if scores["valid"].notna().any():
        rows["valid"] = rows["valid"].astype(object).where(rows["id"].notna(), False)
    directions = dict(list(rows.groupby("value")))
    summary = {"format": SUMMARY_FORMAT, "labelled": "model-labelled", "edits": PairFolder.open(folder.path).digest()}
    summary |= {name: folder.info.get(name) for name in ("attribute", "target", "group")}
    summary |= {name: scores[name].iloc[0] or None for name in ("attribute_model", "target_model", "encoder")}
    summary |= {"limit": limit, "splits": sorted(set(rows["split"]))} | _figures(rows)
    summary["directions"] = [{"to": value} | _figures(part) for value, part in directions.items()]
    examples = []
    for value in list(directions)[:MOST_DIRECTIONS]:
        examples += _examples(folder, value, directions[value].dropna(subset="id"))
    write_guarded(folder.path / SCREENING, table_text(scores))
    write_guarded(folder.path / SUMMARY, json_text(summary))
    with guarded(folder.path / SHEET) as partial:
        save_sheet(partial, examples, TILE)


def _figures(rows: pd.DataFrame) -> dict[str, Any]:
    design, scored = Design(person=pd.factorize(rows[PERSON])[0] if PERSON in rows else None), rows["id"].notna()
    figures: dict[str, Any] = {"pairs": int(scored.sum()), "without_edit": int((~scored).sum())}
    for name, column in RATES.items():
        figures[name] = design.rate(rows[column].eq(1).to_numpy(), True, rows[column].notna().to_numpy())
    return figures | {"size": design[scored.to_numpy()].mean_size(rows["size"][scored].to_numpy(float), True)}


def _examples(folder: PairFolder, value: str, scores: pd.DataFrame) -> list[SheetRow]:
    spoilt = scores["kept"].eq(False) | scores["same_person"].eq(False)
    quality = scores["attribute_changed"].fillna(1) * scores["similarity"].fillna(1) - spoilt
    ranked = quality.sort_values(ascending=False, kind="stable").index
    shown = ranked if len(ranked) <= 2 * SHOWN else ranked[:SHOWN].append(ranked[-SHOWN:])
    before, after = (
        [open_image(folder.path / name) for name in folder.table.loc[shown, side]] for side in ("factual", "edited")
    )
    title = f"Edits to {folder.info.get('attribute') or 'the value'} {value}" if value else "Edits"
    return [
        (f"{title}, below their originals. Left: the best. Right: the worst (model-labelled).", before),
        ("", after),
    ]
