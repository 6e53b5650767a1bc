"""What the kernels share."""

import triton
import triton.language as tl


@triton.jit
def load_boxes(boxes, rows, mask):
    """x1, y1, x2 and y2 of ``rows``; zeros outside ``mask``."""
    at = boxes + 4 * rows
    x1, y1 = tl.load(at, mask, 0.0), tl.load(at + 1, mask, 0.0)
    return x1, y1, tl.load(at + 2, mask, 0.0), tl.load(at + 3, mask, 0.0)


@triton.jit
def overlap(ax1, ay1, ax2, ay2, bx1, by1, bx2, by2):
    """The intersections and unions [M, N] of M boxes ``a`` and N boxes ``b``."""
    width = tl.minimum(ax2[:, None], bx2[None, :]) - tl.maximum(ax1[:, None], bx1[None, :])
    height = tl.minimum(ay2[:, None], by2[None, :]) - tl.maximum(ay1[:, None], by1[None, :])
    shared = tl.maximum(width, 0.0) * tl.maximum(height, 0.0)
    areas = ((ax2 - ax1) * (ay2 - ay1))[:, None] + ((bx2 - bx1) * (by2 - by1))[None, :]
    return shared, areas - shared
