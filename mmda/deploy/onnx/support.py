"""Which detectors and pipelines the ONNX graph reproduces. Others are refused by name."""

from collections.abc import Iterator
from typing import Any

from mmcv.ops import RoIAlign
from mmdet.datasets.transforms import Pad, Resize
from mmdet.models import (
    BBoxHead,
    DetDataPreprocessor,
    RPNHead,
    SingleRoIExtractor,
    SingleStageDetector,
    StandardRoIHead,
    TwoStageDetector,
)
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import DeltaXYWHBBoxCoder, DistancePointBBoxCoder

from mmda.models.fast.support import supports_nms

_PREDICTION = (
    *('predict', 'predict_bbox', '_bbox_forward'),
    *('predict_by_feat', '_predict_by_feat_single', '_bbox_post_process'),
)


def _predicts_as(part: Any, stock: type) -> bool:
    same = (getattr(type(part), name, None) is getattr(stock, name, None) for name in _PREDICTION)
    return isinstance(part, stock) and all(same)


def _dense_checks(head: Any, stock: type, cfg: Any) -> Iterator[tuple[Any, bool]]:
    yield head, _predicts_as(head, stock)
    yield head.loss_cls, head.use_sigmoid_cls and not hasattr(head.loss_cls, 'get_activation')
    yield head.bbox_coder, type(head.bbox_coder) in (DeltaXYWHBBoxCoder, DistancePointBBoxCoder)
    yield f'the NMS of {cfg}', supports_nms(cfg)


def _checks(detector: Any, steps: list) -> Iterator[tuple[Any, bool]]:
    """Each part, and whether it is supported. A check may count on those before it."""
    if isinstance(detector, TwoStageDetector):
        yield detector, _predicts_as(detector, TwoStageDetector)
        yield from _dense_checks(detector.rpn_head, RPNHead, detector.test_cfg.rpn)
        yield detector.roi_head, _predicts_as(detector.roi_head, StandardRoIHead)
        head, extractor = detector.roi_head.bbox_head, detector.roi_head.bbox_roi_extractor
        yield head, _predicts_as(head, BBoxHead) and head.with_reg and not head.custom_cls_channels
        yield head.bbox_coder, type(head.bbox_coder) is DeltaXYWHBBoxCoder
        yield extractor, type(extractor) is SingleRoIExtractor
        layer = extractor.roi_layers[0]
        yield layer, type(layer) is RoIAlign and layer.pool_mode == 'avg'
        yield f'the NMS of {detector.test_cfg.rcnn}', supports_nms(detector.test_cfg.rcnn)
    else:
        yield detector, _predicts_as(detector, SingleStageDetector)
        yield from _dense_checks(detector.bbox_head, BaseDenseHead, detector.test_cfg)
    for module in detector.modules():
        yield module, type(module) is RoIAlign or not type(module).__module__.startswith('mmcv.ops')
    yield detector.data_preprocessor, type(detector.data_preprocessor) is DetDataPreprocessor
    for place, step in enumerate(steps):
        if type(step) is Resize:
            is_plain = (step.backend, step.interpolation) == ('cv2', 'bilinear') and step.scale
            yield step, place == 0 and bool(is_plain)
        else:
            yield step, type(step) is Pad and step.padding_mode == 'constant' and step is steps[-1]


def unsupported_part(detector: Any, steps: list) -> str | None:
    """The name of the first part of a stock detector or of its pipeline that has no ONNX form."""
    for part, is_supported in _checks(detector, steps):
        if not is_supported:
            return part if isinstance(part, str) else type(part).__name__
    return None
