"""Data sets as manifests, their counterfactual pairs, and batches for training.

Settings name the classes here by this package, wherever their files are.
"""

from cfvision.utils.lazy import lazy_exports

_MODULES = {
    "DataSet": "dataset",
    "CelebA": "datasets.celeba",
    "Cifar10B": "datasets.cifar",
    "Custom": "datasets.custom",
    "FairFace": "datasets.fairface",
    "FaultyCifar10B": "datasets.faulty_pairs",
    "LFW": "datasets.lfw",
    "Portraits": "datasets.portraits",
    "AcsIncome": "datasets.tabular.acs",
    "Adult": "datasets.tabular.adult",
    "Compas": "datasets.tabular.compas",
    "Employees": "datasets.tabular.employees",
    "Loans": "datasets.tabular.loans",
    "Csv": "datasets.tabular.own",
    "Synthetic": "datasets.tabular.synthetic",
    "Balanced": "samplers",
    "Sampler": "samplers",
    "Shuffled": "samplers",
    "Stratified": "samplers",
}
__all__ = list(_MODULES)
__getattr__ = lazy_exports(__name__, _MODULES)
