"""How many images a second a model takes on a device, measured in a short trial and kept for estimates of cost."""

import math
import platform
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from filelock import FileLock
from torch.nn import functional

from cfvision.config.settings import build, part_identity
from cfvision.data.batches.augment import model_inputs
from cfvision.data.batches.loaders import evaluation_batch_size
from cfvision.data.inputs.cache import cache_folder
from cfvision.data.manifest import Schema
from cfvision.errors import UserError
from cfvision.models.backbones import Backbone
from cfvision.models.classifier import Classifier
from cfvision.models.heads import Linear
from cfvision.models.task import Task
from cfvision.training.config import OptimizerConfig, RunConfig
from cfvision.training.evaluation.inference import evaluating
from cfvision.training.step.optimizers import build_optimizer
from cfvision.utils.files import read_versioned, write_json
from cfvision.utils.hardware import choosing_kernels, pinned, upload

FORMAT = 1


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
        weight_bytes: The size of all its weights.
        trained_bytes: The size of those that train.
        source: What measured it.
    """

    device: str
    model: str
    image_size: int
    batch_size: int
    precision: str
    training: float | None
    evaluation: float
    weight_bytes: int = 0
    trained_bytes: int = 0
    source: str = "cfvision doctor"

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
        network: Backbone = build(config.parts()["backbone"], Backbone, "backbone")
        images = network.takes_images is not False
        task = Task(Schema("", ["0", "1"], [], []), image_size, images, [], batch_size)
        model = Classifier(network, Linear(), task, fetch_weights=False).to(device)
        one = torch.randint(256, (1, image_size, image_size, 3)).byte() if images else torch.randn(1, image_size)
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
    whole, changing = (sum(tensor.nbytes for tensor in own) for own in (model.state_dict().values(), trained))
    name = architecture(config)
    return Rate(device_name(device), name, image_size, batch_size, precision, training, evaluation, whole, changing)


def architecture(config: RunConfig) -> str:
    """The settings that decide a backbone's speed, as text. Its weights are not among them."""
    own = dict(part_identity(config.parts()["backbone"], "backbone"))
    name = str(own.pop("class_path")).rpartition(".")[2]
    if name == "Timm":
        name = own.pop("model").partition(".")[0]
    changes = (f"{key}={own[key]}" for key in sorted(own.keys() - {"pretrained", "zero_init_last"}))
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
        self.wall, self.own = self._now()

    def read(self) -> float:
        """The seconds since it was made."""
        wall, own = self._now()
        return min(wall - self.wall, own - self.own if self.device.type == "cpu" else math.inf)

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
        rates = [Rate(**own) for own in read_versioned(path, FORMAT)["rates"]]
        if all(rate.evaluation > 0 and (rate.training is None or rate.training > 0) for rate in rates):
            return rates
    except (KeyError, TypeError):
        pass
    raise UserError(f"{path} does not hold rates as `cfvision doctor` saves them. Measure them again in a new file.")
