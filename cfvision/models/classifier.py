"""A backbone and a head."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor, nn

from cfvision.data.batches.augment import centre_crop, model_inputs, resize
from cfvision.errors import UserError, first_line
from cfvision.models.backbones import Backbone, Network
from cfvision.models.heads import Head, Linear
from cfvision.models.task import Outputs, Task


class Classifier(nn.Module):
    """Inputs to outputs. Only the backbone runs in mixed precision.

    Attributes:
        task: The task, with the backbone's widths filled in.
        crops: Whether evaluation takes the middle of a larger image, and does not shrink it.
        cached_columns: Where its features are in a row of cached ones. A student's come first, and a teacher's last.
    """

    def __init__(self, backbone: Backbone, head: Head, task: Task, fetch_weights: bool, crops: bool = False) -> None:
        super().__init__()
        if backbone.takes_images not in (None, task.images):
            takes, holds = ("images", "a table") if backbone.takes_images else ("a table", "images")
            raise UserError(f"The backbone takes {takes}, and the data set holds {holds}. Choose another --backbone.")
        backbone.setup(task, fetch_weights)
        if backbone.frozen:
            backbone.requires_grad_(False)
        self.backbone = backbone.to(memory_format=backbone.memory_format)
        self.task = replace(task, widths=_widths(backbone, task))
        head.setup(self.task)
        backbone.start_head(head)
        if isinstance(backbone, Network) and type(head) is Linear and self.task.width == task.schema.outputs:
            head.pass_through()
        self.head, self.crops, self.cached_columns = head, crops, slice(self.task.width)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters(), torch.empty(0)).device

    def evaluation_inputs(self, stored: Tensor) -> Tensor:
        """Stored images or rows as the model sees them outside training, on its device."""
        size, stored = self.task.input_size, stored.to(self.device)
        return model_inputs(centre_crop(stored, size) if self.crops else stored, size)

    def forward_features(self, inputs: Tensor, keep: Collection[str] = ()) -> tuple[Tensor, Tensor | None]:
        """The float32 features, and the feature map if it is to be kept."""
        if self.task.images and inputs.ndim == 2:  # A frozen backbone's cached features.
            return inputs[:, self.cached_columns], None
        features, feature_map = self.backbone(resize(inputs, self.task.input_size))
        return features.float(), feature_map.float() if "feature_map" in keep else None

    def forward_head(
        self,
        features: Tensor,
        feature_map: Tensor | None,
        group: Tensor,
        target: Tensor | None = None,
        beside: Outputs | None = None,
    ) -> Outputs:
        """The head's outputs and the features. For a training batch's twins, `beside` is its samples' outputs."""
        with torch.autocast(features.device.type, enabled=False):
            if beside is None:
                outputs = self.head(features, group, target)
            else:
                outputs = self.head.twins(features, group, target, beside)
        return replace(outputs, features=features, feature_map=feature_map)

    def forward(self, inputs: Tensor, group: Tensor, keep: Collection[str] = ()) -> Outputs:
        """The outputs for inputs whose targets are unknown."""
        outputs = self.forward_head(*self.forward_features(inputs, keep), group)
        return outputs if "features" in keep else replace(outputs, features=None)


def _widths(backbone: Backbone, task: Task) -> dict[str, int]:
    shape = (3, task.input_size, task.input_size) if task.images else (task.input_size,)
    try:
        with torch.no_grad():
            device = next(backbone.parameters(), torch.empty(0)).device
            features, feature_map = backbone.eval()(torch.zeros(1, *shape, device=device))
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"The backbone cannot take {task.input_size} px. Choose another --image-size. ({first_line(error)}.)"
        ) from None
    backbone.train()
    return {"features": features.shape[1], "feature_map": feature_map.shape[1]}
