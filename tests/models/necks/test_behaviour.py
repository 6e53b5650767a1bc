"""What holds for every neck: reversal reverses, padding is unseen, diagnostics are not trained."""

import copy

import pytest
import torch

from mmda.models.layers import GradientReversal
from mmda.models.necks import (
    CategoryAlignmentNeck,
    GlobalAlignmentNeck,
    InstanceAlignmentNeck,
    PrototypeAlignmentNeck,
)
from tests.models.common import gradients, total
from tests.models.steps import inputs_of, leaf, neck_of, random_step

FINE = dict(layers=['fine'])
ADVERSARIAL = {
    'global': (GlobalAlignmentNeck, FINE),
    'pooled': (GlobalAlignmentNeck, dict(FINE, pooled=True)),
    'cosine': (CategoryAlignmentNeck, dict(FINE, similarity='cosine')),
    'learned': (CategoryAlignmentNeck, dict(FINE, threshold=0.0)),
    'slots': (CategoryAlignmentNeck, dict(FINE, threshold=-1.0, max_classes=2)),
    'as printed': (CategoryAlignmentNeck, dict(FINE, threshold=0.0, attended_only=False)),
    'instance': (InstanceAlignmentNeck, dict(widths=(8, 8))),
}
NECKS = {
    **ADVERSARIAL,
    'rpn prototypes': (PrototypeAlignmentNeck, dict(stage='rpn')),
    'rcnn prototypes': (PrototypeAlignmentNeck, dict(stage='rcnn')),
    'no graph': (PrototypeAlignmentNeck, dict(kernel=None)),
}


def test_gradient_reversal_is_the_identity_with_a_negated_gradient():
    values = leaf(5)
    output = GradientReversal(0.3)(values)
    output.square().sum().backward()
    assert torch.equal(output, values)
    torch.testing.assert_close(values.grad, -0.3 * 2 * values)


@pytest.mark.parametrize('name', ADVERSARIAL)
@pytest.mark.parametrize('moved', ['weights', 'features'])
def test_a_step_helps_the_discriminator_through_its_weights_and_hurts_it_through_the_features(
    name, moved
):
    kind, options = ADVERSARIAL[name]
    step, neck = random_step(), neck_of(kind, **options)
    key = 'loss' if name == 'instance' else 'fine.loss'
    stepped = copy.deepcopy(neck)  # with the memory as it is before the first write
    torch.manual_seed(0)  # for the draw of the slots
    before = neck(step)[key]
    old, new = (
        (neck.parameters(), stepped.parameters()) if moved == 'weights' else [inputs_of(step)] * 2
    )
    for value, gradient in zip(new, gradients(before, old), strict=True):
        value.data -= 1e-4 * gradient
    torch.manual_seed(0)
    change = stepped(step)[key] - before
    assert change < 0 if moved == 'weights' else change > 0


@pytest.mark.parametrize('name', ['global', 'pooled', 'cosine', 'learned'])
def test_without_reverse_source_only_the_sources_gradient_is_gone(name):
    kind, options = ADVERSARIAL[name]
    outcomes = []
    for reverse_source in (True, False):
        step, neck = random_step(), neck_of(kind, **options, reverse_source=reverse_source)
        loss = neck(step)['fine.loss']
        features, *weights = gradients(loss, [step.maps['fine'].values, *neck.parameters()])
        assert features[: step.num_source].any() == reverse_source
        outcomes.append([loss, features[step.num_source :], *weights])
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize('name', NECKS)
def test_padding_reaches_no_loss_diagnostic_or_memory(name):
    kind, options = NECKS[name]
    outcomes = []
    for padding in (0.0, 7.0):
        step, neck = random_step(), neck_of(kind, **options)
        features, rois = step.maps['fine'], step.rois
        padded = [(features.values, ~features.valid[:, None].expand_as(features.values))]
        rows = rois.pooled, rois.embedding, rois.scores, rois.proposals.scores, rois.refined
        padded += [(values, ~rois.proposals.valid) for values in rows]
        for values, where in padded:
            values.data[where] += padding
        results = neck(step)
        total(results).backward()
        assert not any(
            values.grad[where].any() for values, where in padded if values.grad is not None
        )
        outcomes.append({**results, **neck.state_dict()})
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize('name', NECKS)
def test_losses_and_only_losses_are_named_so(name):
    kind, options = NECKS[name]
    step = random_step()
    step.class_names = ['blossom', 'car', 'loss']
    results = neck_of(kind, **options)(step)
    assert len(results) > 1
    for key, value in results.items():
        assert value.shape == () and value.requires_grad == ('loss' in key), key


def test_a_class_mask_holds_the_cells_centred_in_its_boxes_and_never_none():
    step = random_step(source=1, num_boxes=2)
    step.source_objects.boxes[0] = torch.tensor([[5.0, 3, 29, 13], [41, 17, 42, 18]])
    step.source_objects.labels[0] = torch.tensor([0, 2])
    masks = step.maps['fine'].class_masks(step.source_objects, 3)[:, 0]
    expected = [[0, y, x] for y in (0, 1) for x in (1, 2, 3)] + [[2, 2, 5]]
    assert masks.nonzero().tolist() == expected


def test_a_cell_is_valid_when_it_holds_a_pixel_of_the_image():
    valid = random_step().maps['coarse'].valid
    assert [(image.any(1).sum(), image.any(0).sum()) for image in valid] == [
        (3, 4),
        (2, 4),
        (3, 2),
        (3, 3),
    ]
