import numpy as np
import pytest

from mmda.datasets import Box, ImageRecord
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import COCO_IOUS, match
from mmda.evaluation.thresholds import DEFAULT_THRESHOLD, best_thresholds
from tests.evaluation.reference import coco_precision


def random_images(count, seed=0):
    """Whole pixels and scores of two digits, so that overlaps and scores tie."""
    generator, images = np.random.default_rng(seed), []
    for _ in range(count):
        corners = generator.integers(0, 30, (generator.integers(0, 12), 2))
        boxes = np.hstack([corners, corners + generator.integers(10, 20, corners.shape)])
        labels, copies = generator.integers(0, 3, len(boxes)), generator.choice([0, 2, 40])
        guesses = np.repeat(boxes, copies, 0) + generator.integers(-2, 3, (copies * len(boxes), 4))
        scores = generator.random(len(guesses)).round(2)
        truth = Truth(boxes, labels, generator.random(len(boxes)) < 0.2)
        images.append((Detections(guesses, scores, np.repeat(labels, copies)), truth))
    return images


@pytest.mark.parametrize('seed', range(2))
def test_every_class_and_iou_equals_pycocotools(seed):
    images = random_images(25, seed)
    found = match(images, 4, COCO_IOUS).average_precision()
    np.testing.assert_allclose(found[:, :3], coco_precision(images, 3), atol=1e-9)
    assert np.isnan(found[:, 3]).all()


def test_weights_count_as_repeated_images():
    images, generator = random_images(20), np.random.default_rng(1)
    for found, _ in images:
        found.scores = generator.random(len(found))
    draw = generator.integers(0, 20, 20)
    weighted = match(images, 3).average_precision(np.bincount(draw, minlength=20))
    np.testing.assert_allclose(weighted, coco_precision([images[i] for i in draw], 3)[:1])


def test_true_boxes_go_by_name_and_a_nameless_region_is_ignored_for_every_class():
    names = 'bus', 'tram', None
    boxes = tuple(Box(name, (20 * i, 0, 20 * i + 10, 10)) for i, name in enumerate(names))
    truth = Truth.of(ImageRecord('a.png', 60, 10, boxes), ('car', 'bus'))
    assert [part[:, 0].tolist() for part in truth.of_class(1)] == [[0], [40]]
    assert [part[:, 0].tolist() for part in truth.of_class(0)] == [[], [40]]


def scored(label, score, is_hit):
    """An image with one detection, and a true box under it or none."""
    box, labels = np.array([[0, 0, 10, 10]]), np.array([label])
    truth = Truth(box[:is_hit], labels[:is_hit], np.zeros(is_hit, bool))
    return Detections(box, np.array([score]), labels), truth


def test_thresholds_part_hits_from_misses_and_a_rare_class_takes_the_shared_one():
    images = 20 * [scored(0, 0.9, 1), scored(0, 0.7, 0), scored(0, 0.7, 0)]
    images += 10 * [scored(1, 0.4, 1), scored(1, 0.2, 0)] + [scored(2, 0.1, 1)]
    assert best_thresholds(match(images, 4)) == pytest.approx([0.8, 0.3, 0.8, 0.8])
    assert best_thresholds(match(images[:3], 1)).tolist() == [DEFAULT_THRESHOLD]
