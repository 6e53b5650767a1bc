"""MMDetection's own detectors, with and without adaptation."""

import numpy as np
import pytest
import torch
from mmdet.structures.mask import BitmapMasks
from torch.nn.modules.batchnorm import _BatchNorm

from mmda.errors import UserError
from mmda.models import TRAINING_ONLY
from tests.models.common import (
    MAP_NECKS,
    NECKS,
    assert_same,
    assert_same_boxes,
    assert_same_terms,
    batch,
    build,
    changed,
    losses_of,
    ready,
    same_samples,
    teacher,
    total,
    train,
)
from tests.models.stock import ONE_STAGE, TRANSFORMERS, TWO_STAGE, adaptive_config, stock_config

SIZES = [(64, 96), (96, 64)]


def batch_for(name, target=(), **options):
    data = batch(SIZES, target, **options)
    for sample in data['data_samples'] if name == 'mask' else ():
        masks = np.zeros((len(sample.gt_instances), *sample.img_shape), np.uint8)
        masks[:, ::2] = 1
        sample.gt_instances.masks = BitmapMasks(masks, *sample.img_shape)
    return data


@pytest.mark.parametrize('name', [*TWO_STAGE, *ONE_STAGE, *TRANSFORMERS])
def test_without_adaptation_it_is_the_stock_detector(name):
    stock, ours = ready(stock_config(name)), ready(adaptive_config(name))
    ours.load_state_dict(stock.state_dict())
    for module in (*ours.modules(), *stock.modules()):
        if isinstance(module, _BatchNorm):
            module.eval()  # Statistics of maps this small would blow up rounding errors.
    # The other detectors differ from the stock ones by blanking ignore regions.
    data = batch_for(name, num_ignored=int(name in (*TWO_STAGE, 'retinanet')))
    with same_samples():
        found, expected = (torch.manual_seed(0) and losses_of(m, data) for m in (ours, stock))
    assert_same_terms(found, expected)
    assert_same(total(found), total(expected), ours.parameters(), stock.parameters(), 2e-3)

    with torch.no_grad():
        found, expected = (
            [sample.pred_instances for sample in model.eval().test_step(batch_for(name))]
            for model in (ours, stock)
        )
    assert all(map(len, expected))
    assert_same_boxes(found, expected)
    assert ('masks' in found[0]) == (name == 'mask')


@pytest.mark.parametrize('name', [*TWO_STAGE, *ONE_STAGE, *TRANSFORMERS])
def test_necks_and_a_teacher_train_every_weight_and_export_by_dropping_keys(name):
    necks = MAP_NECKS if name in ONE_STAGE else NECKS
    if name == 'DETR':  # It has one map.
        necks = changed(necks, {f'{key}.layers': ['neck.0'] for key in MAP_NECKS})
        necks['instance']['consistent_with'] = 'neck.0'
    model = ready(adaptive_config(name, adaptation=necks, self_training=teacher('hard')))
    data = batch_for(name, target=[(64, 160)])
    losses = losses_of(model, data)
    weights = train(model, [data])

    assert [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
    assert all(value.isfinite().all() for value in weights.values())
    assert losses['teacher.labels'] > 0
    for part in (*necks, 'teacher'):
        assert total({key: v for key, v in losses.items() if key.startswith(f'{part}.')}) > 0
    deployed = {key: value for key, value in weights.items() if not key.startswith(TRAINING_ONLY)}
    assert deployed.keys() == build(stock_config(name)).state_dict().keys()


def test_a_mask_head_can_be_kept_as_it_is_when_the_source_has_only_boxes():
    config = adaptive_config('mask', train_masks=False, self_training=teacher('soft'))
    model = ready(config)
    weights = train(model, [batch()] * 2)
    for key, before in ready(config).state_dict().items():
        if 'roi_head' in key:
            assert torch.equal(weights[key], before) == ('mask_head' in key), key
    assert 'masks' in model.eval().test_step(batch(target=()))[0].pred_instances


@pytest.mark.parametrize('name', ONE_STAGE)
@pytest.mark.parametrize('neck', ['rpn', 'instance'])
def test_a_neck_that_needs_rois_says_so_at_build_time(name, neck):
    with pytest.raises(UserError, match=f'{NECKS[neck]["type"]} needs RoI'):
        build(adaptive_config(name, adaptation={neck: NECKS[neck]}))


@pytest.mark.parametrize('name', ['cascade', 'retinanet', 'DINO'])
def test_soft_distillation_says_at_build_time_where_it_cannot_work(name):
    with pytest.raises(UserError, match="objective='hard'"):
        build(adaptive_config(name, self_training=teacher('soft')))
