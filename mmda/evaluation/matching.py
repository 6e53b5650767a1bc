"""Matches detections to true boxes as pycocotools does, once for any resampling of the images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pycocotools import mask

from mmda.evaluation.boxes import Detections, Truth

IOU = 0.5
COCO_IOUS = tuple(np.linspace(0.5, 0.95, 10))
_RECALLS = np.linspace(0, 1, 101)


class Ranking(NamedTuple):
    """One class's D detections, best first, with the number of each one's image.

    ``hits`` and ``misses`` are [T, D], for T IoU thresholds. A match of an ignored box is neither.
    """

    scores: np.ndarray
    images: np.ndarray
    hits: np.ndarray
    misses: np.ndarray


@dataclass
class Matches:
    """A ranking for each of K classes, and the ``truth_counts`` [I, K] of I images."""

    rankings: list[Ranking]
    truth_counts: np.ndarray

    def average_precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        """COCO's 101-point AP [T, K], from 0 to 100; NaN for a class with no true box.

        ``weights`` [I] says how many times each image counts, as in a bootstrap sample.
        """
        weights = np.ones(len(self.truth_counts)) if weights is None else weights
        result = np.full((len(self.rankings[0].hits), len(self.rankings)), np.nan)
        for label, total in enumerate(weights @ self.truth_counts):
            if total:
                _, images, hits, misses = self.rankings[label]
                for row, (hit, miss) in enumerate(zip(hits, misses, strict=True)):
                    result[row, label] = _average_precision(hit, miss, weights[images], total)
        return result


def _average_precision(hit: np.ndarray, miss: np.ndarray, weights: np.ndarray, total: int) -> float:
    # Recall rises, and precision peaks, only at hits.
    true, false = weights[hit].cumsum(), (weights * miss).cumsum()[hit]
    precision = np.append(true / np.maximum(true + false, 1e-12), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return 100 * best_from_here[np.searchsorted(true / total, _RECALLS)].mean()


def overlaps(boxes: np.ndarray, others: np.ndarray, crowd: bool = False) -> np.ndarray:
    """The IoU [N, M]; with ``crowd``, the share of each of ``boxes`` that lies in the other."""
    if not (len(boxes) and len(others)):
        return np.zeros((len(boxes), len(others)))
    corners = boxes.astype(float), others.astype(float)
    xywh = (np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]) for xyxy in corners)
    return mask.iou(*xywh, [crowd] * len(others))


def assign(ious: np.ndarray, threshold: float) -> np.ndarray:
    """The true box [D] that each detection takes, or -1. ``ious`` [D, N] has the best first."""
    free, taken = ious.copy(), np.full(len(ious), -1)
    for row in np.flatnonzero((ious >= threshold).any(1)):
        column = ious.shape[1] - 1 - free[row, ::-1].argmax()  # pycocotools takes the last of a tie
        if free[row, column] >= threshold:
            taken[row], free[:, column] = column, -1
    return taken


def _rank(found: Detections, truth: Truth, label: int, image: int, ious: np.ndarray) -> Ranking:
    found = found[found.labels == label]
    found = found[np.argsort(-found.scores, kind='stable')]
    objects, crowds = truth.of_class(label)
    with_objects = overlaps(found.boxes, objects)
    hits = np.stack([assign(with_objects, threshold) >= 0 for threshold in ious])
    in_crowd = overlaps(found.boxes, crowds, crowd=True).max(1, initial=0) >= ious[:, None]
    return Ranking(found.scores, np.full(len(found), image), hits, ~hits & ~in_crowd)


def merge(rankings: Sequence[Ranking]) -> Ranking:
    """One ranking of all the detections of several."""
    scores, *others = (np.concatenate(part, axis=-1) for part in zip(*rankings, strict=True))
    order = np.argsort(-scores, kind='stable')
    return Ranking(*(part[..., order] for part in (scores, *others)))


def match(
    images: Iterable[tuple[Detections, Truth]], num_classes: int, ious: Sequence[float] = (IOU,)
) -> Matches:
    """Match each image's detections at each of the thresholds ``ious``."""
    thresholds, no_outcomes = np.array(ious), np.zeros((len(ious), 0), bool)
    empty = Ranking(np.zeros(0, np.float32), np.zeros(0, int), no_outcomes, no_outcomes)
    parts, counts = [[empty] for _ in range(num_classes)], []
    for image, (found, truth) in enumerate(images):
        counts.append(np.bincount(truth.labels[~truth.ignored], minlength=num_classes))
        # A stock config often keeps its 80 outputs for data with fewer classes.
        for label in np.unique(found.labels[found.labels < num_classes]):
            parts[label].append(_rank(found, truth, label, image, thresholds))
    return Matches(list(map(merge, parts)), np.array(counts, int).reshape(-1, num_classes))
