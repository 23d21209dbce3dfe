"""Write a review's kept pairs as a benchmark that stands alone, with a datasheet.

Pairs of CelebA and LFW also go in the folders of Jung et al. (2024), as `data.pairs.authors` reads them.
"""

import re
import shutil
import tempfile
import textwrap
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from cfvision.data.datasets.lfw import image_path
from cfvision.data.pairs import authors
from cfvision.data.pairs.folder import FORMAT, INFO, SIDES, TABLE, PairFolder
from cfvision.data.pairs.quality import copy_screening
from cfvision.editing.kinds import kind_of
from cfvision.errors import UserError, fold
from cfvision.review.pairs import CELL_COLUMNS, LABELS, PairSet
from cfvision.review.status import summarise
from cfvision.review.store import Snapshot, take_snapshot
from cfvision.review.tables import Summary, SummaryTable, headline, tables
from cfvision.review.votes_file import votes_table
from cfvision.utils import markdown
from cfvision.utils.files import file_hash, write_json, write_text
from cfvision.utils.guard import require_vacant
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log

DATASHEET = "DATASHEET.md"
FOLDERS = {"celeba-cf": "celeba", "lfw-cf": "lfw-py"}
IDS = {"celeba-cf": r"\d{6}\.(jpg|png)", "lfw-cf": r"\w[\w'.-]*_\d{4}"}
NAME = r"\w[\w '.-]*"
SIGNS = {"celeba-cf": {"1": "1", "0": "-1", "-1": "-1"}, "lfw-cf": {"1": "1", "0": "0", "-1": "0"}}
CHECKSUMS, VOTES = "SHA256SUMS", "votes.csv"
USE = (
    "These pairs are for evaluating classifiers in research. They are not for categorising people: an edited attribute "
    "stands for traits as labellers perceived them, and says nothing of anyone's identity. The edits are synthetic. "
    "Cells that keep fewer pairs weigh less in a plain CD, so compare the cell-balanced CD."
)


def export(pairs: PairSet, out: Path) -> dict[str, Any]:
    """Write the folder whole or not at all, and return the `review` section of its `pairs.json`."""
    require_vacant(out)
    snapshot = _anonymous(take_snapshot(pairs))
    info = _public_info(pairs.info)
    review = summarise(snapshot)
    if not review["kept"]:
        raise UserError(f"There is no kept pair to export from {pairs.path}. {headline(review)}")
    out, lost = out.resolve(), PairFolder.open(pairs.path).lost()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
        partial = Path(scratch) / "export"
        review["layout"] = _write_layout(pairs, snapshot.kept, partial)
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


def _public_info(info: dict[str, Any]) -> dict[str, Any]:
    """`pairs.json` with only the settings that its editor uses, and a local editor's folder cut to its name."""
    recipe = info.get("recipe")
    if isinstance(recipe, dict) and "editor" in recipe:
        used = {name: recipe[name] for name in recipe if name not in kind_of(recipe.get("editor_class", "")).unused}
        return info | {"recipe": used | {"editor": _editor_name(str(recipe["editor"]))}}
    return info


def _editor_name(editor: str) -> str:
    return Path(editor).name if Path(editor).is_absolute() else editor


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
            _copy(pairs.root / name, out / name)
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


def _fitting_layout(pairs: PairSet) -> str | None:
    """The layout for edits of these pairs' sensitive attribute. Their ids tell, where `pairs.json` names no data."""
    for layout, pattern in IDS.items():
        data = layout.removesuffix("-cf")
        if pairs.info.get("data", data) == data and pairs.table.index.str.fullmatch(pattern).all():
            return layout if pairs.info["role"] == "cf" else None
    return None


def _layout_labels(pairs: PairSet, kept: pd.Index, layout: str) -> pd.DataFrame | None:
    """The binary labels of the kept pairs that the layout can hold. If it cannot be written, a warning says why."""
    ids = kept[pairs.table.loc[kept, "split"].str.lower().isin(["test", ""])]
    ids = ids[ids.str.endswith("_0001")] if layout == "lfw-cf" else ids
    labels = pairs.labels.loc[ids].drop(columns=list(CELL_COLUMNS), errors="ignore")
    usable = [name for name in labels if re.fullmatch(NAME, name) and labels[name].isin(SIGNS[layout]).all()]
    if ids.empty:
        reason = "It holds test pairs (for LFW, of a person's first image), and none is kept."
    elif fold(_attribute(pairs)) not in map(fold, usable) or not all(map(pairs.has_original, ids)):
        reason = (
            f"It needs each pair's original, and its {_attribute(pairs)} as 0 or 1. "
            f"Run `cfvision review attach {pairs.path} --data NAME --root DIR` first."
        )
    else:
        return labels[usable].apply(lambda column: column.map(SIGNS[layout]))
    log.warning(f"Writing the pair folder without the {layout} layout. {reason}")
    return None


