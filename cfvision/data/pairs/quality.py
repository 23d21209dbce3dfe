"""What is known of how good a folder's test pairs are, and whether a stored figure is still of those pairs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.data.manifest import Manifest
from cfvision.data.pairs.edits import NOT_REVIEWED
from cfvision.data.pairs.folder import REVIEW, SCREENING, SUMMARY, SUMMARY_FORMAT, TABLE, PairFolder
from cfvision.errors import fold
from cfvision.utils.files import json_text, read_versioned, stable_hash
from cfvision.utils.guard import write_guarded
from cfvision.utils.tables import read_table, table_text

KEYS = {"cf": "pairs", "unseen": "unseen_pairs"}
RATES = ("changed", "target_kept", "same_person", "valid")


def describe_folder(manifest: Manifest, folder: PairFolder) -> dict[str, Any]:
    """A folder's editor, caveat and size, and for each group × target cell of the test split [lost, planned] edits."""
    schema, recipe, lost = manifest.schema, folder.info.get("recipe") or {}, folder.lost()
    test = manifest.frame[manifest.frame["split"] == "test"]
    planned = test[test["id"].isin({*folder.table["id"], *lost})]
    targets = planned["target"] if schema.classes else pd.Series(0, planned.index)
    cells = {}
    for (group, target), gone in planned["id"].isin(lost).groupby([planned["group"], targets]):
        values = schema.group_values[group] if group >= 0 else ["unknown"] * len(schema.group_columns)
        labels = list(zip(schema.group_columns, values, strict=True))
        if schema.classes:
            labels.append((schema.target, schema.classes[target]))
        cells[", ".join(f"{column}={value}" for column, value in labels)] = [int(gone.sum()), len(gone)]
    kept = folder.kept()
    undecided = set(planned["id"]) - lost - (kept or set())
    return {
        "folder": str(folder.path.absolute()),
        "hash": folder.digest(),
        "state": folder.state(),
        "unreviewed": bool(undecided or (len(planned) and folder.info.get("review", {}).get("pending"))),
        "editor": Path(str(recipe.get("editor", ""))).name,
        "size": pd.to_numeric(folder.usable.get("size", pd.Series()), errors="coerce").median(),
        "lost": cells,
        "note": "" if _guess_unused(manifest, folder) else recipe.get("note", ""),
    }


def _guess_unused(manifest: Manifest, folder: PairFolder) -> bool:
    """Whether a recipe can guess G from other columns, as its note then warns, but this data labels G."""
    attribute, rules = folder.info.get("attribute"), (folder.info.get("recipe") or {}).get("edits", [])
    if folder.info["role"] != "g" or attribute not in manifest.attributes:
        return False
    return any(fold(str(attribute)) not in map(fold, rule.get("when", ())) for rule in rules)


def pair_quality(manifest: Manifest) -> dict[str, Any]:
    """What a run stores of its pairs.

    Returns:
        The `states` of their folders, and whether any test pair is `unreviewed`. Under `pairs` and `unseen_pairs`, the
        `editor`, the `attribute`, and each test cell's numbers of `lost` and of planned edits.
    """
    quality: dict[str, Any] = {"states": {}, "unreviewed": False}
    for role, twins in manifest.twins.items():
        quality["states"] |= {folder["folder"]: folder["state"] for folder in twins.folders}
        tested = (manifest.frame["split"].iloc[twins.rows] == "test").any()
        if any(folder["unreviewed"] for folder in twins.folders) or (tested and twins.origin == NOT_REVIEWED):
            quality["unreviewed"] = True
        if role in KEYS and (folders := [folder for folder in twins.folders if folder["lost"]]):
            cells = pd.DataFrame([(name, *counts) for folder in folders for name, counts in folder["lost"].items()])
            quality[KEYS[role]] = {
                "editor": ", ".join(dict.fromkeys(folder["editor"] for folder in folders)),
                "attribute": twins.attribute,
                "screening": None,
                "lost": {name: counts.tolist() for name, counts in cells.groupby(0, sort=False).sum().iterrows()},
                "target": manifest.schema.target,
                "folders": {folder["folder"]: folder["hash"] for folder in folders},
            }
    return quality


