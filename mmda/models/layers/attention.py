"""MeGA-CDA's attention: how like its retrieved feature each cell is (section 3.3.2)."""

import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.layers.grouped_mlp import GroupedMLP, select
from mmda.models.tensors import full_precision


@full_precision
def _cosine(first: Tensor, second: Tensor) -> Tensor:
    dot = (F.normalize(first, dim=-1, eps=1e-6) * second).sum(-1)
    return dot / second.norm(dim=-1).clamp(min=1e-6)


@full_precision
def _cosine_to_retrieved(similarity: Tensor, weights: Tensor, items: Tensor) -> Tensor:
    squared_length = (weights * (items @ items.mT @ weights)).sum(1)
    return (weights * similarity).sum(1) * squared_length.clamp(min=1e-12).rsqrt()


@MODELS.register_module()
class MemoryGuidedAttention(nn.Module):
    """A cosine for each class and cell, without ever forming the retrieved maps [K, N, C].

    Args:
        similarity: ``'cosine'`` compares the features themselves (eq. 10). ``'learned'`` compares
            them through one network shared by all classes and one for each class (eq. 11).
        width: Of the four layers of those networks.
    """

    def __init__(
        self, num_classes: int, channels: int, similarity: str = 'learned', width: int = 64
    ) -> None:
        super().__init__()
        if similarity not in ('cosine', 'learned'):
            raise UserError(f"similarity is 'cosine' or 'learned', not {similarity!r}.")
        self.learned = similarity == 'learned'
        if self.learned:
            self.embed_features = GroupedMLP(1, [channels, *[width] * 4])
            self.embed_retrieved = GroupedMLP(num_classes, [channels, *[width] * 4])

    def forward(
        self,
        cells: Tensor,
        similarity: Tensor,
        weights: Tensor,
        items: Tensor,
        classes: Tensor | None = None,
    ) -> Tensor:
        """The attention [K, N] on ``cells`` [N, C], before it is made binary.

        ``similarity`` and the read ``weights`` [K, M, N] and ``items`` [K, M, C] are the memory's.
        With ``classes`` [S], the result and the memory's two outputs have those S rows alone.
        """
        items = select(items, classes).clone()  # The memory is written before the backward pass.
        if not self.learned:
            return _cosine_to_retrieved(similarity, weights, items)
        retrieved = self.embed_retrieved(weights.mT, basis=items, groups=classes)
        return _cosine(self.embed_features(cells), retrieved)
