"""A model's operations, and its images a second on a device, which `doctor` and dry runs measure and keep."""

import math
import platform
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cfvision.config.settings import build, decisive_settings
from cfvision.data.batches.augment import model_inputs
from cfvision.data.batches.loaders import evaluation_batch_size
from cfvision.data.manifest import Schema
from cfvision.errors import UserError, first_line, some
from cfvision.models.backbones import Backbone
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Linear
from cfvision.models.task import Task
from cfvision.training.config import MachineConfig, OptimizerConfig, RunConfig
from cfvision.training.evaluation.inference import evaluating
from cfvision.training.machine import pick_device
from cfvision.training.step.optimizers import build_optimizer
from cfvision.utils.files import cache_folder, read_versioned, write_json
from cfvision.utils.hardware import choosing_kernels, pinned, upload
from cfvision.utils.terminal import log

FORMAT = 1
CPU_TRIAL_PIXELS = 2**18  # A CPU gains nothing from a larger batch, and would take minutes over it.


@dataclass(frozen=True)
class Rate:
    """The speed of one model on one device.

    Attributes:
        device: The device's type and name, such as `cuda: NVIDIA A100`.
        model: The architecture, whatever its weights.
        image_size: The side of its images, or the number of a table's columns.
        batch_size: The images in a training step.
        precision: That of training. Evaluation is in float32.
        training: Images a second through the forward pass, the backward pass and the optimiser, if the model trains.
        evaluation: Images a second without gradients.
    """

    device: str
    model: str
    image_size: int
    batch_size: int
    precision: str
    training: float | None
    evaluation: float

    @property
    def key(self) -> tuple[str, str, int, int, str]:
        """What was measured."""
        return self.device, self.model, self.image_size, self.batch_size, self.precision


def measure_rate(
    config: RunConfig,
    image_size: int,
    batch_size: int,
    device: torch.device,
    precision: str,
    seconds: float = 2.0,
) -> Rate:
    """Time a backbone on random inputs, with untrained weights. Nothing is downloaded, and no data is read.

    Args:
        config: The settings of a run with that backbone.
        image_size: The side of the images or, for a backbone that takes a table, the number of columns.
        batch_size: The images in a training step.
        device: Where to compute.
        precision: `float32`, `bfloat16` or `float16`, for training.
        seconds: About how long to measure. Slow models take longer, since each pass is made at least twice.
    """
    with torch.random.fork_rng(devices=[]):
        model, one = _bare_model(config, image_size)
        model, images = model.to(device), model.task.images
        evaluated = evaluation_batch_size(lambda rows: one.numpy(), device)
        shape = max(batch_size, evaluated), *one.shape[1:]
        stored = torch.randint(256, shape, dtype=torch.uint8) if images else torch.randn(shape)
        stored = pinned(stored, device)
        target = torch.randint(2, (len(stored),)).to(device)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = build_optimizer(OptimizerConfig(lr=1e-6), trained, model.backbone, fused=True)

        def train() -> None:
            inputs = model_inputs(upload(stored[:batch_size], device), image_size)
            with torch.autocast(device.type, getattr(torch, precision), enabled=precision != "float32"):
                logits = model(inputs, target[:batch_size]).logits
            optimizer.zero_grad()
            functional.cross_entropy(logits, target[:batch_size]).backward()
            optimizer.step()

        with choosing_kernels(deterministic=False, benchmark=device.type == "cuda"):  # As in a run.
            training = batch_size / seconds_per_call(train, device, 0.7 * seconds)
        with evaluating(model, device):
            evaluation = evaluated / seconds_per_call(
                lambda: model(model.evaluation_inputs(stored[:evaluated]), target[:evaluated]), device, 0.3 * seconds
            )
    return Rate(device_name(device), architecture(config), image_size, batch_size, precision, training, evaluation)


