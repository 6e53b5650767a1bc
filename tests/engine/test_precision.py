import pytest
import torch
from mmcv.ops import DeformConv2d
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import ConfigDict, DefaultScope
from mmengine.utils import digit_version
from torch import nn

from mmda.engine import load_checkpoint, precision
from tests.engine.toy import assert_same_result, train

NEW_TORCH = pytest.mark.skipif(
    digit_version(torch.__version__) < digit_version('2.4'), reason='needs torch 2.4'
)


@pytest.mark.parametrize(
    ('setting', 'amp', 'gpu', 'native', 'expected'),
    [
        ('auto', False, False, True, 'bf16'),
        ('auto', False, False, False, 'fp32'),
        ('auto', False, True, False, 'fp32'),
        ('auto', True, True, False, 'fp16'),
        ('auto', True, False, False, 'bf16'),
        ('fp32', False, True, True, 'fp32'),
        ('fp32', True, True, True, 'bf16'),
        ('fp16', True, True, True, 'fp16'),
    ],
)
def test_choice(monkeypatch, setting, amp, gpu, native, expected):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: gpu)
    monkeypatch.setattr(precision, 'has_native_bf16', lambda: native)
    assert precision.choose_precision(setting, amp, nn.Conv2d(1, 1, 1)) == expected


def test_auto_avoids_bf16_for_operators_that_lack_it(monkeypatch):
    monkeypatch.setattr(precision, 'has_native_bf16', lambda: True)
    assert precision.choose_precision('auto', False, DeformConv2d(1, 1, 3)) == 'fp32'


@pytest.mark.parametrize('name', ['fp32', 'bf16', pytest.param('fp16', marks=NEW_TORCH)])
def test_training_is_in_that_precision_and_evaluation_in_fp32(tmp_path, name):
    model = train(tmp_path, {'precision': name}).model
    assert model.dtypes == {('loss', precision.DTYPES[name]), ('predict', torch.float32)}
    assert model.backbone[0].weight.is_contiguous(memory_format=torch.channels_last)


@NEW_TORCH
def test_fp16_skips_overflows_and_resumes_its_scale(tmp_path):
    train(tmp_path / 'unbroken', {'precision': 'fp16'})
    saved = tmp_path / 'unbroken/iter_4.pth'
    assert load_checkpoint(saved).contents['optimizer']['loss_scaler']['scale'] < 2**16
    train(tmp_path / 'resumed', {'precision': 'fp16', 'resume': True, 'load_from': str(saved)})
    assert_same_result(tmp_path / 'resumed', tmp_path / 'unbroken')


@NEW_TORCH
@pytest.mark.parametrize(
    'optimizer', [dict(type='AdamW', eps=1e-3), dict(type='SGD', momentum=0.9)]
)
def test_fused_merged_step_equals_the_plain_one(tmp_path, optimizer):
    options = {
        'model': dict(adaptation=dict(image='ToyNeck'), burn_in=3),
        'optim_wrapper.optimizer': dict(optimizer, weight_decay=0.1),
        'optim_wrapper.paramwise_cfg': dict(bias_lr_mult=2),
    }
    fused = train(tmp_path / 'fused', options)
    plain = train(tmp_path / 'plain', {**options, 'optim_wrapper.optimizer.fused': False})
    groups = fused.optim_wrapper.optimizer.param_groups
    assert [(group['fused'], group['initial_lr']) for group in groups] == [
        (True, 0.01),
        (True, 0.02),
    ]
    torch.testing.assert_close(fused.model.state_dict(), plain.model.state_dict())


def build(**settings):
    with DefaultScope.overwrite_default_scope('mmdet'):
        return MODELS.build(ConfigDict(settings))


def test_stock_extractor_pools_exact_boxes_from_bf16_channels_last_features():
    layer = dict(type='RoIAlign', output_size=2)
    extractor = build(
        type='SingleRoIExtractor', roi_layer=layer, out_channels=3, featmap_strides=[1]
    )
    features = torch.randn(1, 3, 4, 1024).bfloat16()
    rois = torch.tensor([[0, 1001.0, 0, 1003.0, 4]])  # bf16 would round these to 1000 and 1004
    expected = extractor([features.float()], rois)
    precision.prepare_model(extractor)
    with torch.autocast('cpu', torch.bfloat16):
        pooled = extractor([features.contiguous(memory_format=torch.channels_last)], rois)
    assert torch.equal(pooled, expected)


@pytest.mark.parametrize('name', ['bf16', pytest.param('fp16', marks=NEW_TORCH)])
def test_stock_rpn_stays_finite_and_fp32_at_12000_proposals(name):
    rpn = build(
        type='RPNHead',
        in_channels=4,
        feat_channels=4,
        anchor_generator=dict(type='AnchorGenerator', scales=[8, 16], ratios=[1], strides=[16]),
        test_cfg=dict(
            nms_pre=12000, max_per_img=2000, min_bbox_size=0, nms=dict(iou_threshold=0.3)
        ),
    )
    precision.prepare_model(rpn)
    sample = DetDataSample(metainfo=dict(img_shape=(1024, 2048)))
    with torch.autocast('cpu', precision.DTYPES[name]), torch.no_grad():
        (proposals,) = rpn.predict([torch.randn(1, 4, 64, 128)], [sample])
    assert proposals.bboxes.dtype == proposals.scores.dtype == torch.float32
    assert proposals.bboxes.isfinite().all()
    assert (proposals.bboxes[proposals.bboxes > 1024] % 1).any()
