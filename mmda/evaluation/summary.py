"""All the figures of one detector on one labelled data set."""

from collections.abc import Sequence

import numpy as np

from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.intervals import Interval, ap_intervals
from mmda.evaluation.matching import COCO_IOUS, IOU, Matches, Ranking, assign, match, overlaps
from mmda.evaluation.thresholds import best_thresholds


def confusions(found: Detections, truth: Truth, num_classes: int) -> np.ndarray:
    """One image's pairs [N, 2] of a true and a detected label, where ``num_classes`` is none.

    Detections first take boxes of their own class, as for AP, and then any that are left.
    """
    found = found[np.argsort(-found.scores, kind='stable')]
    boxes, labels = truth.boxes[~truth.ignored], truth.labels[~truth.ignored]
    ious = overlaps(found.boxes, boxes)
    taken = assign(ious * (found.labels[:, None] == labels), IOU)
    counted = taken >= 0
    for row in np.flatnonzero(~counted):
        crowds = truth.of_class(found.labels[row])[1]
        counted[row] = overlaps(found.boxes[[row]], crowds, crowd=True).max(initial=0) < IOU
    is_left = ((taken < 0) & counted)[:, None] & ~np.isin(np.arange(len(labels)), taken)
    taken = np.maximum(taken, assign(ious * is_left, IOU))
    detected = np.column_stack([np.append(labels, num_classes)[taken], found.labels])[counted]
    missed = np.delete(labels, taken[taken >= 0])
    return np.vstack([detected, np.column_stack([missed, np.full_like(missed, num_classes)])])


def _at_threshold(ranking: Ranking, num_boxes: int, threshold: float) -> dict:
    kept = ranking.scores >= np.float32(threshold)
    true, false = int(ranking.hits[0, kept].sum()), int(ranking.misses[0, kept].sum())
    return dict(
        threshold=float(threshold),
        detections=true + false,
        precision=100 * true / (true + false) if true + false else None,
        recall=100 * true / num_boxes,
    )


def summarise(
    images: Sequence[tuple[Detections, Truth]], classes: Sequence[str], thresholds: np.ndarray
) -> dict:
    """Plain values, as docs/predict.md lists them. ``thresholds`` [K] are the model's own."""
    count = len(classes)
    matches = match(images, count, COCO_IOUS)
    at_first_iou = [r._replace(hits=r.hits[:1], misses=r.misses[:1]) for r in matches.rankings]
    aps, best = matches.average_precision().mean(0), best_thresholds(matches)
    mean_metrics: dict = dict(AP50=None, AP50_interval=None, AP=None)
    intervals: dict[int, Interval] = {}
    if matches.truth_counts.any():
        mean, intervals = ap_intervals(Matches(at_first_iou, matches.truth_counts))
        mean_metrics.update(
            AP50=mean.value, AP50_interval=[mean.low, mean.high], AP=float(np.nanmean(aps))
        )
    by_class = {}
    for label, interval in intervals.items():
        ranking, boxes = matches.rankings[label], int(matches.truth_counts[:, label].sum())
        by_class[classes[label]] = dict(
            boxes=boxes,
            AP50=interval.value,
            AP50_interval=[interval.low, interval.high],
            AP=float(aps[label]),
            **_at_threshold(ranking, boxes, thresholds[label]),
            best=_at_threshold(ranking, boxes, best[label]),
        )
    confusion, mistakes = np.zeros((count + 1, count + 1), int), []
    for found, truth in images:
        true, detected = confusions(found.above(thresholds), truth, count).T
        np.add.at(confusion, (true, detected), 1)
        mistakes.append(int((true != detected).sum()))
    false_positives = (confusion.sum(0) - confusion.diagonal())[:count]
    return dict(
        images=len(images),
        **mean_metrics,
        classes=by_class,
        false_positives=dict(zip(classes, false_positives.tolist(), strict=True)),
        confusion=dict(classes=list(classes), matrix=confusion.tolist()),
        mistakes=mistakes,
    )
