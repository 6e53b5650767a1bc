"""Chooses the model that labels the target, and turns its detections into pseudo-labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, get_dist_info

from mmda.datasets.records import Box, ImageRecord
from mmda.deploy.predictor import Predictor
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import match
from mmda.models.detection_limits import scale_detection_limits
from mmda.pseudo_labeling.crowding import LIMIT_FACTORS, count_per_input, is_near_limit
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.thresholds import (
    IGNORE_RATIO,
    compute_thresholds,
    count_boxes,
    select_boxes,
)

LABELLER, STARTING_MODEL = 'labeller', 'starting model'
TARGET_BOX_COUNT_RATIO = 0.8  # pseudo-labels per target image / boxes per reference image
MIN_SCORE_THRESHOLD, MAX_SCORE_THRESHOLD = 0.3, 0.8
# Without ground truth there are no box counts to match. Sigmoid scores are lower than softmax ones.
MAX_SOURCE_FREE_THRESHOLDS = {'softmax': 0.5, 'sigmoid': 0.3}
# Without ground truth, only ignore regions keep a weak class from being learnt as background.
SOURCE_FREE_IGNORE_RATIO = 1 / 8
# The starting model has trained on the holdout, and loses more AP50 than the labeller on the
# target. It labels only if it leads by this margin.
STARTING_MODEL_MARGIN = 10.0
# A model has learnt if its confident detections reach this AP50, weighted by the classes' boxes.
MIN_CONFIDENT_AP50 = 10.0
# Detections with lower scores fill the detection limit on any image, crowded or not.
MIN_OBJECT_SCORE = MIN_SCORE_THRESHOLD * IGNORE_RATIO


@dataclass(frozen=True)
class ModelScore:
    """A model's AP50 on the scored images: by class [K], NaN without boxes, and its mean."""

    class_ap50: np.ndarray
    ap50: float
    has_learnt: bool


def detect_images(
    predictor: Predictor, images: Sequence[ImageRecord], num_classes: int, title: str | None = None
) -> list[tuple[ImageRecord, Detections]]:
    """Detect the first ``num_classes`` classes in the readable ``images``, sharded over ranks."""
    rank, world_size = get_dist_info()
    shard = predictor.detect(images[rank::world_size], title if rank == 0 else None)
    results = {}
    for rank_results in all_gather_object({image.path: boxes for image, boxes in shard}):
        results.update(
            {path: boxes[boxes.labels < num_classes] for path, boxes in rank_results.items()}
        )
    return [(image, results[image.path]) for image in images if image.path in results]


def detect_scored_images(
    predictor: Predictor, data: LabellingData
) -> list[tuple[Detections, Truth]]:
    """Return the detections and the ground truth of each of ``data.scored``."""
    results = detect_images(predictor, data.scored, len(data.classes))
    return [(detections, Truth.of(image, data.classes)) for image, detections in results]


def score_model(predictor: Predictor, data: LabellingData) -> ModelScore:
    """Evaluate ``predictor`` on ``data.scored``."""
    results, num_classes = detect_scored_images(predictor, data), len(data.classes)
    class_ap50 = match(results, num_classes).average_precision()[0]
    ap50 = np.nansum(class_ap50) / max(1, np.isfinite(class_ap50).sum())
    confident = match([(d.above(MIN_SCORE_THRESHOLD), truth) for d, truth in results], num_classes)
    counts = confident.truth_counts.sum(0)
    confident_ap50 = np.nansum(confident.average_precision()[0] * counts) / max(1, counts.sum())
    return ModelScore(class_ap50, round(float(ap50), 1), bool(confident_ap50 >= MIN_CONFIDENT_AP50))


def choose_model(scores: dict[str, ModelScore]) -> str:
    """Return the name of the model that labels, of ``LABELLER`` and ``STARTING_MODEL``."""
    if len(scores) == 1:
        return next(iter(scores))
    labeller, starting_model = scores[LABELLER], scores[STARTING_MODEL]
    if not labeller.has_learnt:
        return STARTING_MODEL
    # This is the case for a class that has just been added to the starting model.
    lacks_class = (labeller.class_ap50 >= STARTING_MODEL_MARGIN) & (starting_model.class_ap50 < 1)
    is_ahead = starting_model.ap50 - labeller.ap50 >= STARTING_MODEL_MARGIN
    return STARTING_MODEL if is_ahead and not lacks_class.any() else LABELLER


