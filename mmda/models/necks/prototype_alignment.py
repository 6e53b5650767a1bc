"""GPA: graph-induced prototypes of each class, aligned across the domains."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.layers import ProposalGraph
from mmda.models.losses import ClassReweightedContrastiveLoss
from mmda.models.step import DetectorSpec, Step


@MODELS.register_module()
class PrototypeAlignmentNeck(nn.Module):
    """One stage of GPA (section 3.4); the paper's method is one neck for each.

    Args:
        stage: ``'rpn'`` aligns object and background on the pooled maps, by objectness. ``'rcnn'``
            aligns every class on the box head's embedding, by its scores and refined boxes.
        dim: Of the linear embedding; by default 128 for ``'rpn'`` and 64 for ``'rcnn'``.
        kernel: The graph's, or None for no graph.
        sigma: The width of the Gaussian kernel.
        learnable: Give the graph the learnable matrices of the paper's Table 4.
        loss: Arguments of ``ClassReweightedContrastiveLoss``.
        weight: The stage's lambda in eq. 12.
    """

    needs_rois = True

    def __init__(
        self,
        detector: DetectorSpec,
        stage: str = 'rcnn',
        dim: int | None = None,
        kernel: str | None = 'iou',
        sigma: float = 15.0,
        learnable: bool = False,
        loss: dict | None = None,
        weight: float = 1.0,
    ) -> None:
        super().__init__()
        pooled_size, embedding_size = detector.require_rois(self)
        stages = {
            'rpn': (pooled_size, 128, 2),
            'rcnn': (embedding_size, 64, detector.num_classes + 1),
        }
        if stage not in stages:
            raise UserError(f"stage is 'rpn' or 'rcnn', not {stage!r}.")
        size, default_dim, num_scores = stages[stage]
        dim = dim or default_dim
        self.stage = stage
        self.weight = weight
        self.embed = nn.Linear(size, dim)
        sizes = (dim, num_scores) if learnable else None
        self.graph = ProposalGraph(kernel, sigma, sizes) if kernel else None
        self.loss = ClassReweightedContrastiveLoss(**(loss or {}))

    def forward(self, step: Step) -> dict[str, Tensor]:
        assert step.rois is not None
        rois, proposals = step.rois, step.rois.proposals
        if self.stage == 'rpn':
            boxes, features = proposals.boxes, self.embed(rois.pooled.flatten(2))
            scores = torch.stack([proposals.scores, 1 - proposals.scores], -1)
        else:
            boxes, features, scores = rois.refined, self.embed(rois.embedding), rois.scores
        scores = scores * proposals.valid[..., None]
        if self.graph:
            features, scores = self.graph(boxes, features, scores, proposals.valid)
        source, target = zip(step.split(features), step.split(scores), strict=True)
        terms = self.loss.terms(*source, *target)
        return {
            'loss': self.weight * (terms.intra + terms.inter),
            'intra_distance': terms.intra.detach(),
            'inter_distance': terms.inter_distance,
        }
