"""Finds out how crowded images are, from their labels or from a detector."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from mmda.datasets.records import ImageRecord
from mmda.datasets.tiling import Tiling
from mmda.deploy.predictor import Predictor
from mmda.evaluation.matching import overlaps
from mmda.models.detection_limits import (
    DETECTIONS_PER_OBJECT,
    MAX_UNCROWDED_OBJECTS,
    scale_detection_limits,
)

# The factors by which a detector's limits are multiplied in turn, until an image fits.
LIMIT_FACTORS = (1, 2, 4, 8, 16, 32, 64)


def count_per_input(boxes: ArrayLike, image: ImageRecord, tiling: Tiling | None) -> int:
    """Return the number of ``boxes`` [N, 4] in ``image`` or, with ``tiling``, its fullest tile."""
    corners = np.reshape(boxes, (-1, 4))
    if not tiling:
        return len(corners)
    return int(
        (overlaps(corners, tiling.compute_tiles(image.width, image.height)) > 0).sum(0).max()
    )


def count_max_objects(images: Iterable[ImageRecord], tiling: Tiling | None = None) -> int:
    """Return the largest number of boxes in one image or tile, without ignore regions."""
    counts = (
        count_per_input([box.xyxy for box in image.boxes if not box.ignore], image, tiling)
        for image in images
    )
    return max(counts, default=0)


def is_near_limit(object_count: int, limit: int | None) -> bool:
    """Return whether a detector that found ``object_count`` objects may have dropped others.

    Proposals and NMS candidates run out before ``limit``, the number of detections, is reached.
    """
    if limit is None:
        return False
    safe_count = max(MAX_UNCROWDED_OBJECTS, limit / DETECTIONS_PER_OBJECT)
    return object_count >= limit or object_count > safe_count


def estimate_max_objects(
    predictor: Predictor, images: Sequence[ImageRecord], thresholds: ArrayLike
) -> int:
    """Return the largest number of detections at ``thresholds`` [K] in one of ``images``.

    The detector's limits are lifted for the images with more than ``MAX_UNCROWDED_OBJECTS``.
    """
    max_count = 0
    for factor in LIMIT_FACTORS:
        with scale_detection_limits(predictor.detector, factor) as limit:
            counts = [
                (image, count_per_input(boxes.above(thresholds).boxes, image, predictor.tiling))
                for image, boxes in predictor.detect(images)
            ]
        max_count = max([max_count, *(count for _, count in counts)])
        images = [
            image
            for image, count in counts
            if count > MAX_UNCROWDED_OBJECTS and is_near_limit(count, limit)
        ]
    return max_count
