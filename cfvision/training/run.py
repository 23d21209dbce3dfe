"""One run, from its settings to its finished folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from cfvision.config.presets import differences
from cfvision.data.batch import BatchMaker, Readers
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError, some
from cfvision.models.classifier import Classifier
from cfvision.training.config import RunConfig
from cfvision.training.evaluation.inference import predictions_frame, with_twins
from cfvision.training.evaluation.reviews import pair_notes, review_states
from cfvision.training.fit import fit
from cfvision.training.folder import FORMAT, RunFolder
from cfvision.training.inputs import open_readers, run_fingerprint, run_manifest
from cfvision.training.machine import pick_device, pick_precision, require_shareable
from cfvision.training.method import Method, build_classifier, describe_task
from cfvision.training.module import FairModule
from cfvision.training.resolve import resolve, teacher_config
from cfvision.training.step.teacher import Teacher
from cfvision.training.trained import TrainedModel
from cfvision.utils.csvio import read_table, write_table
from cfvision.utils.files import write_json
from cfvision.utils.terminal import log


def train(config: RunConfig, out: Path, manifest: Manifest | None = None, teacher_out: Path | None = None) -> RunFolder:
    """Train into a folder: resume an unfinished run there, and skip a finished one.

    Everything that can be refused is refused before the folder is created or a teacher is trained.

    Args:
        config: The settings, from `resolve`.
        out: The run folder.
        manifest: The run's data, if it is already loaded.
        teacher_out: Where a teacher is trained; by default, within the run folder.
    """
    folder, device = RunFolder(out), pick_device(config.machine)
    manifest = run_manifest(config) if manifest is None else manifest
    fingerprint = run_fingerprint(config, manifest)
    _require_same(folder, config, fingerprint)
    if folder.finished:
        log.info(f"The run in {out} is already finished.")
        return folder
    require_shareable(config)
    task, side = describe_task(config, manifest), config.augment.stored_side(config.image_size)
    method = Method(config, task, _preview_teacher(config, manifest))
    method.check(config, manifest)
    maker = BatchMaker(manifest, open_readers(manifest, side), config.augment, config.image_size, method.pairs)
    module = FairModule(config, method, maker)
    precision = pick_precision(config, device, task.images)
    module.mixed = precision == "bfloat16"
    with folder.lock():
        _require_same(folder, config, fingerprint)
        if folder.finished:
            return folder
        if not (folder.path / "samples.csv").exists():
            about = {"task": asdict(method.model.task), "fingerprint": fingerprint, "terms": manifest.terms}
            notes = {
                "notes": manifest.notes,
                "pair_notes": pair_notes(manifest),
                "reviews": review_states(config.pairs),
            }
            folder.start(config.plain(), about | notes | {"device": device.type, "precision": precision})
            write_table(folder.path / "samples.csv", manifest.frame[["id", "split"]])
        _add_teacher(module, teacher_out or out / "teacher")
        if _can_cache_features(config, method):
            maker.readers = open_readers(manifest, side, method.model.to(device))
            method.model.cpu().embedded = True
        fit(module, folder, device)
        method.model.to(device)
        _finish(folder, config, method, manifest, maker.readers)
    return folder


def _require_same(folder: RunFolder, config: RunConfig, fingerprint: dict[str, str]) -> None:
    if not folder.started:
        folder.require_vacant()
        return
    stored = folder.info()["fingerprint"]
    if (folder.path / "config.yaml").exists():
        settings = folder.settings()
        ran = resolve(settings).identity() | {"rule_order": list(settings["rules"])}  # `resolve` may reorder them.
        if changed := differences(ran, config.identity()):
            raise UserError(f"{folder.path} holds a run with other settings: {some(changed, 6)}. Choose another --out.")
    if changed := [name for name in stored | fingerprint if stored.get(name) != fingerprint.get(name)]:
        hint = " To measure it on new pairs, use `cfvision audit RUN --pairs DIR`." if changed == ["pairs"] else ""
        raise UserError(f"{folder.path} holds a run with other {' and '.join(changed)}. Choose another --out.{hint}")


def _preview_teacher(config: RunConfig, manifest: Manifest) -> Classifier | None:
    """A model of the teacher's shape, after checking that it suits this run."""
    if config.teacher is None:
        return None
    if config.teacher.run is None:
        own = teacher_config(config)
        if (own.data, own.pairs) == (config.data, config.pairs):
            return build_classifier(own, describe_task(own, manifest), fetch_weights=False)
        other = run_manifest(own)
        teacher = build_classifier(own, describe_task(own, other), fetch_weights=False)
        name, seen = other.name, other.frame
    else:
        trained = TrainedModel.load(config.teacher.run)
        teacher, name = trained.model, trained.config.data["name"]
        seen = read_table(config.teacher.run / "samples.csv", ("id", "split"))
    ours, theirs = manifest.schema, teacher.task.schema
    if (ours.target, ours.classes) != (theirs.target, theirs.classes):
        raise UserError(
            f"The teacher predicts {theirs.target} ({some(theirs.classes)}), "
            f"and this run {ours.target} ({some(ours.classes)})."
        )
    if ours.inputs != theirs.inputs:
        raise UserError(
            "The teacher's table has other inputs or training rows. Train it with this run's data settings."
        )
    if teacher.head.needs_groups and ours.groups != theirs.groups:
        raise UserError(f"The teacher reads the groups {some(theirs.groups)}, and this run has {some(ours.groups)}.")
    leaked = set(seen["id"][seen["split"] != "test"]) & set(manifest.frame["id"].iloc[manifest.rows("test")])
    if leaked and name == manifest.name:
        raise UserError(f"The teacher learned from {len(leaked):,} of this run's test samples: {some(sorted(leaked))}.")
    return teacher


