"""The rates behind an estimate: saved ones where they fit, and otherwise a short trial."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from cfvision.editing.learned.settings import EditorSettings
from cfvision.editing.weights import find_weights
from cfvision.errors import UserError, first_line, some
from cfvision.experiments.cost import editors
from cfvision.experiments.edits import EditJob
from cfvision.experiments.weights import has_editor, has_encoder
from cfvision.training.config import MachineConfig, RunConfig
from cfvision.training.machine import pick_device
from cfvision.training.rates import Rate, architecture, device_name, load_rates, measure_rate, rates_path, save_rates
from cfvision.utils.terminal import log

CPU_TRIAL_PIXELS = 2**18  # A CPU gains nothing from a larger batch, and would take minutes over it.
TRIAL, EARLIER_TRIAL = "a short trial", "an earlier dry run's trial"


class Unknown(Exception):
    """Why a cost cannot be estimated."""


class Speeds:
    """The rates of the device on which a table would run.

    Args:
        accelerator: The runs' `machine.accelerator`.
        path: A file of rates, whose device then stands in for this machine's.
        trials: Whether to measure what is lacking, if the device is here.

    Attributes:
        device: Its name, or None if it is not here and no rate of such a device is saved.
        sources: What measured the rates that were used.
        borrowed: The rates that had to stand in for another size or precision.
    """

    def __init__(self, accelerator: str, path: Path | None = None, trials: bool = True) -> None:
        self.path, self.accelerator, self.saved = path or rates_path(), accelerator, load_rates(path)
        self.here: torch.device | None = None
        with suppress(UserError):
            self.here = pick_device(MachineConfig.model_validate({"accelerator": accelerator}))
        local = device_name(self.here) if self.here else None
        devices = [rate.device for rate in self.saved if accelerator in ("auto", rate.device.partition(":")[0])]
        if path and not devices:
            found = some(dict.fromkeys(rate.device for rate in self.saved)) or "none"
            raise UserError(f"The runs ask for {accelerator}, and the devices in {path} are: {found}.")
        latest = max(reversed(devices), key=lambda name: not name.startswith("cpu"), default=None)
        self.device = latest if path else local or latest
        if not trials or self.device != local:
            self.here = None
        self.sources: set[str] = set()
        self.borrowed: set[str] = set()
        self._found: dict[tuple[str, int, int, str], Rate | Unknown] = {}

    def backbone(self, config: RunConfig, columns: int = 0) -> Rate:
        """The rate of a run's backbone, on images or on a table of this many columns."""
        size, batch = columns or config.image_size, config.batch_size
        if not columns and (self.device or "").startswith("cpu"):
            batch = min(batch, max(2, CPU_TRIAL_PIXELS // size**2))
        key = architecture(config), size, batch, config.precision
        return self._rate(key, lambda device: measure_rate(config, size, batch, device, config.precision), not columns)

    def editor(self, job: EditJob) -> Rate:
        """The rate of a pair folder's editor, which for one that the table fits includes that of fitting."""
        recipe = job.recipe
        if job.fit and (mask := job.region) is not None:
            own = EditorSettings(**job.fit.settings["editor"])
            name = f"the learned editor (width {own.width}, {(mask > 0).mean():.0%} of the image)"
            return self._other(name, own.size, own.batch_size, lambda device: editors.time_learned(own, mask, device))

        def measure(device: torch.device) -> editors.Measured:
            if not has_editor(recipe.editor, recipe.revision):
                raise Unknown(f"a trial of {recipe.editor} needs its weights, which `cfvision fetch` downloads")
            folder = Path(recipe.editor)
            folder = folder if folder.is_dir() else find_weights(recipe.editor, recipe.revision).folder()
            return editors.time_editor(folder, recipe, device)

        return self._other(f"{recipe.editor} in {recipe.steps} steps", recipe.side, 1, measure)

    def encoder(self, name: str, side: int) -> Rate:
        """The rate of the encoder that screens edits of this size."""

        def measure(device: torch.device) -> editors.Measured:
            if not has_encoder(name):
                raise Unknown(f"a trial of {name} needs its weights, which `cfvision fetch` downloads")
            return editors.time_encoder(name, side, device)

        return self._other(name, side, 1, measure)

    def _other(self, model: str, size: int, batch: int, measure: Callable[[torch.device], editors.Measured]) -> Rate:
        key = model, size, batch, "auto"
        return self._rate(key, lambda device: Rate(device_name(device), *key, *measure(device)))

    def _rate(
        self, key: tuple[str, int, int, str], measure: Callable[[torch.device], Rate], images: bool = True
    ) -> Rate:
        if key not in self._found:
            try:
                self._found[key] = self._saved(*key, images) or self._trial(key[0], measure)
            except Unknown as reason:
                self._found[key] = reason
        if isinstance(rate := self._found[key], Unknown):
            raise Unknown(str(rate))
        self.sources.add(rate.source)
        return rate

    def _saved(self, model: str, size: int, batch: int, precision: str, images: bool) -> Rate | None:
        """The nearest saved rate. Where a trial is possible, it must be of this size and precision."""

        def distance(rate: Rate) -> tuple[bool, float, float]:
            ratios = rate.image_size / size, rate.batch_size / batch
            return rate.precision != precision, abs(math.log2(ratios[0])), abs(math.log2(ratios[1]))

        own = [rate for rate in reversed(self.saved) if (rate.device, rate.model) == (self.device, model)]
        if (rate := min(own, key=distance, default=None)) is None or distance(rate) <= (False, 0, 1):
            return rate
        if self.here:
            return None
        self.borrowed.add(f"{model} at {rate.image_size} px, batch {rate.batch_size}, {rate.precision}")
        factor = (rate.image_size / size) ** 2 if images else 1
        return replace(rate, training=rate.training and rate.training * factor, evaluation=rate.evaluation * factor)

    def _trial(self, model: str, measure: Callable[[torch.device], Rate]) -> Rate:
        if self.here is None:
            lack = f"there is no saved rate of {model}"
            if not self.device:
                lack = f"this machine has no {self.accelerator} device"
            raise Unknown(f"{lack}; repeat this dry run on such a device, and pass its file of rates as --rates")
        try:
            rate = measure(self.here)
        except (UserError, RuntimeError) as error:
            raise Unknown(f"the trial of {model} failed ({first_line(error)})") from None
        log.info(f"Timed {model}.")
        with suppress(OSError):  # Another user's file may be read-only.
            save_rates([replace(rate, source=EARLIER_TRIAL)], self.path)
        self.saved.append(replace(rate, source=TRIAL))
        return self.saved[-1]
