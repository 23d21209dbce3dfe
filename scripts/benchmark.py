"""Time cfvision's commands and Python entry points, each beside its floor: the work that it cannot avoid, or a peer.

    python scripts/benchmark.py [NAME ...] [--size small large] [--encoder DIR]

Each case and each floor runs in a new process on one thread, so that its CPU time and peak memory are its own. The time
of a command and of its floor includes their imports, and that of a Python call does not. The inputs are drawn, and a
large one is ten times a small one. The peers come with the `dev` extra.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIZES = {"small": 1, "large": 10}
IMAGES, ROWS, BATCH, RUNS = 400, 100_000, 400, 1000  # At the small size.
SIDE, EPOCHS, STEPS = 64, 2, 20
DATA = "--data custom --root data/labels.csv"
Work = Callable[[], object]


def photographs(scale: int) -> None:
    """JPEG files of CelebA's size with a twin each, an untrained model, and a table of many runs."""
    import timm
    import torch

    from cfvision.doctor.bench import draw_photographs

    count = IMAGES * scale
    draw_photographs(Path("data"), {"train": count * 6 // 10, "val": count // 10, "test": count * 3 // 10})
    Path("edits").mkdir()
    for twin in Path("data").glob("*-twin.jpg"):
        Path("edits", twin.name.replace("-twin", "")).hardlink_to(twin)
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), "model.pt")
    grid = list(range(1, RUNS * scale))
    Path("grid.yaml").write_text(f"data: [portraits]\nmethods: {{erm: , cp: {{grid: {{terms.cp.weight: {grid}}}}}}}")
    Path("table.yaml").write_text("data: [portraits]\nmethods: [erm, cp]\nsettings: {epochs: 1, data.samples: 400}")


def decode(count: int, encode: bool = False) -> None:
    """Open so many photographs, and perhaps save each as a PNG."""
    from PIL import Image

    for row in range(count):
        image = Image.open(f"data/{row}.jpg").convert("RGB")
        if encode:
            image.save("floor.png")


