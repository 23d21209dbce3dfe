"""Sensitive set invariance."""

from functools import partial

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cfvision.data.batches.batch import Batch
from cfvision.methods.cells import cell_members
from cfvision.methods.parts import Problem, Term
from cfvision.models.classifier import Classifier
from cfvision.models.task import Outputs, Task

START = 0.1
SMALLEST_MULTIPLIER = 1e-5


class SenSeI(Term):
    """ρ·mean ‖z(h) − z(h + δ)‖², where δ maximises ‖Δz‖² − ν·δᵀΣδ by Adam (Yurochkin and Sun, 2021).

    δ starts uniform in ±0.1. After each batch ν ← max(10⁻⁵, ν + r(d̄ − ε)), with d̄ the mean of δᵀΣδ and
    r = max(d̄, ε)/min(d̄, ε). As in Jung et al. (2024), the method starts from a trained model, and only its head trains.
    Departures from their implementation:

    - Σ projects out a sensitive subspace, spanned by the groups' mean shifts in h within each class, on the whole
      training split. Theirs is a random matrix after 8 gradient steps on 30 pairs of images.
    - δ moves the pooled features h, so the search needs no pass through the backbone.
    - Within the subspace δ has coordinates of its own, scaled so that the search reaches about as far as the groups
      lie apart. Otherwise it hardly moves there, and the term only shrinks the head.
    - The search takes 20 steps at 5·10⁻³, which reach as far as their 100 at 10⁻³.

    Paper: https://arxiv.org/abs/2006.14168

    Args:
        weight: ρ.
        budget: ε.
        steps: The steps of the search.
        rate: Its learning rate.
    """

    keep = ("features",)
    multiplier: Tensor
    subspace: Tensor
    lengths: Tensor

    def __init__(
        self,
        weight: NonNegativeFloat = 5.0,
        budget: PositiveFloat = 0.1,
        steps: PositiveInt = 20,
        rate: PositiveFloat = 5e-3,
    ) -> None:
        super().__init__()
        self.weight, self.budget, self.steps, self.rate = weight, budget, steps, rate

    def setup(self, task: Task) -> None:
        task.require_groups(self)
        self.shape = task.groups, task.classes
        self.register_buffer("multiplier", torch.ones(()))
        self.register_buffer("subspace", torch.zeros(task.width, min(task.groups, task.width)))
        self.register_buffer("lengths", torch.zeros(self.subspace.shape[1]))

    def prepare(self, problem: Problem) -> None:
        self.logits = partial(_steady_logits, problem.model)  # Not a submodule: the model has its own checkpoint.

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        if epoch == 0 or not problem.model.backbone.frozen:
            outputs, batch = problem.predict("train", self.keep)
            assert outputs.features is not None
            subspace, lengths = sensitive_subspace(outputs.features, cell_members(batch, *self.shape))
            self.subspace.copy_(subspace)
            self.lengths.copy_(lengths)
        problem.record("sensei_multiplier", self.multiplier.clone())

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        assert outputs.features is not None
        shift = self.search(outputs.features.detach(), batch.group)
        spent = self.distance(shift).mean().clamp(min=1e-12)
        pace = torch.maximum(spent / self.budget, self.budget / spent)
        self.multiplier.add_(pace * (spent - self.budget)).clamp_(min=SMALLEST_MULTIPLIER)
        change = self.logits(outputs.features + shift, batch.group) - self.logits(outputs.features, batch.group)
        return self.weight * change.square().sum(dim=1).mean()

    def distance(self, shift: Tensor) -> Tensor:
        """δᵀΣδ for each row."""
        return (shift - shift @ self.subspace @ self.subspace.T).square().sum(dim=1)

    def search(self, features: Tensor, group: Tensor) -> Tensor:
        """The δ of each sample."""
        before = self.logits(features, group).detach()
        width, free = features.shape[1], (self.subspace * self.lengths).T / START
        place = features.new_empty(len(features), width + len(free)).uniform_(-START, START).requires_grad_()
        optimizer = torch.optim.Adam([place], self.rate, maximize=True)
        for _ in range(self.steps):
            shift = place[:, :width] + place[:, width:] @ free
            change = (self.logits(features + shift, group) - before).square().sum()
            [place.grad] = torch.autograd.grad(change - self.multiplier * self.distance(shift).sum(), place)
            optimizer.step()
        return (place[:, :width] + place[:, width:] @ free).detach()


def sensitive_subspace(features: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal columns, padded with zeros, that span the groups' mean offsets within classes, and their extent."""
    classes, groups = members.sum(dim=1).double(), members.sum(dim=2).double()
    class_means = classes.T @ features.double() / classes.sum(dim=0).clamp(min=1)[:, None]
    offsets = groups.T @ (features - classes @ class_means) / groups.sum(dim=0).clamp(min=1)[:, None]
    directions, lengths, _ = torch.linalg.svd(offsets.T, full_matrices=False)
    return (directions * (lengths > 1e-6 * lengths[0])).float(), lengths.float()


def _steady_logits(model: Classifier, features: Tensor, group: Tensor) -> Tensor:
    """The head in evaluation mode, so that neither dropout nor batch mates pass for a change."""
    training = model.head.training
    model.head.eval()
    logits = model.forward_head(features, None, group).logits
    model.head.train(training)
    return logits
