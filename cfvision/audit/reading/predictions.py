"""A classifier's predictions as integer codes, checked for the mix-ups that would give a wrong figure."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfvision.audit.reading.columns import DEFERRAL_LABELS, EDITS, PAIR_COLUMNS, VIEWS, PredictionTable
from cfvision.audit.reading.probabilities import read_score
from cfvision.audit.reading.samples import LabelColumn, Sampling, declare, gather, numeric_advice
from cfvision.audit.statistics.design import Counts, Partition, cross_count
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import (
    MAX_CLASSES,
    MISSING,
    MOST_FRACTIONAL_CLASSES,
    Vocabulary,
    as_number,
    doubtful_labels,
    is_fraction,
    label_key,
    natural_order,
    null_labels,
    require_distinct_letters,
    require_no_errors,
    spell,
    usual_positive,
)

FLAGS = {"0": 0, "no": 0, "1": 1, "yes": 1}


@dataclass(frozen=True)
class Deferrals:
    """One version of the samples: as they are, edited, or as a pair's factual side. Arrays have shape (n,).

    Attributes:
        deferred: Whether the case is passed on.
        model: The model's prediction, or MISSING where only the system's is given.
        decision: The decision-maker's, or MISSING.
        given: The prediction as the file has it, or MISSING for a row without this version.
    """

    deferred: np.ndarray
    model: np.ndarray
    decision: np.ndarray
    given: np.ndarray

    @property
    def unanswered(self) -> np.ndarray:
        """Which cases are passed on, and have no decision."""
        return np.asarray(self.deferred & (self.decision == MISSING))

    @property
    def system(self) -> np.ndarray:
        """The final prediction. On an unanswered case, the given one stands in."""
        return np.where(self.deferred & ~self.unanswered, self.decision, self.given)

    def otherwise(self, other: "Deferrals") -> "Deferrals":
        """This version where a row has it, and the other elsewhere."""
        fields = zip(vars(self).values(), vars(other).values(), strict=True)
        return Deferrals(*(np.where(self.given == MISSING, theirs, ours) for ours, theirs in fields))


def read_deferrals(table: PredictionTable, codes: dict[str, np.ndarray]) -> dict[str, Deferrals]:
    """Each version, by the name of its column of predictions. Empty if the table has no `deferred`.

    Where a pair has no factual side of its own, the sample stands in for it.
    """
    if "deferred" not in table:
        return {}
    absent, found, from_model = np.full(len(table), MISSING), {}, False
    for column, prefix in VIEWS.items():
        given = codes.get(column, absent)
        deferred = _flags(table, f"{prefix}deferred", given != MISSING)
        # A pair's factual side is the sample itself, so the decision on one is the decision on the other.
        decision = codes.get("decision" if column.endswith("reference") else f"{prefix}decision", absent)
        model = codes.get(f"{prefix}model_prediction", absent)
        # Predictions that differ from the decisions on deferred rows are the model's own, and not the system's.
        from_model |= bool((deferred & (decision != MISSING) & (decision != given)).any())
        model = np.where((model == MISSING) & (from_model | ~deferred), given, model)
        found[column] = Deferrals(deferred, model, decision, given)
        if column.endswith("reference"):
            found[column] = found[column].otherwise(found["prediction"])
    return found


def _flags(table: PredictionTable, name: str, needed: np.ndarray) -> np.ndarray:
    flags = np.full(len(table), MISSING)
    if name in table:
        column, words = LabelColumn(table, name), Vocabulary(FLAGS)
        column.blank_nulls(words)
        flags = np.array([*FLAGS.values(), MISSING])[column.encode(words)]
    table.refuse(needed & (flags == MISSING), f"{name} is missing", "Give 1 for a case that is passed on, or else 0.")
    return np.asarray(needed & (flags == 1))


@dataclass
class Predictions(Sampling):
    """Arrays of shape (n,) whose codes index `groups` and `classes`.

    Attributes:
        score: The probability of one of two classes.
        score_of: That class, if it is known.
        paired: For each of the `EDITS`, which rows have a pair.
        flipped: For each edit, which rows have a pair whose prediction changes.
        referenced: Which rows have a `cf` pair with an unedited side of its own.
        reframed: Which rows get another prediction on that side.
        undecided: For each edit, which rows have a pair of which one side is deferred and has no decision.
        deferrals: For a deferring system, who made each column of predictions. `prediction` is then the system's.
        cf_group: The group that the `cf` edit shows, or MISSING where that is unknown.
    """

    classes: list[str]
    positive: int | None
    target: np.ndarray
    prediction: np.ndarray
    score: np.ndarray | None
    score_of: int | None
    paired: dict[str, np.ndarray]
    flipped: dict[str, np.ndarray]
    referenced: np.ndarray
    reframed: np.ndarray
    undecided: dict[str, np.ndarray]
    deferrals: dict[str, Deferrals]
    cf_group: np.ndarray

    @classmethod
    def of(
        cls,
        table: PredictionTable,
        groups: Iterable[object] | None,
        classes: Iterable[object] | None,
        positive: object,
        notes: list[str],
        score_of: object = None,
        missing: Collection[str] | None = None,
    ) -> "Predictions":
        """Encode what `read_columns` gives."""
        samples = Sampling.read(table, groups, missing, notes)
        table = samples.table
        class_names, codes = _encode_classes(table, classes, missing, notes)
        absent = np.full(len(table), MISSING)
        referenced = codes.get("cf_reference", absent) != MISSING
        deferrals = read_deferrals(table, codes)
        codes |= {name: version.system for name, version in deferrals.items()}
        paired, flipped, undecided = {}, {}, dict.fromkeys(EDITS, np.zeros(len(table), bool))
        for edit in EDITS:
            after, before = codes.get(f"{edit}_prediction", absent), codes["prediction"]
            if (reference := codes.get(f"{edit}_reference")) is not None:
                before = np.where(reference == MISSING, before, reference)
            paired[edit] = after != MISSING
            flipped[edit] = paired[edit] & (after != before)
            if deferrals:
                factual, edited = deferrals[f"{edit}_reference"], deferrals[f"{edit}_prediction"]
                undecided[edit] = paired[edit] & (factual.unanswered | edited.unanswered)
        referenced &= paired["cf"]
        chosen = _positive_class(table, class_names, positive, notes)
        score, scored = read_score(samples, class_names, codes["prediction"], chosen, score_of)
        return cls(
            **vars(samples),
            classes=class_names.names,
            positive=chosen,
            target=codes["target"],
            prediction=codes["prediction"],
            score=score,
            score_of=scored,
            paired=paired,
            flipped=flipped,
            referenced=referenced,
            reframed=referenced & (codes.get("cf_reference", absent) != codes["prediction"]),
            undecided=undecided,
            deferrals=deferrals,
            cf_group=_shown_group(samples, missing, paired["cf"].any()),
        )

    def cell_counts(self, hits: np.ndarray, rows: np.ndarray | None = None, averaged: bool = False) -> Counts:
        """Each cell's hits among its marked rows. `averaged` counts are fit for a mean over the cells."""
        if self.design.plain:
            return self.count(hits), self.sizes if rows is None else self.count(rows)
        at = (self.group != MISSING) & (True if rows is None else rows)
        cells = Partition(self.design[at], self.group[at] * len(self.classes) + self.target[at], self.sizes.size)
        factor = cells.agreement(hits[at]) if averaged else 1
        found, sizes = (part.reshape(self.sizes.shape) / factor for part in cells.counts(hits[at]))
        return found, sizes

    def count(self, rows: np.ndarray) -> np.ndarray:
        """How many of the marked rows fall in each cell, shape (groups, classes)."""
        at = np.flatnonzero(rows)
        return cross_count(self.group[at], self.target[at], len(self.groups), len(self.classes))

    @cached_property
    def sizes(self) -> np.ndarray:
        """Samples in each group × target cell."""
        return cross_count(self.group, self.target, len(self.groups), len(self.classes))

    @cached_property
    def correct(self) -> np.ndarray:
        """Correct predictions in each group × target cell."""
        return self.count(self.target == self.prediction)

    @cached_property
    def correct_counts(self) -> Counts:
        """The counts behind each cell's accuracy."""
        return (self.correct, self.sizes) if self.design.plain else self.cell_counts(self.target == self.prediction)


