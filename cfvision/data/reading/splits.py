"""The splits that a user's files give, and the seeded draw of those that they lack.

A sample's place in a draw depends on its key, and not on the order of the file.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cfvision.data.inputs.sources import Rows
from cfvision.data.manifest import SPLITS, Split
from cfvision.errors import UserError, choose, some, words_of
from cfvision.utils.files import stable_seed
from cfvision.utils.vocabulary import label_key

SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT = ("eval", "evaluation", "holdout", "heldout")
"""Each stands for the test split or, where there is one already, for the validation split."""
SHORT = {"tr": "train", "trn": "train", "va": "val", "te": "test", "tst": "test"}
CODES = {"0": "train", "1": "val", "2": "test"}
FLAGS = {"0": False, "no": False, "1": True, "yes": True}
FLAG_NAME = re.compile(
    rf"(?P<prefix>is_|in_|for_)?(?P<split>{'|'.join([*SPELLINGS, *HELD_OUT])})"
    r"(?P<suffix>_image|_set|_split|_sample|_row)?"
)
BARE_FLAGS = ("train", "val", "validation", "test", "holdout", "heldout")
"""Without a prefix or suffix, `training`, `valid` or `dev` is more likely a course, a valid licence or a job."""
SPLIT_NAMES = {"split", "partition"}
SPLIT_QUALIFIERS = {"id", "name", "data", "dataset", "set", "official", "train", "val", "test", "eval"}
MOST_SPLIT_WORDS = 100
LEAST_TRAINING = 1 / 3  # A yes-or-no column that trains on less probably means something else, or the reverse.
OPTION = "Name the column of splits with --data.split COLUMN, or have them drawn with --data.split none."
MIXED = -1


def read_splits(table: pd.DataFrame, setting: str | None, where: object) -> tuple[pd.Series, str | None]:
    """Each row's split, or `train` throughout if none is given; and the column that gave it.

    A column that may mark held-out rows is followed or refused. Ignoring it would train on its test rows.
    """
    if (name := _find_column(table, setting, where)) is None:
        return pd.Series("train", table.index, object), None
    column = table[name]
    keys = column.map({cell: _key(cell) for cell in column.unique()})
    distinct = set(keys)
    flag = _flag(name, distinct)
    if not setting and _is_doubtful(name, distinct):
        raise UserError(f"The column {name} of {where} may hold splits, or something else. {OPTION}")
    split = keys.map(_flag_meaning(flag) if flag else _meaning(distinct)).astype(object)
    if split.isna().any():
        line = split.isna().idxmax()
        raise UserError(
            f"{where}, line {line}: the split is {column[line]!r}, in the column {name}, and must be train, val or "
            f"test, or 0, 1 or 2. {OPTION}"
        )
    share = (split == "train").mean()
    if not setting and (flag or distinct == {"0", "1"}) and 0 < share < LEAST_TRAINING:
        raise UserError(f"Read as splits, the column {name} of {where} leaves {share:.0%} for training. {OPTION}")
    return split, name


def split_in_name(path: Path) -> str | None:
    """The one split that a relative path names, as `train-00000-of-00002.parquet` or `test/metadata.jsonl` does."""
    named = {SPELLINGS[word] for word in words_of(path.as_posix()) if word in SPELLINGS}
    return named.pop() if len(named) == 1 else None


def is_none(setting: str | None) -> bool:
    """Whether a setting that names a column says that there is none."""
    return setting is not None and setting.casefold() == "none"


def _find_column(table: pd.DataFrame, setting: str | None, where: object) -> str | None:
    if setting:
        return None if is_none(setting) else choose(setting, table, "column of splits")
    if "split" in table:
        return "split"
    found = [name for name in table if _may_hold_splits(table[name])]
    if len(found) > 1:
        raise UserError(f"The columns {some(found)} of {where} may each hold splits. {OPTION}")
    return found[0] if found else None


def _key(cell: object) -> str:
    return re.sub(r"[ -]|(?<=.)set$", "", label_key(str(cell), loose=True)) if cell != "-1" else "-1"


def _meaning(keys: set[str]) -> dict[str, str]:
    if keys and all(key.isdecimal() for key in keys):
        return CODES
    free = [name for name in ("test", "val") if name not in map(SPELLINGS.get, keys)]
    held_out = keys & set(HELD_OUT)
    return SPELLINGS | SHORT | (dict.fromkeys(held_out, free[0]) if free and len(held_out) == 1 else {})


def _flag(name: str, keys: set[str]) -> re.Match[str] | None:
    """The parts of a name such as `is_test`, if its column holds truth values."""
    return FLAG_NAME.fullmatch("_".join(words_of(name))) if keys <= set(FLAGS) else None


def _flag_meaning(flag: re.Match[str]) -> dict[str, str]:
    """The split behind each truth value."""
    marked = SPELLINGS.get(flag["split"], "test")
    rest = "test" if marked == "train" else "train"
    return {key: marked if true else rest for key, true in FLAGS.items()}


def _is_doubtful(name: str, keys: set[str]) -> bool:
    """Whether a column's truth values or codes could mean something else, as those of a medical `test` do."""
    words = words_of(name)
    if _flag(name, keys):
        return words == ["test"]
    plain = name == "split" or (keys == set(CODES) and SPLIT_NAMES & set(words))
    return keys <= set(CODES) and not plain


