"""What figures, groups and classes are called; and what a figure means, which way is better, and where it holds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

# Each figure's label and meaning. Rates are shown as percentages, and amounts in their own units.
RATES = {
    "accuracy": ("Accuracy", "Share of predictions that are right"),
    "balanced_accuracy": ("Balanced accuracy", "Accuracy with every group × class cell counted equally"),
    "worst_group_accuracy": ("Worst-group accuracy", "Accuracy in the worst group × class cell"),
    "auc": ("AUC", "Chance that a positive sample scores above a negative one"),
    "average_precision": ("Average precision", "Precision, averaged over the positive samples' scores"),
    "deo": ("DEO", "Largest gap between groups in how a class is predicted"),
    "deo_mean": ("DEO, mean over targets", "Each class's largest gap between groups, averaged over classes"),
    "dp": ("Demographic parity gap", "Largest gap between groups in how often a class is predicted"),
    "disparate_impact": ("Disparate impact ratio", "Lowest group's rate of positive predictions over the highest's"),
    "separation": ("Separation", "Gaps between groups in error rates, summed over classes, so it can pass 100%"),
    "sufficiency": ("Sufficiency", "Gaps between groups in precision, summed over classes, so it can pass 100%"),
    "cd": ("CD", "Share of predictions that an edit of the sensitive attribute changes"),
    "noop_flip_rate": ("Placebo", "Share of predictions that the editor changes when asked for no change"),
    "cd_excess": ("CD less placebo", "CD less the placebo's rate, on the samples that have both edits"),
    "blur_flip_rate": ("Blur alone", "Share of predictions that the pairs' unedited side alone changes"),
    "cd_screened": ("CD, screened pairs", "CD on the pairs whose attribute changed and whose person stayed"),
    "cd_balanced": ("CD, cell-balanced", "CD with every group × class cell counted equally"),
    "cd_group_only": ("CD from the group input", "CD if the image stays, and only the group given changes"),
    "cd_unseen": ("CD, unseen editor", "CD on edits by an editor that no model trained on"),
    "cd_unseen_balanced": ("CD, unseen editor, cell-balanced", "Cell-balanced CD on the unseen editor's edits"),
    "rfp": ("RFP", "Share of predictions that an edit of G, an attribute that goes with the group, changes"),
    "cd_same_decision": ("CD if decisions ignore the edit", "The system's CD if the decision-maker ignored the edit"),
    "deferral_rate": ("Deferral rate", "Share of cases passed on to the decision-maker"),
    "deferral_gap": ("Gap in deferral rate", "Largest gap between groups in the share of cases passed on"),
    "deferral_flip_rate": ("Edits that change who decides", "Share of edits that change whether a case is passed on"),
    "kept_accuracy": ("Accuracy on the cases kept", "Accuracy on the cases that are not passed on"),
    "model_accuracy": ("Model alone: accuracy", "Accuracy if the model decided every case"),
    "model_deo": ("Model alone: DEO", "DEO if the model decided every case"),
    "model_cd": ("Model alone: CD", "CD if the model decided every case"),
    "decision_maker_accuracy": ("Decision-maker alone: accuracy", "Accuracy if the decision-maker decided every case"),
    "decision_maker_deo": ("Decision-maker alone: DEO", "DEO if the decision-maker decided every case"),
    "decision_maker_cd": ("Decision-maker alone: CD", "CD if the decision-maker decided every case"),
}
AMOUNTS = {
    "wasserstein": ("Wasserstein cost", "Largest distance between two groups' distributions of scores"),
    "score_gap": ("Score gap (logits)", "Largest gap between groups in mean log-odds"),
    "mse": ("Mean squared error", "Mean of the squared errors"),
    "mae": ("Mean absolute error", "Mean size of the errors"),
    "prediction_gap": ("Gap in mean prediction", "Largest gap between groups in mean prediction"),
    "worst_group_residual": ("Worst group's mean residual", "Largest mean error of any group, of either sign"),
    "cf_change": ("Counterfactual change", "Mean change in the prediction under an edit of the sensitive attribute"),
    "group_only_change": ("Change from the group input", "Mean change if the image stays, and the group given changes"),
    "unseen_change": ("Change under an unseen editor", "Mean change under edits by an editor that no model trained on"),
    "noop_change": ("Change under a placebo", "The change that the editor causes when asked for none"),
    "g_change": ("Change with the correlated attribute", "Mean change in the prediction under such an edit"),
}
METRICS = RATES | AMOUNTS
# A part's figure, such as `layer.pooled_gap`, is listed under what follows its last dot.
OF_PARTS = {
    "pooled_gap": "Largest gap between groups in mean score, over the whole split",
    "batch_gap": "Largest gap between groups in mean score, in the worst batch",
    "mean_batch_gap": "Largest gap between groups in mean score, averaged over batches",
    "decision_gap": "Largest gap between groups in the rate of a decision",
    "q_mean": "Root mean square of the classes' error rates",
    "bound": "The limit that training was asked to keep",
    "surrogate": "The smooth form of the constraint, which training holds to the bound",
    "decisions": "The constraint measured on the decisions",
    "val_pooled_gap_bound": "The limit on the gap in mean score. It holds on validation data alone",
    "val_decision_gap_bound": "The limit on the gap in decisions. It holds on validation data alone",
    "expected_pooled_gap": "The gap in mean score to expect on new data, given the sizes of the splits",
    "expected_decision_gap": "The gap in decisions to expect on new data, given the sizes of the splits",
    "batch_gap_bound": "The limit on each batch's gap in mean score",
    "pooled_gap_bound": "The limit on the gap in mean score over all samples served",
    "mean_batch_gap_limit": "The value that the mean gap of the batches tends to stay under",
    "population_bound": "A limit on the gap in decisions that holds for new data with the rule's confidence",
}
# These give context, and no method is better for having more or less of one. Nor is it for a bound or an expectation.
CONTEXT = (
    *("cd_group_only", "group_only_change", "noop_flip_rate", "cd_excess", "blur_flip_rate", "noop_change"),
    *("deferral_rate", "decision_maker_accuracy", "decision_maker_deo", "decision_maker_cd", "surrogate", "decisions"),
)
SUMS = ("separation", "sufficiency")  # Rates that can pass 100%.
BESIDE_CD = ("noop_flip_rate", "cd_excess", "blur_flip_rate", "cd_screened", "cd_group_only")
"""What says how much of a CD is the attribute's doing, and stands beside it wherever it is known."""
RATE_ENDINGS = ("accuracy", "coverage", "decision_gap", "decision_gap_bound", "population_bound")
HIGHER_IS_BETTER = ("accuracy", "auc", "average_precision", "disparate_impact", "coverage")
SPLITS = {"train": "training", "val": "validation"}
ENDS = ("_low", "_high")  # With these endings, a part's figure is an end of another's 95% interval.
ARROWS = {"higher": " ↑", "lower": " ↓", "": ""}
CODE = re.compile(r"[-+<>=\d.,\s]*|true|false|yes|no|y|n", re.IGNORECASE)


