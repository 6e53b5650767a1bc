"""The batched NMS, RoIAlign and sampler, each against its plain counterpart."""

import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from mmcv.ops import RoIAlign
from mmdet.models.task_modules import RandomSampler

from mmda.models.boxes import BoxBatch
from mmda.models.fast.nms import suppress
from mmda.models.fast.roi_align import pool, separable_roi_align
from mmda.models.fast.sampling import BACKGROUND, UNUSED, sample
from tests.models.common import assert_same, build
from tests.synthetic import random_boxes


def greedy_nms(boxes, scores, labels, threshold):
    clashes = (torchvision.ops.box_iou(boxes, boxes) > threshold) & (labels[:, None] == labels)
    kept = []
    for row in scores.argsort(descending=True, stable=True).tolist():
        if not clashes[row, kept].any():
            kept.append(row)
    return kept


@settings(max_examples=30)
@given(
    count=st.sampled_from([1, 7, 200]),
    limit=st.sampled_from([1, 5, 30, 400]),
    threshold=st.sampled_from([0.02, 0.3, 0.7]),
    classes=st.sampled_from([1, 3]),
    seed=st.integers(0, 999),
)
def test_nms_is_greedy_nms_cut_at_the_limit(count, limit, threshold, classes, seed):
    generator = torch.Generator().manual_seed(seed)
    boxes = random_boxes(3 * count, 40, 40, generator).view(3, count, 4) - 20
    scores = torch.randint(50, (3, count), generator=generator) / 50  # with ties
    labels = torch.randint(classes, (3, count), generator=generator)
    valid = torch.rand(3, count, generator=generator) < torch.tensor([[1.0], [0.5], [0.0]])
    candidates = BoxBatch(boxes, valid, labels, scores)

    result = suppress(candidates, threshold, limit)

    assert result.valid.shape == (3, min(limit, count))
    for found, image in zip(result, candidates, strict=True):
        kept = greedy_nms(image.bboxes, image.scores, image.labels, threshold)[:limit]
        assert torch.equal(found.bboxes, image.bboxes[kept])
        assert torch.equal(found.labels, image.labels[kept])


@pytest.mark.parametrize('copies', [3, 4, 5, 6, 7, 500, 3000])
def test_nms_looks_past_any_run_of_duplicates(copies):
    first, second = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30]])
    boxes = torch.stack([first] * copies + [second] * 3)[None]
    scores = torch.linspace(1, 0, copies + 3)[None]
    found = suppress(BoxBatch(boxes, scores >= 0, (scores * 0).long(), scores), 0.5, limit=2)
    assert torch.equal(found[0].bboxes, torch.stack([first, second]))


def awkward_boxes(height, width):
    """The whole image, specks, slivers, no area at all, and boxes that cross the border."""
    return torch.tensor(
        [
            [0, 0, width, height],
            [0, 0, 0, 0],
            [5, 5, 5.2, 5.1],
            [9, 0, 9, height],
            [0, height - 1, width, height],
            [-20, -20, 10, 10],
            [width - 5, height - 5, width + 20, height + 20],
        ]
    )


def with_image_index(boxes):
    index = torch.arange(len(boxes)).view(-1, 1, 1).expand(-1, boxes.shape[1], 1)
    return torch.cat([index, boxes], -1).flatten(0, 1)


@pytest.mark.parametrize('sampling_ratio', [0, 2])
@pytest.mark.parametrize(
    ('cells', 'bins'), [((9, 23), (7, 7)), ((16, 5), (2, 3)), ((1, 1), (3, 3))]
)
def test_separable_roi_align_is_roi_align(cells, bins, sampling_ratio):
    height, width = 16 * cells[0], 16 * cells[1]
    features = torch.randn(2, 3, *cells, dtype=torch.float64, requires_grad=True)
    boxes = [random_boxes(7, height, width, torch.Generator()), awkward_boxes(height, width)]
    boxes = torch.stack(boxes).double()
    ours = separable_roi_align(RoIAlign(bins, 1 / 16, sampling_ratio), features, boxes)
    rois = with_image_index(boxes)
    theirs = torchvision.ops.roi_align(features, rois, bins, 1 / 16, sampling_ratio, aligned=True)
    assert_same(ours, theirs, [features], tolerance=1e-6)


def extractor_of(strides, **layer):
    return build(
        dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=3, **layer),
            out_channels=2,
            featmap_strides=strides,
            finest_scale=8,
        )
    )


@pytest.mark.parametrize('layer', [{}, dict(sampling_ratio=2), dict(pool_mode='max')], ids=str)
def test_pooling_from_a_pyramid_is_the_extractors(layer):
    extractor = extractor_of([4, 8, 16], **layer)
    features = [torch.randn(2, 2, 64 // s, 96 // s, requires_grad=True) for s in (4, 8, 16, 32)]
    boxes = torch.stack([random_boxes(7, 64, 96, torch.Generator()), awkward_boxes(64, 96)])
    try:
        theirs = extractor(features[:3], with_image_index(boxes))
    except NotImplementedError:
        pytest.skip('needs the compiled mmcv')
    assert_same(pool(extractor, features, boxes), theirs, features, tolerance=1e-4)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16])
@pytest.mark.parametrize('strides', [[8], [8, 16]])
def test_half_precision_features_do_not_round_the_boxes(strides, dtype):
    if dtype == torch.float16 and torch.__version__ < (2, 4):
        pytest.skip('this torch has no fp16 products on a CPU')
    features = [torch.randn(1, 2, 32 // s, 8192 // s).to(dtype) for s in strides]
    boxes = torch.tensor([[[8001.3, 3.0, 8013.9, 20.0], [7003.7, 0.0, 7051.1, 30.0]]])
    extractor = extractor_of(strides)
    exact = extractor([level.float() for level in features], with_image_index(boxes))
    torch.testing.assert_close(pool(extractor, features, boxes).float(), exact, rtol=0, atol=0.03)


def test_every_positive_and_every_negative_is_as_likely_to_be_drawn():
    trials = 3000
    matches = torch.tensor([0] * 4 + [UNUSED] * 2 + [BACKGROUND] * 12).expand(trials, -1)
    ones = torch.ones(trials, 1)
    objects = BoxBatch(torch.ones(trials, 1, 4), ones > 0, ones.long(), ones)
    drawn = sample(RandomSampler(8, pos_fraction=0.25), torch.ones(1, 18, 4), matches, objects)
    assert drawn.valid.all() and (drawn.positive.sum(1) == 2).all()
    rates = drawn.index.flatten().bincount(minlength=18) / trials
    expected = torch.tensor([2 / 4] * 4 + [0] * 2 + [6 / 12] * 12)
    torch.testing.assert_close(rates, expected, rtol=0.08, atol=0)