@dataclass(frozen=True)
class Footprint:
    """What a backbone takes on any device.

    Attributes:
        flops: Of one input's forward pass. A multiplication and an addition count as two.
        activation_bytes: What that pass keeps for the backward pass, in float32.
        weight_bytes: The size of all its weights.
        trained_bytes: The size of those that train.
    """

    flops: int
    activation_bytes: int
    weight_bytes: int
    trained_bytes: int


def measure_footprint(config: RunConfig, image_size: int) -> Footprint:
    """Put one random input through a run's backbone, with untrained weights."""
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with torch.random.fork_rng(devices=[]):
        model, one = _bare_model(config, image_size)
    with saved_tensors_hooks(keep, lambda tensor: tensor):
        flops = count_flops(lambda: model.eval()(model_inputs(one, image_size), torch.zeros(1, dtype=torch.int64)))
    weights = {weight.data_ptr(): weight.nbytes for weight in model.state_dict().values()}
    activations = sum(size for address, size in kept.items() if address not in weights)
    trained = sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    return Footprint(flops, activations, sum(weights.values()), trained)


def count_flops(call: Callable[[], object]) -> int:
    """The operations in a call's convolutions and products. torch does not count those of fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


def _bare_model(config: RunConfig, image_size: int) -> tuple[Classifier, Tensor]:
    """A run's backbone under a linear head, and a batch of one random input as it would be stored."""
    backbone: Backbone = build(config.parts()["backbone"], Backbone, "backbone")
    images = backbone.takes_images is not False
    task = Task(Schema("", ["0", "1"], [], []), image_size, images, [], config.batch_size)
    one = torch.randint(256, (1, image_size, image_size, 3)).byte() if images else torch.randn(1, image_size)
    return Classifier(backbone, Linear(), task, fetch_weights=False), one


def architecture(config: RunConfig) -> str:
    """The settings that decide a backbone's speed, as text. Its weights are not among them."""
    settings = dict(decisive_settings(config.parts()["backbone"], "backbone"))
    name = str(settings.pop("class_path")).rpartition(".")[2]
    if name == "Timm":
        name = settings.pop("model").partition(".")[0]
    changes = (f"{key}={settings[key]}" for key in sorted(settings.keys() - {"pretrained", "zero_init_last"}))
    return " ".join([name, *changes])


def seconds_per_call(call: Callable[[], object], device: torch.device, seconds: float) -> float:
    """The mean time of a call, over about this long. A first call warms up, and is not counted."""
    call()
    watch, calls = Stopwatch(device), 0
    while not calls or watch.read() < seconds:
        call()
        calls += 1
    return watch.read() / calls


class Stopwatch:
    """Waits for the device. On a CPU it leaves out the time in which other processes had the core."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.wall, self.busy = self._now()

    def read(self) -> float:
        """The seconds since it was made."""
        wall, busy = self._now()
        return min(wall - self.wall, busy - self.busy if self.device.type == "cpu" else math.inf)

    def _now(self) -> tuple[float, float]:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter(), time.process_time()


def device_name(device: torch.device) -> str:
    """A device's type and model. A CPU's name includes the number of threads."""
    if device.type == "cuda":
        return f"cuda: {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    name, threads = found[1].strip() if found else platform.machine(), torch.get_num_threads()
    return f"{device.type}: {name}" + (f", {threads} thread{'s' * (threads > 1)}" if device.type == "cpu" else "")


def rates_path() -> Path:
    """Where this machine keeps its rates."""
    return cache_folder() / "rates.json"


def save_rates(rates: Iterable[Rate], path: Path | None = None) -> Path:
    """Add rates to the file, and name it. They replace earlier ones of the same thing, and other devices' stay."""
    path = path or rates_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        new = {rate.key: rate for rate in rates}
        kept = [rate for rate in (load_rates(path) if path.exists() else []) if rate.key not in new]
        write_json(path, {"format": FORMAT, "rates": [asdict(rate) for rate in (*kept, *new.values())]})
    return path


