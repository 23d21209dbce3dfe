"""What a part may know about its run, what it returns, and the base that all parts share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from cfvision.data.batches.batch import Batch
from cfvision.data.manifest import Schema
from cfvision.errors import UserError


@dataclass(frozen=True)
class Task:
    """The sizes of a run. It is plain data, stored with the run.

    Attributes:
        schema: The classes and groups.
        input_size: The side of an image, or the number of columns of a table.
        images: Whether the inputs are images.
        counts: The training samples in each group (rows) and class (columns; one column for regression).
        ungrouped: Those of each class whose group is unknown, which `counts` leaves out. Empty if there are none.
        batch_size: The training batch's size.
        widths: The channels of the backbone's `features` and `feature_map`.
        teacher_widths: The same for the teacher, if there is one.
    """

    schema: Schema
    input_size: int
    images: bool
    counts: list[list[int]]
    batch_size: int
    widths: dict[str, int] = field(default_factory=dict)
    teacher_widths: dict[str, int] = field(default_factory=dict)
    ungrouped: list[int] = field(default_factory=list)

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Task":
        """The task that `asdict` stored."""
        return replace(cls(**fields), schema=Schema(**fields["schema"]))

    @property
    def width(self) -> int:
        """The number of pooled features."""
        return self.widths["features"]

    @property
    def groups(self) -> int:
        """The number of groups."""
        return len(self.schema.group_values)

    @property
    def classes(self) -> int:
        """The number of classes, or 0 for regression."""
        return len(self.schema.classes)

    @property
    def samples(self) -> int:
        """The size of the training split."""
        return sum(map(sum, self.counts)) + sum(self.ungrouped)

    def require_groups(self, part: object) -> None:
        """Refuse a training split in which no group is known."""
        if not any(map(any, self.counts)):
            raise UserError(f"{type(part).__name__} needs groups in training, and no training sample has a known one.")

    def require_classes(self, part: object, binary: bool = False) -> None:
        """Refuse a regression target or, if `binary`, any but two classes."""
        if not self.classes or (binary and self.classes != 2):
            found = f"has {self.classes} classes" if self.classes else "is a number"
            wanted = "two classes" if binary else "classes"
            raise UserError(f"{type(part).__name__} needs {wanted}, and the target {self.schema.target} {found}.")


@dataclass
class Outputs:
    """What a model gives for n samples, in float32.

    Attributes:
        logits: (n, classes); for regression, the prediction as (n, 1).
        features: (n, width) pooled features. Outside training, they are kept only for parts that `keep` them.
        feature_map: (n, channels, height, width) before pooling, for parts that `keep` it.
        decision: (n,) the predicted classes, where a rule decides otherwise than by the largest logit.
        extras: A head's or rule's further outputs, each with n rows.
        columns: Like `extras`, each (n,), and written to the predictions file.
        cf: The outputs for the twins, matching `batch.paired`. None if no part of the run needs pairs.
        teacher: The teacher's outputs, with its own `cf`.
    """

    logits: Tensor
    features: Tensor | None = None
    feature_map: Tensor | None = None
    decision: Tensor | None = None
    extras: dict[str, Tensor] = field(default_factory=dict)
    columns: dict[str, Tensor] = field(default_factory=dict)
    cf: "Outputs | None" = None
    teacher: "Outputs | None" = None

    @property
    def prediction(self) -> Tensor:
        """(n,) class indices, or numbers for regression."""
        if self.decision is not None:
            return self.decision
        return self.logits[:, 0] if self.logits.shape[1] == 1 else self.logits.argmax(dim=1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Outputs":
        """Apply a function to every tensor, leaving out `cf` and `teacher`."""
        return _combine([self], lambda tensors: change(tensors[0]))

    @staticmethod
    def cat(parts: Sequence["Outputs"]) -> "Outputs":
        """Join outputs row after row, leaving out `cf` and `teacher`."""
        return _combine(parts, torch.cat)


def _combine(parts: Sequence[Outputs], join: Callable[[list[Tensor]], Tensor]) -> Outputs:
    def joined(name: str) -> Tensor | None:
        return None if getattr(parts[0], name) is None else join([getattr(part, name) for part in parts])

    return Outputs(
        join([part.logits for part in parts]),
        joined("features"),
        joined("feature_map"),
        joined("decision"),
        {name: join([part.extras[name] for part in parts]) for name in parts[0].extras},
        {name: join([part.columns[name] for part in parts]) for name in parts[0].columns},
    )


class Part(nn.Module):
    """A piece of a method. Its constructor takes its settings, and its state lives in buffers.

    Attributes:
        needs_pairs: It reads `outputs.cf`.
        needs_groups: It needs each sample's group at inference.
        needs_teacher: It reads `outputs.teacher`.
        needs_positive: Its result depends on which of two classes is the positive one.
        keep: The outputs besides the logits that it reads: `features`, `feature_map`.
        cannot_train: Why no new run may use it with these settings, if that is so.
        version: Raise it when the part's results change, so that tables train its runs again.
    """

    needs_pairs: bool = False
    needs_groups: bool = False
    needs_teacher: bool = False
    needs_positive: bool = False
    keep: tuple[str, ...] = ()
    cannot_train: str | None = None
    version: int = 1

    def setup(self, task: Task) -> None:
        """Create layers and buffers, or raise `UserError` if the part cannot serve this task."""

    def report(self, outputs: Outputs, batch: Batch) -> dict[str, float | None]:
        """Figures for a whole split's final outputs, such as a bound and the value achieved."""
        return {}
