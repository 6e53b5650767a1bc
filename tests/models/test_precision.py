"""Under plain autocast, as MMEngine's own runner applies it."""

import pytest
import torch

from tests.models.common import NECKS, batch, detector, losses_of, teacher, total

NO_FP16 = pytest.mark.skipif(torch.__version__ < (2, 4), reason='no fp16 on a CPU in this torch')
DTYPES = [torch.bfloat16, pytest.param(torch.float16, marks=NO_FP16)]


def finite_step(model, data, dtype):
    with torch.autocast('cpu', dtype):
        losses = losses_of(model, data)
    total(losses).backward()
    for name, value in losses.items():
        assert all(v.isfinite() for v in (value if isinstance(value, list) else [value])), name
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad is not None, name
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name
    return losses


@pytest.mark.parametrize('dtype', DTYPES, ids=str)
@pytest.mark.parametrize('objective', ['soft', 'hard'])
def test_every_weight_gets_a_finite_gradient(dtype, objective):
    finite_step(detector(adaptation=NECKS, self_training=teacher(objective)), batch(), dtype)


@pytest.mark.slow
@pytest.mark.parametrize('dtype', DTYPES, ids=str)
@pytest.mark.parametrize('fast', [True, False], ids=['fast', 'stock'])
def test_at_real_proposal_counts_and_coordinates(dtype, fast):
    model = detector(
        adaptation=NECKS,
        self_training=teacher('soft'),
        fast=fast,
        num_rois=300,
        backbone=dict(base_channels=16, stem_channels=16),  # See `tests.tiny.narrow`.
        neck__in_channels=[32, 64],
        train_cfg__rpn_proposal=dict(nms_pre=12000, max_per_img=2000),
        test_cfg__rpn=dict(nms_pre=6000, max_per_img=300),
    )
    steps = []
    model.adaptation['rpn'].register_forward_pre_hook(lambda _, inputs: steps.extend(inputs))
    # Areas here are past fp16's range, and coordinates past bf16's whole numbers.
    finite_step(model, batch([(288, 1200)], [(288, 1200)], num_boxes=18), dtype)
    boxes = steps[0].rois.proposals.boxes
    assert boxes.shape == (2, 300, 4) and steps[0].rois.proposals.valid.all()
    assert (boxes != boxes.to(dtype).float()).float().mean() > 0.5
