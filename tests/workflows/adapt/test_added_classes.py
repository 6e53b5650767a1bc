import copy

import pytest
import torch
from mmengine import Config

from mmda.deploy.predictor import Predictor
from mmda.deploy.stock import build_detector
from mmda.engine import Checkpoint
from mmda.engine.output_classes import get_trained_classes
from mmda.errors import UserError
from mmda.nesting import nested_dicts
from mmda.workflows.adapt import added_classes
from tests.models.common import scramble
from tests.models.stock import MIM, stock_config

CLASSES = ('a', 'b', 'c', 'd', 'e')
PIPELINE = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(192, 96), keep_ratio=False),
    dict(type='PackDetInputs'),
]
FULL_SIZE_CONFIGS = {
    'yolov3': 'yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py',
    'yolox': 'yolox/yolox_nano_8xb8-300e_coco.py',
}


def create_models(name):
    """Return a predictor of 3 classes, its checkpoint, and the config of its detector with 5."""
    if name in FULL_SIZE_CONFIGS:
        model = Config.fromfile(MIM / 'configs' / FULL_SIZE_CONFIGS[name]).model
    else:
        model = stock_config(name)
    extended = copy.deepcopy(model)
    for config, count in ((model, 3), (extended, 5)):
        for settings in nested_dicts(config):
            if 'num_classes' in settings:
                settings['num_classes'] = count
    detector = scramble(build_detector(model))
    checkpoint = Checkpoint('mine.pth', dict(state_dict=detector.state_dict()))
    return Predictor(detector, PIPELINE, CLASSES[:3]), checkpoint, extended


@pytest.mark.parametrize(
    'name', ['mask', 'cascade', 'retinanet', 'fcos', 'rtmdet', 'DETR', 'DINO', *FULL_SIZE_CONFIGS]
)
def test_stock_heads_keep_their_detections(name):
    predictor, checkpoint, extended = create_models(name)
    assert len(added_classes._detect_on_probe_image(predictor, 3)) > 5
    added_classes.validate_added_classes(predictor, checkpoint, extended, PIPELINE, CLASSES)


@torch.no_grad()
def test_yolov3_keeps_its_box_objectness_and_class_outputs():
    predictor, checkpoint, extended = create_models('yolov3')
    weights = added_classes.add_class_weights(checkpoint, build_detector(extended), 3, 2)
    detector = build_detector(extended, Checkpoint('', dict(state_dict=weights)))
    images = torch.randn(1, 3, 64, 64)
    for old, new in zip(predictor.detector(images)[0], detector(images)[0], strict=True):
        by_anchor = new.unflatten(1, (3, 10))
        torch.testing.assert_close(by_anchor[:, :, :8], old.unflatten(1, (3, 8)))
        assert by_anchor[:, :, 8:].sigmoid().max() < 0.01


def test_a_head_of_unknown_layout_raises_an_error(monkeypatch):
    monkeypatch.setattr(added_classes, 'YOLOV3_LEADING_ROWS', 0)
    predictor, checkpoint, extended = create_models('yolov3')
    with pytest.raises(UserError, match=r'Cannot add a class to mine\.pth'):
        added_classes.validate_added_classes(predictor, checkpoint, extended, PIPELINE, CLASSES)


def test_only_trailing_placeholders_are_untrained():
    classes = ('unused_space', 'unused_1', 'car', 'unused_7', 'unused_4', 'unused_5')
    assert get_trained_classes(classes) == classes[:4]