def generate_labels(
    predictor: Predictor,
    images: Sequence[ImageRecord],
    classes: Sequence[str],
    get_thresholds: Callable[[Sequence[Detections]], np.ndarray],
    title: str,
    ignore_ratio: float = IGNORE_RATIO,
) -> tuple[list[ImageRecord], np.ndarray]:
    """Return the readable ``images`` with pseudo-labels as their boxes, and the thresholds [K].

    An image that comes near the detector's limits is detected again with higher ones. If it fills
    even the highest, as it can a DETR's queries, an ignore region covers all of it.

    Args:
        get_thresholds: Maps the detections of all images to the score thresholds [K].
        title: The title of the progress bar.
        ignore_ratio: See ``select_boxes``.
    """

    def count_objects(image: ImageRecord, detections: Detections) -> int:
        return count_per_input(detections.boxes, image, predictor.tiling)

    results: dict[str, Detections] = {}
    pending, previous_limit = list(images), None
    full_paths: set[str] = set()
    for factor in LIMIT_FACTORS:
        with scale_detection_limits(predictor.detector, factor) as limit:
            if limit is not None and limit == previous_limit:
                break
            detected = detect_images(predictor, pending, len(predictor.classes), title)
        results.update({i.path: boxes[boxes.labels < len(classes)] for i, boxes in detected})
        thresholds = get_thresholds(list(results.values()))
        label_scores = thresholds.clip(min=MIN_OBJECT_SCORE)
        # Classes with an infinite threshold are not labelled, but they do use up the limit.
        label_scores[np.isinf(thresholds)] = MAX_SCORE_THRESHOLD
        min_score = max(MIN_OBJECT_SCORE, ignore_ratio * thresholds.min())
        full_paths = {
            image.path
            for image, boxes in detected
            if limit and count_objects(image, boxes.above(min_score)) >= limit
        }
        pending = [
            image
            for image, _ in detected
            if image.path in full_paths
            or is_near_limit(count_objects(image, results[image.path].above(label_scores)), limit)
        ]
        if not pending:
            break
        previous_limit, title = limit, 'Labelling crowded images with higher limits'

    labelled_images = []
    for image in images:
        if image.path in results:
            boxes = select_boxes(results[image.path], thresholds, classes, ignore_ratio)
            if image.path in full_paths:
                name = classes[int(thresholds.argmin())]
                boxes += (Box(name, (0, 0, image.width, image.height), True),)
            labelled_images.append(image._replace(boxes=boxes))
    return labelled_images, thresholds


def label_target(
    models: dict[str, Predictor], data: LabellingData
) -> tuple[list[ImageRecord], dict[str, Any]]:
    """Label the target with the better of ``models``, which are named as in ``choose_model``.

    Returns:
        The readable target images with their pseudo-labels and ignore regions, and the contents
        of ``scores.json``.
    """
    report: dict[str, Any] = dict(labelled_by=STARTING_MODEL, has_learnt=True)
    if data.scored:
        scores = {name: score_model(predictor, data) for name, predictor in models.items()}
        name = choose_model(scores)
        report.update(labelled_by=name, has_learnt=scores[name].has_learnt)
        report.update(held_out_images=len(data.scored) if data.has_holdout else 0)
        report.update({name.replace(' ', '_'): score.ap50 for name, score in scores.items()})

    predictor, classes = models[report['labelled_by']], data.classes
    if data.reference:
        reference_counts, ignore_ratio = count_boxes(data.reference, classes), IGNORE_RATIO
        bounds = MIN_SCORE_THRESHOLD, MAX_SCORE_THRESHOLD
    else:
        reference_counts, ignore_ratio = np.full(len(classes), np.nan), SOURCE_FREE_IGNORE_RATIO
        is_softmax = hasattr(
            getattr(predictor.detector, 'detector', predictor.detector), 'roi_head'
        )
        bounds = 0.0, MAX_SOURCE_FREE_THRESHOLDS['softmax' if is_softmax else 'sigmoid']

    def get_thresholds(detections: Sequence[Detections]) -> np.ndarray:
        ratio = TARGET_BOX_COUNT_RATIO * len(detections) / max(1, len(data.reference))
        if predictor.tiling and data.reference:  # Both domains have one scale, and any extent.
            ratio *= _compute_mean_area(data.target) / _compute_mean_area(data.reference)
        return compute_thresholds(detections, ratio * reference_counts, *bounds)

    images, thresholds = generate_labels(
        predictor, data.target, classes, get_thresholds, 'Labelling the target', ignore_ratio
    )
    boxes_per_image = count_boxes(images, classes) / max(1, len(images))
    report['thresholds'] = dict(zip(classes, thresholds.round(3).tolist(), strict=True))
    report['boxes_per_image'] = dict(zip(classes, boxes_per_image.round(3).tolist(), strict=True))
    return images, report


def _compute_mean_area(images: Sequence[ImageRecord]) -> float:
    return float(np.mean([image.width * image.height for image in images]))
