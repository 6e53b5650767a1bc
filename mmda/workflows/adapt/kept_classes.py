"""Keeps the classes that the training data does not label: the starting model labels them.

Training would otherwise take their objects for background.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mmda.datasets.records import Box, ImageRecord
from mmda.deploy.predictor import Predictor
from mmda.engine.output_classes import get_trained_classes
from mmda.evaluation.boxes import Detections
from mmda.evaluation.matching import IOU, overlaps
from mmda.pseudo_labeling.generate import generate_labels
from mmda.pseudo_labeling.thresholds import compute_thresholds, count_boxes
from mmda.workflows.adapt.data import Data, Labelled, Names, with_boxes


def unlabelled_classes(data: Data, images: Labelled) -> Names:
    """The starting model's classes that ``images`` may show without a box."""
    labelled = set(with_boxes(images.images))
    if data.source:  # A few target images may list a class of the source and truly lack it.
        labelled |= set(with_boxes(data.source.images)) & set(images.listed)
    known = (name for name in get_trained_classes(data.classes) if name not in data.added)
    return tuple(name for name in known if name not in labelled)


def remove_conflicting_boxes(boxes: Sequence[Box], image: ImageRecord) -> tuple[Box, ...]:
    """Omit the ``boxes`` that duplicate a ground-truth box of ``image``, or would hide one."""
    ground_truth = np.array([box.xyxy for box in image.boxes if not box.ignore]).reshape(-1, 4)
    corners = np.array([box.xyxy for box in boxes]).reshape(-1, 4)
    is_duplicate = (overlaps(ground_truth, corners) >= IOU).any(0)
    covers_object = (overlaps(ground_truth, corners, crowd=True) > IOU).any(0)
    is_conflict = is_duplicate | (covers_object & np.array([box.ignore for box in boxes], bool))
    return tuple(boxes[index] for index in np.flatnonzero(~is_conflict).tolist())


def _compute_kept_thresholds(
    detections: Sequence[Detections], expected_counts: np.ndarray
) -> np.ndarray:
    """Return thresholds [K] that are infinite for the classes with known ``expected_counts``."""
    thresholds = compute_thresholds(detections, expected_counts)
    return np.where(np.isnan(expected_counts), thresholds, np.inf)


def label_kept_classes(predictor: Predictor, data: Data) -> list[ImageRecord]:
    """Return every labelled training image with the pseudo-labels of its kept classes alone."""
    results: dict[str, ImageRecord] = {}
    for split in data.trained:
        images = split.images.images
        results |= {image.path: image._replace(boxes=()) for image in images}
        if not (kept_labels := [data.classes.index(n) for n in unlabelled_classes(data, split)]):
            continue
        counts = count_boxes(images, data.classes)
        counts[kept_labels] = np.nan
        labelled_images, _ = generate_labels(
            predictor,
            images,
            data.classes,
            partial(_compute_kept_thresholds, expected_counts=counts),
            'Labelling the classes to keep',
        )
        ground_truth = {image.path: image for image in images}
        for image in labelled_images:
            boxes = remove_conflicting_boxes(image.boxes, ground_truth[image.path])
            results[image.path] = image._replace(boxes=boxes)
    return list(results.values())
