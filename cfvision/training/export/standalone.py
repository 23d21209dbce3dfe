"""A model and its rules as one module, from images to decisions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.batches.augment import centre_crop
from cfvision.errors import UserError
from cfvision.methods.parts import DECIDING
from cfvision.models.task import Outputs
from cfvision.training.trained import TrainedModel

LIFT = 1e-6


class Standalone(nn.Module):
    """All that evaluation does to a square image, in operations that any runtime has.

    Attributes:
        side: The side of the images that it takes.
        inputs: The names of its inputs, in order.
        outputs: The names of its outputs, in order.
    """

    shrink: Tensor

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        if not trained.model.task.images:
            raise UserError(
                "This run was trained on a table, and only image models can be exported: a file could not turn a "
                "row's text into the model's inputs. Use `cfvision predict`, or load_run(...).predict."
            )
        for name, rule in trained.rules.items():
            if rule.cannot_export:
                raise UserError(f"The rule {name} cannot be exported: {rule.cannot_export}.")
        self.model, self.rules, self.keep = trained.model, trained.rules, trained.keep
        self.side, self.size = trained.side, trained.model.task.input_size
        # Resizing is linear along each axis. As a matrix it is the same in every runtime, which their filters are not.
        identity = torch.eye(self.side)[None, None]
        shrink = functional.interpolate(identity, (self.size, self.side), mode="bilinear", antialias=True)
        self.register_buffer("shrink", shrink[0, 0].clone())
        self.inputs = ["image", "group"] if trained.needs_groups else ["image"]
        self.eval()
        with torch.no_grad():
            self.outputs = list(self._named(*self.example()))

    def example(self) -> tuple[Tensor, ...]:
        """Inputs to trace it with. A batch of one would fix the batch's size."""
        return (torch.zeros(2, 3, self.side, self.side), torch.zeros(2, dtype=torch.int64))[: len(self.inputs)]

    def forward(self, image: Tensor, group: Tensor | None = None) -> tuple[Tensor, ...]:
        return tuple(self._named(image, group).values())

    def _named(self, image: Tensor, group: Tensor | None = None) -> dict[str, Tensor]:
        if group is None:
            group = torch.full_like(image[:, 0, 0, 0], -1, dtype=torch.int64)
        if self.model.crops:
            image = centre_crop(image.permute(0, 2, 3, 1), self.size).permute(0, 3, 1, 2)
        elif self.side != self.size:
            image = self.shrink @ image @ self.shrink.T
        outputs = self.model(image, group, self.keep)
        for rule in self.rules.values():
            outputs = rule(outputs, group, {})
        probabilities = {"probabilities": outputs.logits.softmax(dim=1)} if self.model.task.classes else {}
        return {"logits": _deciding_logits(outputs)} | probabilities | outputs.columns


def _deciding_logits(outputs: Outputs) -> Tensor:
    """Logits whose largest is the decision. Where a rule gives none of its own, its class is lifted above the rest."""
    if outputs.decision is None:
        return outputs.logits
    logits = outputs.extras.get(DECIDING, outputs.logits)
    overruled = (logits.argmax(dim=1) != outputs.decision)[:, None]
    decided = outputs.decision[:, None] == torch.arange(logits.shape[1])
    largest = logits.amax(dim=1, keepdim=True)
    return torch.where(overruled & decided, largest + LIFT * (1 + largest.abs()), logits)
