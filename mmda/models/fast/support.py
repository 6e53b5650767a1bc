"""Which settings of the stock heads the batched code reproduces. The rest run on stock code."""

from mmdet.models.dense_heads import RPNHead
from mmdet.models.losses import CrossEntropyLoss, L1Loss, SmoothL1Loss
from mmdet.models.roi_heads import BaseRoIHead, BBoxHead, StandardRoIHead
from mmdet.models.task_modules import (
    AnchorGenerator,
    BaseAssigner,
    BaseSampler,
    BboxOverlaps2D,
    DeltaXYWHBBoxCoder,
    MaxIoUAssigner,
    RandomSampler,
)
from torch.nn.modules.batchnorm import _BatchNorm

from mmda.models.assigner import IgnoreAwareMaxIoUAssigner
from mmda.models.fast.roi_reader import is_readable

# The batched code stands in for these, so a subclass that changes one must run its own.
RPN_METHODS = ('forward_single', 'loss_by_feat', 'get_targets', '_predict_by_feat_single')
BOX_METHODS = (
    'loss_and_target',
    'loss',
    'get_targets',
    '_get_targets_single',
    'predict_by_feat',
    '_predict_by_feat_single',
)


def _inherits(head: object, stock: type, methods: tuple[str, ...]) -> bool:
    return all(getattr(type(head), name, None) is getattr(stock, name) for name in methods)


def _normalises_over_rois(head: BaseRoIHead) -> bool:
    """Padded RoIs would count in a batch norm's statistics."""
    parts = [head.bbox_head]
    if head.with_shared_head and not getattr(head.shared_head, 'norm_eval', False):
        parts.append(head.shared_head)
    return any(isinstance(module, _BatchNorm) for part in parts for module in part.modules())


def supports_nms(cfg: dict | None) -> bool:
    """Plain NMS with a bounded result."""
    if not cfg or 'nms' not in cfg or cfg.get('max_per_img', -1) <= 0:
        return False
    return {'type': 'nms', **cfg['nms'], 'iou_threshold': 0} == {'type': 'nms', 'iou_threshold': 0}


def runs_batched(head: object, test_cfg: dict | None = None) -> bool:
    """Whether ``head`` is a fast one that can train, or predict under ``test_cfg``, in a batch."""
    if not getattr(head, 'covered', False) or getattr(head, 'with_mask', False):
        return False
    return test_cfg is None or supports_nms(test_cfg)


def _supports_targets(assigner: BaseAssigner, sampler: BaseSampler, train_cfg: dict) -> bool:
    return (
        type(assigner) in (MaxIoUAssigner, IgnoreAwareMaxIoUAssigner)
        and type(assigner.iou_calculator) is BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and isinstance(assigner.neg_iou_thr, float)
        and min(assigner.neg_iou_thr, assigner.pos_iou_thr) > 0
        and assigner.gt_max_assign_all
        and assigner.ignore_wrt_candidates
        and assigner.perm_repeat_gt_cfg is None
        and type(sampler) is RandomSampler
        and sampler.neg_pos_ub < 0
        and train_cfg.get('pos_weight', -1) <= 0
    )


def _supports_outputs(head: RPNHead | BBoxHead, sigmoid: bool) -> bool:
    return (
        type(head.bbox_coder) is DeltaXYWHBBoxCoder
        and not (head.bbox_coder.add_ctr_clamp or head.bbox_coder.use_box_type)
        and not head.reg_decoded_bbox
        and type(head.loss_cls) is CrossEntropyLoss
        and head.loss_cls.use_sigmoid == sigmoid
        and type(head.loss_bbox) in (L1Loss, SmoothL1Loss)
    )


def supports_rpn(head: RPNHead) -> bool:
    return (
        _inherits(head, RPNHead, RPN_METHODS)
        and head.num_convs == 1
        and type(head.prior_generator) is AnchorGenerator
        and not head.prior_generator.use_box_type
        and _supports_outputs(head, sigmoid=True)
        and (not head.train_cfg or _supports_targets(head.assigner, head.sampler, head.train_cfg))
    )


def supports_boxes(head: BaseRoIHead) -> bool:
    """The box branch of a RoI head."""
    return (
        _inherits(head, StandardRoIHead, ('_bbox_forward', 'bbox_loss'))
        and _inherits(head.bbox_head, BBoxHead, BOX_METHODS)
        and is_readable(head)
        and not _normalises_over_rois(head)
        and _supports_outputs(head.bbox_head, sigmoid=False)
        and (
            not head.train_cfg
            or _supports_targets(head.bbox_assigner, head.bbox_sampler, head.train_cfg)
        )
    )
