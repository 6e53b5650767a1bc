"""Adds classes to a trained detector's weights, and checks that the other classes are unchanged."""

import math

import torch
from mmdet.models.dense_heads import YOLOV3Head
from mmengine.device import get_device
from torch import Tensor, nn

from mmda.deploy import stock
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint
from mmda.errors import UserError
from mmda.evaluation.agreement import are_detections_equal, create_probe_image
from mmda.evaluation.boxes import Detections
from mmda.models.detection_limits import disable_score_threshold

UNTRAINED_LOGIT = -5.0
# With this logit, an added class displaces no detection of another class.
DISABLED_LOGIT = -200.0
YOLOV3_LEADING_ROWS = 5  # Each anchor's box and objectness precede its classes.
PROBE_SIZE = (320, 416)


def _insert_class_rows(
    name: str, old: Tensor, row_count: int, class_end: int, added_count: int, logit: float
) -> Tensor:
    """Return ``old`` [A * R, ...] with ``added_count`` rows at ``class_end`` of each anchor's R."""
    by_anchor = old.unflatten(0, ((row_count - len(old)) // added_count, -1))
    leading, trailing = by_anchor[:, :class_end], by_anchor[:, class_end:]
    if trailing.shape[1] == 0:  # Independent sigmoids.
        new = torch.zeros_like(leading[:, :1])
    else:
        # Under a softmax, the added classes share a small fraction of the background's
        # probability. Seesaw loss has two objectness rows, and a softmax over the classes alone.
        new = trailing if trailing.shape[1] == 1 else leading.mean(1, keepdim=True)
        logit -= math.log(added_count)
    if name.endswith('bias'):
        new = new + logit
    return torch.cat([leading, *[new] * added_count, trailing], 1).flatten(0, 1)


def add_class_weights(
    checkpoint: Checkpoint,
    model: nn.Module,
    known_count: int,
    added_count: int,
    logit: float = UNTRAINED_LOGIT,
) -> dict[str, Tensor]:
    """Return the weights of ``checkpoint``, of ``known_count`` classes, in the shapes of ``model``.

    Raises:
        UserError: If a weight does not grow by whole rows for each added class.
    """
    weights, class_end = checkpoint.detector_weights, known_count
    if any(isinstance(module, YOLOV3Head) for module in model.modules()):
        class_end += YOLOV3_LEADING_ROWS
    for name, expected in model.state_dict().items():
        if not added_count or name not in weights or weights[name].shape == expected.shape:
            continue
        old = weights[name]
        group_count, remainder = divmod(len(expected) - len(old), added_count)
        if old.shape[1:] != expected.shape[1:] or remainder or len(old) % group_count:
            reason = f'{name} would change from {tuple(old.shape)} to {tuple(expected.shape)}'
            raise _create_error(checkpoint, reason)
        if 'reg' in name.split('.')[-2] and len(old) == group_count * known_count:
            mean_regressor = old.unflatten(0, (known_count, -1)).mean(0)
            weights[name] = torch.cat([old, *[mean_regressor] * added_count])
        else:
            weights[name] = _insert_class_rows(
                name, old, len(expected), class_end, added_count, logit
            )
    return weights


def _create_error(checkpoint: Checkpoint, reason: str) -> UserError:
    return UserError(
        f'Cannot add a class to {checkpoint.path}: {reason}.\nUse --classes or --rename to keep '
        "to the model's classes, or omit --checkpoint to train its architecture anew."
    )


def _detect_on_probe_image(predictor: Predictor, class_count: int) -> Detections:
    with disable_score_threshold(predictor.detector):
        [(_, detections)] = predictor.detect([create_probe_image(*PROBE_SIZE)])
    return detections[(detections.labels < class_count) & (detections.scores > 0)]


def validate_added_classes(
    original: Predictor,
    checkpoint: Checkpoint,
    model: dict,
    pipeline: list[dict],
    classes: tuple[str, ...],
) -> None:
    """Raise UserError unless ``add_class_weights`` preserves the detections of ``original``.

    Args:
        original: The predictor of ``checkpoint``.
        model: The config of the same detector with ``classes``.
    """
    known_count = len(original.classes)
    weights = add_class_weights(
        checkpoint,
        stock.build_detector(model),
        known_count,
        len(classes) - known_count,
        DISABLED_LOGIT,
    )
    detector = stock.build_detector(model, Checkpoint(checkpoint.path, dict(state_dict=weights)))
    extended = Predictor(detector.to(get_device()), pipeline, classes)
    actual, expected = (_detect_on_probe_image(p, known_count) for p in (extended, original))
    if not are_detections_equal(actual, expected):
        reason = "its head's output layout is unknown, and the other classes' detections change"
        raise _create_error(checkpoint, reason)
