import torch
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures.bbox import HorizontalBoxes, bbox_overlaps
from mmengine.structures import InstanceData

from mmda.models.boxes import BoxBatch, decode, encode, iou
from mmda.models.tensors import full_precision, masked_mean
from tests.synthetic import random_boxes, random_instances


def test_a_box_batch_reads_back_as_the_instances_it_was_made_of():
    images = [random_instances(n, 64, 64, 5, torch.Generator().manual_seed(n)) for n in (2, 0, 700)]
    boxes = [image.bboxes for image in images]
    images[0].bboxes = HorizontalBoxes(boxes[0])
    padded = BoxBatch.of(images, torch.device('cpu'))
    assert padded.boxes.shape == (3, 700, 4)
    for read, image, expected in zip(padded, images, boxes, strict=True):
        assert torch.equal(read.bboxes, expected) and torch.equal(read.labels, image.labels)


def test_a_batch_without_boxes_keeps_one_invalid_row():
    padded = BoxBatch.of([InstanceData(), InstanceData()], torch.device('cpu'))
    assert padded.valid.tolist() == [[False], [False]]


def test_iou_and_deltas_are_mmdetections():
    first, second = random_boxes(40, 60, 90, torch.Generator()).view(2, 20, 4)
    degenerate = torch.cat([first, torch.zeros(1, 4)])
    assert torch.equal(iou(degenerate, degenerate), bbox_overlaps(degenerate, degenerate))
    coder = DeltaXYWHBBoxCoder((0.1, 0, 0, -0.2), (0.1, 0.2, 0.3, 0.4))
    torch.testing.assert_close(encode(coder, first, second), coder.encode(first, second))
    deltas = 10 * torch.randn(20, 4)  # past the bound on growth, and past the border
    ours = decode(coder, first[None], deltas[None], torch.tensor([[90, 60]]))[0]
    torch.testing.assert_close(ours, coder.decode(first, deltas, (60, 90)), rtol=0, atol=1e-3)


def test_a_weighted_mean_takes_tiny_weights_seriously_and_none_as_zero():
    values = torch.tensor([[1.0, 3.0], [1.0, 3.0]], requires_grad=True)
    weights = torch.tensor([[1e-15, 3e-15], [0, 0]], requires_grad=True)
    mean = masked_mean(values, weights)
    torch.testing.assert_close(mean, torch.tensor([2.5, 0]))
    mean.sum().backward()
    assert values.grad.isfinite().all() and weights.grad.isfinite().all()


def test_full_precision_widens_half_precision_alone():
    product = full_precision(lambda pair: pair[0] @ pair[1])
    with torch.autocast('cpu', torch.bfloat16):
        assert product([torch.eye(2).bfloat16(), torch.eye(2)]).dtype == torch.float32
        assert product([torch.eye(2).double()] * 2).dtype == torch.float64
