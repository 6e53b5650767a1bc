"""The settings that limit how many proposals and detections a detector keeps in one image."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from mmda.nesting import nested_dicts

# MMDetection's default limits suit images with up to this many objects.
MAX_UNCROWDED_OBJECTS = 50
DETECTIONS_PER_OBJECT, PROPOSALS_PER_OBJECT, NMS_CANDIDATES_PER_OBJECT = 2, 4, 20
# CenterNet reads `topk`, and mmcv's NMS `max_num`. A limit that is absent or not positive is off.
OUTPUT_LIMIT_KEYS = ('max_per_img', 'topk', 'max_num')
CANDIDATE_LIMIT_KEY = 'nms_pre'


def get_detection_limit(test_cfg: dict | None) -> int | None:
    """Return the maximum number of detections per image under a detector's ``test_cfg``, if any."""
    settings = (test_cfg or {}).get('rcnn', test_cfg)
    limits = [part.get(key) or 0 for part in nested_dicts(settings) for key in OUTPUT_LIMIT_KEYS]
    return min((limit for limit in limits if limit > 0), default=None)


def raise_detection_limits(model: dict, object_count: int) -> bool:
    """Raise the limits of the config ``model``, in place, for ``object_count`` objects per image.

    No limit is lowered. A DETR's limit stops at ``num_queries``, which its weights fix.

    Returns:
        Whether a limit changed.
    """
    test_cfg, train_cfg = model.get('test_cfg') or {}, model.get('train_cfg') or {}
    detection_count = DETECTIONS_PER_OBJECT * object_count
    limit = get_detection_limit(test_cfg)
    if object_count <= MAX_UNCROWDED_OBJECTS and (limit is None or limit >= detection_count):
        return False
    stages = [
        (test_cfg.get('rcnn', test_cfg), min(detection_count, model.get('num_queries', 2**31))),
        (test_cfg.get('rpn'), PROPOSALS_PER_OBJECT * object_count),
        (train_cfg.get('rpn_proposal'), PROPOSALS_PER_OBJECT * object_count),
    ]
    has_changed = False
    for stage, output_count in stages:
        minimums = dict.fromkeys(OUTPUT_LIMIT_KEYS, output_count)
        minimums[CANDIDATE_LIMIT_KEY] = NMS_CANDIDATES_PER_OBJECT * object_count
        for settings in nested_dicts(stage):
            for key, minimum in minimums.items():
                if 0 < (settings.get(key) or 0) < minimum:
                    settings[key], has_changed = minimum, True
    return has_changed


@contextmanager
def edit_test_settings(detector: nn.Module) -> Iterator[list[dict]]:
    """Yield every dict in the ``test_cfg`` of each module. Edits are undone after the block."""
    modules: list[Any] = [m for m in detector.modules() if getattr(m, 'test_cfg', None)]
    originals = [module.test_cfg for module in modules]
    try:
        for module in modules:
            module.test_cfg = copy.deepcopy(module.test_cfg)
        yield list(nested_dicts([module.test_cfg for module in modules]))
    finally:
        for module, original in zip(modules, originals, strict=True):
            module.test_cfg = original


@contextmanager
def scale_detection_limits(detector: nn.Module, factor: int) -> Iterator[int | None]:
    """Multiply the test limits of a built ``detector`` by ``factor`` within the block.

    Yields:
        The maximum number of detections per image, or None if there is no limit.
    """
    stock_detector = getattr(detector, 'detector', detector)
    query_count = getattr(stock_detector, 'num_queries', None)
    with edit_test_settings(stock_detector) as all_settings:
        for settings in all_settings:
            for key in (*OUTPUT_LIMIT_KEYS, CANDIDATE_LIMIT_KEY):
                if (limit := settings.get(key) or 0) > 0:
                    settings[key] = max(limit, min(factor * limit, query_count or factor * limit))
        yield get_detection_limit(getattr(stock_detector, 'test_cfg', None)) or query_count


@contextmanager
def disable_score_threshold(detector: nn.Module) -> Iterator[None]:
    """Make a built ``detector`` return its best detections, however low they score."""
    with edit_test_settings(detector) as all_settings:
        for settings in all_settings:
            for key in ('score_thr', 'conf_thr'):  # YOLOv3 also filters by objectness.
                if key in settings:
                    settings[key] = 0.0
        yield
