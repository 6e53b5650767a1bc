"""The one reader of RoI features: the only code that knows how box heads are built."""

from collections.abc import Sequence
from dataclasses import dataclass

from mmdet.models.roi_heads import (
    BaseRoIExtractor,
    BaseRoIHead,
    BBoxHead,
    CascadeRoIHead,
    ConvFCBBoxHead,
)
from torch import Tensor

from mmda.errors import UserError
from mmda.models.fast.roi_align import pool
from mmda.models.tensors import full_precision, to_fp32


@dataclass
class RoIOutputs:
    """The box head's work on N boxes an image, for K classes.

    ``pooled`` [B, N, C, h, w] is the map after RoIAlign, and ``embedding`` [B, N, D] the last
    vector that both branches share. ``logits`` [B, N, K + 1] and ``deltas`` [B, N, K, 4] are fp32.
    """

    pooled: Tensor
    embedding: Tensor
    logits: Tensor
    deltas: Tensor

    def deltas_of(self, labels: Tensor) -> Tensor:
        """The deltas [B, N, 4] of one class for each box."""
        return self.deltas.gather(2, labels[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]


def first_stage(roi_head: BaseRoIHead) -> tuple[BaseRoIExtractor, BBoxHead]:
    """The extractor and box head that are trained on the RPN's proposals."""
    if isinstance(roi_head, CascadeRoIHead):
        return roi_head.bbox_roi_extractor[0], roi_head.bbox_head[0]
    return roi_head.bbox_roi_extractor, roi_head.bbox_head


def is_readable(roi_head: BaseRoIHead) -> bool:
    """Whether the box head is one trunk with a linear classifier and regressor on top."""
    head = first_stage(roi_head)[1]
    if type(head).forward is ConvFCBBoxHead.forward:
        branches = head.cls_convs, head.cls_fcs, head.reg_convs, head.reg_fcs
        if any(map(len, branches)):
            return False
    elif type(head).forward is not BBoxHead.forward:
        return False
    return head.with_cls and head.with_reg and not head.custom_cls_channels


@full_precision
def _predict(head: BBoxHead, embedding: Tensor) -> tuple[Tensor, Tensor]:
    # Half-precision logits would tie, which blurs the ranking of detections.
    return head.fc_cls(embedding), head.fc_reg(embedding)


def read_rois(roi_head: BaseRoIHead, features: Sequence[Tensor], boxes: Tensor) -> RoIOutputs:
    """Run the first stage of ``roi_head`` on ``boxes`` [B, N, 4]."""
    extractor, head = first_stage(roi_head)
    if not is_readable(roi_head):
        raise UserError(
            f'mmda cannot read RoI features from this {type(head).__name__}. Use a box head whose '
            'branches share every hidden layer, or necks that need feature maps alone.'
        )
    pooled = hidden = pool(extractor, features, boxes)
    if roi_head.with_shared_head:
        hidden = roi_head.shared_head(hidden)
    for conv in getattr(head, 'shared_convs', ()):
        hidden = conv(hidden)
    hidden = (head.avg_pool(hidden) if head.with_avg_pool else hidden).flatten(1)
    for linear in getattr(head, 'shared_fcs', ()):
        hidden = head.relu(linear(hidden))
    hidden = to_fp32(hidden)
    pooled, embedding, logits, deltas = (
        rows.unflatten(0, boxes.shape[:2]) for rows in (pooled, hidden, *_predict(head, hidden))
    )
    deltas = deltas.unflatten(-1, (-1, 4)).expand(-1, -1, head.num_classes, -1)
    return RoIOutputs(pooled, embedding, logits, deltas)
