"""Write a review's kept pairs as a benchmark that stands alone."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.data.pairs.folder import FORMAT, INFO, SIDES, TABLE, PairFolder
from cfvision.data.pairs.quality import copy_screening
from cfvision.errors import UserError
from cfvision.review.datasheet import CHECKSUMS, VOTES, datasheet
from cfvision.review.layouts import FOLDERS, copy, fitting_layout, plan_layout, write_layout
from cfvision.review.pairs import LABELS, PairSet
from cfvision.review.snapshot import Snapshot, take_snapshot
from cfvision.review.status import summarise
from cfvision.review.tables import headline
from cfvision.review.votes_file import votes_table
from cfvision.utils.files import file_hash, write_json, write_text
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log

DATASHEET = "DATASHEET.md"


def export(pairs: PairSet, out: Path, layout: str = "auto") -> dict[str, Any]:
    """Write the folder whole or not at all, and return the `review` section of its `pairs.json`.

    Args:
        layout: Also write the authors' `celeba-cf` or `lfw-cf` layout, whichever fits (`auto`), or `none`.
    """
    require_vacant(out)
    snapshot = _anonymous(take_snapshot(pairs))
    info = _without_paths(pairs.info)
    review = summarise(snapshot)
    if not review["kept"]:
        raise UserError(f"There is no kept pair to export from {pairs.path}. {headline(review)}")
    chosen, labels = _layout(snapshot, layout)
    review["layout"] = {"name": chosen, "folder": FOLDERS[chosen], "pairs": len(labels)} if chosen else None
    out, lost = out.resolve(), PairFolder.open(pairs.path).lost()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
        partial = Path(scratch) / "export"
        if chosen:
            write_layout(pairs, labels, chosen, partial)
        _write_pairs(snapshot, partial)
        write_json(partial / INFO, {"format": FORMAT} | info | {"review": review, "lost": sorted(lost)})
        copy_screening(pairs.folder, PairFolder.open(partial))
        votes = votes_table(snapshot.votes, snapshot.questionnaire)
        write_table(partial / VOTES, votes.drop(columns=["comment", "time"]))
        write_text(partial / DATASHEET, datasheet(snapshot, info, review, _write_checksums(partial)))
        partial.replace(out)
    return review


def _anonymous(snapshot: Snapshot) -> Snapshot:
    """Number the reviewers: a name or a crowd platform's worker id identifies a person. Free text goes too."""
    voters = set(snapshot.votes["reviewer"])
    people = [person for person in snapshot.people if person.name in voters or person.discarded]
    names = {person.name: f"R{number}" for number, person in enumerate(people, 1)}
    votes = snapshot.votes.assign(
        reviewer=snapshot.votes["reviewer"].map(names),
        reason=snapshot.votes["reason"].map(cache(snapshot.questionnaire.filtering.listed_reason)),
    )
    return replace(snapshot, votes=votes, people=[person._replace(name=names[person.name]) for person in people])


def _without_paths(info: dict[str, Any]) -> dict[str, Any]:
    """`pairs.json` with a local editor's folder cut to its name. Its revision identifies the weights."""
    recipe = info.get("recipe")
    if isinstance(recipe, dict) and "editor" in recipe:
        return info | {"recipe": recipe | {"editor": _editor_name(str(recipe["editor"]))}}
    return info


def _editor_name(editor: str) -> str:
    return Path(editor).name if Path(editor).is_absolute() else editor


def _layout(snapshot: Snapshot, asked: str) -> tuple[str | None, pd.DataFrame]:
    layout = {"auto": fitting_layout(snapshot.pairs), "none": None}.get(asked, asked)
    try:
        if layout:
            return layout, plan_layout(snapshot.pairs, snapshot.kept, layout)
    except UserError as reason:
        if asked != "auto":
            raise
        log.warning(f"Writing the pair folder alone. {reason}")
    return None, pd.DataFrame()


def _write_pairs(snapshot: Snapshot, out: Path) -> None:
    """The images and placebos, `pairs.csv` and `labels.csv`. The `source` column, with local paths, is left out."""
    pairs = snapshot.pairs
    table = pairs.table.loc[snapshot.kept].drop(columns="source").assign(**dict.fromkeys(SIDES.values(), ""))
    if "editor" in table:
        table["editor"] = table["editor"].map(_editor_name)
    voted = snapshot.votes.drop_duplicates("id").set_index("id").loc[table.index]
    for side, column in SIDES.items():
        ids = table.index[table[side] != ""]
        names = [pairs.file(pair_id, side).relative_to(pairs.root) for pair_id in ids]
        for name in names:
            copy(pairs.root / name, out / name)
        table.loc[ids, side] = [name.as_posix() for name in names]
        table.loc[ids, column] = [file_hash(out / name) for name in names]
        if column in voted and (table[column] != voted[column]).any():
            raise UserError(f"An image in {pairs.path} changed during the export. Run this command again.")
    write_table(out / TABLE, table.reset_index())
    if len(pairs.labels.columns):
        write_table(out / LABELS, pairs.labels.loc[snapshot.kept].rename_axis("id").reset_index())


def _write_checksums(out: Path) -> str:
    """List every file for `sha256sum --check`, and return the list's own hash."""
    files = sorted(path for path in out.rglob("*") if path.is_file())
    write_text(out / CHECKSUMS, "".join(f"{file_hash(path)}  {path.relative_to(out).as_posix()}\n" for path in files))
    return file_hash(out / CHECKSUMS)
