"""Training on the pseudo-labels that a dataset loads."""

from unittest import mock

import pytest
import torch

from mmda.errors import UserError
from tests.models.common import (
    PLAIN_VIEW,
    batch,
    detector,
    losses_of,
    ready,
    same_samples,
    summed,
)
from tests.models.stock import adaptive_config

OFFLINE = dict(objective='hard', offline=True, view=PLAIN_VIEW)
MODELS = {
    'fast heads': lambda: detector(self_training=OFFLINE),
    'stock heads': lambda: detector(self_training=OFFLINE, fast=False),
    'cascade': lambda: ready(adaptive_config('cascade', self_training=OFFLINE)),
    'one stage': lambda: ready(adaptive_config('retinanet', self_training=OFFLINE)),
}


def make_batch(**options):
    """Return one image as both domains, with its boxes as the target's pseudo-labels."""
    data = batch(**options)
    source, target = data['data_samples']
    data['inputs'][1] = data['inputs'][0]
    target.gt_instances, target.ignored_instances = source.gt_instances, source.ignored_instances
    target.set_metainfo(dict(pseudo_labelled=True))
    return data


def test_pseudo_labels_give_the_supervised_losses_without_running_the_teacher():
    model = detector(self_training=OFFLINE)
    with same_samples(), mock.patch.object(model.teacher.backbone, 'forward', None):
        losses = losses_of(model, make_batch())
    for name in ('loss_rpn_cls', 'loss_rpn_bbox', 'loss_cls', 'loss_bbox'):
        torch.testing.assert_close(losses[f'teacher.{name}'], summed(losses[name]))
    assert losses['teacher.labels'] == 3


@pytest.mark.parametrize('name', MODELS)
def test_ignore_region_is_not_background_on_an_image_without_labels(name):
    model, totals = MODELS[name](), []
    for corners in ([0, 0, 1, 1], [-1e4, -1e4, 1e4, 1e4]):
        data = make_batch(num_boxes=0)
        data['data_samples'][1].ignored_instances.bboxes[:] = torch.tensor(corners)
        losses = losses_of(model, data)
        totals.append(sum(v for k, v in losses.items() if k.startswith('teacher.') and 'loss' in k))
    assert totals[0] > 0 and totals[1] == 0


def test_offline_model_without_pseudo_labels_raises_an_error():
    with pytest.raises(UserError, match='the target has no pseudo-labels'):
        losses_of(detector(self_training=OFFLINE), batch())


def test_pseudo_labels_that_the_model_would_not_read_raise_an_error():
    with pytest.raises(UserError, match='pseudo_labels has no effect'):
        losses_of(detector('mean_teacher'), make_batch())


def test_teacher_threshold_on_best_raises_an_error():
    with pytest.raises(UserError, match='threshold=0.5 has no effect'):
        detector('best', self_training__threshold=0.5)