def load_rates(path: Path | None = None) -> list[Rate]:
    """The rates in a file, the oldest first. By default they are this machine's, of which there may be none."""
    if path is None:
        return load_rates(rates_path()) if rates_path().exists() else []
    try:
        rates = [
            Rate(*(saved[field.name] for field in fields(Rate))) for saved in read_versioned(path, FORMAT)["rates"]
        ]
        if all(rate.evaluation > 0 and (rate.training is None or rate.training > 0) for rate in rates):
            return rates
    except (KeyError, TypeError):
        pass
    raise UserError(f"{path} does not hold rates as `cfvision doctor` saves them. Measure them again in a new file.")


class Speeds:
    """The rates of the device on which a table would run: saved ones where they fit, and otherwise a short trial's.

    Args:
        accelerator: The runs' `machine.accelerator`.
        path: A file of rates, whose device then stands in for this machine's.
        trials: Whether to measure what is lacking, if the device is here.

    Attributes:
        device: Its name, or only its type if it is not here and no rate of such a device is saved.
        here: The device, if trials can be made on it.
        remarks: Each rate that had to stand in for another, and each trial that failed.
    """

    def __init__(self, accelerator: str, path: Path | None = None, trials: bool = True) -> None:
        self.path, self.saved = path or rates_path(), load_rates(path)
        self.here: torch.device | None = None
        with suppress(UserError):
            self.here = pick_device(MachineConfig.model_validate({"accelerator": accelerator}))
        local = device_name(self.here) if self.here else None
        devices = [rate.device for rate in self.saved if accelerator in ("auto", rate.device.partition(":")[0])]
        if path and not devices:
            found = some(dict.fromkeys(rate.device for rate in self.saved)) or "none"
            raise UserError(f"The runs ask for {accelerator}, and the devices in {path} are: {found}.")
        latest = max(reversed(devices), key=lambda name: not name.startswith("cpu"), default=accelerator)
        self.device = latest if path else local or latest
        if not trials or self.device != local:
            self.here = None
        self.remarks: dict[str, str] = {}
        self._failed: set[str] = set()

    def backbone(self, config: RunConfig, columns: int = 0) -> Rate | None:
        """The rate of a run's backbone, on images or on a table of this many columns."""
        size, batch, precision = columns or config.image_size, config.batch_size, config.precision
        if not columns and self.device.startswith("cpu"):
            batch = min(batch, max(2, CPU_TRIAL_PIXELS // size**2))
        wanted = Rate(self.device, architecture(config), size, batch, precision, None, 0)
        return self.find(wanted, lambda device: measure_rate(config, size, batch, device, precision), not columns)

    def find(self, wanted: Rate, measure: Callable[[torch.device], Rate], images: bool = True) -> Rate | None:
        """A rate like the one wanted. One of another size or precision stands in only if no trial is possible."""

        def distance(rate: Rate) -> tuple[bool, float, float]:
            sizes, batches = rate.image_size / wanted.image_size, rate.batch_size / wanted.batch_size
            return rate.precision != wanted.precision, abs(math.log2(sizes)), abs(math.log2(batches))

        alike = [rate for rate in reversed(self.saved) if (rate.device, rate.model) == (self.device, wanted.model)]
        rate = min(alike, key=distance, default=None)
        if rate and distance(rate) <= (False, 0, 1):
            return rate
        if self.here and wanted.model not in self._failed:
            try:
                self.saved.append(measured := measure(self.here))
            except (UserError, RuntimeError) as error:
                self._failed.add(wanted.model)
                self.remarks[wanted.model] = f"{wanted.model} could not be timed: {first_line(error)}."
                return None
            log.info(f"Timed {wanted.model}.")
            with suppress(OSError):  # Another user's file may be read-only.
                save_rates([measured], self.path)
            return measured
        if rate is None:
            return None
        measured_at = f"{rate.image_size} px, batch {rate.batch_size}, {rate.precision}"
        self.remarks[rate.model] = f"Rough: the rate of {rate.model} at {measured_at} stands in, scaled by pixels."
        factor = (rate.image_size / wanted.image_size) ** 2 if images else 1
        return replace(rate, training=rate.training and rate.training * factor, evaluation=rate.evaluation * factor)
