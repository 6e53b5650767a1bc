"""Adversarial alignment of whole feature maps."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmda.models.layers import GradientReversal, GroupedMLP
from mmda.models.losses import domain_accuracy
from mmda.models.step import DetectorSpec, Step
from mmda.models.tensors import masked_mean, to_fp32


@MODELS.register_module()
class GlobalAlignmentNeck(nn.Module):
    """A domain discriminator on each of ``layers``, behind gradient reversal (MeGA-CDA, eq. 1).

    Args:
        widths: Of the discriminator's hidden 1 x 1 convolutions.
        pooled: One logit an image, from the mean over its cells, in place of one a cell.
        loss: A domain loss; least squares by default.
        weight: Of each layer's loss; the paper's beta.
        reversal: Scales the gradient that reaches the detector. At 1 the detector can outrun the
            discriminator, and wreck its own features in fooling it.
        reverse_source: False keeps that gradient from the source's features, so that the target's
            move towards them, and they stay as the detection losses need them.
    """

    def __init__(
        self,
        detector: DetectorSpec,
        layers: Sequence[str],
        widths: Sequence[int] = (128, 64, 64),
        pooled: bool = False,
        loss: dict | None = None,
        weight: float = 1.0,
        reversal: float = 0.2,
        reverse_source: bool = True,
    ) -> None:
        super().__init__()
        self.layers = layers
        self.pooled = pooled
        self.weight = weight
        self.reverse = GradientReversal(reversal)
        self.reverse_source = reverse_source
        self.discriminators = nn.ModuleList(
            GroupedMLP(1, [detector.channels[name], *widths, 1]) for name in layers
        )
        self.loss = MODELS.build(loss or {'type': 'LeastSquaresDomainLoss'})

    def _cell_logits(self, step: Step, name: str) -> Tensor:
        cells, discriminator = step.maps[name].cells, self.discriminators[self.layers.index(name)]
        cells = self.reverse(cells, detached=0 if self.reverse_source else step.num_source)
        return to_fp32(discriminator(cells.flatten(0, 1))).view(cells.shape[:2])

    def logits(self, step: Step, name: str) -> tuple[Tensor, Tensor]:
        """The discriminator's output [B, N] on the map ``name``, and which of it counts."""
        logits, valid = step.once(self._cell_logits, name), step.maps[name].valid.flatten(1)
        if self.pooled:
            return masked_mean(logits, valid)[:, None], valid.any(1, keepdim=True)
        return logits, valid

    def forward(self, step: Step) -> dict[str, Tensor]:
        results = {}
        for name in self.layers:
            logits, valid = self.logits(step, name)
            masked_logits = *step.split(logits), *step.split(valid)
            results[f'{name}.loss'] = self.weight * self.loss(*masked_logits)
            results[f'{name}.acc'] = domain_accuracy(*masked_logits)
        return results
