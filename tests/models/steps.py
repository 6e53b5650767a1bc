"""Made-up ``Step`` records in float64, to run a neck without a detector."""

import torch

from mmda.models.boxes import BoxBatch
from mmda.models.step import DetectorSpec, FeatureMap, RoIs, Step
from tests.synthetic import random_boxes, random_instances

CHANNELS = {'fine': 3, 'coarse': 5}
STRIDES = {'fine': 8, 'coarse': 16}
POOLED, EMBEDDING, NUM_ROIS = (2, 2, 2), 6, 7
# Heights and widths; each image but the first is padded.
SIZES = [(48, 64), (30, 64), (48, 21), (33, 40)]


def spec(classes=3):
    return DetectorSpec(classes, CHANNELS, STRIDES, roi_sizes=(8, EMBEDDING))


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def random_scores(*shape):
    """Rows that sum to 1, sharp enough for some classes to be absent."""
    return (2 * torch.randn(*shape, dtype=torch.float64)).softmax(-1)


def random_rois(sizes, classes):
    """Image i has i padded rows."""
    shape = len(sizes), NUM_ROIS
    boxes, refined = (
        torch.stack([random_boxes(NUM_ROIS, 20, 20, torch.default_generator) for _ in sizes])
        for _ in range(2)
    )
    valid = torch.arange(NUM_ROIS) < NUM_ROIS - torch.arange(len(sizes))[:, None]
    proposals = BoxBatch(boxes.double(), valid, valid.long() * 0, torch.rand(shape).double())
    scores = random_scores(*shape, classes + 1)
    return RoIs(proposals, leaf(*shape, *POOLED), leaf(*shape, EMBEDDING), scores, refined.double())


def random_step(seed=0, source=2, target=2, classes=3, num_boxes=3):
    torch.manual_seed(seed)
    sizes = SIZES[: source + target]
    maps = {
        name: FeatureMap.of(
            leaf(len(sizes), CHANNELS[name], 48 // stride, 64 // stride),
            stride,
            torch.tensor(sizes).flip(1),
        )
        for name, stride in STRIDES.items()
    }
    objects = [
        random_instances(num_boxes, *size, classes, torch.default_generator)
        for size in sizes[:source]
    ]
    names = [f'class{k}' for k in range(classes)]
    rois = random_rois(sizes, classes)
    return Step(source, maps, BoxBatch.of(objects, torch.device('cpu')), names, rois)


def inputs_of(step):
    """All that a neck's gradient can reach in the detector."""
    return [*(level.values for level in step.maps.values()), step.rois.pooled, step.rois.embedding]


def neck_of(kind, classes=3, **options):
    """In float64, and with no bias at zero, as none is after a step."""
    neck = kind(spec(classes), **options).double()
    with torch.no_grad():
        for parameter in neck.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    for name, items in neck.named_buffers():
        if name.endswith('items'):
            items.div_(items.norm(dim=-1, keepdim=True))
    return neck


def reversed_by(values, scale):
    """Gradient reversal, from plain arithmetic."""
    return (1 + scale) * values.detach() - scale * values
