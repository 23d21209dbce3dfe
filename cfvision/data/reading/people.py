"""Which rows are of one person, or are tied in another way, and so must stay in one split."""

import re

import pandas as pd

from cfvision.errors import UserError, some, words_of
from cfvision.utils.vocabulary import label_key, null_labels

_KEY = "_?(id|uid|identifier|no|nr|nbr|num|number|code|key|name)"
PERSON_NAME = re.compile(
    rf"(patient|lesion|subject|person|identity|participant)({_KEY})?|pid|mrn|case_?id"
    r"|(individual|celeb|celebrity|user|customer|client|employee|worker|student|speaker|applicant|member|household)"
    + _KEY
)
MOST_SCHOOL_SUBJECTS, MOST_CATEGORIES = 9, 20


def person_columns(table: pd.DataFrame) -> list[str]:
    """The columns whose names say that they identify a person, or a part of one, and in which a value repeats."""
    found = []
    for name in table:
        if PERSON_NAME.fullmatch(words := "_".join(words_of(name))):
            count = person_keys(table[name], pd.Series(range(len(table)), table.index).astype(str)).nunique()
            taught = words == "subject" and not table[name].astype(str).str.contains(r"\d").any()
            if (MOST_SCHOOL_SUBJECTS if taught else 2) < count < len(table):
                found.append(name)
    return found


def may_be_category(column: pd.Series) -> bool:
    """Whether a column such as `lesion` or `identity` has so few values, each so often, that they may be kinds."""
    is_id = re.search("[^p]id$", str(column.name).casefold())  # `pid` is also a voter's party.
    return not is_id and column.nunique() <= min(MOST_CATEGORIES, len(column) / 10)


def person_keys(names: pd.Series, ids: pd.Series) -> pd.Series:
    """One spelling for each person, as for `Ann Lee` and `Ann_Lee`, or `007` and `7`. A row without is its own."""
    names = names.astype(str)
    keys = {name: label_key(name, loose=True) for name in sorted(names.unique(), reverse=True)}
    spelling = {key: name for name, key in keys.items()}
    known = ~names.isin(null_labels(keys))
    return names.map({name: spelling[key] for name, key in keys.items()}).where(known, "row " + ids).astype(object)


def find_people(names: pd.DataFrame, ids: pd.Series, split: pd.Series, where: object) -> pd.Series | None:
    """One key for the rows that any of these columns ties together. A person with rows in two splits is refused."""
    people = None
    for name, column in names.items():
        keys = person_keys(column, ids)
        spread = split.groupby(keys.to_numpy()).nunique()
        if (spread > 1).any():
            raise UserError(
                f"{where} has these values of {name} in two splits: {some(spread.index[spread > 1])}. "
                "Pass --data.split none to have them drawn by person, or --data.identity none if these are no people."
            )
        people = keys if people is None else join_keys(people, keys)
    return people


def join_keys(keys: pd.Series, ties: pd.Series) -> pd.Series:
    """Give one key, the least, to rows that share a value of `ties`, which may hold several for a row."""
    parents: dict[str, str] = {}

    def least(key: str) -> str:
        while key in parents:
            parents[key] = parents.get(parents[key], parents[key])
            key = parents[key]
        return key

    shared, first = ties[ties.duplicated(keep=False)], dict[str, str]()
    for value, key in zip(shared, keys[shared.index], strict=True):
        low, high = sorted([least(first.setdefault(value, key)), least(key)])
        if low != high:
            parents[high] = low
    return keys.map(least) if parents else keys
