"""Merges the detections of an image's overlapping tiles."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmda.evaluation.boxes import Detections
from mmda.evaluation.matching import overlaps

# A box within this fraction of a tile's shorter side from an inner border is truncated by it.
BORDER_MARGIN_FRACTION = 0.015
SAME_OBJECT_IOU = 0.5


def merge_tiles(
    tile_detections: Sequence[Detections], tiles: np.ndarray, image_size: tuple[int, int]
) -> Detections:
    """Return one image's detections, best first, with one for each object that tiles share.

    A truncated box is dropped if another tile shows all of it and more. The remaining truncated
    boxes belong to objects that are larger than the overlap, and are joined across tiles.

    Args:
        tile_detections: The detections of each tile, in that tile's pixels.
        tiles: [T, 4] as (x1, y1, x2, y2), in the image's pixels.
        image_size: The image's width and height.
    """
    size = np.array(image_size)
    margin = BORDER_MARGIN_FRACTION * (tiles[0, 2:] - tiles[0, :2]).min()
    # The part of each tile that is away from its inner borders.
    interiors = np.hstack(
        [
            np.where(tiles[:, :2] > 0, tiles[:, :2] + margin, -np.inf),
            np.where(tiles[:, 2:] < size, tiles[:, 2:] - margin, np.inf),
        ]
    )
    parts, truncation_flags = [], []
    for index, (detections, tile) in enumerate(zip(tile_detections, tiles, strict=True)):
        boxes = (detections.boxes + np.tile(tile[:2], 2)).clip(0, np.tile(size, 2))
        is_interior = _is_inside(boxes, interiors)
        keep_mask = is_interior[:, index] | ~is_interior.any(1)
        keep_mask &= (boxes[:, 2:] > boxes[:, :2]).all(1)
        parts.append(Detections(boxes, detections.scores, detections.labels)[keep_mask])
        truncation_flags.append(~is_interior[keep_mask, index])

    offsets = np.cumsum([0, *map(len, parts)])
    boxes, scores, labels = (
        np.concatenate([getattr(part, field) for part in parts])
        for field in ('boxes', 'scores', 'labels')
    )
    is_truncated = np.concatenate(truncation_flags)
    pairs = [np.zeros((0, 2), int)]
    for first, second in np.argwhere(np.triu(overlaps(tiles, tiles) > 0, 1)):
        matches = _match_pair(
            (parts[first], parts[second]),
            (truncation_flags[first], truncation_flags[second]),
            tiles[[first, second]],
        )
        pairs.append(matches + offsets[[first, second]])
    rows, columns = np.concatenate(pairs).T
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(boxes),) * 2)
    object_ids = connected_components(graph, directed=False)[1]

    detections = Detections(boxes, scores, labels)
    merged = _fuse_objects(detections, is_truncated, object_ids, interiors)
    return merged[np.argsort(-merged.scores, kind='stable')]


def _fuse_objects(
    detections: Detections, is_truncated: np.ndarray, object_ids: np.ndarray, interiors: np.ndarray
) -> Detections:
    """Return one detection for each of the ``object_ids`` [N].

    Its box is the score-weighted mean of its complete boxes, or else the union of its truncated
    ones. Its score is the mean over the tiles that show it, with 0 for a tile that missed it.
    """
    boxes, scores = detections.boxes, detections.scores
    _, first_rows, counts = np.unique(object_ids, return_index=True, return_counts=True)
    union, weighted_sums = boxes[first_rows], np.zeros((len(counts), 4))
    np.minimum.at(union[:, :2], object_ids, boxes[:, :2])
    np.maximum.at(union[:, 2:], object_ids, boxes[:, 2:])
    weights = np.where(is_truncated, 0, scores.clip(min=1e-6))
    np.add.at(weighted_sums, object_ids, weights[:, None] * boxes)
    total_weights = np.bincount(object_ids, weights, len(counts))[:, None]
    fused_boxes = np.where(total_weights > 0, weighted_sums / total_weights.clip(min=1e-9), union)

    # A truncated object continues in at least one more tile.
    min_counts = np.where(total_weights[:, 0] > 0, counts, counts.clip(min=2))
    tile_counts = np.maximum(min_counts, _is_inside(fused_boxes, interiors).sum(1))
    fused_scores = np.bincount(object_ids, scores, len(counts)) / tile_counts
    columns = fused_boxes.astype(np.float32), fused_scores.astype(np.float32)
    return Detections(*columns, detections.labels[first_rows])


def _is_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return whether [N, R] each of ``boxes`` [N, 4] lies within each of ``regions`` [R, 4]."""
    is_inside = (boxes[:, None, :2] >= regions[:, :2]) & (boxes[:, None, 2:] <= regions[:, 2:])
    return is_inside[..., 0] & is_inside[..., 1]


def _match_pair(
    parts: Sequence[Detections], truncation_flags: Sequence[np.ndarray], tiles: np.ndarray
) -> np.ndarray:
    """Return the index pairs [P, 2] of the same objects in two ``tiles`` [2, 4], one to one.

    Two truncated boxes are compared only within the region that both tiles show.
    """
    first, second = parts
    low, high = np.tile(tiles[:, :2].max(0), 2), np.tile(tiles[:, 2:].min(0), 2)
    shared_ious = overlaps(first.boxes.clip(low, high), second.boxes.clip(low, high))
    are_truncated = truncation_flags[0][:, None] & truncation_flags[1]
    ious = np.where(are_truncated, shared_ious, overlaps(first.boxes, second.boxes))
    candidates = np.argwhere((ious >= SAME_OBJECT_IOU) & (first.labels[:, None] == second.labels))
    priorities = first.scores[candidates[:, 0]] + second.scores[candidates[:, 1]]
    matches: dict[int, int] = {}
    for row, column in candidates[np.argsort(-priorities * ious[tuple(candidates.T)])].tolist():
        if row not in matches and column not in matches.values():
            matches[row] = column
    return np.array(list(matches.items()), int).reshape(-1, 2)