def label(name: str) -> str:
    """A figure's name in words. That of a part says so if it is not measured, or does not hold, on test data."""
    if name in METRICS:
        return METRICS[name][0]
    first, _, rest = name.partition(".")
    split, figure = (first, rest) if first in SPLITS else (bound_split(name), name.replace(".val_", "."))
    return figure.replace("_", " ").replace(".", ": ") + (f", on {SPLITS[split]} data" if split else "")


def heading(name: str) -> str:
    """A figure's name with its unit."""
    return f"{label(name)} (%)" if scale(name) == 100 else label(name)


def scale(name: str) -> int:
    """100 for a rate, which is shown in percent."""
    return 100 if name in RATES or name.endswith(RATE_ENDINGS) else 1


def meaning(name: str) -> str:
    """One line on a figure, or nothing for one that a user's own part reports."""
    figure = name.rpartition(".")[2]
    return METRICS[figure][1] if figure in METRICS else OF_PARTS.get(figure, "")


def direction(name: str) -> str:
    """`higher` or `lower`, whichever is better, or nothing if neither is."""
    figure = name.rpartition(".")[2]
    is_context = figure in CONTEXT or figure.endswith(("bound", "limit")) or figure.startswith("expected_")
    if is_context or not meaning(name) or name.startswith("val."):
        return ""
    return "higher" if name.endswith(HIGHER_IS_BETTER) else "lower"


