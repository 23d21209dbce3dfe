"""CIFAR-10B (Jung et al., 2024): CIFAR-10 as a two-class task, with injected attributes."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from cfvision.config.settings import Share
from cfvision.data.dataset import DataSet, Samples, subset_note
from cfvision.data.inputs.images import image_files
from cfvision.data.inputs.inject import Injected, Injection
from cfvision.data.inputs.sources import Files, ImageSource, Pixels
from cfvision.data.manifest import Manifest
from cfvision.data.reading.locating import locate
from cfvision.errors import UserError
from cfvision.utils.files import cache_folder, stable_seed
from cfvision.utils.terminal import log

SIZE = 60_000
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCH_FOLDER = "cifar-10-batches-py"
FOLDERS = ("cifar10", "cifar-10", "cifar-10-images", BATCH_FOLDER)
BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
READING = {"splits": "the official test split; the last fifth of each class validates"}
WHAT = "CIFAR-10 (data_batch_1, or train/<class>/ and test/<class>/)"
WHERE = "Get the Python version from https://www.cs.toronto.edu/~kriz/cifar.html and unpack it there."


@dataclass(kw_only=True)
class Cifar10B(DataSet):
    """`upper_half` is 1 for classes 5 to 9. The last fifth of each class's training images validates.

    Attributes:
        alpha: P(G = A). The other settings of the recipe are under `inject`.
        download: Fetch the official batches into the cache folder if they are found nowhere.
    """

    alpha: Share = 0.8
    download: bool = True

    published = True
    terms_of_use = "CIFAR-10 is by Krizhevsky, Nair and Hinton, who ask that their technical report be cited."

    def __post_init__(self) -> None:
        recipe = self.inject or Injection()
        if recipe.alpha not in (self.alpha, Injection().alpha):
            raise UserError("Set α for cifar10b with data.alpha, not data.inject.alpha.")
        if self.group_columns != ["contrast"]:
            raise UserError("The group of cifar10b is its injected attribute, contrast.")
        self.inject = recipe.model_copy(update={"alpha": self.alpha, "within": "class"})

    def would_download(self, root: Path | None) -> bool:
        try:
            locate(root, FOLDERS, _holds_cifar, WHAT, WHERE)
        except UserError:
            return self.download and not (cache_folder() / BATCH_FOLDER / "complete").exists()
        return False

    def read(self, root: Path | None, run_seed: int) -> Samples:
        try:
            folder = locate(root, FOLDERS, _holds_cifar, WHAT, WHERE)
        except UserError as absent:
            if not self.download:
                raise
            folder = _download(absent)
        table, inputs = _batches(folder) if (folder / "test_batch").exists() else _class_folders(folder)
        training = table[table["split"] == "train"].groupby("class")["id"]
        last_fifth = training.cumcount() >= (0.8 * training.transform("size")).round()
        table.loc[last_fifth.index[last_fifth], "split"] = "val"
        table["upper_half"] = table["class"].isin(CLASSES[5:]).astype(int).astype(str)
        return Samples(table, inputs, {"class": CLASSES}, notes=subset_note(len(table), SIZE), reading=READING)


class _ArrayUnpickler(pickle.Unpickler):
    """Loads NumPy arrays, and refuses everything else that a pickle can run."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if not arrays and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it holds {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _holds_cifar(place: Path) -> bool:
    return (place / "test_batch").exists() or (place / "train" / CLASSES[0]).is_dir()


def _batches(folder: Path) -> tuple[pd.DataFrame, ImageSource]:
    rows, pixels = [], []
    for split, names in BATCHES.items():
        for name in names:
            try:
                with (folder / name).open("rb") as file:
                    content = _ArrayUnpickler(file, encoding="latin1").load()
                batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}
                pixels.append(np.asarray(batch["data"], np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
                rows += [(f"{name}/{number}", split, CLASSES[label]) for number, label in enumerate(batch["labels"])]
            except (OSError, EOFError, KeyError, ValueError, pickle.UnpicklingError) as error:
                raise UserError(f"{folder / name} is not a CIFAR-10 batch ({error}). {WHERE}") from None
    return pd.DataFrame(rows, columns=["id", "split", "class"]), Pixels(np.concatenate(pixels))


def _class_folders(folder: Path) -> tuple[pd.DataFrame, ImageSource]:
    rows = []
    for split in BATCHES:
        for name in CLASSES:
            paths = sorted(image_files(folder / split / name), key=lambda path: (len(path.name), path.name))
            if not paths:
                raise UserError(f"{folder / split / name} holds no images. Each of the ten classes needs a folder.")
            rows += [(path.relative_to(folder).as_posix(), split, name) for path in paths]
    table = pd.DataFrame(rows, columns=["id", "split", "class"])
    return table, Files([f"{folder}/{name}" for name in table["id"]])


def _download(absent: UserError) -> Path:
    folder = cache_folder() / BATCH_FOLDER
    with FileLock(cache_folder() / "cifar10.lock"):
        if not (folder / "complete").exists():
            from torchvision.datasets import CIFAR10

            log.info(f"Downloading CIFAR-10 (170 MB) to {folder}.")
            try:
                CIFAR10(str(cache_folder()), download=True)
            except (OSError, RuntimeError) as error:
                raise UserError(f"{absent} The download failed: {error}.") from None
            (folder / "complete").touch()
    return folder


@dataclass(kw_only=True)
class FaultyCifar10B(Cifar10B):
    """Faulty training pairs, as an imperfect editor would make them (Jung et al., 2024, Table G.3). Others stay exact.

    Attributes:
        faulty: The share of training pairs that are wrong. In half of them the edit is the original itself. In the
            others it changes the target as well as A: it is a training image of the other class, with the same G.
    """

    faulty: Share = 0.0

    def finish(self, manifest: Manifest, samples: Samples, run_seed: int) -> Manifest:
        manifest = super().finish(manifest, samples, run_seed)
        twins, train, target = manifest.twins["cf"], manifest.rows("train"), manifest.frame["target"].to_numpy()
        exact, random = twins.edited, np.random.default_rng(stable_seed("faults", run_seed))
        assert isinstance(exact, Injected)
        chosen = random.permutation(train)[: round(self.faulty * len(train))]
        if not len(chosen):
            return manifest
        unchanged, swapped = np.array_split(chosen, 2)
        low_contrast, shown = exact.low_contrast.copy(), np.arange(len(manifest))
        low_contrast[unchanged] ^= True
        for value in np.unique(target[swapped]):
            rows = swapped[target[swapped] == value]
            shown[rows] = random.choice(train[target[train] != value], len(rows))
        edited = Injected(exact.base.take(shown), exact.corruption, low_contrast, exact.noisy)
        twins = replace(twins, edited=edited, origin="exact outside the training split")
        note = f"{self.faulty:.0%} of the training pairs are faulty on purpose"
        return replace(manifest, twins=manifest.twins | {"cf": twins}).with_notes(note)