def passes(trained: int, evaluated: int) -> None:
    """Put so many images through a bare ResNet-18, with and without a backward pass."""
    import timm
    import torch

    network = timm.create_model("resnet18", num_classes=2).to(memory_format=torch.channels_last)
    optimizer, images = torch.optim.AdamW(network.parameters()), torch.rand(40, 3, SIDE, SIDE)
    for _ in range(trained // len(images)):
        optimizer.zero_grad()
        network(images).sum().backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(evaluated // len(images)):
            network.eval()(images)


def bare_training(scale: int) -> None:
    """Decode both sides of each pair, train, validate in each epoch, and predict."""
    count = IMAGES * scale
    for _ in range(2):
        decode(count)
    passes(EPOCHS * count * 6 // 10, 2 * (EPOCHS * count // 10 + count * 4 // 10))


def bare_inference(count: int) -> None:
    """Decode and predict."""
    decode(count)
    passes(0, count)


def predictions(scale: int) -> Any:
    """A data frame of a classifier that is right four times in five, with scores and pairs."""
    import numpy as np
    import pandas as pd

    random, rows = np.random.default_rng(0), ROWS * scale
    target = random.integers(2, size=rows)
    prediction = np.where(random.random(rows) < 0.8, target, 1 - target)
    frame = pd.DataFrame({"id": np.arange(rows), "target": target, "prediction": prediction})
    frame["group"] = random.choice(["a", "b"], rows)
    frame["cf_prediction"] = np.where(random.random(rows) < 0.9, prediction, target)
    return frame.assign(score=(prediction + random.uniform(0.001, 0.999, rows)) / 2)


def audit_call(scale: int) -> Work:
    from cfvision import audit

    frame = predictions(scale)
    return lambda: audit(frame)


def fairlearn_call(scale: int) -> Work:
    """One gap, with no interval."""
    from fairlearn.metrics import equalized_odds_difference

    frame = predictions(scale)
    return lambda: equalized_odds_difference(frame["target"], frame["prediction"], sensitive_features=frame["group"])


def compare_call(scale: int) -> Work:
    from cfvision import compare

    frame = predictions(scale).drop(columns="score")
    return lambda: compare(frame, frame.assign(prediction=frame["cf_prediction"]))


def layer_inputs(scale: int) -> tuple[Any, Any]:
    """Scores, and their 14 groups."""
    import torch

    groups = torch.arange(BATCH * scale) % 14
    return torch.randn(len(groups), generator=torch.Generator().manual_seed(0)) + groups / 7 - 1, groups


def layer_call(scale: int) -> Work:
    """A forward and a backward pass, with a box."""
    from cfvision import FairnessLayer

    layer, (scores, groups) = FairnessLayer(eps=0.01, bounds=(-2, 2)), layer_inputs(scale)
    return lambda: layer(scores.detach().requires_grad_(), groups).sum().backward()


def cvxpy_call(scale: int) -> Work:
    """The same projection, compiled beforehand, with no backward pass."""
    import cvxpy as cp
    import numpy as np

    scores, groups = (tensor.numpy() for tensor in layer_inputs(scale))
    members, fair, floor = np.eye(14)[groups].T, cp.Variable(len(groups)), cp.Variable()
    means = (members / members.sum(1, keepdims=True)) @ fair
    bounds = [means >= floor, means <= floor + 0.01, fair >= -2, fair <= 2]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(fair - scores)), bounds)
    return lambda: problem.solve(cp.CLARABEL)


def manifest_call(scale: int) -> Work:
    """Read and hash CelebA's two list files, with 40 random labels in each row."""
    import numpy as np

    from cfvision.data.loading import data_preset, load_manifest

    rows, names = ROWS * scale, ["Blond_Hair", "Male", *(f"Attribute_{number}" for number in range(38))]
    Path("celeba/img_align_celeba").mkdir(parents=True, exist_ok=True)
    labels = np.where(np.random.default_rng(0).integers(2, size=(rows, 40), dtype=bool), b"  1", b" -1")
    with Path("celeba/list_attr_celeba.txt").open("wb") as file:
        file.write(f"{rows}\n{' '.join(names)}\n".encode())
        file.writelines(b"%07d.jpg%s\n" % (row, line.tobytes()) for row, line in enumerate(labels))
    splits = (f"{row:07d}.jpg {max(0, row * 10 // rows - 7)}\n" for row in range(rows))
    Path("celeba/list_eval_partition.txt").write_text("".join(splits))
    return lambda: load_manifest(data_preset("celeba"), Path("celeba")).labels_hash


def pandas_call(scale: int) -> Work:
    """Parse the larger of those files."""
    import pandas as pd

    return lambda: pd.read_csv("celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1)


def batches_call(scale: int, cached: bool = True) -> Work:
    """Make the batches of 1,000 images for a model of 224 px, as a loader's process does. The device crops them."""
    import numpy as np

    from cfvision import FairDataModule

    os.environ["CFVISION_CACHE_GB"] = "50" if cached else "0"
    maker = FairDataModule("data/labels.csv", image_size=224).serve(pairs=False, seed=0).maker
    random = np.random.default_rng(0)
    return lambda: [len(maker[random.integers(IMAGES * scale, size=125), 0]) for _ in range(8)]


def decode_call(scale: int) -> Work:
    """Open 1,000 photographs."""
    return lambda: [decode(250) for _ in range(4)]


@dataclass(frozen=True)
class Case:
    """Something to time.

    Attributes:
        work: The words after `cfvision`; or a function of the scale that returns the call to time.
        floor: Such a function or, beside a command, one that does the work itself.
        needs: The case whose output it reads.
    """

    work: str | Callable[[int], Work]
    floor: Callable[[int], Work | None] | None = None
    needs: str = ""


TRAIN = f"train {DATA} --backbone resnet18 --backbone.pretrained false --batch-size 40 --augment.crop 1"
CASES = {
    "help": Case("--help"),
    "data": Case("data custom --root data/labels.csv", lambda scale: decode(IMAGES * scale)),
    "train": Case(f"{TRAIN} --image-size {SIDE} --epochs {EPOCHS} --out run", bare_training),
    "predict": Case("predict run edits --out answers.csv", lambda scale: bare_inference(IMAGES * scale), "train"),
    "audit": Case("audit run --out audit", needs="train"),
    "audit-model": Case(
        f"audit --model resnet18 --weights model.pt --model.size {SIDE} --classes 0,1 {DATA}",
        lambda scale: bare_inference(2 * IMAGES * scale * 3 // 10),
    ),
    "compare": Case("compare run run/predictions.csv", needs="train"),
    "export": Case("export run --out exported.pt2", needs="train"),
    "fit-editor": Case(f"fit-editor {DATA} --region whole --steps {STEPS} --out editor"),
    "edit": Case(
        f"edit {DATA} --editor editor --split all --out pairs",
        lambda scale: decode(IMAGES * scale, encode=True),
        "fit-editor",
    ),
    "import-pairs": Case(f"import-pairs edits {DATA} --out imported", lambda scale: decode(IMAGES * scale, True)),
    "screen": Case(f"screen pairs {DATA} --encoder {{encoder}}", needs="edit"),
    "dry-run": Case("reproduce grid.yaml --out grid --dry-run"),
    "reproduce": Case("reproduce table.yaml --out table"),
    "status": Case("status table", needs="reproduce"),
    "report": Case("report table", needs="reproduce"),
    "demo": Case("demo --out demo"),
    "audit()": Case(audit_call, fairlearn_call),
    "compare()": Case(compare_call),
    "FairnessLayer()": Case(layer_call, cvxpy_call),
    "load_manifest()": Case(manifest_call, pandas_call),
    "batches-cached": Case(batches_call),
    "batches-decoded": Case(lambda scale: batches_call(scale, cached=False), decode_call),
}
ONE_SIZE = ("help", "reproduce", "status", "report", "demo")


def inside(name: str, part: str, scale: str) -> None:
    """Run in a case's own process. For a call, print its mean CPU time; a quick one is repeated after a warm-up."""
    function = photographs if name == "inputs" else getattr(CASES[name], part)
    if not callable(call := function(int(scale))):
        return
    times: list[float] = []
    while sum(times) < 1:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    print(sum(times[1:] or times) / len(times[1:] or times))


def measure(arguments: list[str], folder: Path, whole: bool) -> tuple[float, float]:
    """Run Python. Give the CPU seconds of the whole process or else those that it prints, and its peak MiB."""
    variables = os.environ | {"OMP_NUM_THREADS": "1", "CFVISION_CACHE": str(folder / "cache")}
    with (folder / "output").open("w") as output, (folder / "errors").open("w") as errors:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=variables, stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(arguments)} failed:\n{(folder / 'errors').read_text()}")
    seconds = usage.ru_utime + usage.ru_stime if whole else float((folder / "output").read_text())
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def run_cases(names: list[str], size: str, encoder: str, folder: Path) -> None:
    """Print a row for each of these cases, and for those that they need."""
    wanted = set(names)
    for name in reversed(CASES):
        if name in wanted and CASES[name].needs:
            wanted.add(CASES[name].needs)

    def function(name: str, part: str, whole: bool) -> tuple[float, float]:
        return measure([str(Path(__file__).absolute()), "--inside", name, part, str(SIZES[size])], folder, whole)

    if not all(name.endswith("()") for name in wanted):
        function("inputs", "", True)
    for name, case in CASES.items():
        if name not in wanted:
            continue
        if command := isinstance(case.work, str):
            words = [word.format(encoder=encoder) for word in case.work.split()]
            seconds, peak = measure(["-m", "cfvision", *words], folder, True)
        else:
            seconds, peak = function(name, "work", False)
        floor = function(name, "floor", command)[0] if case.floor else None
        beside = f"{floor:.3g} | {seconds / floor:.2g}" if floor else " | "
        print(f"| `{name}` | {size} | {seconds:.3g} | {peak:,.0f} | {beside} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES), help="default: both")
    parser.add_argument("--encoder", default="facebook/dinov2-small", help="for `screen`; a folder's path is absolute")
    parser.add_argument("--inside", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        inside(*args.inside)
        return
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"unknown cases: {', '.join(unknown)}")
    print("| Case | Size | CPU seconds | Peak MiB | Floor or peer, seconds | Ratio |\n|---|---|--:|--:|--:|--:|")
    for size in args.size:
        names = [name for name in args.names or CASES if size == args.size[0] or name not in ONE_SIZE]
        with tempfile.TemporaryDirectory() as folder:
            run_cases(names, size, args.encoder, Path(folder))


if __name__ == "__main__":
    main()
