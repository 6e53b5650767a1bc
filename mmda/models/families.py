"""The adaptive detectors that configs name: one for each family of stock detectors."""

from typing import Any

from mmdet.models.detectors import DetectionTransformer, SingleStageDetector, TwoStageDetector
from mmdet.registry import MODELS

from mmda.errors import UserError
from mmda.models.adapters import DenseAdapter, DETRAdapter, TwoStageAdapter
from mmda.models.adaptive_detector import DomainAdaptiveDetector


@MODELS.register_module()
class DomainAdaptiveRCNN(DomainAdaptiveDetector):
    """Adapts a ``TwoStageDetector``.

    Args:
        train_masks: False keeps a mask head as it is, for source labels that are boxes alone.
    """

    stock_class, adapter_class = TwoStageDetector, TwoStageAdapter

    def __init__(self, train_masks: bool = True, **options: Any) -> None:
        super().__init__(**options)
        if self.student.with_mask and not train_masks:
            self.student.roi_head.mask_head.requires_grad_(False)


@MODELS.register_module()
class DomainAdaptiveSingleStage(DomainAdaptiveDetector):
    """Adapts a ``SingleStageDetector``."""

    stock_class, adapter_class = SingleStageDetector, DenseAdapter


@MODELS.register_module()
class DomainAdaptiveDETR(DomainAdaptiveDetector):
    """Adapts the ``DetectionTransformer`` that ``stock_type`` names, such as ``'DINO'``."""

    adapter_class = DETRAdapter

    def __init__(self, stock_type: str, **options: Any) -> None:
        kind: Any = MODELS.get(stock_type) or object
        if not issubclass(kind, DetectionTransformer) or kind.loss is not DetectionTransformer.loss:
            raise UserError(
                f"stock_type is {stock_type!r}. Use 'DETR', 'DeformableDETR' or 'DINO'."
            )
        self.stock_class = kind
        super().__init__(**options)
