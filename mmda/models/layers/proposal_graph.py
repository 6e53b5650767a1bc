"""GPA's graph over the proposals of an image (section 3.2)."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.boxes import iou
from mmda.models.tensors import full_precision, ratio


@MODELS.register_module()
class ProposalGraph(nn.Module):
    """Spreads features and confidences between proposals that show the same object.

    Args:
        kernel: ``'iou'`` (eq. 2), or ``'gaussian'`` over the centres (eq. 1).
        sigma: The Gaussian's width in pixels.
        learnable: The sizes (d, C) of the matrices that make eqs. 3 and 4 a conventional graph
            convolution, as in the paper's Table 4. They start as the identity.
    """

    def __init__(
        self, kernel: str = 'iou', sigma: float = 15.0, learnable: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        if kernel not in ('iou', 'gaussian'):
            raise UserError(f"kernel is 'iou' or 'gaussian', not {kernel!r}.")
        self.kernel = kernel
        self.sigma = sigma
        self.matrices = nn.ParameterList(torch.eye(size) for size in learnable or ())

    def adjacency(self, boxes: Tensor) -> Tensor:
        """A [..., N, N] of ``boxes`` [..., N, 4] (eqs. 1 and 2)."""
        if self.kernel == 'iou':
            return iou(boxes, boxes)
        centres = (boxes[..., :2] + boxes[..., 2:]).detach() / 2
        squared = (centres[..., :, None, :] - centres[..., None, :, :]).square().sum(-1)
        return torch.exp(squared / (-2 * self.sigma**2))

    @full_precision
    def forward(
        self, boxes: Tensor, features: Tensor, scores: Tensor, valid: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Aggregate ``features`` [..., N, d] and ``scores`` [..., N, C] (eqs. 3 and 4).

        Rows outside ``valid`` [..., N] give nothing and come back as zeros.
        """
        adjacency = self.adjacency(boxes).to(features.dtype)
        if valid is not None:
            adjacency = adjacency * (valid[..., :, None] & valid[..., None, :])
        root = adjacency.sum(-1).sqrt()
        normalised = ratio(adjacency, root[..., :, None] * root[..., None, :])
        features, scores = normalised @ features, normalised @ scores
        if self.matrices:
            # Confidences weigh a mean, so they must not turn negative.
            return features @ self.matrices[0], (scores @ self.matrices[1]).clamp(min=0)
        return features, scores