def _may_hold_splits(column: pd.Series) -> bool:
    """By its name and codes, or since most cells name a split. Departments such as Training among others do not."""
    if column.dtype.kind == "f" or not 1 < len(counts := column.value_counts()) <= MOST_SPLIT_WORDS:
        return False
    counts = counts.groupby(_key).sum().drop("", errors="ignore")
    words, keys = words_of(str(column.name)), set(counts.index)
    if flag := _flag(str(column.name), keys):
        return bool(flag["prefix"] or flag["suffix"] or flag["split"] in BARE_FLAGS)
    if SPLIT_NAMES & set(words) and set(words) <= SPLIT_NAMES | SPLIT_QUALIFIERS:
        return True
    if all(key.isdecimal() for key in keys):
        return words in (["set"], ["subset"], ["fold"]) and keys <= set(CODES)
    named = counts.groupby(_meaning(keys).get).sum()
    if keys & set(SHORT):  # Beside other codes, TR is a country.
        return bool(len(named) > 1 and named.sum() == counts.sum())
    return bool(len(keys) > 1 and ("train" in named or len(named) > 1) and 2 * named.sum() > counts.sum())


@dataclass(frozen=True)
class Draw:
    """How to draw the splits that a data set lacks.

    Attributes:
        seed: Picks the rows.
        test_share: The share of the training rows that becomes the test split.
        val_share: The share of the rest that becomes the validation split.
        stratified: Whether those shares hold within each group and class.
    """

    seed: int
    test_share: float = 0.2
    val_share: float = 0.125
    stratified: bool = True

    def __call__(self, split: pd.Series, keys: pd.Series, strata: pd.Series | None = None) -> pd.Series:
        """Each row's split. Rows with one key stay together."""
        for name, share in ("test", self.test_share), ("val", self.val_share):
            if not (split == name).any():
                split = _carve(split, keys, name, share, self.seed, strata if self.stratified else None)
        return split


def drawn_note(given: pd.Series) -> tuple[str, ...]:
    """Say which splits a data set lacks, and so were drawn."""
    names = [word for name, word in (("val", "validation"), ("test", "test")) if not (given == name).any()]
    return (f"drawn at random from the training rows: the {' and the '.join(names)} split",) if names else ()


def lottery(keys: Iterable[str], seed: int, purpose: str) -> np.ndarray:
    """A number in [0, 1) for each key."""
    return np.array([stable_seed(purpose, seed, key) / 2**63 for key in keys])


def subsample(frame: pd.DataFrame, size: int | Mapping[Split, int], seed: int) -> Rows:
    """Draw `size` rows in all, keeping the splits' proportions, or a number for each split named."""
    tickets = lottery(frame["id"], seed, "subsample")
    kept = []
    for split in SPLITS:
        rows = np.flatnonzero(frame["split"] == split)
        count = size.get(split) if isinstance(size, Mapping) else max(1, round(size * len(rows) / len(frame)))
        kept.append(rows[np.argsort(tickets[rows])[:count]])
    return np.sort(np.concatenate(kept))


def _carve(
    split: pd.Series, keys: pd.Series, name: str, share: float, seed: int, strata: pd.Series | None
) -> pd.Series:
    """Move a share of the training rows to the split `name`. The keys that span several strata form one more."""
    rows = pd.DataFrame({"key": keys, "stratum": 0 if strata is None else strata})[split == "train"]
    units = rows.groupby("key", sort=False)["stratum"].agg(["size", "min", "max"])
    sizes, wanted = units["size"].to_numpy(), share * len(rows)
    tickets = pd.Series(lottery(units.index, seed, name))
    within = tickets.groupby(units["min"].where(units["min"] == units["max"], MIXED).to_numpy())
    moved = (within.rank(method="first") <= (within.transform("size") * share).round()).to_numpy()
    if abs(sizes[moved].sum() - wanted) > max(wanted / 4, 2):  # Tiny strata, or uneven people.
        moved = _fill(sizes, np.argsort(tickets.to_numpy()), wanted)
    return split.mask(keys.isin(units.index[moved]) & (split == "train"), name)


def _fill(sizes: np.ndarray, order: np.ndarray, wanted: float) -> np.ndarray:
    """Take each unit in turn that brings the total nearer to the one wanted; at least one, if two remain."""
    taken = np.zeros(len(sizes), bool)
    for unit in order:
        if sizes[unit] < 2 * wanted:
            taken[unit], wanted = True, wanted - sizes[unit]
    if not taken.any() and len(sizes) > 2:
        taken[order[sizes[order].argmin()]] = True
    return taken
