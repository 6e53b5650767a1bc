"""A step can be recorded once and replayed on other batches, which needs no GPU to be shown."""

import copy

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from mmda.models.fast.replay import why_not_replayable
from tests.models.common import (
    METHODS,
    NECKS,
    add_pseudo_labels,
    at_iteration,
    batch,
    detector,
    ready,
    teacher,
)
from tests.models.stock import adaptive_config

SCHEDULE = dict(burn_in=2, ramp=10)
EVERY_PART = dict(adaptation=NECKS, self_training=teacher('hard'), **SCHEDULE)
new_torch = pytest.mark.skipif(torch.__version__ < (2, 4), reason='older tracers lack operators')


def inputs_at(model, iteration, sizes, boxes):
    at_iteration(iteration)
    data = model.data_preprocessor(
        add_pseudo_labels(model, batch(sizes, sizes[:1], boxes, seed=iteration)), True
    )
    return model.step_inputs(data['inputs'], data['data_samples'])


def step(model, inputs):
    """The log and the gradients."""
    loss, logged = model.parse_losses(model.losses_of(inputs))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return [*logged.values(), *torch.autograd.grad(loss, weights, allow_unused=True)]


def model_of(name):
    if name == 'pyramid':
        return ready(adaptive_config('faster', **EVERY_PART))
    return detector(name, **SCHEDULE)


@new_torch
@pytest.mark.parametrize('name', [*METHODS, 'pyramid'])
def test_a_whole_step_runs_on_tensors_that_have_no_values(name):
    model = model_of(name)
    assert why_not_replayable(model) is None
    inputs = inputs_at(model, 3, [(64, 96)] * 2, 3)
    real = step(model, inputs)  # which fills the caches of constants
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake = step(model, inputs)
    assert [getattr(each, 'shape', None) for each in fake] == [
        getattr(each, 'shape', None) for each in real
    ]


@new_torch
@pytest.mark.parametrize(
    'name',
    [
        'best',
        *(pytest.param(n, marks=pytest.mark.slow) for n in [*METHODS, 'pyramid'] if n != 'best'),
    ],
)
def test_a_recorded_step_holds_for_other_images_sizes_boxes_and_iterations(name):
    model = model_of(name)
    first = inputs_at(model, 3, [(64, 96), (64, 96)], [3, 3])
    second = inputs_at(model, 7, [(60, 90), (30, 50)], [1, 3])
    assert first.signature == second.signature
    step(model, first)
    recorded = make_fx(lambda *_: step(model, first))(*first.tensors())
    assert 'lift_fresh' not in recorded.code  # a copy from the host
    results, state = [], copy.deepcopy(model.state_dict())
    for run in (lambda: step(model, second), lambda: recorded(*second.tensors())):
        model.load_state_dict(state)
        torch.manual_seed(0)
        results.append(run())
    torch.testing.assert_close(*results)


def test_off_the_cpu_boxes_are_padded_to_few_lengths():
    model, lengths = detector().to('meta'), set()
    for count in (0, 1, 17, 64, 65, 100, 128, 129):
        samples = [
            sample.to('meta') for sample in batch(target=(), num_boxes=count)['data_samples']
        ]
        inputs = model.step_inputs(torch.empty(1, 3, 64, 96, device='meta'), samples)
        assert inputs.truth.length >= count
        lengths.add(inputs.signature)
    assert len(lengths) == 3


class OwnNeck(torch.nn.Module):
    """It might count steps in Python, which a recording would not repeat."""


def test_what_a_recording_might_get_wrong_is_named():
    model = detector()
    model.adaptation['own'] = OwnNeck()
    assert 'OwnNeck' in why_not_replayable(model)
    assert 'with_cp' in why_not_replayable(detector(backbone__with_cp=True))
    soft_nms = detector(test_cfg__rcnn__nms__type='soft_nms')
    assert 'stock code' in why_not_replayable(soft_nms)
    assert why_not_replayable(detector(fast=False))
    for name in ('mask', 'cascade', 'retinanet', 'DETR'):
        assert why_not_replayable(ready(adaptive_config(name)))
