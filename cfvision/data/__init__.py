"""Data sets as manifests, their counterfactual pairs, and batches for training.

Settings name the classes here by this package, wherever their files are.
"""

from cfvision.utils.lazy import lazy_exports

_MODULES = {
    "DataSet": "dataset",
    "Samples": "dataset",
    "Draw": "splits",
    "Files": "sources",
    "Pixels": "sources",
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
    "Csv": "datasets.tabular.own",
    "Synthetic": "datasets.tabular.synthetic",
    "Balanced": "samplers",
    "Sampler": "samplers",
    "Shuffled": "samplers",
    "Stratified": "samplers",
}
__all__ = list(_MODULES)
__getattr__ = lazy_exports(__name__, _MODULES)
