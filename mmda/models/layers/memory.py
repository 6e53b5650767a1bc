"""MeGA-CDA's memories, all classes at once (section 3.3.1)."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine import dist
from torch import Tensor, nn

from mmda.models.layers.grouped_mlp import select
from mmda.models.tensors import full_precision, ratio


@MODELS.register_module()
class CategoryMemory(nn.Module):
    """``num_items`` unit vectors for each class, written from source cells and read by all.

    A method that is given ``classes`` [S] works on those alone, and has S in place of K.

    Args:
        temperature: Divides the similarities in eqs. 3 and 8. The paper has none, which is 1.
        nearest_write: A cell is written to its nearest item alone, as in MNAD (Park et al.,
            2020). As printed it is written to every item, and the items become alike.
    """

    items: Tensor

    def __init__(
        self,
        num_classes: int,
        channels: int,
        num_items: int = 20,
        temperature: float = 0.1,
        nearest_write: bool = True,
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.nearest_write = nearest_write
        items = F.normalize(torch.randn(num_classes, num_items, channels), dim=-1)
        self.register_buffer('items', items)

    @full_precision
    def forward(self, cells: Tensor, classes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Unit queries [N, C] of ``cells`` [N, C], and their similarity [K, M, N] to every item."""
        queries = F.normalize(cells, dim=-1, eps=1e-6)
        items = select(self.items, classes).clone()  # They are written before the backward pass.
        return queries, (items.flatten(0, 1) @ queries.T).unflatten(0, items.shape[:2])

    def read(self, similarity: Tensor) -> Tensor:
        """The weights q [K, M, N] of eq. 8. The retrieved map of eq. 9 is ``q.mT @ items``."""
        return (similarity / self.temperature).softmax(1)

    @torch.no_grad()
    @full_precision
    def write(
        self, queries: Tensor, similarity: Tensor, member: Tensor, classes: Tensor | None = None
    ) -> None:
        """Eqs. 3 and 4, from the cells that ``member`` [K, N] gives to each class on any rank."""
        # A cosine is at most 1, so this softmax needs no maximum agreed between ranks.
        weights = ((similarity - 1) / self.temperature).exp() * member[:, None]
        if self.nearest_write:
            weights = weights * (similarity == similarity.amax(1, keepdim=True))
        sums = torch.cat([weights @ queries, weights.sum(-1, keepdim=True)], -1)
        if classes is not None:  # Each rank has classes of its own.
            sums = sums.new_zeros(len(self.items), *sums.shape[1:]).index_copy_(0, classes, sums)
        dist.all_reduce(sums)
        written = F.normalize(self.items + ratio(sums[..., :-1], sums[..., -1:]), dim=-1)
        self.items.copy_(torch.where(sums[..., -1:] > 0, written, self.items))

    def redundancy(self) -> Tensor:
        """The mean cosine between two items of a class; 1 when the items have collapsed."""
        count = self.items.shape[1]
        return ((self.items.sum(1).square().sum(-1) - count) / max(count * (count - 1), 1)).mean()
