"""The losses on plain tensors, for a training loop of your own. A sample and its twin share a row number.

Examples:
    >>> import torch
    >>> logits, twin_logits = torch.tensor([[1.0, -1.0]]), torch.tensor([[0.0, 0.0]])
    >>> float(cp_loss(logits, twin_logits))
    1.0
    >>> float(ckd_loss(logits, twin_logits, teacher=logits, teacher_twin=twin_logits))
    0.25
"""

import torch
from torch import Tensor
from torch.nn import functional

from cfvision.errors import UserError


def cp_loss(logits: Tensor, twin_logits: Tensor) -> Tensor:
    """Counterfactual pairing: the mean of (z − z′)² over pairs and classes, or 0 without pairs.

    The mean runs over classes too, as in the code of Jung et al. (2024, https://github.com/sumin-yu/CKD), whose
    weights therefore carry over. Their Eq. 4 sums over classes.
    """
    _require_one_shape(logits, twin_logits)
    return _mean_square(logits - twin_logits)


def ckd_loss(student: Tensor, student_twin: Tensor, teacher: Tensor, teacher_twin: Tensor) -> Tensor:
    """Counterfactual distillation: the mean squared distance of both sides from the teacher's mean over the pair.

    The tensors hold logits, features or feature maps. The teacher takes no gradient. The method `ckd` adds multiples
    of this and of `cp_loss` to the cross-entropy (Jung et al., 2024, https://github.com/sumin-yu/CKD).
    """
    _require_one_shape(student, student_twin, teacher, teacher_twin)
    return _mean_square(torch.stack([student, student_twin]) - (teacher + teacher_twin).detach() / 2)


def kd_loss(logits: Tensor, teacher_logits: Tensor, temperature: float = 3.0) -> Tensor:
    """τ²·KL(softmax(z_T/τ) ‖ softmax(z/τ)), averaged over samples (Hinton et al., 2015).

    Paper: https://arxiv.org/abs/1503.02531

    Examples:
        >>> import torch
        >>> student, teacher = torch.tensor([[0.0, 0.0]]), torch.tensor([[1.0, -1.0]])
        >>> round(float(kd_loss(student, teacher, temperature=1.0)), 3)
        0.328
    """
    _require_one_shape(logits, teacher_logits)
    student, teacher = ((side / temperature).log_softmax(dim=1) for side in (logits, teacher_logits.detach()))
    return temperature**2 * functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


def align_loss(logits: Tensor, twin_logits: Tensor) -> Tensor:
    """`cp_loss` of the centred logits, divided by their variance, so that shrinking them gains nothing.

    Examples:
        >>> import torch
        >>> logits, twin_logits = torch.tensor([[1.0, -1.0]]), torch.tensor([[0.0, 0.0]])
        >>> round(float(align_loss(logits, twin_logits)), 3), round(float(align_loss(logits / 10, twin_logits)), 3)
        (2.0, 2.0)
    """
    _require_one_shape(logits, twin_logits)
    if not len(logits):
        return logits.sum()
    both = torch.stack([logits, twin_logits])
    both = both - both.mean(dim=2, keepdim=True)
    return cp_loss(both[0], both[1]) / (both.var(dim=(0, 1)).mean() + 1e-8)


def _mean_square(difference: Tensor) -> Tensor:
    return difference.square().sum() / max(1, difference.numel())


def _require_one_shape(*tensors: Tensor) -> None:
    """Broadcasting would compare each sample with every twin."""
    if len({tensor.shape for tensor in tensors}) > 1:
        raise UserError(f"The tensors of a loss need one shape, and have {[tuple(own.shape) for own in tensors]}.")
