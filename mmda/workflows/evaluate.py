"""Scores a model on labelled images."""

from pathlib import Path

import numpy as np

from mmda.datasets.classes import adopt_spellings
from mmda.datasets.records import ImageSet
from mmda.deploy.predictor import Predictor
from mmda.errors import UserError
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import match
from mmda.evaluation.summary import summarise
from mmda.evaluation.thresholds import best_thresholds
from mmda.reports.evaluation import TITLE, write_page
from mmda.reports.page import check_replaceable

WORST_IMAGES = 12


def unscored_classes(predictor: Predictor, data: ImageSet) -> dict[str, int]:
    """Return the box counts of the classes that the model lacks. It must not lack all."""
    counts = {name: count for name, count in data.box_counts().items() if count}
    if counts and not counts.keys() & set(predictor.classes):
        raise UserError(
            f'The model detects {", ".join(predictor.classes)}, and the data has boxes of '
            f'{", ".join(counts)}.\nClasses go by name: use --rename DATA=MODEL.'
        )
    return {name: count for name, count in counts.items() if name not in predictor.classes}


def _detect(predictor: Predictor, data: ImageSet) -> dict[str, tuple[Detections, Truth]]:
    results = {
        image.path: (found, Truth.of(image, predictor.classes))
        for image, found in predictor.detect(data.images, 'Detecting')
    }
    has_boxes = any(data.box_counts().values())
    if not results or (has_boxes and all(truth.ignored.all() for _, truth in results.values())):
        raise UserError('No image to score could be read.')
    return results


def fit_thresholds(predictor: Predictor, data: ImageSet) -> np.ndarray:
    """The threshold [K] of each class that gives the best F1 on ``data``."""
    data = adopt_spellings(data, predictor.classes)
    if not any(data.box_counts().values()):
        raise UserError(f'{" and ".join(data.paths)}: has no box to fit thresholds on.')
    unscored_classes(predictor, data)
    return best_thresholds(match(_detect(predictor, data).values(), len(predictor.classes)))


def evaluate(predictor: Predictor, data: ImageSet, page: Path | None, notes: list[str]) -> dict:
    """Return the metrics, and write them to ``page``, if given, under the lines ``notes``."""
    if page:
        check_replaceable(page, TITLE)
    data = adopt_spellings(data, predictor.classes)
    unscored, results = unscored_classes(predictor, data), _detect(predictor, data)
    summary = summarise(list(results.values()), predictor.classes, predictor.thresholds)
    summary['mistakes'] = mistakes = dict(zip(results, summary['mistakes'], strict=True))
    summary['unscored_classes'] = unscored
    undecodable = [image.path for image in data.images if image.path not in results]
    summary['skipped'] = [*data.unreadable, *undecodable]
    paths = sorted(filter(mistakes.get, mistakes), key=mistakes.__getitem__, reverse=True)
    worst = [
        (path, results[path][0].above(predictor.thresholds), results[path][1])
        for path in paths[:WORST_IMAGES]
    ]
    if page:
        write_page(page, summary, [*notes, *left_out(summary)], worst)
    return summary


def left_out(summary: dict) -> list[str]:
    lines = [
        f'Not scored: {count:,} boxes of {name}, which the model has no output for.'
        for name, count in summary['unscored_classes'].items()
    ]
    return lines + [f'Not scored: {path}, which cannot be read.' for path in summary['skipped']]
