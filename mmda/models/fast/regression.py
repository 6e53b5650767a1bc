"""The box regression loss of both stages."""

import torch
from mmdet.models import BBoxHead, RPNHead
from torch import Tensor

from mmda.models.boxes import encode
from mmda.models.fast.sampling import Samples


def regression_loss(
    head: RPNHead | BBoxHead, deltas: Tensor, samples: Samples, count: Tensor
) -> Tensor:
    """``head.loss_bbox`` of the positives' ``deltas`` [B, S, 4], summed, over ``count``."""
    positive = samples.positive[..., None]
    goal = encode(head.bbox_coder, samples.priors, samples.matched.boxes)
    # Zeros on both sides cost nothing; the loss's own `weight` would cost a host sync.
    return head.loss_bbox(deltas * positive, torch.where(positive, goal, 0), avg_factor=count)
