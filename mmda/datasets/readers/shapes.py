"""The box around other shapes, and masks as MMDetection can load them."""

import math
from collections.abc import Sequence
from typing import Any

from mmda.datasets.records import Box

Corners = tuple[float, ...]


def bounds(points: Sequence[float]) -> Corners:
    """The corners around x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotated(corners: Corners, degrees: float) -> Corners:
    """The upright box around one that is turned about its centre, as CVAT's are."""
    x1, y1, x2, y2 = corners
    cos, sin = (round(abs(f(math.radians(degrees))), 12) for f in (math.cos, math.sin))
    width, height = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    return tuple(
        each / 2 for each in (x1 + x2 - width, y1 + y2 - height, x1 + x2 + width, y1 + y2 + height)
    )


def scaled(box: Box, x: float, y: float) -> Box:
    """Run lengths cannot be scaled, so such a mask is lost."""

    def scale(points: Sequence[float]) -> list[float]:
        return [value * (y if index % 2 else x) for index, value in enumerate(points)]

    mask = list(map(scale, box.mask)) if isinstance(box.mask, list) else None
    return box._replace(xyxy=tuple(scale(box.xyxy)), mask=mask)


def usable_mask(segmentation: Any) -> Any:
    """COCO's run lengths or polygons. MMDetection would ignore the object of any other mask."""
    if isinstance(segmentation, dict):
        return segmentation if segmentation.get('counts') and segmentation.get('size') else None
    if not (segmentation and isinstance(segmentation, list)):
        return None
    if not isinstance(segmentation[0], list) or all(len(each) == 2 for each in segmentation):
        segmentation = [segmentation]  # one polygon, flat or as pairs
    polygons = [
        [float(value) for item in polygon for value in (item if isinstance(item, list) else [item])]
        for polygon in segmentation
    ]
    return [points for points in polygons if len(points) >= 6 and len(points) % 2 == 0] or None


def mask_bounds(mask: Any) -> Corners:
    if isinstance(mask, list):
        return bounds([value for polygon in mask for value in polygon])
    from pycocotools.mask import frPyObjects, toBbox  # few files need it, and it is slow to import

    runs = frPyObjects(mask, *mask['size']) if isinstance(mask['counts'], list) else mask
    x, y, width, height = map(float, toBbox(runs))
    return x, y, x + width, y + height
