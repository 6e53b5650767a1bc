"""GPA's prototypes and their class-reweighted contrastive loss (sections 3.2 and 3.3)."""

from typing import NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.models.tensors import full_precision, masked_mean, ratio


class PrototypeTerms(NamedTuple):
    """Eq. 8, the mean of eq. 9 over its three pairs of domains, and the distance it hinges on."""

    intra: Tensor
    inter: Tensor
    inter_distance: Tensor


@MODELS.register_module()
class ClassReweightedContrastiveLoss(nn.Module):
    """Pulls a class's prototypes in both domains together, and pushes other classes' apart.

    Args:
        gamma: How much more an unconfident class weighs (eq. 7).
        margin: The distance beyond which two classes are left alone (eq. 9).
        distance_scale: Multiplies the Euclidean distance; ``d ** -0.5`` gives the root mean square.
    """

    def __init__(
        self, gamma: float = 2.0, margin: float = 1.0, distance_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.margin = margin
        self.distance_scale = distance_scale

    def prototypes(self, features: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's prototype [C, d] (eq. 5), and its weight [C] (eqs. 6 and 7)."""
        peak = scores.detach().amax(0)
        present = peak > 1 / len(peak)
        # The graph can lift a confidence past 1, where the weight must neither grow nor vanish.
        weights = (1 - peak).clamp(min=1e-3) ** self.gamma * present
        scores = scores * present
        return ratio(scores.T @ features, scores.sum(0)[:, None]), weights

    @full_precision
    def terms(
        self,
        source_features: Tensor,
        source_scores: Tensor,
        target_features: Tensor,
        target_scores: Tensor,
    ) -> PrototypeTerms:
        source = self.prototypes(source_features, source_scores)
        target = self.prototypes(target_features, target_scores)
        # The pairs of domains are source-source, source-target and target-target.
        left, left_weights = map(torch.stack, zip(source, source, target, strict=True))
        right, right_weights = map(torch.stack, zip(source, target, target, strict=True))
        # The norm's gradient at 0 is 0, which a square root's is not.
        distance = (left[:, :, None] - right[:, None]).norm(dim=-1) * self.distance_scale
        weights = left_weights[:, :, None] * right_weights[:, None]
        others = (weights - weights.diagonal(0, 1, 2).diag_embed()).flatten(1)
        return PrototypeTerms(
            intra=masked_mean(distance[1].diagonal(), weights[1].diagonal()),
            inter=masked_mean((self.margin - distance).relu().flatten(1), others).mean(),
            inter_distance=masked_mean(distance[1].detach().flatten(), others[1]),
        )

    def forward(
        self,
        source_features: Tensor,
        source_scores: Tensor,
        target_features: Tensor,
        target_scores: Tensor,
    ) -> Tensor:
        """Eq. 10, from each domain's features [N, d] and scores [N, C].

        Background is the last column of the scores, and padded rows score 0.
        """
        terms = self.terms(source_features, source_scores, target_features, target_scores)
        return terms.intra + terms.inter
