"""DA-Faster's adversarial alignment of RoIs (Chen et al., 2018)."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.layers import GradientReversal, GroupedMLP
from mmda.models.losses import domain_accuracy
from mmda.models.necks.global_alignment import GlobalAlignmentNeck
from mmda.models.step import DetectorSpec, Step
from mmda.models.tensors import masked_mean, to_fp32


@MODELS.register_module()
class InstanceAlignmentNeck(nn.Module):
    """A domain discriminator on each RoI's embedding, behind gradient reversal.

    Args:
        widths: Of the discriminator's hidden layers.
        loss: A domain loss; cross-entropy by default.
        weight: Of that loss.
        reversal: Scales the gradient that reaches the detector.
        consistent_with: A map that a ``GlobalAlignmentNeck`` reads. Each RoI's source probability
            is drawn to its image's mean there, with ``consistency_weight``.
    """

    needs_rois = True

    def __init__(
        self,
        detector: DetectorSpec,
        widths: Sequence[int] = (1024, 1024),
        loss: dict | None = None,
        weight: float = 1.0,
        reversal: float = 0.1,
        consistent_with: str | None = None,
        consistency_weight: float = 0.1,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.consistent_with = consistent_with
        self.consistency_weight = consistency_weight
        self.reverse = GradientReversal(reversal)
        self.discriminator = GroupedMLP(1, [detector.require_rois(self)[1], *widths, 1])
        self.loss = MODELS.build(loss or {'type': 'FocalDomainLoss'})

    def connect(self, necks: Sequence[nn.Module]) -> None:
        """Find the discriminator of ``consistent_with`` among the model's ``necks``."""
        if not self.consistent_with:
            return
        for neck in necks:
            if isinstance(neck, GlobalAlignmentNeck) and self.consistent_with in neck.layers:
                self._image_logits = neck.logits
                return
        raise UserError(
            f'consistent_with={self.consistent_with!r} needs a GlobalAlignmentNeck on that map.'
        )

    def forward(self, step: Step) -> dict[str, Tensor]:
        assert step.rois is not None
        embedding, valid = self.reverse(step.rois.embedding), step.rois.proposals.valid
        logits = to_fp32(self.discriminator(embedding.flatten(0, 1))).view(valid.shape)
        masked_logits = *step.split(logits), *step.split(valid)
        results = {
            'loss': self.weight * self.loss(*masked_logits),
            'acc': domain_accuracy(*masked_logits),
        }
        if self.consistent_with:
            cell_logits, cells = self._image_logits(step, self.consistent_with)
            gap = (logits.sigmoid() - masked_mean(cell_logits.sigmoid(), cells)[:, None]).abs()
            consistency = masked_mean(gap.flatten(), valid.flatten())
            results['loss_consistency'] = self.consistency_weight * consistency
        return results
