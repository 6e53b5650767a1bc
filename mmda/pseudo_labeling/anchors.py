"""Fits a detector's anchors to the sizes of the labelled objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmda.datasets.records import ImageRecord
from mmda.datasets.tiling import Tiling

SMALL_OBJECT_PERCENTILE = 10


def measure_small_objects(
    images: Sequence[ImageRecord],
    scale: Sequence[float] | None = None,
    tiling: Tiling | None = None,
) -> float:
    """Return the side of a small object, once each image or tile is resized to fit ``scale``."""
    sides = []
    for image in images:
        size = tiling.tile_size if tiling else (image.width, image.height)
        zoom = min(max(scale) / max(size), min(scale) / min(size)) if scale else 1
        for box in image.boxes:
            if not box.ignore:
                x1, y1, x2, y2 = box.xyxy
                sides.append(zoom * np.sqrt((x2 - x1) * (y2 - y1)))
    return float(np.percentile(sides, SMALL_OBJECT_PERCENTILE))


def get_smallest_anchor(generator: Any) -> float:
    """Return the side of the smallest anchor of an ``AnchorGenerator`` config."""
    return min(generator.scales) * min(generator.get('base_sizes', generator.strides))


def fit_anchors(generator: Any, small_object_side: float) -> None:
    """Scale an ``AnchorGenerator`` config in place, by a power of 2 from 1/2 to 4."""
    exponent = np.round(np.log2(small_object_side / get_smallest_anchor(generator)))
    generator.scales = [float(scale * 2.0 ** exponent.clip(-1, 2)) for scale in generator.scales]
