"""Applies ``--size`` and tiling to the user's own detector."""

import math

import numpy as np
from mmengine.device import get_device

from mmda.datasets.pipelines import get_input_size, type_name
from mmda.datasets.tiling import Tiling
from mmda.deploy import stock
from mmda.deploy.predictor import Predictor
from mmda.engine import Checkpoint
from mmda.errors import UserError
from mmda.pseudo_labeling.holdout import sample_uniformly
from mmda.workflows.adapt.data import Data
from mmda.workflows.adapt.detector import Detector
from mmda.workflows.adapt.measure import score
from mmda.workflows.tiling import build_tiling, find_tile_zoom

PAD_DIVISOR = 32
NUM_TRIAL_IMAGES = 4


def resize_input(detector: Detector, size: int) -> None:
    """Scale the detector's resizing and padding in place, so that the longer side is ``size``."""
    if not (input_size := get_input_size(detector.steps)):
        raise UserError(f'--size {size}: the test pipeline has no Resize with a scale. Omit it.')
    factor = size / input_size[0]
    for step in detector.steps:
        if step.get('scale'):
            step['scale'] = tuple(
                round(factor * side) for side in np.broadcast_to(step['scale'], 2)
            )
        elif type_name(step) == 'Pad' and step.get('size'):
            counts = (math.ceil(round(factor * side) / PAD_DIVISOR) for side in step['size'])
            step['size'] = tuple(PAD_DIVISOR * count for count in counts)


def choose_tiling(
    detector: Detector, data: Data, weights: Checkpoint | None, tile_size: int | None
) -> Tiling | None:
    """Return the tiling that ``tile_size`` asks for, or else the one that the objects need.

    A model with ``weights`` is tiled automatically only if that does not lower its AP50 on a few
    labelled images, since it may have been trained at the scale of whole images.
    """
    splits = [split.images.images for split in data.trained]
    input_size = get_input_size(detector.steps)
    if tile_size is not None:
        return build_tiling(splits, input_size or (1, 1), tile_size) if tile_size else None
    if detector.tiling or not input_size or not (zoom := find_tile_zoom(splits, input_size)):
        return detector.tiling
    tiling = build_tiling(splits, input_size, input_size[0] / zoom)
    if weights is None:
        return tiling

    model = stock.build_detector(detector.model, weights).to(get_device())
    candidates = [image for image in splits[-1] if not all(box.ignore for box in image.boxes)]
    images = sample_uniformly(candidates, NUM_TRIAL_IMAGES)
    ap50s = []
    for option, title in ((None, 'Trying whole images'), (tiling, 'Trying tiles')):
        predictor = Predictor(model, detector.test_pipeline, data.classes, tiling=option)
        ap50s.append(np.nanmean(score(predictor, images, title).average_precision()))
    if ap50s[1] >= ap50s[0]:
        return tiling
    detector.notes.append(
        f'Resizing makes the objects very small, but your model scores {ap50s[0]:.1f} AP50 that '
        f'way and {ap50s[1]:.1f} on tiles. To adapt it to tiles, add --tile-size '
        f'{tiling.tile_size[0]}.'
    )
    return None
