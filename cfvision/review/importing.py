"""Add a file's votes to a review: all of them, once each, or none."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from cfvision.errors import UserError
from cfvision.review.pairs import Images, PairSet
from cfvision.review.questionnaire import load_questionnaire
from cfvision.review.store import HUMAN, Store, Vote, fold_name, reading, writing
from cfvision.review.votes_file import Faults, Row, read_votes
from cfvision.utils.files import stable_hash

AMBIGUOUS = (
    "These rows repeat a vote on an image that has since been replaced. Remove them, add the columns `hash` and "
    "`factual_hash`, or pass --current-images if they were cast anew"
)


def import_votes(
    pairs: PairSet,
    path: Path,
    questionnaire: str | None = None,
    columns: Mapping[str, str] | None = None,
    model: bool = False,
    current_images: bool = False,
) -> Counter[str]:
    """Import a CSV, and count its rows: `added`, `repeated`, `outdated` by a later edit, or by a `discarded` reviewer.

    `reworded` counts the repeats that came with another reason or comment, which is not stored.

    A row without a hash is taken to be about the image that is in the folder now. But an old sheet must not vouch for
    a replaced image, so a row that repeats a vote on an earlier one needs `current_images`.
    """
    with reading(pairs) as store:
        asked = load_questionnaire(questionnaire, pairs.info) if questionnaire else store.questionnaire()
    faults = Faults(path)
    rows = read_votes(path, asked, faults, columns or {}, model)
    hashes = _hashes(pairs, rows, faults)  # Slow for many images, so it is done before the store is locked.
    rows = [row for row in rows if row.id in hashes]
    with writing(pairs, questionnaire) as store:
        counts = _add(store, rows, hashes, faults, current_images)
        faults.check()
        if counts["added"] and any(row.round == 1 and row.kind == HUMAN for row in rows):
            store.remember("sample", "")
    return counts


def _hashes(pairs: PairSet, rows: list[Row], faults: Faults) -> dict[str, Images]:
    """The present hashes of each pair that can take a vote."""
    hashes, statuses = {}, pairs.folder.table.set_index("id")["status"]
    first_lines: dict[str, int] = {}
    for row in rows:
        first_lines.setdefault(row.id, row.line)
    for pair_id, line in first_lines.items():
        where = f"{pair_id[:100]!r} (line {line})"
        if images := pairs.images(pair_id):
            hashes[pair_id] = images
        elif pair_id in pairs:
            faults.add("An image of the pair is missing, unreadable or outside the folder", where)
        elif pair_id in statuses:
            faults.add(f"The edit's status is {statuses[pair_id]}, so it has no image", where)
        else:
            faults.add("Unknown ids, which are not in pairs.csv", where)
    return hashes


def _add(store: Store, rows: list[Row], hashes: Mapping[str, Images], faults: Faults, current: bool) -> Counter[str]:
    batch = stable_hash(sorted({(row.id, fold_name(row.reviewer), row.verdict, row.answers) for row in rows}))
    known: dict[tuple[str, int], dict[Images, Vote]] = defaultdict(dict)
    for vote in map(Vote._make, store.db.execute(f"SELECT {', '.join(Vote._fields)} FROM votes")):
        known[vote.id, vote.person][Images(vote.hash, vote.factual_hash)] = vote

    @cache
    def voter(name: str, round: int, kind: str) -> int | None:
        try:
            return store.enrol(name, round, kind).person
        except UserError as error:
            faults.add("Reviewers", str(error).removesuffix("."))
            return None

    discarded = {person.person for person in store.people() if person.discarded}
    counts: Counter[str] = Counter()
    lines: dict[Vote, int] = {}
    for row in rows:
        if (person := voter(row.reviewer, row.round, row.kind)) is None:
            continue
        present = hashes[row.id]
        seen = Images(row.hash or present.hash, row.factual_hash or present.factual_hash)
        vote = Vote(row.id, *seen, person, row.verdict, row.answers, row.reason, row.comment, batch)
        earlier = known[row.id, person]
        alike = [old for old in earlier.values() if _may_repeat(row, old)]
        who = f"{row.reviewer} on {row.id} (line {row.line}"
        if (same := earlier.get(seen)) and same in alike:
            counts["repeated"] += 1
            if row.reason not in ("", same.reason) or row.comment not in ("", same.comment):
                counts["reworded"] += 1
        elif alike and not current:
            counts["outdated"] += 1
            if seen == present and all(old.batch != batch for old in alike):
                faults.add(AMBIGUOUS, f"{who})")
        elif seen in earlier:
            other = f"line {lines[earlier[seen]]}" if earlier[seen] in lines else "a stored vote"
            faults.add("Conflicting votes by one reviewer", f"{who} against {other})")
        else:
            earlier[seen], lines[vote] = vote, row.line
            counts["discarded" if person in discarded else "added" if seen == present else "outdated"] += 1
    store.add(lines)
    return counts


def _may_repeat(row: Row, vote: Vote) -> bool:
    """Whether a row gives this vote's answer, and names no other image."""
    same_images = row.hash in ("", vote.hash) and row.factual_hash in ("", vote.factual_hash)
    return same_images and (row.verdict, row.answers) == (vote.verdict, vote.answers)
