"""Votes as a CSV: ours, a spreadsheet's, or a crowd platform's. An import adds all of them, once each, or none."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cfvision.errors import UserError, choose, fold, some
from cfvision.review.pairs import PairHashes, PairSet
from cfvision.review.questionnaire import ORIGINAL, VOTE_COLUMNS, Questionnaire, load_questionnaire
from cfvision.review.status import answer_columns
from cfvision.review.store import HUMAN, MAX_COMMENT, MODEL, VERDICTS, Store, Vote, fold_name, pack, reading, writing
from cfvision.utils.files import stable_hash
from cfvision.utils.tables import as_text, read_table
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import label_key

MAX_BYTES = 256 * 1024**2
GIVEN, ANSWERED = ("Input.", "INPUT:"), ("Answer.", "OUTPUT:")
"""Mechanical Turk and Toloka put these before what a task gave its worker, and what the worker filled in."""
TASK_ANSWERS = "Answer.taskAnswers"
UNUSED_ASSIGNMENTS = ("rejected", "expired", "skipped")
ALIASES = {
    "id": ("pair_id",),
    "reviewer": ("WorkerId", "ASSIGNMENT:worker_id", "worker_id", "worker", "annotator", "rater"),
    "kind": ("labelled", "labeled", "reviewer_kind", "reviewer_type"),
    "assignment": ("AssignmentStatus", "ASSIGNMENT:status"),
}
KINDS = {"": HUMAN, "human": HUMAN, "model": MODEL, "model_labelled": MODEL, "model_labeled": MODEL}
AMBIGUOUS = (
    "These rows repeat a vote on an image that has since been replaced. Remove them, add the columns `hash` and "
    "`factual_hash`, or pass --current-images if they were cast anew"
)


class VoteRow(NamedTuple):
    """One vote of a file. A hash is empty where the file does not say which image was shown."""

    line: int
    id: str
    reviewer: str
    kind: str
    round: int
    verdict: str
    answers: str
    reason: str
    comment: str
    hash: str
    factual_hash: str


class Faults:
    """Collects what is wrong with a file, so that one message names all of it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: dict[str, list[str]] = defaultdict(list)

    def add(self, kind: str, where: str) -> None:
        """Note one place that has this kind of fault."""
        self._found[kind].append(where)

    def check(self) -> None:
        """Raise an error if anything was noted."""
        if self._found:
            lines = [f"  {kind}: {some(places, 10)}" for kind, places in self._found.items()]
            raise UserError("\n".join([f"Nothing was imported from {self._path}.", *lines]))


def votes_table(votes: pd.DataFrame, questionnaire: Questionnaire) -> pd.DataFrame:
    """Votes in the columns that `read_votes` reads, and `outdated` if they have it."""
    answers = answer_columns(votes, questionnaire).dropna(axis=1, how="all")
    return votes[list(VOTE_COLUMNS)].join(answers).join(votes.filter(["outdated"]))


def read_votes(
    path: Path, questionnaire: Questionnaire, faults: Faults, columns: Mapping[str, str], model: bool
) -> list[VoteRow]:
    """The sound rows of a file; the others go to `faults`.

    Args:
        columns: The file's own name for any of our columns.
        model: Every vote is a model's.
    """
    table = _read_columns(path, questionnaire, columns)
    if (refused := table["assignment"].str.lower().isin(UNUSED_ASSIGNMENTS)).any():
        log.info(f"Left out {refused.sum():,} rows of assignments that the crowd platform rejected, or that lapsed.")
    rows = []
    for line, cells in table[~refused].to_dict("index").items():
        try:
            rows.append(_row(line, cells, questionnaire, model))
        except UserError as fault:
            faults.add(fault.args[0], f"line {line} ({fault.args[1][:40]!r})")
    if refused.all():
        raise UserError(f"{path} holds no votes.")
    return rows


