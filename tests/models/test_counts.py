"""A step's waits for the device and its tensor operations, which need no GPU to be counted."""

import pytest

from tests.counting import count_step
from tests.models.common import (
    METHODS,
    NECKS,
    SIZE,
    add_pseudo_labels,
    batch,
    detector,
    ready,
    teacher,
)
from tests.models.stock import adaptive_config

PARTS = {
    'necks': dict(adaptation=NECKS),
    'hard teacher': dict(self_training=teacher('hard')),
    'soft teacher': dict(self_training=teacher('soft')),
}


def counts(method, images=2, classes=2, boxes=3, **parts):
    model = detector(method, roi_head__bbox_head__num_classes=classes, **parts)
    data = batch([SIZE] * images, [SIZE] * images, boxes, classes)
    return model, count_step(model, add_pseudo_labels(model, data))


@pytest.mark.parametrize('name', [*METHODS, *PARTS])
def test_a_step_waits_only_for_nms_and_does_not_grow_with_images_classes_or_boxes(name):
    method, parts = ('source_only', PARTS[name]) if name in PARTS else (name, {})
    model, small = counts(method, **parts)
    _, large = counts(method, images=3, classes=8, boxes=40, **parts)
    # A teacher has one for its proposals and one for its detections.
    teaches = model.objective and not model.self_training.offline
    assert small.waits == large.waits == {'mmda::nms': 3 if teaches else 1}
    assert large.operations == small.operations


def test_more_classes_than_the_category_neck_has_slots_add_no_wait():
    few, many = (counts('mega_cda', classes=classes)[1] for classes in (9, 80))
    assert few.waits == many.waits == {'mmda::nms': 1}
    assert few.operations == many.operations


def test_a_pyramid_adds_no_wait():
    model = ready(adaptive_config('faster', adaptation=NECKS))
    assert count_step(model, batch()).waits == {'mmda::nms': 1}


def test_the_stock_heads_wait_often_and_more_with_each_image():
    few, many = (counts('source_only', images, fast=False)[1] for images in (1, 2))
    assert 20 < few.waits.total() < many.waits.total()
    assert few.operations.total() < many.operations.total()
