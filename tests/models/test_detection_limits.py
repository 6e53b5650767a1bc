import copy

import pytest

from mmda.config import load_config, shipped_root
from mmda.deploy.stock import build_detector
from mmda.models.detection_limits import raise_detection_limits, scale_detection_limits
from tests.models.stock import stock_config


def load_model(name):
    return load_config(shipped_root() / 'configs/_base_/models' / f'{name}.py').model


@pytest.mark.parametrize('name', ['r18_light', 'r50_fpn', 'vit_labeller'])
def test_shipped_limits_are_unchanged_up_to_50_objects(name):
    model = load_model(name)
    assert not raise_detection_limits(model, 50)
    assert model == load_model(name)


def test_detections_proposals_and_candidates_follow_the_object_count():
    model = load_model('r18_light')
    assert raise_detection_limits(model, 150)
    assert model.test_cfg.rcnn.max_per_img == 300
    for proposals in (model.test_cfg.rpn, model.train_cfg.rpn_proposal):
        assert (proposals.max_per_img, proposals.nms_pre) == (600, 3000)
    raised = copy.deepcopy(model)
    assert not raise_detection_limits(model, 100)
    assert model == raised


def test_a_disabled_limit_stays_disabled():
    model = dict(test_cfg=dict(nms_pre=-1, max_per_img=100))
    raise_detection_limits(model, 150)
    assert model['test_cfg'] == dict(nms_pre=-1, max_per_img=300)


def test_a_detr_limit_stops_at_its_query_count():
    model = dict(num_queries=300, test_cfg=dict(max_per_img=100))
    raise_detection_limits(model, 400)
    assert model == dict(num_queries=300, test_cfg=dict(max_per_img=300))


def test_scale_detection_limits_reaches_every_head_and_restores_it():
    detector = build_detector(stock_config('faster'))
    with scale_detection_limits(detector, 4) as limit:
        assert limit == detector.roi_head.test_cfg.max_per_img == 48
        assert detector.rpn_head.test_cfg.nms_pre == 200
    assert detector.roi_head.test_cfg.max_per_img == 12
    assert detector.rpn_head.test_cfg.nms_pre == 50
