"""A fitted editor, as `cfvision edit` runs it: it finds the change on a small crop, and makes it on the photograph."""

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.region import Ellipse
from cfvision.editing.compute import Compute
from cfvision.editing.editor import Guidance, Outcome, Request
from cfvision.editing.faces import Frame, Unsuitable, aligned_face
from cfvision.editing.learned.folder import EditorFolder
from cfvision.editing.learned.networks import Change, Discriminator, MaskedGenerator, blurred, margins
from cfvision.editing.recipe import Recipe
from cfvision.errors import UserError
from cfvision.utils.cores import count_cores

STRENGTHS = (0.8, 0.9, 1.0, 1.1, 1.2)  # Beyond these, a face recogniser often sees another person.
CONVINCED = 10.0  # The log-odds of the wanted group at which an edit of a face is strong enough.


class LearnedEditor:
    """Gives each image its request's `value`. It reads no prompt, draws no noise, and always computes in float32.

    As in a `Runner`, a short batch is filled up, so that an edit is the same whatever shares its batch.

    Args:
        folder: The editor.
        recipe: It may fix the strength.
        compute: The device and the batch size.
        edits: The size of the whole job, which no batch exceeds.
        groups: For each of the data's values, the editor's index of it.
        face: Where the data set has its faces.
    """

    def __init__(
        self,
        folder: EditorFolder,
        recipe: Recipe,
        compute: Compute,
        edits: int,
        groups: Mapping[str, int],
        face: Ellipse | None = None,
    ) -> None:
        compute, info = compute.resolved(recipe.editor_class), folder.info()
        if compute.compile:
            raise UserError("A learned editor cannot be compiled. Leave out --compile.")
        self.recipe, self.groups, self.face, self.aligned = recipe, groups, face, info.aligned
        self.device, self.batch_size = torch.device(str(compute.device)), min(compute.batch_size or 1, edits)
        self.size = info.settings.size
        self.generator = MaskedGenerator(folder.mask(), len(info.values), info.settings)
        self._load(self.generator, folder.weights)
        self.critic = None
        if info.aligned and recipe.strength is None:
            self.critic = Discriminator(info.classes, self.generator.widths, self.generator.mask.shape)
            self._load(self.critic, folder.critic)

    def edit(
        self, requests: Sequence[Request], guidance: Guidance, on_step: Callable[[], None] = lambda: None
    ) -> list[Outcome]:
        """Edit any number of images."""
        outcomes: list[Outcome] = []
        with ThreadPoolExecutor(count_cores()) as pool:
            for start in range(0, len(requests), self.batch_size):
                outcomes += self._edit_batch(requests[start : start + self.batch_size], pool)
                on_step()
        return outcomes

    @torch.no_grad()
    def _edit_batch(self, batch: Sequence[Request], pool: ThreadPoolExecutor) -> list[Outcome]:
        found = list(pool.map(self._find, batch))
        pixels = np.zeros((self.batch_size, self.size, self.size, 3), np.uint8)
        for position, place in enumerate(found):
            if not isinstance(place, Unsuitable):
                pixels[position] = np.asarray(place[1])
        boxes = torch.from_numpy(pixels[:, *self.generator.box]).to(self.device).permute(0, 3, 1, 2) / 127.5 - 1
        blur, wanted = blurred(boxes), self._indices([request.value for request in batch])
        change = self.generator.change(boxes, wanted)
        strengths = self._strengths(boxes, blur, change, wanted)
        changes = [change]
        if any(request.placebo for request in batch):
            changes.append(self.generator.change(boxes, self._indices([request.own_value for request in batch])))
        maps = [torch.cat([*change.scaled(strengths[:, None, None, None]), blur], dim=1).cpu() for change in changes]

        def outcome(position: int) -> Outcome:
            request, place = batch[position], found[position]
            if isinstance(place, Unsuitable):
                return Outcome("declined", "float32", str(place))
            image = self._render(request.image, place[0], maps[0][position])
            placebo = self._render(request.image, place[0], maps[1][position]) if request.placebo else None
            return Outcome("ok", "float32", image=image, placebo=placebo, strength=f"{strengths[position]:.3g}")

        return list(pool.map(outcome, range(len(batch))))

    def _find(self, request: Request) -> tuple[Frame, Image.Image] | Unsuitable:
        """The part of a photograph that is edited, and its crop."""
        if not self.aligned:
            frame = Frame.central(request.image)
            return frame, frame.crop(request.image, self.size)
        try:
            return aligned_face(request.image, self.face, self.size)
        except Unsuitable as reason:
            return reason

    def _indices(self, values: list[str]) -> Tensor:
        indices = [self.groups.get(value, 0) for value in values]
        return torch.tensor(indices + [0] * (self.batch_size - len(values)), device=self.device)

    def _strengths(self, boxes: Tensor, blur: Tensor, change: Change, wanted: Tensor) -> Tensor:
        """For each image, the least strength that convinces the editor's own classifier, or else the greatest."""
        if self.critic is None:
            return torch.full((len(boxes),), self.recipe.strength or 1.0, device=self.device)
        chosen = torch.full((len(boxes),), STRENGTHS[-1], device=self.device)
        for strength in reversed(STRENGTHS[:-1]):
            edits = change.scaled(strength).apply(boxes, blur).clamp(-1, 1)
            logits = self.critic(edits * self.generator.mask).logits[0]
            chosen[margins(logits, wanted) >= CONVINCED] = strength
        return chosen

    def _render(self, photograph: Image.Image, frame: Frame, maps: Tensor) -> Image.Image:
        """Make a change on the photograph. `maps` stacks the change and the blurred box, at the editor's size."""
        rows, columns = self.generator.box
        step = frame.edge / self.size  # One of the editor's pixels, in the photograph.
        corner = frame.corner + step * complex(columns.start, rows.start)
        height, width = maps.shape[1:]
        corners = [corner + step * complex(x, y) for x in (0, width) for y in (0, height)]
        left, right = _span([point.real for point in corners], photograph.width)
        top, bottom = _span([point.imag for point in corners], photograph.height)

        centres = torch.complex(torch.arange(left, right) + 0.5, torch.arange(top, bottom)[:, None] + 0.5)
        grid = 2 * torch.view_as_real((centres - corner) / step) / torch.tensor([width, height]) - 1
        enlarged = functional.grid_sample(maps[None], grid[None], "bilinear", "border", align_corners=False)
        paint, smoothing, flow, blur = enlarged.split([3, 1, 2, 3], dim=1)
        turned = torch.complex(flow[:, 0], flow[:, 1]) * step
        change = Change(paint, smoothing, torch.stack([turned.real, turned.imag], dim=1))

        pixels = np.array(photograph)
        window = torch.from_numpy(pixels[top:bottom, left:right])
        inside = (grid.abs() <= 1).all(dim=-1)
        edited = change.scaled(inside).apply(window.permute(2, 0, 1)[None] / 127.5 - 1, blur)
        if (window == window[..., :1]).all():  # Colour would tell the edit of a grey photograph from its original.
            edited = edited.mean(dim=1, keepdim=True)
        window.copy_(((edited[0].permute(1, 2, 0) + 1) * 127.5).round().clamp(0, 255))
        return Image.fromarray(pixels)

    def _load(self, network: nn.Module, path: Path) -> None:
        try:
            network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise UserError(f"{path} is missing or damaged. Restore it, or fit the editor again.") from None
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _span(coordinates: list[float], length: int) -> tuple[int, int]:
    """The pixels along one side of an image that these coordinates reach."""
    return max(0, math.floor(min(coordinates))), min(length, math.ceil(max(coordinates)))