def _encode_classes(
    table: PredictionTable, declared: Iterable[object] | None, missing: Collection[str] | None, notes: list[str]
) -> tuple[Vocabulary, dict[str, np.ndarray]]:
    target, prediction = LabelColumn(table, "target"), LabelColumn(table, "prediction")
    names = PAIR_COLUMNS + DEFERRAL_LABELS if "deferred" in table else PAIR_COLUMNS
    edits = [LabelColumn(table, name) for name in names if name in table]
    if declared is None:
        target.blank(null_labels(target.counts))
    known = gather([target], []) if declared is None else declare(declared)
    for column in (prediction, *edits):
        column.blank_nulls(known, missing)
    target.require()
    prediction.require()
    columns = [target, prediction, *edits]
    if declared is None:
        _check_targets(target, prediction)
        require_no_errors(prediction.counts, "prediction")
        for column in columns[1:]:
            _check_same_coding(column, known)
        for column in edits:
            _check_placeholders(column, gather([target, prediction], []))
        targets, known = known, gather(columns, notes)
        if extra := [name for name in known.names if targets.find(name) == MISSING]:
            notes.append(f"Predicted, but never a target: {some(extra)}.")
    if len(known.names) > MAX_CLASSES:
        raise UserError(f"Found {len(known.names):,} classes; the limit is {MAX_CLASSES:,}. {numeric_advice(table)}")
    return known, {column.name: column.encode(known) for column in columns}