def review_states(folders: Sequence[Path]) -> dict[str, str]:
    """A hash of the kept pairs of each folder that has a review, to notice when it moves on."""
    reviewed = [folder for folder in folders if (folder / REVIEW).exists()]
    return {str(folder): stable_hash(sorted(PairFolder.open(folder).kept() or ())) for folder in reviewed}


def stale_pairs(quality: Mapping[str, Any], reviews: Mapping[str, str], folders: Sequence[Path]) -> bool:
    """Whether a review, a status or a file has changed the pairs since a run was measured. A lost folder has not.

    Args:
        quality: The run's `pair_quality`. Up to 0.5.0 it had no states, but hashes of the test pairs' lists.
        reviews: The run's `review_states`.
        folders: The run's pair folders.
    """
    states = quality.get("states", {})
    digests: dict[str, str] = {}
    for key in KEYS.values():
        digests |= quality.get(key, {}).get("folders", {})

    def changed(path: Path) -> bool:
        folder = PairFolder.open(path)
        if str(path) in states:
            return states[str(path)] != folder.state()
        reviewed_since = review_states([path]).items() - reviews.items()
        return bool(reviewed_since) or digests.get(str(path)) not in (None, folder.digest())

    return any(changed(path) for path in folders if (path / TABLE).exists())


def with_screening(quality: Mapping[str, Any]) -> dict[str, Any]:
    """Add the latest screening of the same edits, if any. It may have been made after the run."""
    screened = {key: quality[key] | _screening(quality[key]) for key in KEYS.values() if quality.get(key)}
    return {**quality, **screened}


def copy_screening(source: PairFolder, export: PairFolder) -> None:
    """Give an export its source's screening, if that is current. Its rates stay those of the candidates."""
    if summary := _summary(source.path, source.digest()):
        scores = read_table(source.path / SCREENING, ("id",))
        for name in "attribute_model", "target_model", "encoder":  # These may be folders of this machine.
            if summary[name] and Path(summary[name].removeprefix("a probe on ")).exists():
                scores[name] = summary[name] = Path(summary[name]).name
        write_guarded(export.path / SCREENING, table_text(scores[scores["id"].isin(export.table["id"])]))
        write_guarded(export.path / SUMMARY, json_text(summary | {"edits": export.digest()}))


def _summary(folder: Path, digest: str) -> dict[str, Any]:
    """A folder's screening, if it is of the edits with this digest."""
    complete = (folder / SUMMARY).is_file() and (folder / SCREENING).is_file()
    summary = read_versioned(folder / SUMMARY, SUMMARY_FORMAT) if complete else {}
    return summary if summary.get("edits") == digest else {}


def _screening(pairs: Mapping[str, Any]) -> dict[str, Any]:
    """The `screening`, in which the least flattering folder stands for all, and each scored pair's `verdicts`."""
    summaries = {Path(path): _summary(Path(path), digest) for path, digest in pairs.get("folders", {}).items()}
    if not summaries or not all(summaries.values()):
        return {}
    rates = {}
    for name in RATES:
        figures = [summary.get(name) for summary in summaries.values()]
        of_target = all(summary["target"] in (None, pairs["target"]) for summary in summaries.values())
        known = all(figures) and (of_target or name not in ("target_kept", "valid"))
        rates[name] = min(figures, key=lambda rate: (rate or {})["value"] or 0) if known else None
    # In format 1, `changed` did not ask whether the judge's answer had moved.
    if any(summary["format"] == 1 or summary["changed"]["value"] is None for summary in summaries.values()):
        return {"screening": rates}
    return {"screening": rates, "verdicts": pd.concat(_verdicts(*entry) for entry in summaries.items())}


def _verdicts(folder: Path, summary: Mapping[str, Any]) -> pd.DataFrame:
    """Each scored pair's `id`, its `cell`, and whether it is `kept`: its attribute changed and its person stayed."""
    scores = read_table(folder / SCREENING, ("id", "group", "target", "changed", "same_person"))
    kept = (scores["changed"].str.lower() == "true") & (scores["same_person"].str.lower() != "false")
    group, target = summary["group"] or "group", summary["target"] or "target"
    return scores[["id"]].assign(cell=f"{group}=" + scores["group"] + f", {target}=" + scores["target"], kept=kept)