def _add_teacher(module: FairModule, out: Path) -> None:
    config, manifest = module.config, module.maker.manifest
    if config.teacher is None:
        return
    if config.teacher.run is None and not RunFolder(out).finished:
        own = teacher_config(config)
        log.info(f"Training the teacher ({own.method}) in {out}.")
        train(
            own, out, manifest if (own.data, own.pairs, own.seed) == (config.data, config.pairs, config.seed) else None
        )
    teacher = TrainedModel.load(config.teacher.run or out).model.cpu()
    if config.teacher.initialise:
        try:
            module.model.backbone.load_state_dict(teacher.backbone.state_dict())
        except RuntimeError:
            raise UserError("teacher.initialise needs a teacher with the student's backbone.") from None
        if repr(teacher.head) == repr(module.model.head):
            module.model.head.load_state_dict(teacher.head.state_dict())
    if module.method.needs_teacher:
        module.teacher = Teacher(teacher, module.method.keep)


def _can_cache_features(config: RunConfig, method: Method) -> bool:
    """Whether a sample's features never change, and nothing in training needs its pixels."""
    fixed = method.model.backbone.frozen and method.model.task.images and not config.augment.active
    return fixed and "feature_map" not in method.keep and not method.needs_teacher


def _finish(folder: RunFolder, config: RunConfig, method: Method, manifest: Manifest, readers: Readers) -> None:
    """Fit the rules on validation data, and only then look at the test split."""
    trained = TrainedModel(config, method.model, method.rules)
    achieved: dict[str, dict[str, Any]] = {}
    for split in ("val", "train", "test") if method.constraints else ("val", "test"):
        roles = manifest.twins if split != "train" else ["cf"] * method.pairs
        batch, views = trained.evaluate(manifest, readers, split, roles, fit_rules=split == "val")
        if split != "train":
            write_table(folder.predictions(split), predictions_frame(manifest, batch, views))
        with torch.no_grad():
            reports = {name: part.report(with_twins(views), batch) for name, part in method.parts().items()}
        achieved[split] = {f"{name}.{key}": value for name, report in reports.items() for key, value in report.items()}
    trained.save(folder.weights)
    audits = {split: folder.audit(split) for split in ("val", "test")}
    write_json(folder.path / "metrics.json", {"format": FORMAT, **audits, "achieved": achieved})
    (folder.path / "done").touch()
