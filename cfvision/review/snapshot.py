"""A review at one moment, which every figure and export is computed from."""

import json
from dataclasses import dataclass

import pandas as pd

from cfvision.review.pairs import Images, PairSet
from cfvision.review.questionnaire import Questionnaire
from cfvision.review.store import HUMAN, Person, reading


@dataclass(frozen=True)
class Snapshot:
    """The state of a review.

    Attributes:
        votes: The votes on the images that are in the folder now, by people and models. Discarded ones are left out.
        outdated: The votes on images that have since been replaced or removed.
        outcomes: `kept`, `rejected` or `pending` for every usable pair, by id.
        splits: The splits that were last served, or none for all.
        unreadable: The pairs whose present images the server could not decode, and why.
        random_sample: Whether the pairs with votes are known to have been drawn at random.
    """

    pairs: PairSet
    questionnaire: Questionnaire
    people: list[Person]
    votes: pd.DataFrame
    outdated: pd.DataFrame
    outcomes: pd.Series
    splits: list[str]
    unreadable: dict[str, str]
    random_sample: bool

    @property
    def kept(self) -> pd.Index:
        """The ids of the kept pairs."""
        return self.outcomes.index[self.outcomes == "kept"]

    @property
    def all_votes(self) -> pd.DataFrame:
        """The votes on present and on earlier images, oldest first, with `outdated` to tell them apart."""
        return pd.concat([self.votes.assign(outdated=False), self.outdated.assign(outdated=True)]).sort_index()

    def round(self, number: int, models: bool = False) -> pd.DataFrame:
        """People's votes in one round, and models' if asked for. Round 2 is about kept pairs alone."""
        votes = self.votes[(self.votes["round"] == number) & ((self.votes["kind"] == HUMAN) | models)]
        return votes if number == 1 else votes[votes["id"].isin(self.kept)]


def take_snapshot(pairs: PairSet) -> Snapshot:
    """Read a folder's review, and compare its votes with the images that are there now."""
    with reading(pairs, frozen=True) as store:
        questionnaire, people, votes = store.questionnaire(), store.people(), store.votes()
        outcomes = store.frame("SELECT * FROM outcomes")
        splits, failed = json.loads(store.setting("splits") or "[]"), json.loads(store.setting("unreadable") or "{}")
        random = store.setting("sample") == "random"
    current = pairs.is_current(votes)
    outcomes = outcomes.merge(votes.loc[current, ["id", *Images._fields]].drop_duplicates("id"))
    by_id = outcomes.set_index("id")["outcome"].reindex(pairs.table.index, fill_value="pending")
    unreadable = {pair_id: why for pair_id, (seen, why) in failed.items() if pairs.images(pair_id) == tuple(seen)}
    return Snapshot(pairs, questionnaire, people, votes[current], votes[~current], by_id, splits, unreadable, random)
