"""MeGA-CDA's losses on source cells: for the memories, and for the learned similarity."""

import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.models.tensors import full_precision, masked_mean


@MODELS.register_module()
class MemoryLoss(nn.Module):
    """Compactness plus uniqueness (eqs. 5 to 7), averaged over the classes that are present.

    Eq. 6 is read as the triplet loss ``max(d_p - d_n + margin, 0)``. A class of one cell has no
    second nearest, and so no uniqueness term.
    """

    def __init__(self, margin: float = 1.0) -> None:
        super().__init__()
        self.margin = margin

    @full_precision
    def forward(self, similarity: Tensor, member: Tensor) -> Tensor:
        """From cosines [K, M, N] of unit items and cells, and the classes' ``member`` [K, N]."""
        cosines = similarity.masked_fill(~member[:, None], -2)
        if cosines.shape[-1] < 2:
            cosines = F.pad(cosines, (0, 1), value=-2)
        nearest, second = (2 - 2 * cosines.topk(2).values).clamp(min=1e-6).sqrt().unbind(-1)
        cells = member.sum(-1)
        uniqueness = (nearest - second + self.margin).relu().sum(-1) * (cells > 1)
        return masked_mean(nearest.sum(-1) + uniqueness, cells > 0)


@MODELS.register_module()
class SimilarityLoss(nn.Module):
    """Raises a class's attention to 1 inside its boxes and lowers it to 0 outside.

    The paper describes this loss (section 3.3.2) and gives no equation. Each side is a mean, so
    the few cells inside are not drowned; ``outside_weight`` above 1 makes the attention tighter.
    """

    def __init__(self, outside_weight: float = 1.0) -> None:
        super().__init__()
        self.outside_weight = outside_weight

    @full_precision
    def forward(self, attention: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
        """From ``attention`` and two masks, all [K, N]."""
        missed = masked_mean((1 - attention).square(), inside)
        spilt = masked_mean(attention.relu().square(), outside)
        return (missed + self.outside_weight * spilt).mean()