def is_cd(name: str) -> bool:
    """Whether a figure rests on the counterfactual pairs, and so on how good their edits are."""
    return name in ("cf_change", "unseen_change", *BESIDE_CD) or "cd" in name.replace(".", "_").split("_")


def bound_split(name: str) -> str | None:
    """The one split on which a part's bound is imposed, if there is one."""
    figure = name.rpartition(".")[2]
    if figure == "bound":
        return "train"
    return "val" if figure.startswith("val_") and figure.endswith("_bound") else None


def bounded_figure(name: str) -> str:
    """The figure that a bound on validation data bounds: `layer.pooled_gap` for `layer.val_pooled_gap_bound`."""
    return name.replace(".val_", ".").removesuffix("_bound")


def amount_text(number: float | None, undefined: str = "?") -> str:
    """A number to four digits, or in full where it is large, as a salary is."""
    if number is None:
        return undefined
    return f"{number:,.0f}" if 999.95 <= abs(number) < 1e12 else f"{number:.4g}"


def figure_text(figure: Mapping[str, Any], percent: bool = True) -> tuple[str, str]:
    """A value and its interval, as text."""
    if figure["value"] is None:
        return "undefined", ""
    value, low, high = (
        f"{100 * number:z.1f}" if percent and number is not None else amount_text(number)
        for number in (figure["value"], figure["low"], figure["high"])
    )
    return f"{value}%" if percent else value, "" if low == high == "?" else f"{low} to {high}"


def with_interval(figure: Mapping[str, Any], percent: bool = True) -> str:
    """The same within a sentence: `15.5% (12.7 to 18.8)`."""
    value, interval = figure_text(figure, percent)
    return f"{value} ({interval})" if interval else value


def label_name(column: str, label: str) -> str:
    """`Smiling=1` for a code, and a word such as `Female` as it is."""
    return f"{column}={label}" if CODE.fullmatch(label) else label


def cell_name(cell: Mapping[str, Any]) -> str:
    """A cell's group and class."""
    return " × ".join(label_name(key, cell[key]) for key in ("group", "target") if key in cell)


def _label_names(column: str, labels: Sequence[str]) -> list[str]:
    """All of a column's labels are named alike: `age=more than 70` beside `age=3-9`."""
    coded = any(map(CODE.fullmatch, labels))
    return [f"{column}={label}" if coded else label for label in labels]


def _with_names(
    result: Mapping[str, Any], target: str, group_columns: Sequence[str], group_values: Sequence[Sequence[str]]
) -> dict[str, Any]:
    columns = map(_label_names, group_columns, zip(*group_values, strict=True))
    groups = dict(zip(result["groups"], map(" & ".join, zip(*columns, strict=True)), strict=True))
    labels = result.get("classes", ())
    classes = dict(zip(labels, _label_names(target, labels), strict=True))
    vocabularies = dict.fromkeys(("group", "from", "to"), groups)
    vocabularies |= dict.fromkeys(("target", "prediction", "positive"), classes)

    def rename(entry: Any) -> Any:
        if isinstance(entry, list):
            return [rename(item) for item in entry]
        if not isinstance(entry, Mapping):
            return entry
        return {
            key: vocabularies[key].get(value, value) if key in vocabularies else rename(value)
            for key, value in entry.items()
        }

    return {**rename(result), **{key: result[key] for key in ("data", "achieved", "pair_quality") if key in result}}


def subject(result: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The column that was the target, and those that were the group."""
    if data := result.get("data"):
        return data["target"], data["group_columns"]
    return result["target_column"], result["group_columns"]


def named(result: Mapping[str, Any]) -> dict[str, Any]:
    """An audit for display, with groups and classes named after their columns, also under each attribute alone."""
    target, columns = subject(result)
    has_own_groups = "data" not in result or result.get("regrouped")
    shown = _with_names(result, target, columns, (result if has_own_groups else result["data"])["group_values"])
    for number, alone in enumerate(result.get("by_attribute", ())):
        alone = alone | {"classes": result.get("classes", ())}
        values = [[group] for group in alone["groups"]]
        shown["by_attribute"][number] = _with_names(alone, target, [alone["attribute"]], values)
    return shown