def _read_columns(path: Path, questionnaire: Questionnaire, renamed: Mapping[str, str]) -> pd.DataFrame:
    """The file under our column names, with empty text for those that it lacks."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 1024**2} MiB for votes. Import it in parts.")
    questions = [question.name for question in questionnaire.questions]
    names = [*VOTE_COLUMNS, "assignment", *questions, *(ORIGINAL + name for name in questions)]
    renamed = {choose(name, names, "column in --column:"): theirs for name, theirs in renamed.items()}
    known = {name: [renamed[name]] if name in renamed else _spellings(name) for name in names}
    table = _with_task_answers(read_table(path, (), [TASK_ANSWERS, *chain(*known.values())]), path)
    headings = {fold(heading): heading for heading in table}
    spellings = {
        name: present
        for name, words in known.items()
        if (present := list(dict.fromkeys(headings[fold(word)] for word in words if fold(word) in headings)))
    }
    for name, present in spellings.items():
        if len(present) > 1 and name != "reviewer":  # Any of a person's names will do.
            raise UserError(
                f"In {path}, {name} may be {' or '.join(present)}. Say which, as in --column {name}={present[-1]}."
            )
    found = {name: present[0] for name, present in spellings.items()}
    second_round = bool(questions) and "verdict" not in found and any(name in found for name in questions)
    required = list(dict.fromkeys(["id", "reviewer", *(questions if second_round else ["verdict"]), *renamed]))
    if lacking := [renamed.get(name, name) for name in required if name not in found]:
        raise UserError(
            f"{path} needs the columns {some(required, 10)}, and lacks {lacking[0]!r}. It has: {some(table, 40)}. "
            "Name the file's own columns as in --column reviewer=Name."
        )
    return pd.DataFrame({name: table.get(found.get(name), "") for name in names}, index=table.index, dtype=object)


def _spellings(name: str) -> list[str]:
    """The headings that may stand for one of our columns.

    What a task showed its worker, such as the original's label in `Input.smiling`, is never taken for their answer.
    """
    prefixes = ("", *ANSWERED, *(GIVEN if name in ("id", "hash", "factual_hash", "round") else ()))
    return [prefix + word for word in (name, *ALIASES.get(name, ())) for prefix in prefixes] + [f"Answer.{name}.label"]


def _with_task_answers(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Mechanical Turk's Crowd HTML puts all answers in one cell of JSON. Give each a column."""
    answers = []
    for line, text in table.get(TASK_ANSWERS, pd.Series()).items():
        try:
            (form,) = json.loads(text or "[{}]")
            answers.append({f"Answer.{name}": _chosen(answer) for name, answer in form.items()})
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise UserError(f"{path}, line {line}: {TASK_ANSWERS} is not the JSON of one form.") from None
    return table.combine_first(as_text(pd.DataFrame(answers, table.index, dtype=object))) if answers else table


def _chosen(answer: object) -> object:
    """A classifier's label, or the radio buttons that are on."""
    if not isinstance(answer, dict):
        return answer
    return answer.get("label", " and ".join(name for name, on in answer.items() if on is True))


def _row(line: int, cells: Mapping[str, str], questionnaire: Questionnaire, model: bool) -> VoteRow:
    """Read one row, or raise an error whose arguments are the kind of fault and the cell."""
    verdict, kind = label_key(cells["verdict"]), KINDS.get(fold(cells["kind"]))
    answered = any(cells[question.name] for question in questionnaire.questions)
    round = cells["round"].removesuffix(".0") or ("2" if answered and not verdict else "1")
    if round not in ("1", "2" if questionnaire.reliability else "1"):
        raise UserError("The questionnaire has no such round", round)
    if round == "1" and verdict not in VERDICTS:
        raise UserError("A verdict must be `correct` or `incorrect`", cells["verdict"])
    if round == "2" and verdict:
        raise UserError("Round 2 takes no verdict", verdict)
    if not cells["reviewer"]:
        raise UserError("No reviewer is named", cells["id"])
    if kind is None:
        raise UserError(f"`kind` must be {HUMAN} or {MODEL}", cells["kind"])
    if model and cells["kind"] and kind == HUMAN:
        raise UserError("--model was given, but the row says otherwise", cells["kind"])
    for name, image in (("hash", "edit"), ("factual_hash", "original")):
        if not re.fullmatch("([0-9a-fA-F]{64})?", cells[name]):
            raise UserError(f"`{name}` must be the {image}'s SHA-256, as in pairs.csv", cells[name])
    if len(longest := max(cells["reason"], cells["comment"], key=len)) > MAX_COMMENT:
        raise UserError(f"A reason or comment is over {MAX_COMMENT:,} characters", longest)
    answers = pack(_answers(cells, questionnaire)) if round == "2" else ""
    who = line, cells["id"], cells["reviewer"], MODEL if model else kind
    hashes = cells["hash"].lower(), cells["factual_hash"].lower()
    return VoteRow(*who, int(round), verdict, answers, cells["reason"], cells["comment"], *hashes)


def _answers(cells: Mapping[str, str], questionnaire: Questionnaire) -> dict[str, str]:
    answers = {}
    for question in questionnaire.questions:
        for name in (question.name, ORIGINAL + question.name):
            if option := question.option(cells[name]):
                answers[name] = option
            elif cells[name] or name == question.name:
                raise UserError(f"`{name}` must be one of {some(question.options, 9)}", cells[name])
    return answers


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


def _hashes(pairs: PairSet, rows: list[VoteRow], faults: Faults) -> dict[str, PairHashes]:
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


def _add(
    store: Store, rows: list[VoteRow], hashes: Mapping[str, PairHashes], faults: Faults, current: bool
) -> Counter[str]:
    batch = stable_hash(sorted({(row.id, fold_name(row.reviewer), row.verdict, row.answers) for row in rows}))
    known: dict[tuple[str, int], dict[PairHashes, Vote]] = defaultdict(dict)
    for vote in map(Vote._make, store.db.execute(f"SELECT {', '.join(Vote._fields)} FROM votes")):
        known[vote.id, vote.person][PairHashes(vote.hash, vote.factual_hash)] = vote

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
        seen = PairHashes(row.hash or present.hash, row.factual_hash or present.factual_hash)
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


def _may_repeat(row: VoteRow, vote: Vote) -> bool:
    """Whether a row gives this vote's answer, and names no other image."""
    same_images = row.hash in ("", vote.hash) and row.factual_hash in ("", vote.factual_hash)
    return same_images and (row.verdict, row.answers) == (vote.verdict, vote.answers)
