"""The Triton kernels against plain torch: on a GPU, or else in Triton's interpreter."""

import pytest
import torch
import torchvision
from mmdet.models.task_modules import MaxIoUAssigner

from mmda.models.boxes import BoxBatch, Supervision
from mmda.models.fast.kernels import load_kernels
from mmda.models.fast.sampling import match
from tests.models.fast.test_operators import awkward_boxes, extractor_of, with_image_index
from tests.synthetic import random_boxes

ON_GPU = torch.cuda.is_available()
DEVICE = 'cuda' if ON_GPU else 'cpu'
on_gpu = pytest.mark.skipif(not ON_GPU, reason='needs a GPU')


@pytest.fixture(scope='module')
def kernels():
    pytest.importorskip('triton', '3.0')
    return load_kernels()


@pytest.fixture(autouse=True)
def short_bands(kernels, monkeypatch):
    """So that the few boxes which the interpreter has time for fill several."""
    if not ON_GPU:
        monkeypatch.setattr(f'{kernels.nms.__module__}.BAND', 256)


def boxes_of(images, count, side, generator):
    return random_boxes(images * count, side, side, generator).view(images, count, 4)


@pytest.mark.parametrize(
    ('count', 'limit', 'threshold', 'classes'),
    [
        (1, 1, 0.5, 1),
        (400, 400, 0.7, 3),
        (400, 150, 0.7, 1),
        (300, 50, 0.05, 2),
        pytest.param(12000, 2000, 0.7, 1, marks=on_gpu),
        pytest.param(9000, 1000, 0.3, 5, marks=on_gpu),
    ],
)
def test_nms_is_torchvisions(kernels, count, limit, threshold, classes):
    generator = torch.Generator().manual_seed(count)
    boxes = boxes_of(3, count, 200, generator) - 50
    labels = torch.randint(classes, (3, count), generator=generator)
    lengths = [count, count // 2, 0]
    valid = torch.arange(count) < torch.tensor(lengths)[:, None]

    rows = kernels.nms(*(each.to(DEVICE) for each in (boxes, labels, valid)), threshold, limit)

    for found, own, groups, length in zip(rows.tolist(), boxes, labels, lengths, strict=True):
        apart = own[:length].double() + 1000 * groups[:length, None]
        kept = torchvision.ops.nms(apart, -torch.arange(length).double(), threshold).tolist()
        assert found == (kept + [-1] * limit)[:limit]


def test_nms_settles_a_chain_in_which_each_box_overlaps_the_next(kernels):
    boxes = torch.arange(140.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.arange(4) // 2 * 4
    ones = torch.ones(1, 140, dtype=torch.long, device=DEVICE)
    rows = kernels.nms(boxes[None].to(DEVICE), ones, ones > 0, 0.5, 70)
    assert rows.tolist() == [list(range(0, 140, 2))]


@pytest.mark.parametrize('shared_priors', [True, False])
@pytest.mark.parametrize(
    'options',
    [dict(min_pos_iou=0.1, ignore_iof_thr=0.5), dict(match_low_quality=False), dict()],
    ids=str,
)
def test_matches_are_those_of_plain_torch(kernels, options, shared_priors):
    generator = torch.Generator().manual_seed(0)
    count = 20000 if ON_GPU else 200

    def padded(length):
        valid = torch.rand(3, length, generator=generator) < torch.tensor([[1], [0.3], [0]])
        # Whole pixels make ties.
        return BoxBatch(boxes_of(3, length, 60, generator).round(), valid, valid, valid)

    parts = padded(35), padded(3)
    parts[1].valid[2] = True
    priors = boxes_of(1 if shared_priors else 3, count, 60, generator).round()
    valid = torch.rand(3, count, generator=generator) < 0.9
    assigner = MaxIoUAssigner(0.5, 0.3, **options)
    moved = (BoxBatch(*(field.to(DEVICE) for field in vars(part).values())) for part in parts)

    found = kernels.match(assigner, priors.to(DEVICE), valid.to(DEVICE), Supervision(*moved))

    assert torch.equal(found.cpu(), match(assigner, priors, valid, Supervision(*parts)))
    assert len(found.unique()) > 10


@pytest.mark.parametrize(('strides', 'sampling_ratio'), [([8], 0), ([4, 8, 16], 0), ([8, 16], 2)])
@pytest.mark.parametrize('dtype', [torch.float32, pytest.param(torch.bfloat16, marks=on_gpu)])
def test_roi_align_is_the_extractors(kernels, strides, sampling_ratio, dtype):
    extractor = extractor_of(strides, sampling_ratio=sampling_ratio)
    torch.manual_seed(0)
    features = [torch.randn(2, 2, 64 // s, 96 // s).to(dtype).float() for s in strides]
    boxes = torch.stack([random_boxes(7, 64, 96, torch.Generator()), awkward_boxes(64, 96)])
    rois, direction = with_image_index(boxes), torch.randn(14, 2, 3, 3)
    levels = extractor.map_roi_levels(rois, len(strides))

    def with_gradients(pool, maps):
        pooled = pool([level.requires_grad_() for level in maps])
        gradients = torch.autograd.grad(pooled, maps, direction.to(pooled))
        return [values.float().cpu() for values in (pooled, *gradients)]

    where = boxes.to(DEVICE), levels.to(DEVICE)
    ours = with_gradients(
        lambda maps: kernels.roi_align(extractor.roi_layers, maps, *where),
        [level.to(DEVICE, dtype, copy=True) for level in features],
    )
    theirs = with_gradients(lambda maps: extractor(maps, rois), features)
    tolerance = 1e-4 if dtype == torch.float32 else 0.03
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
