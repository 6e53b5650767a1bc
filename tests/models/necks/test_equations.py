"""Each neck, whole, against its paper: values, and gradients to its weights and to the detector."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmda.errors import UserError
from mmda.models.necks import (
    CategoryAlignmentNeck,
    GlobalAlignmentNeck,
    InstanceAlignmentNeck,
    PrototypeAlignmentNeck,
)
from tests.models import gpa_paper
from tests.models.common import assert_same, total
from tests.models.mega_cda_paper import align_categories, convolve
from tests.models.steps import inputs_of, neck_of, random_step, reversed_by

LAYERS = ['fine', 'coarse']
STEPS = st.fixed_dictionaries(
    dict(seed=st.integers(0, 999), source=st.integers(1, 2), target=st.integers(1, 2))
)


def by_domain(step, values, valid):
    split = step.num_source
    return values[:split][valid[:split]], values[split:][valid[split:]]


@settings(max_examples=6)
@given(STEPS)
def test_global_alignment_is_eq_1(shape):
    step = random_step(**shape)
    neck = neck_of(GlobalAlignmentNeck, layers=LAYERS, weight=0.3, reversal=0.7)
    results = neck(step)
    for name, discriminator in zip(LAYERS, neck.discriminators, strict=True):
        maps = reversed_by(step.maps[name].values, 0.7)
        probabilities = convolve(discriminator, 0, maps)[:, 0].sigmoid()
        source, target = by_domain(step, probabilities, step.maps[name].valid)
        expected = 0.3 * (((1 - source) ** 2).mean() + (target**2).mean())
        assert_same(results[f'{name}.loss'], expected, [*inputs_of(step), *neck.parameters()])
        hits = (source > 0.5).double().mean() + (target < 0.5).double().mean()
        assert results[f'{name}.acc'].item() == pytest.approx(50 * hits.item())


def test_a_pooled_discriminator_gives_one_verdict_an_image():
    step, focal = random_step(), dict(type='FocalDomainLoss', gamma=5)
    neck = neck_of(GlobalAlignmentNeck, layers=['fine'], pooled=True, loss=focal)
    features = step.maps['fine']
    logits = convolve(neck.discriminators[0], 0, reversed_by(features.values, 0.2))[:, 0]
    means = [image[valid].mean() for image, valid in zip(logits, features.valid, strict=True)]
    source, target = torch.stack(means).sigmoid().split(2)
    expected = -((1 - source) ** 5 * source.log()).mean() - (target**5 * (1 - target).log()).mean()
    assert_same(total(neck(step)), expected, [*inputs_of(step), *neck.parameters()])


def check_categories(step, classes=3, **options):
    options = {'layers': LAYERS, 'width': 8, 'weight': 0.3, 'memory_weight': 0.2, **options}
    neck = neck_of(CategoryAlignmentNeck, classes, **options)
    literal = [align_categories(neck, level, step) for level in range(2)]
    results = neck(step)
    for name, memory, (losses, items) in zip(LAYERS, neck.memories, literal, strict=True):
        ours = {key: value for key, value in results.items() if key.startswith(f'{name}.loss')}
        assert list(ours) == [f'{name}.{key}' for key in losses]
        for own, expected in zip(ours.values(), losses.values(), strict=True):
            assert_same(own, expected, [*inputs_of(step), *neck.parameters()], tolerance=1e-7)
        torch.testing.assert_close(memory.items, items)
    return results


@pytest.mark.parametrize('similarity', ['cosine', 'learned'])
@settings(max_examples=8)
@given(shape=STEPS, classes=st.sampled_from([1, 3]), num_boxes=st.sampled_from([0, 1, 6]))
@example(shape={}, classes=3, num_boxes=0)
def test_category_alignment_is_eqs_2_to_12(similarity, shape, classes, num_boxes):
    step = random_step(**shape, classes=classes, num_boxes=num_boxes)
    check_categories(step, classes, similarity=similarity)


@pytest.mark.parametrize(('similarity', 'threshold'), [('cosine', 0.75), ('learned', 0.0)])
def test_category_alignment_where_some_cells_are_attended_and_some_not(similarity, threshold):
    results = check_categories(random_step(), similarity=similarity, threshold=threshold)
    assert results['fine.loss'] > 0
    for domain in ('source', 'target'):
        assert any(0 < results[f'fine.{domain}_share.class{k}'] < 100 for k in range(3))


def test_with_nothing_attended_the_discriminators_rest_but_stay_in_the_graph():
    neck = neck_of(CategoryAlignmentNeck, layers=['fine'], threshold=1.1)
    results = neck(random_step())
    total(results).backward()
    assert results['fine.loss'] == 0 and results['fine.acc.class0'] == 50
    assert all(parameter.grad is not None for parameter in neck.parameters())
    assert not any(parameter.grad.any() for parameter in neck.discriminators.parameters())


def test_the_target_is_never_written_to_the_memory():
    memories = []
    for shift in (0, 1):
        step = random_step()
        neck = neck_of(CategoryAlignmentNeck, layers=['fine'])
        step.maps['fine'].values.data[step.num_source :] += shift
        neck(step)
        memories.append(neck.memories[0].items)
    assert torch.equal(*memories)


@pytest.mark.parametrize('stage', ['rpn', 'rcnn'])
@pytest.mark.parametrize('kernel', ['iou', 'gaussian', None])
@settings(max_examples=4)
@given(shape=STEPS, classes=st.sampled_from([1, 3]), learnable=st.booleans())
def test_prototype_alignment_is_gpa(stage, kernel, shape, classes, learnable):
    step = random_step(**shape, classes=classes)
    options = dict(stage=stage, kernel=kernel, learnable=learnable, dim=3, weight=0.3)
    neck, rois = neck_of(PrototypeAlignmentNeck, classes, **options), step.rois
    images = []
    for i, valid in enumerate(rois.proposals.valid):
        if stage == 'rpn':
            objectness = rois.proposals.scores[i]
            scores = torch.stack([objectness, 1 - objectness], 1)
            boxes, features = rois.proposals.boxes[i], rois.pooled[i].flatten(1)
        else:
            boxes, features, scores = rois.refined[i], rois.embedding[i], rois.scores[i]
        features, scores = neck.embed(features[valid]), scores[valid]
        if kernel:
            features, scores = gpa_paper.aggregate(boxes[valid], features, scores, kernel)
        if kernel and learnable:
            features = features @ neck.graph.matrices[0]
            scores = (scores @ neck.graph.matrices[1]).relu()
        images.append((features, scores))
    source, target = (
        [torch.cat(part) for part in zip(*domain, strict=True)]
        for domain in (images[: step.num_source], images[step.num_source :])
    )
    expected = 0.3 * gpa_paper.loss(source, target)
    assert_same(total(neck(step)), expected, [*inputs_of(step), *neck.parameters()])


def test_instance_alignment_and_its_consistency_are_da_fasters():
    step = random_step()
    image = neck_of(GlobalAlignmentNeck, layers=['fine'], reversal=0.1)
    neck = neck_of(InstanceAlignmentNeck, widths=(8, 8), consistent_with='fine')
    with pytest.raises(UserError, match='GlobalAlignmentNeck'):
        neck.connect([neck])
    neck.connect([neck, image])
    results = neck(step)

    features, valid = step.maps['fine'], step.rois.proposals.valid
    embedding = reversed_by(step.rois.embedding, 0.1).mT[..., None]
    probabilities = convolve(neck.discriminator, 0, embedding)[:, 0, :, 0].sigmoid()
    source, target = by_domain(step, probabilities, valid)
    cells = convolve(image.discriminators[0], 0, reversed_by(features.values, 0.1))[:, 0].sigmoid()
    gaps = [
        probabilities[i, valid[i]] - cells[i, features.valid[i]].mean() for i in range(len(valid))
    ]
    inputs = [*inputs_of(step), *neck.parameters(), *image.parameters()]
    assert_same(results['loss'], -source.log().mean() - (1 - target).log().mean(), inputs)
    assert_same(results['loss_consistency'], 0.1 * torch.cat(gaps).abs().mean(), inputs)