def _write_layout(pairs: PairSet, kept: pd.Index, out: Path) -> dict[str, Any] | None:
    """Copy the images byte for byte, under the names of any layout that fits, and list them with their labels."""
    if not (layout := _fitting_layout(pairs)) or (labels := _layout_labels(pairs, kept, layout)) is None:
        return None
    folder, rows = out / FOLDERS[layout], list(zip(labels.index, labels.to_numpy().tolist(), strict=True))
    if layout == "celeba-cf":
        edits, factual, listing = authors.CELEBA_EDITS, authors.CELEBA_FACTUAL, authors.CELEBA_KEPT
        lines = [",".join(name.replace(" ", "_") for name in labels)] + [",".join([i, *row]) for i, row in rows]
    else:
        edits, factual, listing = authors.LFW_EDITS, authors.LFW_FACTUAL, authors.LFW_KEPT
        lines = ["\t".join(["person", "imagenum", *labels])]
        lines += ["\t".join([i.rpartition("_")[0].replace("_", " "), "1", *row]) for i, row in rows]
    write_text(folder / listing, "\n".join(lines) + "\n")
    for pair_id in labels.index:
        name = pair_id if layout == "celeba-cf" else image_path(pair_id)
        _copy(pairs.file(pair_id, "edited"), folder / f"{edits}{_attribute(pairs)}" / name)
        _copy(pairs.file(pair_id, "factual"), folder / factual / name)
    return {"name": layout, "folder": FOLDERS[layout], "pairs": len(labels)}


def _copy(source: Path, target: Path) -> None:
    """Copy a file, making its folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _attribute(pairs: PairSet) -> str:
    return str(pairs.info.get("attribute") or "Male")


def datasheet(snapshot: Snapshot, info: Summary, review: Summary, checksum: str) -> str:
    """The datasheet, as Markdown. `info` is the export's `pairs.json`."""
    facts = {
        "Data set": info.get("data"),
        **({"Notes on the data": "; ".join(info["notes"])} if info.get("notes") else {}),
        "Source terms": info.get("terms") or "not recorded; ask the images' owner before sharing them",
        "Edited attribute": info.get("attribute"),
        "Role": info["role"],
        "Group": info.get("group"),
        "Target": info.get("target"),
        "Editor's revision": info.get("revision"),
    }
    recipe = yaml.safe_dump(info.get("recipe"), sort_keys=False, allow_unicode=True)
    parts = [
        f"# {markdown.escape(review['title'])}: {review['kept']:,} reviewed pairs",
        "## Source and terms",
        "\n".join(f"- {name}: {markdown.escape(value or 'not recorded')}" for name, value in facts.items()),
        "The source's terms apply to both images of every pair, and may forbid sharing this folder. " + USE,
        "## Recipe",
        textwrap.indent(recipe, "    ").rstrip() if info.get("recipe") else "Not recorded.",
        "## Review",
        *_process(snapshot, review),
        *(part for table in tables(review) for part in (f"### {table.title}", _markdown(table), table.note) if part),
        "## Guidelines",
        *_guidelines(snapshot),
        "## Files and checksums",
        *_files(review),
        f"Verify them with `sha256sum --check {CHECKSUMS}`. That list's own SHA-256 is `{checksum}`.",
    ]
    return "\n\n".join(parts) + "\n"


def _process(snapshot: Snapshot, review: Summary) -> list[str]:
    table = snapshot.pairs.folder.table
    statuses = table["status"].value_counts()
    made = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    parts = [f"The editor's results: {made}. Only those that were ok became candidates."]
    if statuses.get("ok", 0) < len(table):
        lost = (table["status"] != "ok").groupby(table["group"]).agg(["sum", "size"]).itertuples()
        rates = (
            f"{markdown.escape(group or 'not recorded')}: {n:,} of {size:,} ({n / size:.1%})" for group, n, size in lost
        )
        parts.append(f"Declined, blocked or failed, by group: {'; '.join(rates)}.")
    parts.append(headline(review))
    if review["pending"]:
        parts.append(f"**Round 1 is unfinished:** {review['pending']:,} pairs are undecided, and are not included.")
    if (figures := review["reliability"]) is None:
        parts.append("**This review has no round 2**, so reliability was not measured.")
    elif figures["pairs"] < review["kept"]:
        parts.append(f"**Round 2 is unfinished:** {figures['pairs']:,} of {review['kept']:,} kept pairs are labelled.")
    if alone := sum(not snapshot.pairs.has_original(pair_id) for pair_id in snapshot.kept):
        parts.append(f"**{alone:,} kept pairs have no original in this folder**, so the review page could show none.")
    return [*parts, "Brackets hold 95% intervals over pairs, for these reviewers."]


def _guidelines(snapshot: Snapshot) -> list[str]:
    first, second = snapshot.questionnaire.filtering, snapshot.questionnaire.reliability
    parts = [
        "### Round 1",
        markdown.escape(" ".join([first.question, ", ".join(first.attributes)])),
        first.guidelines.strip(),
    ]
    if second:
        asked = [
            f"- {q.name}: {markdown.escape(q.text)} ({markdown.escape(', '.join(q.options))})" for q in second.questions
        ]
        parts += ["### Round 2", "\n".join(asked), second.guidelines.strip()]
    return parts


def _files(review: Summary) -> list[str]:
    parts = [
        "`pairs.csv` lists the kept pairs, each with the SHA-256 of the images that were voted on. "
        "Any placebos and any screening come from the candidates' folder, and were not reviewed. "
        f"`{VOTES}` holds the votes on every candidate, with reviewers numbered and comments left out."
    ]
    if layout := review["layout"]:
        parts.append(
            f"`{layout['folder']}/` holds {layout['pairs']:,} of them in the {layout['name']} layout of Jung et al. "
            "(2024), which takes test pairs only and, for LFW, only a person's first image. Its images keep their "
            "reviewed bytes, so a file named `.jpg` may hold a PNG. Its originals are those that the editor was given, "
            "whatever their folder is called: do not copy them over the data set's own."
        )
    return parts


def _markdown(table: SummaryTable) -> str:
    return markdown.table(table.header, table.rows, [column >= table.labels for column in range(len(table.header))])
