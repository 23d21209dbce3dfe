"""Export a run: write the file, check it, describe it, and only then put it in place."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cfvision.data.inputs.images import FULL_WHITE
from cfvision.errors import UserError, some
from cfvision.models.outside.exported import FORMAT
from cfvision.models.outside.options import EXPORTED
from cfvision.training.evaluation.current import current_audit
from cfvision.training.export.card import model_card
from cfvision.training.export.check import check_file, drawn_reference, saved_reference
from cfvision.training.export.standalone import Standalone, require_libraries, write_model
from cfvision.training.folder import RunFolder
from cfvision.training.trained import TrainedModel
from cfvision.utils.files import file_hash, read_versioned, stable_hash, write_json, write_text
from cfvision.utils.guard import guarded, is_ours, require_replaceable
from cfvision.utils.vocabulary import MISSING


def export_run(
    run: Path | str,
    out: Path | str,
    root: Path | str | None = None,
    samples: int = 1000,
    without_data: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a finished run's model, with its rules, as a file that runs without cfvision.

    Args:
        run: The run's folder.
        out: The file, ending in `.onnx` or `.pt2`. A `.json` and a `.md` file of the same name go beside it.
        root: The run's data, if it has moved.
        samples: The most test samples on which the file is checked against the run's saved predictions.
        without_data: Check it only against cfvision's own predictions on drawn images, and record that.
        overwrite: Replace files that an export of this run did not write.

    Returns:
        The content of the JSON file.

    Raises:
        UserError: The run cannot be exported, or the file fails its check. Nothing is written then.

    Examples:
        >>> from cfvision import train
        >>> run = train(data="portraits", epochs=1, out="runs/erm", **{"data.samples": 200})
        >>> export_run("runs/erm", "model.pt2")["side"]
        32
    """
    if samples < 1:
        raise UserError(f"--samples is {samples}, and the check needs at least 1.")
    if without_data and root:
        raise UserError("--root names the data, and --without-data does without it. Pass one of them.")
    folder, out = RunFolder(Path(run)).require_finished(), Path(out)
    destination = Destination(out, folder, overwrite)
    destination.claim()
    require_libraries(out)
    trained = TrainedModel.load(folder.path, "cpu")
    module, schema = Standalone(trained), trained.schema
    root = Path(root) if root else None
    reference = drawn_reference(trained) if without_data else saved_reference(folder, trained, root, samples)
    audit = current_audit(folder, root=root).result
    with destination.staging() as staging:
        write_model(module, staging / out.name)
        check = check_file(staging / out.name, module, schema, reference)
        beside = destination.claim()  # Again, since another export may have finished meanwhile.
        about = {
            "format": FORMAT,
            "side": module.side,
            "white": trained.config.data.get("white") or FULL_WHITE,
            "target": schema.target,
            "classes": schema.classes,
            "positive": schema.positive_class,
            "groups": schema.groups,
            "group_columns": schema.group_columns,
            "unknown_group": MISSING,
            "inputs": module.inputs,
            "outputs": module.outputs,
            "run": destination.run_hash(),
            "checks": beside["checks"] | {out.name: check},
        }
        card = model_card(folder, trained.config, audit, about, destination.description.name)
        write_text(staging / destination.card.name, card)
        about["sha256"] = beside["sha256"] | {path.name: file_hash(path) for path in sorted(staging.iterdir())}
        write_json(staging / destination.description.name, about)
    return about


@dataclass(frozen=True)
class Destination:
    """Where a run is exported to. `model.onnx` and `model.pt2` share `model.json` and `model.md`, and so one run."""

    model: Path
    folder: RunFolder
    overwrite: bool = False

    @property
    def description(self) -> Path:
        """The JSON file."""
        return self.model.with_suffix(".json")

    @property
    def card(self) -> Path:
        """The model card."""
        return self.model.with_suffix(".md")

    def run_hash(self) -> str:
        """A hash of what the run has learned and how it is applied, wherever its folder is."""
        return stable_hash(file_hash(self.folder.weights), self.folder.record.task, self.folder.settings())

    def claim(self) -> dict[str, Any]:
        """Refuse to lose or mislabel a file. Return the `checks` and `sha256` of the other format, if it is here."""
        if self.model.suffix not in EXPORTED:
            raise UserError(f"--out must end in {' or '.join(EXPORTED)}, and {self.model} does not.")
        files = [self.model, self.description, self.card]
        files += [Path(f"{self.model}.data")] if self.model.suffix == ".onnx" else []
        require_replaceable(*files, overwrite=self.overwrite, inputs=self.folder.records)
        earlier = self._earlier()
        other = self.model.with_suffix(next(suffix for suffix in EXPORTED if suffix != self.model.suffix))
        if lexists(other) and not (is_ours(other) and other.name in earlier.get("sha256", ())):
            raise UserError(
                f"{other} is not an export of this run, and the two would share {self.description.name}. "
                "Choose another name for --out, or move that file away."
            )
        if not self.overwrite and not earlier and (taken := list(filter(lexists, files))):
            raise UserError(
                f"The export would replace {some(taken)}, which an export of this run did not write. "
                "Choose another --out, or pass --overwrite."
            )
        kept = (other.name, f"{other.name}.data") if lexists(other) else ()
        return {
            key: {name: earlier[key][name] for name in kept if name in earlier[key]} for key in ("checks", "sha256")
        }

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A hidden folder, whose files move into place if nothing fails. The description goes last."""
        nearest = next(parent for parent in self.model.absolute().parents if parent.exists())
        with TemporaryDirectory(prefix=".partial-", dir=nearest) as name:
            yield Path(name)
            for path in sorted(Path(name).iterdir(), key=lambda path: path.name == self.description.name):
                with guarded(self.model.with_name(path.name), self.overwrite) as partial:
                    path.replace(partial)

    def _earlier(self) -> dict[str, Any]:
        """The description that an earlier export of this run left."""
        with suppress(UserError):
            content = read_versioned(self.description, FORMAT)
            if content.get("run") == self.run_hash() and {"checks", "sha256"} <= content.keys():
                return content
        return {}
