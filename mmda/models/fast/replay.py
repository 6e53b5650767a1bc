"""Which models take the same kernels at every step, so that a recording can stand in for them."""

from typing import Any

from torch import nn

from mmda.models.fast.support import runs_batched

# MMDetection's parts that neither sync nor read the host's state, as the fast heads use them.
STOCK_PARTS = {
    'BBoxHead',
    'BaseDataPreprocessor',
    'BasicBlock',
    'Bottleneck',
    'ConvFCBBoxHead',
    'ConvModule',
    'CrossEntropyLoss',
    'FPN',
    'L1Loss',
    'ResLayer',
    'RoIAlign',
    'Shared2FCBBoxHead',
    'Shared4Conv1FCBBoxHead',
    'SingleRoIExtractor',
    'SmoothL1Loss',
    'TwoStageDetector',
}
# Settings with which one of them does.
UNSAFE_SETTINGS = ('class_weight', 'with_cp')


def _is_known(module: nn.Module) -> bool:
    kind = type(module)
    package = kind.__module__.partition('.')[0]
    is_stock = package in ('mmdet', 'mmcv', 'mmengine') and kind.__name__ in STOCK_PARTS
    return is_stock or package in ('mmda', 'torch')


def why_not_replayable(model: Any) -> str | None:
    """What keeps ``model.losses_of`` from being captured as a CUDA graph, if anything does."""
    outside = set(model.data_preprocessor.modules())
    for module in model.modules():
        name = type(module).__name__
        if module not in outside and not _is_known(module):
            return f'{name} is not known to be safe in one'
        if setting := next((key for key in UNSAFE_SETTINGS if getattr(module, key, None)), None):
            return f'{name} has {setting}'
    student = model.student
    rpn, roi, test_cfg = student.rpn_head, student.roi_head, student.test_cfg
    uses = (rpn, student.train_cfg.get('rpn_proposal')), (rpn, test_cfg.rpn), (roi, test_cfg.rcnn)
    return None if all(runs_batched(*use) for use in uses) else 'a head runs on stock code'
