"""What holds a review up, and what its organiser can do about it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from cfvision.data.pairs.folder import TABLE
from cfvision.errors import fold, some
from cfvision.review.status import is_near_chance
from cfvision.review.store import HUMAN, Snapshot
from cfvision.review.tables import Summary


class Step(NamedTuple):
    """One thing to know or do.

    Attributes:
        name: Its kind, which stays the same while the counts change.
        pairs: The ids that it is about.
        urgent: Waiting will not settle it.
    """

    name: str
    title: str
    text: str
    command: str = ""
    pairs: Sequence[str] = ()
    urgent: bool = False

    def plain(self) -> dict[str, Any]:
        """The step for JSON, with the number of its pairs."""
        return self._asdict() | {"pairs": len(self.pairs)}


def unshowable(snapshot: Snapshot) -> dict[str, str]:
    """The pairs with an image that cannot be shown, and why."""
    return snapshot.unreadable | snapshot.pairs.absent()


def next_steps(snapshot: Snapshot, summary: Summary, problems: Mapping[str, str]) -> list[Step]:
    """The steps, urgent ones first. They name files and people, so no export holds them."""
    outcomes = snapshot.outcomes
    broken = outcomes.index[outcomes.index.isin(problems) & (outcomes != "rejected")]
    served = outcomes.index.notna()
    if snapshot.splits:
        splits = snapshot.pairs.table["split"]
        served = splits.isin([name for name in splits.unique() if fold(name) in map(fold, snapshot.splits)])
    open_pairs = outcomes[served & ~outcomes.index.isin(problems)]
    files = list(_files(snapshot, broken, problems))
    first = list(_round(snapshot, 1, open_pairs.index, open_pairs.index[open_pairs == "pending"]))
    second = []
    if snapshot.questionnaire.reliability:
        kept = open_pairs.index[open_pairs == "kept"]
        second = list(_round(snapshot, 2, kept, kept))
    steps = [*files, *_careless(snapshot, summary), *first, *second]
    if len(left_out := outcomes.index[~served & (outcomes == "pending")]):
        text = f"The server was started with --split {' '.join(snapshot.splits)}. Start it without, to review them."
        title = f"{_count(left_out, 'pending pair')} not served"
        steps.append(Step("split", title, text, _command(snapshot, "serve"), left_out))
    if files or first:
        return sorted(steps, key=lambda step: not step.urgent)
    if second:
        steps.append(Step("finished-1", "Round 1 is finished", "Every pair that was served is kept or rejected."))
    elif summary["kept"]:
        text = f"Export the {_count(snapshot.kept, 'kept pair')} as a benchmark."
        title = "The served pairs are reviewed" if len(left_out) else "The review is finished"
        steps.append(Step("export", title, text, _command(snapshot, "export", "--out", "benchmark")))
    elif not len(left_out):
        steps.append(Step("none-kept", "The review is finished", "No pair was kept, so there is nothing to export."))
    return sorted(steps, key=lambda step: not step.urgent)


def _files(snapshot: Snapshot, broken: pd.Index, problems: Mapping[str, str]) -> Iterator[Step]:
    if len(broken):
        causes = " ".join(problems[pair_id] for pair_id in broken[:3])
        text = f"{causes} Restore the files, or leave a pair out by setting its status in {TABLE} to failed."
        yield Step("unshowable", f"{_count(broken, 'pair')} cannot be shown", text, pairs=broken, urgent=True)
    pending = snapshot.outcomes.index[snapshot.outcomes == "pending"]
    if len(replaced := pending[pending.isin(snapshot.outdated["id"]) & ~pending.isin(broken)]):
        text = f"An image of {some(replaced)} has changed. The earlier votes count again only if it is put back."
        yield Step("replaced", f"{_count(replaced, 'pair')} pending again", text, pairs=replaced)


def _careless(snapshot: Snapshot, summary: Summary) -> Iterator[Step]:
    unexplained = []
    for row in summary["reviewers"]:
        if row["flag"]:
            text = (
                f"They agree with the others {row['agreement']['value']:.0%} of the time, and chance would give "
                f"{row['chance']:.0%}. Look at their votes, and set them aside if they are careless. "
                "`review restore` undoes that."
            )
            voted = snapshot.votes.loc[snapshot.votes["reviewer"] == row["name"], "id"]
            command = _command(snapshot, "revoke", row["name"], "--discard-votes")
            title = f"The agreement of {row['name']} is {row['flag']}"
            yield Step(f"reviewer:{row['name']}", title, text, command, voted, urgent=True)
        elif row["kind"] == HUMAN and is_near_chance(row):
            unexplained.append(row["name"])
    if unexplained:
        text = f"No majority shows who is right among {some(unexplained)}. More reviewers' votes will tell."
        yield Step("disagreement", "Reviewers agree no better than chance", text)


def _round(snapshot: Snapshot, number: int, ids: pd.Index, needed: pd.Index) -> Iterator[Step]:
    """What the `needed` pairs wait for. Reviewers fill the panels of all `ids`, so that is what they have to go."""
    people = [person for person in snapshot.people if person.round == number]
    active = [person.name for person in people if person.nonce]
    votes = snapshot.round(number)
    by_active = votes[votes["reviewer"].isin(active)]
    cast = votes["id"].value_counts().reindex(ids, fill_value=0)
    places = (snapshot.questionnaire.round(number).reviewers - cast).clip(lower=0)
    if number == 1:
        places[needed] = places[needed].clip(lower=1)  # A tie needs one more.
    places = places[places > 0]
    lacking = places[places.index.isin(needed)]
    available = len(active) - by_active["id"].value_counts().reindex(lacking.index, fill_value=0)
    if lacking.empty:
        return
    if all(person.nonce is None for person in people):
        title = f"Round {number} lacks {lacking.sum():,} votes on {_count(lacking, 'pair')}"
        text = "Nobody has a link to it. Import more votes, or start the server."
        yield Step(f"unserved-{number}", title, text, _command(snapshot, "serve"), lacking.index, urgent=True)
        return
    if len(short := lacking.index[lacking > available]):
        more = int((lacking - available).max())
        text = f"Too few reviewers with a link are left to vote on {some(short)}."
        if gone := [person.name for person in people if person.nonce == ""]:
            text += f" Revoked or discarded: {some(gone)}."
        command = _command(snapshot, "invite", "NAME", "--round", str(number))
        title = f"Round {number} cannot be completed for {_count(short, 'pair')}"
        yield Step(f"short-{number}", title, f"{text} Invite {more} more.", command, short, urgent=True)
    if len(waiting := lacking.index[available > 0]):
        done = by_active.loc[by_active["id"].isin(places.index), "reviewer"].value_counts()
        started = set(snapshot.votes["reviewer"].unique())
        left = sorted(((len(places) - done.get(name, 0), name) for name in active), key=lambda item: -item[0])
        names = [f"{name} ({f'{n:,} to go' if name in started else 'not started'})" for n, name in left if n]
        title = f"Round {number} is waiting for {places.sum():,} votes on {_count(places, 'pair')}"
        text = f"These reviewers can cast them: {some(names, 10)}."
        if len(lacking) < len(places):
            text = f"{len(lacking):,} of those pairs are still undecided. {text}"
        yield Step(f"waiting-{number}", title, text, pairs=waiting)


def _count(items: Sequence[Any], noun: str) -> str:
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}"


def _command(snapshot: Snapshot, action: str, *words: str) -> str:
    return shlex.join(["cfvision", "review", action, str(snapshot.pairs.path), *words])
