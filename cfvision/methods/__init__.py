"""Loss terms, constraints, solvers and rules. A method is a YAML file that names some of them.

Settings name the classes here by this package, wherever their files are.
"""

from cfvision.data.batches.batch import Batch
from cfvision.methods.constraints import DisparateImpact, Gap, SoftCD
from cfvision.methods.deferral.fairness import SystemOdds
from cfvision.methods.deferral.heads import ExtraClass, Gated
from cfvision.methods.deferral.losses import ConsistentLoss, DeferralLoss, RejectionLoss
from cfvision.methods.deferral.rules import DeferralThresholds, OpenGate
from cfvision.methods.losses import MeanLoss
from cfvision.methods.losses.group_dro import GroupDRO
from cfvision.methods.losses.group_prior import GroupPrior
from cfvision.methods.losses.lbc import LabelBiasCorrection
from cfvision.methods.losses.q_mean import QMean
from cfvision.methods.losses.reweighting import ClassWeighted, JustTrainTwice, Reweighted
from cfvision.methods.parts import Constraint, Problem, Rule, Solver, Term
from cfvision.methods.rules.correction import Correction, ProjectedValidation
from cfvision.methods.rules.dfr import AutomaticReweighting, FeatureReweighting, HoldOut
from cfvision.methods.rules.shift import GroupShift
from cfvision.methods.rules.thresholds import Thresholds
from cfvision.methods.solvers.alm import AugmentedLagrangian, SmoothedLagrangian
from cfvision.methods.solvers.descent import Descent
from cfvision.methods.solvers.fnnc import TwoStepLagrangian
from cfvision.methods.solvers.ghost import Ghost
from cfvision.methods.solvers.switching import Switching
from cfvision.methods.terms.align import AlignedPairing
from cfvision.methods.terms.ckd import CounterfactualDistillation
from cfvision.methods.terms.cov import Covariance
from cfvision.methods.terms.cp import CounterfactualPairing
from cfvision.methods.terms.fairret import GroupRegulariser
from cfvision.methods.terms.fscl import FairContrastive, Probe
from cfvision.methods.terms.gap_penalty import GapPenalty
from cfvision.methods.terms.kd import HintonDistillation
from cfvision.methods.terms.mfd import FairFeatureDistillation
from cfvision.methods.terms.sensei import SenSeI
from cfvision.models.task import Outputs, Task

__all__ = [
    "AlignedPairing",
    "AugmentedLagrangian",
    "AutomaticReweighting",
    "Batch",
    "ClassWeighted",
    "ConsistentLoss",
    "Constraint",
    "Correction",
    "CounterfactualDistillation",
    "CounterfactualPairing",
    "Covariance",
    "DeferralLoss",
    "DeferralThresholds",
    "Descent",
    "DisparateImpact",
    "ExtraClass",
    "FairContrastive",
    "FairFeatureDistillation",
    "FeatureReweighting",
    "Gap",
    "GapPenalty",
    "Gated",
    "Ghost",
    "GroupDRO",
    "GroupPrior",
    "GroupRegulariser",
    "GroupShift",
    "HintonDistillation",
    "HoldOut",
    "JustTrainTwice",
    "LabelBiasCorrection",
    "MeanLoss",
    "OpenGate",
    "Outputs",
    "Probe",
    "Problem",
    "ProjectedValidation",
    "QMean",
    "RejectionLoss",
    "Reweighted",
    "Rule",
    "SenSeI",
    "SmoothedLagrangian",
    "SoftCD",
    "Solver",
    "Switching",
    "SystemOdds",
    "Task",
    "Term",
    "Thresholds",
    "TwoStepLagrangian",
]
