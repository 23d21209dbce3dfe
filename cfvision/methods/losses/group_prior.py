"""Logit adjustment by group."""

from torch import Tensor
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.methods.losses import sample_losses
from cfvision.methods.losses.reweighting import independence_weights
from cfvision.methods.losses.unknown_groups import CellSizes, validation_mean
from cfvision.methods.parts import Problem, Term
from cfvision.models.task import Outputs, Task


class GroupPrior(Term):
    """CE(z + log P(y | a)): logit adjustment (Menon et al., 2021) by group, as in Liu et al. (2023).

    In training, the offset already tells all that the group says about the target. So the logits z gain nothing from
    the group, or from an attribute G that is tied to the target only through it. Predictions use z alone, need no
    group, and treat the classes as equally likely. Each cell's count is raised by a half, so an empty one is finite.

    A sample of unknown group has no such offset, and a plain loss on it would teach the model to use the group again.
    So if a share u of the groups is unknown, the known samples keep their loss, and all samples add u times the loss of
    `Reweighted` on z + log P(y). The two have the same best logits.

    Papers: https://arxiv.org/abs/2007.07314 and https://arxiv.org/abs/2212.01433
    """

    reads_groups = False  # A twin keeps its original's G, and so takes its original's offset.
    offsets: Tensor

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        self.sizes, self.has_unknown = CellSizes(task, self), bool(task.ungrouped)
        self.register_buffer("offsets", _log_shares(self.sizes.known))

    def start_epoch(self, epoch: int, problem: Problem) -> None:
        # The shares are those that the sampler draws, so that `balanced` is not corrected twice.
        self.sizes.recount(problem.epoch_labels())
        self.offsets.copy_(_log_shares(self.sizes.known))

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        adjusted = outputs.logits + self.offsets[batch.group.clamp(min=0)]
        if self.training and not self.has_unknown:
            return functional.cross_entropy(adjusted, batch.target)
        by_group, total = sample_losses(adjusted, batch.target), self.sizes.total
        by_class = sample_losses(outputs.logits + _log_shares(total.sum(dim=0, keepdim=True)), batch.target)
        if not self.training:
            return validation_mean(by_group, by_class, batch)
        weights = self.sizes.imputed.sum() / total.sum() * self.sizes.sample_weights(independence_weights(total), batch)
        return ((batch.group >= 0) * by_group + weights * by_class).mean()


def _log_shares(counts: Tensor) -> Tensor:
    return (counts + 0.5).log().log_softmax(dim=1)
