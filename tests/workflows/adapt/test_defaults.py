"""What `mmda adapt` chooses, without training."""

from types import SimpleNamespace

import pytest

from mmda.config import load_config
from mmda.datasets import Box, ImageRecord, ImageSet
from mmda.deploy.stock import build_detector, stock_model
from mmda.errors import UserError
from mmda.workflows.adapt.detector import new_detector
from mmda.workflows.adapt.method import fit_method, read_method
from mmda.workflows.adapt.request import Request
from mmda.workflows.adapt.schedule import num_steps, schedule
from tests.workflows.adapt.stock_models import write_model


def data_of(width, height, side):
    images = [ImageRecord('', width, height, (Box('car', (0, 0, side, side)),))] * 3
    return SimpleNamespace(
        classes=('car',), trained=[SimpleNamespace(images=ImageSet('coco', ('car',), images))]
    )


@pytest.mark.parametrize(
    ('image', 'side', 'on_gpu', 'scale', 'anchors'),
    [
        ((1920, 1080), 60, False, (640, 360), [2, 4]),
        ((1080, 1920), 60, False, (640, 360), [2, 4]),
        ((1920, 1080), 400, False, (640, 360), [8, 16]),  # large objects: larger anchors
        ((1920, 1080), 24, False, (1024, 576), [2, 4]),  # small ones: more pixels
        ((1280, 720), 14, False, (1024, 576), [1, 2]),  # and then smaller anchors
        ((320, 240), 16, False, (320, 240), [2, 4]),  # never enlarged
        ((4000, 2000), 32, True, (2048, 1024), [4]),
    ],
)
def test_a_new_detector_suits_the_images_and_objects(image, side, on_gpu, scale, anchors):
    detector = new_detector(data_of(*image, side), on_gpu)
    assert detector.steps[1]['scale'] == scale
    assert detector.model.rpn_head.anchor_generator.scales == anchors
    assert detector.model.roi_head.bbox_head.num_classes == 1


def test_steps_follow_the_machine_and_the_size_of_the_target():
    mine, new = Request('s', 't', checkpoint='mine.pth'), Request('s', 't')
    assert (num_steps(mine, 50_000, gpus=0), num_steps(new, 50_000, gpus=0)) == (1000, 3000)
    assert [num_steps(mine, n, gpus=1) for n in (50, 1000, 10**6)] == [2000, 5000, 10_000]
    assert num_steps(mine, 1000, gpus=2) == 2500


@pytest.mark.parametrize(('steps', 'burn_in'), [(2, 1), (300, 200), (3000, 2000)])
def test_the_schedule_spans_the_run_and_a_new_detector_has_a_burn_in(steps, burn_in):
    (new, ours), (mine, none) = schedule(steps, from_scratch=True), schedule(steps, False)
    assert (ours, none) == (burn_in, 0)
    assert new['param_scheduler'][-1]['end'] == mine['param_scheduler'][-1]['end'] == steps
    assert [each['optim_wrapper']['optimizer']['lr'] for each in (new, mine)] == [2e-4, 1e-4]


@pytest.fixture
def fit(tmp_path):
    def fit(text, kind, steps=1000):
        (tmp_path / 'made_up.py').write_text(text)
        method = read_method(str(tmp_path / 'made_up.py'))
        model = stock_model(load_config(write_model(kind, tmp_path)[0]))
        model.type = 'DomainAdaptiveRCNN' if 'RCNN' in kind else 'DomainAdaptiveSingleStage'
        return method, fit_method('made_up', method, build_detector(model), steps)

    return fit


ROI_NECK = "rois=dict(type='InstanceAlignmentNeck', consistent_with='neck.0')"
WHOLE = f"""
adaptation = dict(
    maps=dict(type='GlobalAlignmentNeck', layers=['backbone.2', 'neck.0']), {ROI_NECK}
)
self_training = dict(objective='soft', decay=0.995)
"""


def test_a_two_stage_detector_gets_the_whole_method_on_maps_of_the_same_strides(fit):
    settings, notes = fit(WHOLE, 'FasterRCNN', steps=5000)
    assert settings['adaptation']['maps']['layers'] == ['backbone.2', 'neck.1']
    assert settings['adaptation']['rois']['consistent_with'] == 'neck.1'
    assert settings['self_training'] == dict(objective='soft', decay=0.999)
    assert not notes


def test_a_one_stage_detector_is_told_what_it_does_without(fit):
    settings, notes = fit(WHOLE, 'RTMDet')
    assert list(settings['adaptation']) == ['maps']
    assert settings['adaptation']['maps']['layers'] == ['backbone.3', 'neck.0']
    assert settings['self_training'] == dict(objective='hard', decay=0.995)
    assert 'InstanceAlignmentNeck' in notes[0] and 'hard' in notes[1]
    with pytest.raises(UserError, match='needs RoI features'):
        fit(f'adaptation = dict({ROI_NECK})', 'RTMDet')
