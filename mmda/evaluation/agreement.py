"""Checks that two implementations of one detector give the same detections."""

import cv2
import numpy as np

from mmda.evaluation.boxes import Detections

SCORE_TOLERANCE = 0.01  # relative
BOX_TOLERANCE = 0.5  # pixels
# Rounding can reverse a few decisions of NMS.
MIN_MATCHED_FRACTION = 0.95


def create_probe_image(height: int, width: int) -> np.ndarray:
    """Return seeded noise, uint8 [H, W, 3], with coarse and fine detail so that few scores tie."""
    generator = np.random.default_rng(0)
    coarse = cv2.resize(generator.integers(0, 224, (12, 12, 3), np.uint8), (width, height))
    return coarse + generator.integers(0, 32, (height, width, 3), np.uint8)


def _compute_matched_fraction(detections: Detections, others: Detections) -> float:
    """Return the fraction of ``detections`` that have a counterpart in ``others``."""
    is_matched = []
    for box, score, label in zip(
        detections.boxes, detections.scores, detections.labels, strict=True
    ):
        candidates = others[np.isclose(others.scores, score, rtol=SCORE_TOLERANCE, atol=0)]
        is_same_box = np.abs(candidates.boxes - box).max(1) <= BOX_TOLERANCE
        # Sorting is free to keep any of several boxes with equal scores.
        is_tied = np.isclose(detections.scores, score, rtol=1e-6, atol=0).sum() > 1
        is_matched.append((is_tied | (is_same_box & (candidates.labels == label))).any())
    return float(np.mean(is_matched)) if is_matched else 1.0


def are_detections_equal(actual: Detections, expected: Detections) -> bool:
    """Return whether two results on one image are equal but for rounding."""
    fractions = (
        _compute_matched_fraction(actual, expected),
        _compute_matched_fraction(expected, actual),
    )
    return min(fractions) >= MIN_MATCHED_FRACTION