def _check_targets(target: LabelColumn, prediction: LabelColumn) -> None:
    fractions = [label for label in target.counts if is_fraction(label)]
    if len(fractions) > min(MOST_FRACTIONAL_CLASSES, max(2, len(target.rows) / 2)):
        advice = numeric_advice(target.table)
        raise UserError(f"The targets look continuous ({some(fractions, 3)}); expected class labels. {advice}")
    require_no_errors(target.counts, "target")
    predicted = Vocabulary(prediction.counts)
    for label in doubtful_labels(target.counts):
        if predicted.find(label) == MISSING:
            problem = f"the target is {label!r}, which is never predicted and may mean that there is no label"
            remedy = f"Remove such rows or, if it is a class, list all in {target.table.option('classes')}."
            target.table.refuse(
                target.where(value for value in target.values if spell(value) == label), problem, remedy
            )
    require_distinct_letters(target.counts, target.table.option("classes"))


def _check_same_coding(column: LabelColumn, targets: Vocabulary) -> None:
    """Refuse scores, and labels of another coding, such as -1/1 or 1/2 against 0/1."""
    foreign = [label for label in column.counts if targets.find(label) == MISSING]
    if fractions := [label for label in foreign if is_fraction(label)]:
        raise UserError(
            f"{column.name} holds {some(fractions, 3)}, which look like scores or measurements; "
            f"expected the targets' labels ({some(targets.names)}). Probabilities go in `score`. "
            + numeric_advice(column.table)
        )
    if not foreign or (len(targets.names) == 1 and len(foreign) == 1):
        return
    ours, theirs = ({label_key(label, loose=True) for label in labels} for labels in (column.counts, targets.names))
    numeric = [number for number in map(as_number, ours) if number is not None]
    shifted = any({str(number + step) for number in numeric} == theirs for step in (-1, 1))
    if shifted or not ours & theirs or (len(theirs) == 2 and not theirs <= ours):
        raise UserError(
            f"{column.name} uses the labels {some(sorted(column.counts, key=natural_order))}, but target uses "
            f"{some(targets.names)}. Code both alike or, if these really are different classes, "
            f"list all in {column.table.option('classes')}."
        )


def _check_placeholders(column: LabelColumn, classes: Vocabulary) -> None:
    """Refuse a mark for "no pair", such as -1 or ?, which would count as a flip. Of many classes, one may be new."""
    for value in filter(None, column.values):
        if classes.find(value) == MISSING and (len(classes.names) == 2 or not value[0].isalnum()):
            remedy = (
                "Leave it empty for a row without a pair or a decision. "
                f"If this is a class, list all in {column.table.option('classes')}."
            )
            column.table.refuse(column.where([value]), f"{column.name} is {value!r}, unlike any target", remedy)


def _positive_class(table: PredictionTable, classes: Vocabulary, positive: object, notes: list[str]) -> int | None:
    if positive is None:
        usual = usual_positive(classes.names)
        if usual is None and len(classes.names) == 2:
            notes.append(
                f"Either of {' and '.join(classes.names)} may be the positive class. The figures that depend on it, "
                f"such as disparate impact, are undefined unless {table.option('positive')} names it."
            )
        return usual
    if classes.find(positive) == MISSING:
        raise UserError(f"The positive class {positive!r} is not among the classes: {some(classes.names, 10)}.")
    return classes.find(positive)


def _shown_group(samples: Sampling, missing: Collection[str] | None, any_pairs: bool) -> np.ndarray:
    """The group that each edit shows. Of two, it is the other, but only `group` is known to be what edits change."""
    table, group, groups = samples.table, samples.group, Vocabulary(samples.groups)
    other = np.full(len(table), MISSING)
    if table.regrouped and any_pairs:
        samples.notes.append(
            "CD measures the edits that the pairs were made with, whatever the grouping. Each cell gives it for "
            "its own samples, and the edits' direction is not given."
        )
    if len(groups.names) == 2 and list(table.groups) == ["group"] and not table.regrouped:
        other = np.where(group == MISSING, MISSING, 1 - group)
    if "cf_group" not in table:
        return other
    column = LabelColumn(table, "cf_group", of_groups=True)
    column.blank_nulls(groups, missing)
    unsaid = column.where([""])
    if foreign := [label for label in column.counts if groups.find(label) == MISSING]:
        samples.notes.append(f"cf_group names groups that no sample has: {some(foreign, 3)}.")
        column.blank(foreign)
    return np.where(unsaid, other, column.encode(groups))
