"""On the compiled stack the stand-ins are compared with mmcv's kernels; on either, with figures."""

import sys
from pathlib import Path

import mmcv.ops
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

from mmda.compat import operators

IS_COMPILED = not isinstance(sys.modules[operators.EXTENSION], operators._StandIn)
compiled_only = pytest.mark.skipif(not IS_COMPILED, reason='needs compiled mmcv')


def random_boxes(count, seed):
    corners = torch.rand(count, 2, 2, generator=torch.Generator().manual_seed(seed)) * 70 - 3
    return corners.sort(1).values.flatten(1)


def with_stand_ins(module, call):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules[f'mmcv.ops.{module}'], 'ext_module', operators)
        return call()


def test_stand_ins_are_used_exactly_when_mmcv_ships_no_extension():
    assert any(Path(mmcv.__file__).parent.glob('_ext.*')) == IS_COMPILED


def test_nms_keeps_the_best_of_each_cluster():
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10.0]])
    assert mmcv.ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_roi_align_averages_each_bin():
    features = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    pooled = mmcv.ops.RoIAlign(2)(features, torch.tensor([[0, 0, 0, 4, 4.0]]))
    pooled.sum().backward()
    assert pooled.flatten().tolist() == [2.5, 4.5, 10.5, 12.5]
    assert (features.grad == 0.25).all()


def test_focal_loss_equals_mmdetections_formula():
    logits = torch.randn(20, 3, requires_grad=True)
    labels = torch.arange(20) % 4  # 3 is the background
    loss = with_stand_ins(
        'focal_loss', lambda: _with_gradient(sigmoid_focal_loss(logits, labels), logits)
    )
    one_hot = torch.nn.functional.one_hot(labels)[:, :3]
    torch.testing.assert_close(loss, _with_gradient(py_sigmoid_focal_loss(logits, one_hot), logits))


def _with_gradient(output, tensor):
    weights = torch.linspace(-1, 2, output.numel()).view(output.shape)
    return output, torch.autograd.grad(output, tensor, weights)[0]


@pytest.mark.skipif(IS_COMPILED, reason='compiled mmcv lacks nothing')
def test_missing_operator_says_to_install_full_mmcv():
    with pytest.raises(NotImplementedError, match='softnms needs the compiled mmcv.*mim install'):
        mmcv.ops.soft_nms(random_boxes(3, 0), torch.rand(3))


@compiled_only
@settings(max_examples=50)
@given(st.integers(0, 500), st.integers(0, 99), st.sampled_from([0.3, 0.7]), st.integers(0, 1))
def test_nms_equals_the_compiled_one(count, seed, threshold, offset):
    boxes = random_boxes(count, seed)
    scores = torch.randperm(count, generator=torch.Generator().manual_seed(seed)).float()

    def suppress():
        return mmcv.ops.nms(boxes, scores, threshold, offset)

    torch.testing.assert_close(with_stand_ins('nms', suppress), suppress(), rtol=0, atol=0)


@compiled_only
@settings(max_examples=50)
@given(st.integers(1, 30), st.integers(0, 99), st.sampled_from([0, 2]), st.booleans())
def test_roi_align_equals_the_compiled_one_in_values_and_gradients(count, seed, ratio, aligned):
    features = torch.randn(2, 3, 15, 16, generator=torch.Generator().manual_seed(seed))
    rois = torch.cat([torch.arange(count)[:, None] % 2, random_boxes(count, seed)], 1)
    layer = mmcv.ops.RoIAlign((7, 5), 0.25, ratio, aligned=aligned)

    def pool():
        return _with_gradient(layer(features.requires_grad_(), rois), features)

    torch.testing.assert_close(with_stand_ins('roi_align', pool), pool(), rtol=1e-4, atol=1e-4)
