"""Export a run: write the file, check it, describe it, and only then put it in place."""

from pathlib import Path
from typing import Any

from cfvision.data.inputs.images import FULL_WHITE
from cfvision.errors import UserError
from cfvision.models.outside.exported import FORMAT
from cfvision.training.export.card import model_card
from cfvision.training.export.check import check_file, drawn_reference, saved_reference
from cfvision.training.export.destination import Destination
from cfvision.training.export.formats import require_libraries, write_model
from cfvision.training.export.standalone import Standalone
from cfvision.training.folder import RunFolder
from cfvision.training.trained import TrainedModel
from cfvision.utils.files import file_hash, write_json, write_text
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
    if without_data:
        reference = drawn_reference(trained)
    else:
        reference = saved_reference(folder, trained, Path(root) if root else None, samples)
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
        card = model_card(folder, trained.config, about, destination.description.name)
        write_text(staging / destination.card.name, card)
        about["sha256"] = beside["sha256"] | {path.name: file_hash(path) for path in sorted(staging.iterdir())}
        write_json(staging / destination.description.name, about)
    return about
