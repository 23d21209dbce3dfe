"""Data sets as manifests, their counterfactual pairs, and batches for training.

Settings name the classes here by this package, wherever their files are.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "DataSet": "dataset",
    "Samples": "dataset",
    "Draw": "reading.splits",
    "Files": "inputs.sources",
    "Pixels": "inputs.sources",
    "CelebA": "datasets.celeba",
    "Cifar10B": "datasets.cifar",
    "Custom": "datasets.custom",
    "FairFace": "datasets.fairface",
    "FaultyCifar10B": "datasets.cifar",
    "LFW": "datasets.lfw",
    "Portraits": "datasets.portraits",
    "AcsIncome": "datasets.tabular.published",
    "Adult": "datasets.tabular.published",
    "Compas": "datasets.tabular.published",
    "Employees": "datasets.tabular.published",
    "Loans": "datasets.tabular.published",
    "Csv": "datasets.tabular.csv",
    "Synthetic": "datasets.tabular.published",
    "Balanced": "batches.loaders",
    "Sampler": "batches.loaders",
    "Shuffled": "batches.loaders",
    "Stratified": "batches.loaders",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """Import a class on first use, so that commands start fast."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
