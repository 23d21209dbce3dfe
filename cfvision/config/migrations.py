"""All that cfvision knows of the formats that earlier releases stored."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from cfvision.config.presets import Settings, is_yaml
from cfvision.utils.files import stable_hash
from cfvision.utils.vocabulary import label_key

# Format 1 named each part by the module that defined it then.
_FORMAT_1_MODULES = {
    "data.celeba": "CelebA",
    "data.cifar": "Cifar10B",
    "data.custom": "Custom",
    "data.fairface": "FairFace",
    "data.faulty_pairs": "FaultyCifar10B",
    "data.lfw": "LFW",
    "data.portraits": "Portraits",
    "data.samplers": "Balanced Shuffled Stratified",
    "data.tabular.acs": "AcsIncome",
    "data.tabular.adult": "Adult",
    "data.tabular.compas": "Compas",
    "data.tabular.employees": "Employees",
    "data.tabular.loans": "Loans",
    "data.tabular.own": "Csv",
    "data.tabular.synthetic": "Synthetic",
    "methods.alignment": "AlignedPairing GroupPrior",
    "methods.augmented": "AugmentedLagrangian SmoothedLagrangian",
    "methods.class_weights": "ClassWeighted",
    "methods.constraints": "DisparateImpact Gap SoftCD",
    "methods.correction": "Correction",
    "methods.covariance": "Covariance",
    "methods.deferral.fairness": "SystemOdds",
    "methods.deferral.heads": "ExtraClass Gated",
    "methods.deferral.losses": "ConsistentLoss DeferralLoss RejectionLoss",
    "methods.deferral.rules": "OpenGate",
    "methods.descent": "Descent",
    "methods.distillation": "CounterfactualDistillation HintonDistillation",
    "methods.gap_penalty": "GapPenalty",
    "methods.ghost": "Ghost",
    "methods.lagrangian": "TwoStepLagrangian",
    "methods.losses": "MeanLoss",
    "methods.mmd": "FairFeatureDistillation",
    "methods.pairing": "CounterfactualPairing",
    "methods.q_mean": "QMean",
    "methods.regulariser": "GroupRegulariser",
    "methods.retraining": "FeatureReweighting",
    "methods.sensei": "SenSeI",
    "methods.switching": "Switching",
    "methods.thresholds": "Thresholds",
    "methods.weighting": "GroupDRO LabelBiasCorrection Reweighted",
    "models.backbones": "CifarResNet SmallCNN",
    "models.heads": "Linear",
    "models.layer_heads": "Projected Squashed",
    "models.mlp": "MLP",
    "models.timm_backbone": "Timm",
}
_PUBLIC_NAMES = {
    f"cfvision.{module}.{name}": f"cfvision.{module.partition('.')[0]}.{name}"
    for module, names in _FORMAT_1_MODULES.items()
    for name in names.split()
} | {"cfvision.methods.deferral.rules.Thresholds": "cfvision.methods.DeferralThresholds"}


def public_name(class_path: object) -> str:
    """A class's name as settings store it."""
    return _PUBLIC_NAMES.get(str(class_path), str(class_path))


def upgrade_settings(stored: Settings) -> Settings:
    """A run's `config.yaml` in today's format. The run keeps the preprocessing that it had."""
    if stored.get("format") != 1:
        return stored
    settings: Settings = deepcopy(stored) | {"format": 2}
    for part in _parts(settings).values():
        part["class_path"] = public_name(part["class_path"])
        if part["class_path"] == "cfvision.data.Custom" and not part.get("inject"):  # Twins changed the first group.
            columns = part["group"].split(",") if isinstance(part["group"], str) else part["group"]
            part.setdefault("edited_attribute", columns[0].strip())
    if isinstance(settings.get("augment"), dict):
        settings["augment"].setdefault("evaluation", "whole")
    return settings


def upgrade_info(info: Settings) -> Settings:
    """A run's `run.json`. Before format 3 tables were read by other rules, which the run's model goes on needing."""
    if info["format"] < 3 and (schema := info.get("task", {}).get("schema", {})).get("inputs"):
        schema |= {"decimal": ".", "early_reading": True}
    if "unreviewed" not in info.setdefault("data", {}):  # Up to 0.5.0, only the notes said so.
        notes = " ".join(note.partition("(test split)")[0] for note in info.get("pair_notes", ()))
        info["data"]["unreviewed"] = "not reviewed" in notes or "still undecided" in notes
    if "outside_notes" not in info:
        info["outside_notes"] = [
            note for note in info.get("notes", ()) if note.startswith("cfvision cannot check what")
        ]
    return info


