"""All that cfvision knows of the formats that earlier releases stored."""


# Format 1 named each part by the module that defined it then.
_FORMAT_1_MODULES = {
    "data.celeba": "CelebA",
    "data.cifar": "Cifar10B",
    "data.custom": "Custom",
    "data.fairface": "FairFace",
    "data.faulty_pairs": "FaultyCifar10B",
    "data.lfw": "LFW",
    "data.portraits": "Portraits",
    "data.samplers": "Balanced Shuffled Stratified",
    "data.tabular.acs": "AcsIncome",
    "data.tabular.adult": "Adult",
    "data.tabular.compas": "Compas",
    "data.tabular.employees": "Employees",
    "data.tabular.loans": "Loans",
    "data.tabular.own": "Csv",
    "data.tabular.synthetic": "Synthetic",
    "methods.alignment": "AlignedPairing GroupPrior",
    "methods.augmented": "AugmentedLagrangian SmoothedLagrangian",
    "methods.class_weights": "ClassWeighted",
    "methods.constraints": "DisparateImpact Gap SoftCD",
    "methods.correction": "Correction",
    "methods.covariance": "Covariance",
    "methods.deferral.fairness": "SystemOdds",
    "methods.deferral.heads": "ExtraClass Gated",
    "methods.deferral.losses": "ConsistentLoss DeferralLoss RejectionLoss",
    "methods.deferral.rules": "OpenGate",
    "methods.descent": "Descent",
    "methods.distillation": "CounterfactualDistillation HintonDistillation",
    "methods.gap_penalty": "GapPenalty",
    "methods.ghost": "Ghost",
    "methods.lagrangian": "TwoStepLagrangian",
    "methods.losses": "MeanLoss",
    "methods.mmd": "FairFeatureDistillation",
    "methods.pairing": "CounterfactualPairing",
    "methods.q_mean": "QMean",
    "methods.regulariser": "GroupRegulariser",
    "methods.retraining": "FeatureReweighting",
    "methods.sensei": "SenSeI",
    "methods.switching": "Switching",
    "methods.thresholds": "Thresholds",
    "methods.weighting": "GroupDRO LabelBiasCorrection Reweighted",
    "models.backbones": "CifarResNet SmallCNN",
    "models.heads": "Linear",
    "models.layer_heads": "Projected Squashed",
    "models.mlp": "MLP",
    "models.timm_backbone": "Timm",
}
PUBLIC_NAMES = {
    f"cfvision.{module}.{name}": f"cfvision.{module.partition('.')[0]}.{name}"
    for module, names in _FORMAT_1_MODULES.items()
    for name in names.split()
} | {"cfvision.methods.deferral.rules.Thresholds": "cfvision.methods.DeferralThresholds"}
