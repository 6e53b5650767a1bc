"""The user's model before adapting: checks on it, and its weights with the run's classes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from mmdet.models.detectors import BaseDetector
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from scipy.optimize import linear_sum_assignment
from torch import nn

from mmda.datasets import ImageRecord
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint, output_classes
from mmda.errors import UserError
from mmda.evaluation.boxes import Truth
from mmda.evaluation.matching import IOU, overlaps
from mmda.evaluation.thresholds import DEFAULT_THRESHOLD
from mmda.nesting import nested_dicts
from mmda.pseudo_labeling.holdout import sample_uniformly
from mmda.pseudo_labeling.thresholds import compute_thresholds, count_boxes
from mmda.workflows.adapt.added_classes import add_class_weights
from mmda.workflows.adapt.data import Labelled

NUM_IMAGES, MIN_MATCHES = 50, 10


@contextmanager
def refusing_failure(origin: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The model is the user's program, and can raise anything.
        raise UserError(
            f'{origin}: this model does not run on an image with a box ({type(error).__name__}: '
            f'{error}).\nmmda adapts detectors that train on colour images and boxes alone. '
            'A class of your own needs its module in custom_imports.'
        ) from error


def try_one_step(model: BaseDetector, pipeline: list[dict], images: Sequence[ImageRecord]) -> None:
    """Compute the losses for a made-up box, so that a model that cannot train is refused now."""
    model = copy.deepcopy(model).train()
    with DefaultScope.overwrite_default_scope('mmdet'), torch.no_grad():
        for weight in model.parameters():  # Some are whatever was in memory, until init_weights.
            weight.nan_to_num_().clamp_(-10, 10)
        prepare = Compose(pipeline)
        for path, width, height, _ in images:
            x, y = width / 2, height / 2
            box = dict(bbox=[1, 1, x, y], bbox_label=0, ignore_flag=0, mask=[[1, 1, x, 1, x, y]])
            try:
                item = prepare(dict(img_path=path, ori_shape=(height, width), instances=[box]))
            except UserError:  # Damage that the header did not show.
                continue
            model(**model.data_preprocessor(pseudo_collate([item]), True), mode='loss')
            return


def _sample_labelled_images(images: Sequence[ImageRecord]) -> Sequence[ImageRecord]:
    """Return up to ``NUM_IMAGES`` of the ``images`` that have boxes."""
    return sample_uniformly([image for image in images if image.boxes], NUM_IMAGES)


def _confusion(predictor: Predictor, images: Sequence[ImageRecord]) -> tuple[np.ndarray, int]:
    """How often a true class (row) is found as each output [K, K], and the count of true boxes."""
    counts, total = np.zeros((len(predictor.classes),) * 2, int), 0
    for image, detections in predictor.detect(_sample_labelled_images(images)):
        truth, detections = Truth.of(image, predictor.classes), detections.above(DEFAULT_THRESHOLD)
        scores = (
            overlaps(truth.boxes[~truth.ignored], detections.boxes) >= IOU
        ) * detections.scores
        total += len(scores)
        for label, row in zip(truth.labels[~truth.ignored], scores, strict=True):
            if row.any():
                counts[label, detections.labels[row.argmax()]] += 1
    return counts, total


def check_class_order(
    predictor: Predictor, cfg: Config, checkpoint: Checkpoint, source: Labelled
) -> None:
    """Where no file tells how the outputs were trained, ask the model what it calls the source."""
    if not output_classes.is_training_file_gone(cfg, checkpoint):
        return
    counts, total = _confusion(predictor, source.images.images)
    best, names = counts[linear_sum_assignment(counts, maximize=True)].sum(), predictor.classes
    if best < max(MIN_MATCHES, total / 4):  # It finds too little to tell.
        files = [d.get('labels') for d in nested_dicts(source.dataset) if d.get('format') == 'coco']
        if output_classes.is_order_assumed(cfg, checkpoint):
            for file in filter(None, files):
                output_classes.refuse_other_order(Path(file), names)
    elif best > 1.25 * counts.trace():
        true, output = np.unravel_index(
            (counts - np.diag(counts.diagonal())).argmax(), counts.shape
        )
        raise UserError(
            f"{checkpoint.path} finds the source's {names[true]!r} with the output that it calls "
            f'{names[output]!r}, so its classes were trained in another order than listed, '
            f"or the source's names are wrong.\n{output_classes.NAME_THEM}"
        )


def compute_teacher_threshold(
    predictor: Predictor, images: Sequence[ImageRecord], ratio: float
) -> float:
    """Return the score that ``ratio`` times as many detections reach as ``images`` have boxes.

    An R-CNN's softmax scores are higher than a one-stage detector's, FCOS's above all.
    """
    sample = _sample_labelled_images(images)
    counts = count_boxes(sample, predictor.classes)
    pooled = []
    for _, detections in predictor.detect(sample):
        labelled = detections[np.isin(detections.labels, np.flatnonzero(counts))]
        pooled.append(replace(labelled, labels=np.zeros_like(labelled.labels)))
    return float(compute_thresholds(pooled, ratio * counts.sum(keepdims=True))[0])


def starting_checkpoint(
    checkpoint: Checkpoint, model: nn.Module, known: int, classes: Sequence[str]
) -> Checkpoint:
    """The ``known`` classes' weights as ``model`` takes them, under the names ``classes``."""
    weights = add_class_weights(checkpoint, model, known, len(classes) - known)
    meta = dict(dataset_meta=dict(classes=tuple(classes)))
    return Checkpoint(checkpoint.path, dict(meta=meta, state_dict=weights))
