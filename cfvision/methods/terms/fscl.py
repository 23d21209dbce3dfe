"""Fair supervised contrastive learning."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batches.batch import Batch
from cfvision.errors import UserError
from cfvision.methods.cells import cell_members, masked_means
from cfvision.methods.parts import Problem, Term
from cfvision.models.heads import Head
from cfvision.models.task import Outputs, Task

EMBEDDING = "embedding"


class Probe(Head):
    """A linear classifier that passes no gradient to its representation, which a contrastive term trains.

    Args:
        hidden: The ReLU units that form the representation; with 0, it is the backbone's features.
        embedding: The width of the projection that the term reads, in training only.
    """

    def __init__(self, hidden: NonNegativeInt = 0, embedding: PositiveInt = 128) -> None:
        super().__init__()
        self.hidden, self.embedding = hidden, embedding

    def setup(self, task: Task) -> None:
        task.require_classes(self)
        width = self.hidden or task.width
        self.encoder = nn.Sequential(nn.Linear(task.width, width), nn.ReLU()) if self.hidden else nn.Identity()
        self.projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, self.embedding))
        self.classifier = nn.Linear(width, task.classes)

    def forward(self, features: Tensor, group: Tensor, target: Tensor | None = None) -> Outputs:
        representation = self.encoder(features)
        extras = {EMBEDDING: self.projection(representation)} if self.training else {}
        return Outputs(self.classifier(representation.detach()), extras=extras)


class FairContrastive(Term):
    """The mean of log Σ_n exp(s_in) − s_ip, with s the cosine of two embeddings over τ: FSCL+ (Park et al., 2022).

    The positives p of an anchor i are the other samples of its class. Its negatives n are those of its group and of
    another class, so nothing is gained by telling groups apart. Anchors without either, and samples of unknown group,
    are left out.

    Departures: each image has one view in a batch, where the authors draw two, and the classifier learns beside the
    representation, where they train it afterwards.

    Paper: https://arxiv.org/abs/2203.16209

    Args:
        temperature: τ.
        normalise: Count each group of positives, and each cell of anchors, equally. False gives the paper's plain FSCL.
    """

    keep = ("features",)

    def __init__(self, temperature: PositiveFloat = 0.1, normalise: bool = True) -> None:
        super().__init__()
        self.temperature, self.normalise = temperature, normalise

    def setup(self, task: Task) -> None:
        task.require_groups(self)
        self.shape = task.groups, task.classes

    def prepare(self, problem: Problem) -> None:
        head = problem.model.head
        if not isinstance(head, Probe) or (problem.model.backbone.frozen and not head.hidden):
            raise UserError("FSCL needs the head Probe and, on a frozen backbone, a head.hidden above 0 to train.")

    def forward(self, outputs: Outputs, batch: Batch) -> Tensor:
        embeddings = functional.normalize(outputs.extras[EMBEDDING])
        similarity = embeddings @ embeddings.T / self.temperature
        same_class, same_group = batch.target[:, None] == batch.target, batch.group[:, None] == batch.group
        known = batch.group >= 0
        negative = same_group & ~same_class & known
        positive = (same_class & known & negative.any(dim=1, keepdim=True)).fill_diagonal_(False).float()
        losses = similarity.masked_fill(~negative, -1e9).logsumexp(dim=1, keepdim=True) - similarity
        cells = cell_members(batch, *self.shape).flatten(1) if self.normalise else losses.new_ones(len(batch), 1)
        counts = positive @ cells  # (anchors, cells of positives)
        by_anchor = (positive * losses) @ cells / counts.clamp(min=1)
        means, present = masked_means(by_anchor[:, None], cells[:, :, None] * (counts > 0)[:, None])
        return means.sum() / present.sum().clamp(min=1)
