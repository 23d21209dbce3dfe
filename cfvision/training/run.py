"""One run, from its settings to its finished folder."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cfvision.config.presets import differences
from cfvision.data.batches.batch import Readers
from cfvision.data.inputs.copies import sample_record
from cfvision.data.manifest import SPLITS, Manifest
from cfvision.data.pairs.attach import require_folders
from cfvision.data.pairs.quality import pair_quality, review_states
from cfvision.errors import UserError, some
from cfvision.training.config import CODE, RunConfig
from cfvision.training.datamodule import FairDataModule
from cfvision.training.evaluation.inference import with_twins
from cfvision.training.evaluation.predictions import predictions_frame
from cfvision.training.fit import fit, is_first_process, run_loggers, wait_for
from cfvision.training.folder import FORMAT, RunFolder
from cfvision.training.inputs import pair_notes, run_fingerprint, run_manifest
from cfvision.training.machine import pick_device, pick_precision, require_shareable
from cfvision.training.method import Method, describe_task
from cfvision.training.module import FairModule, logged_figures
from cfvision.training.resolve import data_source, resolve, teacher_config
from cfvision.training.teachers import load_teacher, outside_notes, planned_teacher, teacher_data
from cfvision.training.trained import TrainedModel
from cfvision.utils.files import atomic, exclusively, write_json
from cfvision.utils.tables import write_table
from cfvision.utils.terminal import log


def train(
    config: RunConfig | None = None,
    out: Path | str | None = None,
    manifest: Manifest | None = None,
    teacher_out: Path | None = None,
    trained_in: Path | None = None,
    **settings: Any,
) -> RunFolder:
    """Train into a folder, as `cfvision train` does: resume an unfinished run there, and skip a finished one.

    Everything that can be refused is refused before the folder is created or a teacher is trained.

    Args:
        config: Complete settings, from `resolve`.
        out: The run folder.
        manifest: The run's data, if it is already loaded.
        teacher_out: Where a teacher is trained; by default, within the run folder.
        trained_in: A finished run that differs in its rules alone. Its model is used in place of training.
        **settings: The settings, in place of `config`.

    Examples:
        >>> run = train(data="portraits", method="cp", epochs=1, out="runs/cp", **{"data.samples": 200})
        >>> run.audit()["pairs"]
        60
    """
    if out is None or (config is None) == (not settings):
        raise UserError("Give train() a folder as out=, and either settings such as data= or a config from resolve().")
    if config is None:
        columns = {f"data.{name}": settings.pop(name) for name in ("target", "group") if name in settings}
        source = data_source(settings.pop("data")) if "data" in settings else {}
        config = resolve(source, settings, columns)
    folder, device = RunFolder(Path(out)), pick_device(config.machine)
    require_folders(config.pairs)
    if not folder.started:
        folder.require_vacant()
    manifest = run_manifest(config) if manifest is None else manifest
    fingerprint = run_fingerprint(config, manifest)
    _require_same(folder, config, fingerprint)
    if folder.finished:
        log.info(f"The run in {out} is already finished.")
        return folder
    require_shareable(config, config.machine.size)
    leads, data = is_first_process(config.machine), FairDataModule.from_config(config, manifest)
    module = _checked_module(config, data)
    teacher = teacher_out or folder.path / "teacher"
    shared = RunFolder(trained_in) if trained_in and RunFolder(trained_in).finished else folder
    start = folder.checkpoint if folder.checkpoint.exists() else shared.checkpoint
    images = module.model.task.images
    precision = folder.record.precision if folder.started else pick_precision(config, device, images)
    if not leads:
        _train_teacher(module, manifest, teacher)
        with run_loggers(config, folder) as loggers:
            fit(module, data, folder, start, device, precision, loggers)
        return folder
    with exclusively(folder.path):
        _require_same(folder, config, fingerprint)
        if folder.finished:
            return folder
        _begin(folder, module, manifest, {"fingerprint": fingerprint, "device": device.type, "precision": precision})
        if start != folder.checkpoint and start.exists():
            log.info(f"Only the rules differ from {shared.path.name}, so its trained model is used.")
            with atomic(folder.checkpoint) as partial:
                shutil.copyfile(start, partial)
        _train_teacher(module, manifest, teacher)
        with run_loggers(config, folder) as loggers:
            history = fit(module, data, folder, folder.checkpoint, device, precision, loggers)
            write_table(folder.path / "history.csv", pd.DataFrame(history).astype({"epoch": int}))
            module.model.to(device)
            readers = data.serve(False, config.seed, module.cached_models(data, device)).maker.readers
            tested = _finish(folder, config, module.method, manifest, readers)
            steps = len(history) * len(data.batches.sampler)
            for logger in loggers:
                logger.log_metrics({f"test/{name}": value for name, value in tested.items()}, steps)
                logger.finalize("success")
    return folder


def _checked_module(config: RunConfig, data: FairDataModule) -> FairModule:
    """The untrained module, once its teacher, its parts and every image are known to be usable."""
    manifest = data.manifest
    for split in SPLITS:
        if (count := len(manifest.rows(split))) < (2 if split == "train" else 1):
            raise UserError(f"The {split} split of {manifest.name} has {count} samples, too few for a run.")
    task = describe_task(config, manifest)
    planned = config.teacher is not None and not config.teacher.given
    teacher = planned_teacher(config, manifest) if planned else load_teacher(config, task, manifest)
    module = FairModule.from_config(config, replace(task, teacher_widths=teacher.task.widths if teacher else {}))
    module.method.check(config, manifest)
    if teacher and not planned:
        module.use_teacher(teacher)
    data.serve(module.method.pairs, config.seed)
    return module


def _require_same(folder: RunFolder, config: RunConfig, fingerprint: dict[str, str]) -> None:
    if not folder.started:
        folder.require_vacant()
        return
    _require_same_settings(folder, config)
    stored = folder.record.fingerprint
    if changed := [name for name in stored | fingerprint if stored.get(name) != fingerprint.get(name)]:
        hint = " To measure it on new pairs, use `cfvision audit RUN --pairs DIR`." if changed == ["pairs"] else ""
        raise UserError(f"{folder.path} holds a run with other {' and '.join(changed)}. Choose another --out.{hint}")


def _require_same_settings(folder: RunFolder, config: RunConfig) -> None:
    """`precision: auto` accepts whichever precision the run began with."""
    if not (folder.path / "config.yaml").exists():
        return
    stored = RunConfig.stored(folder.settings())
    stored.precision = "auto" if config.precision == "auto" else folder.record.precision
    if stored.identity() != config.identity() or stored.precision != config.precision:
        changed = differences(stored.decisive(), config.decisive())
        raise UserError(
            f"{folder.path} holds a run with other settings: {some(changed, 6)}. Choose another --out, "
            f"or keep its own with `cfvision train --config {folder.path / 'config.yaml'} --out {folder.path}`."
        )
    before, now = folder.part_versions(), config.part_versions()
    for where in before | now:
        unrecorded = where.endswith(CODE) and where not in before  # Releases up to 0.5.0 kept no hash.
        if before.get(where) != now.get(where) and not unrecorded:
            what = f"{where} has" if where.endswith(CODE) else f"results of {where} have"
            raise UserError(f"The {what} changed since the run in {folder.path}. Choose another --out.")
    if config.teacher and not config.teacher.given:
        _require_same_settings(RunFolder(folder.path / "teacher"), teacher_config(config))


def _begin(folder: RunFolder, module: FairModule, manifest: Manifest, info: dict[str, Any]) -> None:
    """Record what a new run is, and clear away what a killed process was writing."""
    for parent in folder.path, folder.checkpoint.parent:
        for leftover in parent.glob(".partial-*"):
            leftover.unlink()
    if (folder.path / "samples.csv").exists():
        return
    config, outside = module.config, outside_notes(module.config)
    about = {
        "task": asdict(module.model.task),
        "part_versions": config.part_versions(),
        "terms": manifest.terms_of_use,
        "reading": manifest.reading,
        **info,
        "notes": [*outside, *manifest.notes],
        "outside_notes": outside,
        "pair_notes": pair_notes(manifest, config.image_size),
        "reviews": review_states(config.pairs),
        "data": pair_quality(manifest),
    }
    folder.start(config.plain(), about)
    write_table(folder.path / "samples.csv", sample_record(manifest))


def _train_teacher(module: FairModule, manifest: Manifest, out: Path) -> None:
    """If the module needs a teacher and was given none, train one in `out`."""
    config = module.config
    if config.teacher is None or config.teacher.given:
        return
    if not RunFolder(out).finished:
        settings = teacher_config(config)
        log.info(f"Training the teacher ({settings.method}) in {out}.")
        wait_for(train(settings, out, teacher_data(config, manifest)))
    module.use_teacher(TrainedModel.load(out, "cpu").model)


def _finish(
    folder: RunFolder, config: RunConfig, method: Method, manifest: Manifest, readers: Readers
) -> dict[str, float]:
    """Fit the rules on validation data, and only then look at the test split. Give its main figures."""
    trained = TrainedModel(config, method.model, method.rules)
    achieved: dict[str, dict[str, Any]] = {}
    for split in ("val", "train", "test") if method.constraints else ("val", "test"):
        roles = list(manifest.twins)
        if split == "train":
            roles = ["cf"] if method.pairs else []
        batch, views = trained.evaluate(manifest, readers, split, roles, fit_rules=split == "val")
        if split != "train":
            write_table(folder.predictions(split), predictions_frame(manifest, batch, views, method.rules))
        with torch.no_grad():
            reports = {name: part.report(with_twins(views), batch) for name, part in method.parts().items()}
        achieved[split] = {f"{name}.{key}": value for name, report in reports.items() for key, value in report.items()}
    trained.save(folder.weights)
    audits = {split: folder.audit(split) for split in ("val", "test")}
    write_json(folder.path / "metrics.json", {"format": FORMAT, **audits, "achieved": achieved})
    (folder.path / "done").touch()
    return logged_figures(audits["test"])
