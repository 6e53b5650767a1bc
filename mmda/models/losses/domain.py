"""Losses of a domain discriminator, whose label is 1 on the source and 0 on the target."""

import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.models.tensors import full_precision, masked_mean


class DomainLoss(nn.Module):
    """The source's mean error plus the target's, so that neither domain's size matters."""

    def error(self, margin: Tensor) -> Tensor:
        """The cost of each logit, signed so that a positive ``margin`` is a right answer."""
        raise NotImplementedError

    @full_precision
    def forward(
        self, source: Tensor, target: Tensor, source_mask: Tensor, target_mask: Tensor
    ) -> Tensor:
        """The loss [...] of logits [..., N] under their masks; 0 where either mask is empty."""
        loss = masked_mean(self.error(source), source_mask)
        loss = loss + masked_mean(self.error(-target), target_mask)
        return loss * (source_mask.any(-1) & target_mask.any(-1))


@MODELS.register_module()
class LeastSquaresDomainLoss(DomainLoss):
    """``(1 - D(source))² + D(target)²`` (MeGA-CDA, eqs. 1 and 2).

    Args:
        sigmoid: D is the sigmoid of the logit, or else ``(1 + logit) / 2``. Behind a sigmoid, a
            discriminator that is sure and wrong gets no gradient, and may never recover.
    """

    def __init__(self, sigmoid: bool = True) -> None:
        super().__init__()
        self.sigmoid = sigmoid

    def error(self, margin: Tensor) -> Tensor:
        return ((-margin).sigmoid() if self.sigmoid else (1 - margin) / 2).square()


@MODELS.register_module()
class FocalDomainLoss(DomainLoss):
    """Cross-entropy, weighted towards the hard cases by ``gamma``; plain at 0."""

    def __init__(self, gamma: float = 0.0) -> None:
        super().__init__()
        self.gamma = gamma

    def error(self, margin: Tensor) -> Tensor:
        return (self.gamma * F.logsigmoid(-margin)).exp() * F.softplus(-margin)


def domain_accuracy(
    source: Tensor, target: Tensor, source_mask: Tensor, target_mask: Tensor
) -> Tensor:
    """The mean [...] of both domains' hit rates, in per cent; chance is 50."""
    return 50 * (masked_mean(source > 0, source_mask) + masked_mean(target < 0, target_mask))
