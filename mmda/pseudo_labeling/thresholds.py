"""Selects pseudo-labels and ignore regions from scored detections."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from mmda.datasets.records import Box, ImageRecord
from mmda.evaluation.boxes import Detections
from mmda.evaluation.matching import overlaps

# Detections from this fraction of the threshold are ignore regions.
IGNORE_RATIO = 1 / 2
# Lower scores are so numerous that they would inflate a sum of scores.
MIN_SUMMED_SCORE = 0.1
DUPLICATE_IOU = 0.7


def count_boxes(images: Sequence[ImageRecord], classes: Sequence[str]) -> np.ndarray:
    """Return the number of boxes [K] of each class, without ignore regions."""
    names = [box.name for image in images for box in image.boxes if not box.ignore]
    return np.array([names.count(name) for name in classes], float)


def compute_thresholds(
    detections: Collection[Detections],
    expected_counts: np.ndarray,
    min_threshold: float = 0.0,
    max_threshold: float = 1.0,
) -> np.ndarray:
    """Return the score thresholds [K] at which each class has its expected number of detections.

    This follows LabelMatch (Chen et al., 2022). A single threshold would lose the rare classes,
    whose scores are low.

    Args:
        detections: The detections of each image.
        expected_counts: The number of objects [K] in all images, or NaN if it is unknown. An
            unknown count is estimated as the sum of the class's scores, scaled down by the ratio by
            which that sum overestimates the known counts.
        min_threshold: The lower bound of the result.
        max_threshold: The upper bound, and the result for a class with no expected detection.
    """
    scores = np.concatenate([np.zeros(0, np.float32), *(image.scores for image in detections)])
    labels = np.concatenate([np.zeros(0, int), *(image.labels for image in detections)])
    num_classes = len(expected_counts)
    score_sums = np.bincount(labels, scores * (scores >= MIN_SUMMED_SCORE), num_classes)
    is_known = (expected_counts > 0) & (score_sums > 0)
    scale = 1.0
    if is_known.any():
        scale = min(1.0, expected_counts[is_known].sum() / score_sums[is_known].sum())
    counts = np.where(np.isnan(expected_counts), np.rint(scale * score_sums), expected_counts)

    thresholds = np.full(num_classes, max_threshold)
    for label, count in enumerate(counts):
        top_scores = np.sort(scores[labels == label])[::-1][: math.ceil(count)]
        if len(top_scores):
            thresholds[label] = top_scores[-1]
    return thresholds.clip(min_threshold, max_threshold)


def select_boxes(
    detections: Detections,
    thresholds: np.ndarray,
    classes: Sequence[str],
    ignore_ratio: float = IGNORE_RATIO,
) -> tuple[Box, ...]:
    """Return one image's pseudo-labels, one for each object, followed by its ignore regions.

    Args:
        thresholds: The minimum score [K] of a pseudo-label.
        ignore_ratio: Detections from this fraction of the threshold become ignore regions.
    """
    labels = detections.above(thresholds)
    margins = labels.scores / thresholds[labels.labels].clip(min=1e-6)
    labels = labels[np.argsort(-margins, kind='stable')]
    is_duplicate = np.tril(overlaps(labels.boxes, labels.boxes) > DUPLICATE_IOU, -1).any(1)
    labels = labels[~is_duplicate]

    regions = detections.above(thresholds * ignore_ratio)
    regions = regions[regions.scores < thresholds.astype(np.float32)[regions.labels]]
    # Assigners use no prior inside an ignore region, even if it matches a pseudo-label.
    covers_label = (overlaps(labels.boxes, regions.boxes, crowd=True) > 0.5).any(0)
    return (*_to_boxes(labels, classes, False), *_to_boxes(regions[~covers_label], classes, True))


def _to_boxes(detections: Detections, classes: Sequence[str], ignore: bool) -> list[Box]:
    corners = detections.boxes.astype(float).round(2).tolist()
    return [
        Box(classes[label], tuple(xyxy), ignore, score=round(float(score), 4))
        for xyxy, label, score in zip(corners, detections.labels, detections.scores, strict=True)
    ]
