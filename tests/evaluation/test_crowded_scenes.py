import numpy as np
import pytest
import torch
from mmdet.evaluation import CocoMetric

from mmda.evaluation import AP50Metric
from mmda.evaluation.agreement import are_detections_equal
from mmda.evaluation.boxes import Detections
from mmda.evaluation.thresholds import DEFAULT_THRESHOLD, update_thresholds


def create_boxes(count):
    corners = 20.0 * np.column_stack(np.divmod(np.arange(count), 20))
    return np.hstack([corners, corners + 10]).astype(np.float32)


def test_ap50_equals_coco_metric_on_300_objects_per_image():
    boxes, labels = torch.from_numpy(create_boxes(400)), torch.zeros(400, dtype=torch.long)
    scores = torch.rand(400, generator=torch.Generator().manual_seed(0))
    sample = dict(
        img_id=0,
        ori_shape=(400, 400),
        pred_instances=dict(bboxes=boxes, scores=scores, labels=labels),
        gt_instances=dict(bboxes=boxes[:300], labels=labels[:300]),
        instances=[dict(bbox=box, bbox_label=0) for box in boxes[:300].tolist()],
    )
    results = {}
    for metric in (AP50Metric(), CocoMetric()):
        metric.dataset_meta = dict(classes=('car',))
        metric.process(None, [sample])
        results |= metric.evaluate(1)
    assert results['target/AP50'] > 70
    assert results['target/AP50'] == pytest.approx(100 * results['coco/bbox_mAP_50'], abs=0.05)


def test_update_thresholds_keeps_fitted_thresholds_of_rare_classes():
    previous = np.array([0.6, 0.7, DEFAULT_THRESHOLD, 0.8])
    fitted = np.array([0.4, 0.5, 0.5, DEFAULT_THRESHOLD])
    updated = update_thresholds(previous, fitted, np.array([10, 9, 9, 50]))
    assert updated.tolist() == [0.4, 0.7, 0.5, 0.8]


def test_are_detections_equal_accepts_rounding_and_order_alone():
    boxes, scores, labels = create_boxes(10), np.geomspace(1e-2, 1e-4, 10), np.arange(10) % 2
    expected = Detections(boxes, scores, labels)
    assert are_detections_equal(Detections(boxes + 0.01, scores * 1.0001, labels)[::-1], expected)
    for actual in (
        Detections(boxes + 1, scores, labels),
        Detections(boxes, scores * 1.1, labels),
        Detections(boxes, scores, 1 - labels),
        expected[:8],
    ):
        assert not are_detections_equal(actual, expected)
        assert not are_detections_equal(expected, actual)
