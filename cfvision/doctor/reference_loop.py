"""The baseline for speed: CKD as a plain PyTorch loop that works as Jung et al.'s implementation does.

It decodes and resizes each photograph whenever it is drawn, keeps tensors in NCHW and float32, and backpropagates
through its teacher. It shares the networks' definitions with cfvision, and nothing else.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional as transforms

from cfvision.models.classifier import Classifier


class Logits(nn.Module):
    """A classifier as a plain network from images to logits."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.backbone, self.head = model.backbone, model.head.get_submodule("layers")

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0].float())


class Photographs(Dataset):
    """Photographs, cut square and resized to 256 px, and edits as stored. A pair shares a crop of 224 and a flip."""

    def __init__(self, photographs: Sequence[str], edits: Sequence[str], targets: Sequence[int]) -> None:
        self.rows = list(zip(photographs, edits, targets, strict=True))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor, int]:
        *paths, target = self.rows[row]
        photograph, edit = (Image.open(path).convert("RGB") for path in paths)
        photograph = transforms.center_crop(photograph, min(photograph.size))
        photograph = photograph.resize((256, 256), Image.Resampling.LANCZOS)
        top, left, flip = torch.randint(33, (2,)).tolist() + torch.randint(2, (1,)).tolist()
        crops = (transforms.crop(image, top, left, 224, 224) for image in (photograph, edit))
        first, second = (transforms.to_tensor(transforms.hflip(crop) if flip else crop) for crop in crops)
        return first, second, target


def batches(pairs: Dataset, size: int, workers: int, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """One epoch of images followed by their twins, and the images' targets."""
    for images, twins, target in DataLoader(pairs, size, shuffle=True, num_workers=workers, drop_last=True):
        yield torch.cat([images, twins]).to(device), target.to(device)


def ckd_loss(logits: Tensor, teacher_logits: Tensor, target: Tensor, pairing: float, distillation: float) -> Tensor:
    """CE + λ⟨z(x) − z(x′)⟩ + (μ/2)(⟨z(x) − t⟩ + ⟨z(x′) − t⟩)."""
    first, second = logits.chunk(2)
    anchor = torch.add(*teacher_logits.chunk(2)) / 2
    distance = functional.mse_loss(first, anchor) + functional.mse_loss(second, anchor)
    paired = functional.mse_loss(first, second)
    return functional.cross_entropy(first, target) + pairing * paired + distillation / 2 * distance


def train(student: nn.Module, teacher: nn.Module, epoch: Iterable[tuple[Tensor, Tensor]]) -> Iterator[float]:
    """Train two-class networks on an epoch's batches, and yield each step's loss."""
    for network in student.train(), teacher.eval():
        network.to(memory_format=torch.contiguous_format)
    optimizer = torch.optim.AdamW(student.parameters(), 1e-3, weight_decay=1e-4)
    for images, target in epoch:
        loss = ckd_loss(student(images), teacher(images), target, pairing=10, distillation=10)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()
