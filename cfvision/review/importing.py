"""Add a file's votes to a review: all of them, once each, or none."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from cfvision.errors import UserError
from cfvision.review.pairs import PairSet
from cfvision.review.questionnaire import load_questionnaire
from cfvision.review.store import Store, Vote, fold_name, reading, writing
from cfvision.review.votes_file import Faults, Row, read_votes
from cfvision.utils.files import stable_hash

AMBIGUOUS = (
    "These rows repeat a vote on an edit that has since been replaced. Remove them, add a `hash` column, or pass "
    "--current-images if they were cast anew"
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

    A row without a hash is taken to be about the image that is in the folder now. But an old sheet must not vouch for
    a regenerated edit, so a row that repeats a vote on an earlier image needs `current_images`.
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
    return counts


def _hashes(pairs: PairSet, rows: list[Row], faults: Faults) -> dict[str, str]:
    """The present hash of each pair that can take a vote."""
    hashes, statuses = {}, pairs.folder.table.set_index("id")["status"]
    for pair_id, line in sorted({row.id: row.line for row in reversed(rows)}.items(), key=lambda item: item[1]):
        where = f"{pair_id[:100]!r} (line {line})"
        if image_hash := pairs.hash(pair_id):
            hashes[pair_id] = image_hash
        elif pair_id in pairs:
            faults.add("The edit's file is missing, unreadable or outside the folder", where)
        elif pair_id in statuses:
            faults.add(f"The edit's status is {statuses[pair_id]}, so it has no image", where)
        else:
            faults.add("Unknown ids, which are not in pairs.csv", where)
    return hashes


def _add(store: Store, rows: list[Row], hashes: Mapping[str, str], faults: Faults, current: bool) -> Counter[str]:
    batch = stable_hash(sorted({(row.id, fold_name(row.reviewer), row.verdict, row.answers) for row in rows}))
    known: dict[tuple[str, int], dict[str, Vote]] = defaultdict(dict)
    for vote in map(Vote._make, store.db.execute(f"SELECT {', '.join(Vote._fields)} FROM votes")):
        known[vote.id, vote.person][vote.hash] = vote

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
        seen = row.hash or hashes[row.id]
        vote = Vote(row.id, seen, person, row.verdict, row.answers, row.reason, row.comment, batch)
        earlier = known[row.id, person]
        alike = [old for old in earlier.values() if (old.verdict, old.answers) == (row.verdict, row.answers)]
        who = f"{row.reviewer} on {row.id} (line {row.line}"
        if earlier.get(seen) in alike:
            counts["repeated"] += 1
        elif alike and not (row.hash or current):
            counts["outdated"] += 1
            if all(old.batch != batch for old in alike):
                faults.add(AMBIGUOUS, f"{who})")
        elif seen in earlier:
            other = f"line {lines[earlier[seen]]}" if earlier[seen] in lines else "a stored vote"
            faults.add("Conflicting votes by one reviewer", f"{who} against {other})")
        else:
            earlier[seen], lines[vote] = vote, row.line
            counts["discarded" if person in discarded else "added" if seen == hashes[row.id] else "outdated"] += 1
    store.add(lines)
    return counts