def format_1_part_versions(info: Settings, settings: Settings) -> dict[str, int]:
    """The versions of a run's parts, given its `run.json` and its upgraded settings.

    0.2.0 corrected two parts, each in one case. In any other, a run of 0.1.0 has the results of their version 2.
    """
    first_release, versions = info["versions"].get("cfvision", "0.1.0") == "0.1.0", {}
    for where, part in _parts(settings).items():
        if part["class_path"] == "cfvision.methods.AlignedPairing":
            affected = len(info["task"]["schema"]["group_values"]) > 2
        elif part["class_path"] == "cfvision.methods.Correction":
            affected = (part["mode"], part["constraint"]) == ("frozen", "equalized_odds") and bool(part["bounds"])
        else:
            continue
        if not (first_release and affected):
            versions[where] = 2
    return versions


def later_corrections(info: Settings, settings: Settings) -> list[str]:
    """Notes for a run of an earlier format, on what the changelog says to compute again."""
    release, schema, data = info["versions"].get("cfvision", "0.1.0"), info["task"]["schema"], settings["data"]
    parts, faults = _parts(settings), []
    if release == "0.1.0":
        if any(
            rule["class_path"] == "cfvision.methods.FeatureReweighting" for rule in list(settings["rules"].values())[1:]
        ):
            faults.append("dfr undid an earlier rule")
        corrected = "cfvision.methods.AlignedPairing", "cfvision.methods.Correction"
        sound = format_1_part_versions(info, settings)
        faults += [
            f"{where} was faulty" for where in parts if parts[where]["class_path"] in corrected and where not in sound
        ]
        labels = schema["classes"], [" ".join(values) for values in schema["group_values"]]
        if any(len(set(map(label_key, names))) < len(names) for names in labels):
            faults.append("spellings of one label stayed apart")
    for code in schema.get("inputs", ()):
        named = re.fullmatch(r"(?i)partition|subset|is_?(test|train).*", code["name"])
        if data["class_path"] == "cfvision.data.Csv" and (
            named or {"train", "training"} & set(code.get("categories", ())[:3])
        ):
            faults.append(f"its column {code['name']} seems to give splits, which were ignored")
    if info["format"] == 1 and info["task"]["images"] and settings["augment"]["crop"] < 1:
        faults.append("evaluation saw the images at another scale than training did")
    notes = [f"train this run again, since in cfvision {release} {fault} (see the changelog)" for fault in faults]
    if data["class_path"] in ("cfvision.data.Custom", "cfvision.data.Csv"):
        notes.append(
            f"cfvision {release} could put copies, people or marked test rows in training; "
            "`cfvision data` with this run's settings shows whether the data has any"
        )
    return notes


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring `last.ckpt` to today's format, in place. It held the rules, still unfitted, and another cosine schedule."""
    if checkpoint["format"] != 1:
        return
    state = checkpoint["state_dict"]
    checkpoint["state_dict"] = {name: state[name] for name in state if not name.startswith("method.rules.")}
    for schedule in checkpoint["lr_schedulers"]:
        if "T_max" in schedule:
            schedule["lr_lambdas"] = [None] * len(schedule["base_lrs"])


def format_1_digest(stored: Settings, fingerprint: Settings, edits: Sequence[object], teacher: str | None) -> str:
    """The hash in which a table's run with this `config.yaml` would end, were its data and teacher those given."""
    settings = {name: value for name, value in stored.items() if name not in ("root", "pairs", "machine")}
    settings["rule_order"] = list(stored["rules"])
    custom_teacher = []
    if stored["teacher"]:
        settings["teacher"] = {name: value for name, value in stored["teacher"].items() if name != "run"}
        names = [*stored["teacher"]["method"].split("+"), stored["teacher"]["backbone"] or ""]
        if not stored["teacher"]["run"] and any(map(is_yaml, names)):
            custom_teacher = [teacher]
    return stable_hash(settings, fingerprint, *edits, *custom_teacher)[:12]


def _parts(settings: Settings) -> dict[str, Settings]:
    parts = dict(settings)
    for kind in "terms", "constraints", "rules":
        parts |= {f"{kind}.{name}": part for name, part in (settings.get(kind) or {}).items()}
    return {where: part for where, part in parts.items() if isinstance(part, dict) and "class_path" in part}
