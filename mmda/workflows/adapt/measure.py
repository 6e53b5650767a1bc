"""Runs a model on the val sets and on some target images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmda.datasets import ImageRecord
from mmda.deploy.predictor import Predictor
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import IOU, Matches, match
from mmda.evaluation.thresholds import refit_thresholds
from mmda.pseudo_labeling.holdout import sample_uniformly
from mmda.workflows.adapt.data import Data

NUM_TARGET_IMAGES = 100


@dataclass
class Result:
    """One model's ``matches`` by domain, where it has a val set, and what it ``found``.

    ``found`` holds the detections on some target images, by path, that reach ``thresholds`` [K].
    """

    matches: dict[str, Matches]
    thresholds: np.ndarray
    found: dict[str, Detections]

    @property
    def boxes_an_image(self) -> np.ndarray:
        """The mean count [K] of each class."""
        labels = np.array([label for found in self.found.values() for label in found.labels], int)
        return np.bincount(labels, minlength=len(self.thresholds)) / max(1, len(self.found))

    def metrics_text(self, classes: Sequence[str], protocol: dict) -> str:
        """metrics.json, as ``mmda test`` writes it."""
        metrics = {}
        for domain, matches in self.matches.items():
            aps = matches.average_precision()[0]
            metrics[f'{domain}/AP50'] = np.nanmean(aps)
            by_class = zip(classes, aps, strict=True)
            metrics |= {f'{domain}/AP50_{name}': ap for name, ap in by_class if not np.isnan(ap)}
        return json.dumps(dict(metrics, protocol=dict(protocol, variant='coco', iou=IOU)), indent=2)


def score(predictor: Predictor, images: list[ImageRecord], title: str) -> Matches:
    classes, detected = predictor.classes, predictor.detect(images, title)
    return match(((found, Truth.of(image, classes)) for image, found in detected), len(classes))


def measure(predictor: Predictor, title: str, data: Data, held_out: list[ImageRecord]) -> Result:
    """Fit thresholds on ``--val``, or where that has too few boxes on the ``held_out`` source."""
    sets = dict(target=data.val and data.val.images.images, source=held_out)
    scored = {d: score(predictor, each, f'{title}, on the {d}') for d, each in sets.items() if each}
    matches = {domain: each for domain, each in scored.items() if each.truth_counts.any()}
    thresholds = predictor.thresholds
    for domain in ('source', 'target'):
        if domain in matches:
            thresholds = refit_thresholds(thresholds, matches[domain])
    detected = predictor.detect(sample_uniformly(data.target.images, NUM_TARGET_IMAGES))
    found = {image.path: boxes.above(thresholds) for image, boxes in detected}
    return Result(matches, thresholds, found)
