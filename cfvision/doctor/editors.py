"""The learned editor."""

import numpy as np
import torch

from cfvision.data.loading import data_preset, load_manifest
from cfvision.doctor.bench import Bench, relative_error
from cfvision.doctor.findings import Comparison, Findings
from cfvision.editing.compute import Compute
from cfvision.editing.learned.editor import LearnedEditor
from cfvision.editing.learned.fit import fit_editor
from cfvision.editing.learned.settings import editor_settings
from cfvision.editing.recipe import load_recipe

FIT = {"size": 32, "width": 8, "batch_size": 8, "steps": 12, "lr": 0.005}
COUNT = 8


def learned(bench: Bench) -> Findings:
    """Fit one for a few steps on the device, and compare its edits there with the CPU's in float64."""
    manifest = load_manifest(data_preset("portraits") | {"samples": 100}, None)
    folder = fit_editor(manifest, editor_settings(manifest, FIT), bench.folder / "editor", bench.device.type)
    recipe = load_recipe("sex", {"editor": str(folder.path)})
    generator = LearnedEditor(folder, recipe, Compute(str(bench.device)), COUNT, {}).generator
    pixels, wanted = np.array(manifest.inputs.reader(32)(np.arange(COUNT))), torch.arange(COUNT) % 2
    boxes = torch.from_numpy(pixels[:, *generator.box]).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        found = generator(boxes.to(bench.device), wanted.to(bench.device)).cpu()
        change = generator.cpu().double()(boxes.double(), wanted) - boxes
    yield Comparison("largest change that it has learned, in levels of 255", float(127.5 * change.abs().max()), low=0.5)
    tolerance = 1e-2 if bench.on_gpu else 1e-3  # A GPU edits in TF32.
    error = relative_error(found - boxes, change)
    yield Comparison("relative error of that change, beside the CPU in float64", error, high=tolerance)
