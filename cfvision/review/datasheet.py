"""The datasheet of an export: where its pairs come from, how they were checked, and what they may be used for."""

import textwrap

import yaml

from cfvision.review.snapshot import Snapshot
from cfvision.review.tables import Summary, Table, headline, tables
from cfvision.utils import markdown

CHECKSUMS, VOTES = "SHA256SUMS", "votes.csv"
USE = (
    "These pairs are for evaluating classifiers in research. They are not for categorising people: an edited attribute "
    "stands for traits as labellers perceived them, and says nothing of anyone's identity. The edits are synthetic. "
    "Cells that keep fewer pairs weigh less in a plain CD, so compare the cell-balanced CD."
)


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


def _markdown(table: Table) -> str:
    return markdown.table(table.header, table.rows, [column >= table.labels for column in range(len(table.header))])
