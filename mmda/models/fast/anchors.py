"""An RPN's anchors as one flat list over all levels: sample them, and read only those drawn."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules import AnchorGenerator
from mmdet.structures import SampleList
from torch import Tensor

from mmda.models.boxes import Supervision
from mmda.models.fast.sampling import Samples, match, sample
from mmda.models.sizes import image_sizes
from mmda.models.tensors import device_constant, to_fp32

Shapes = tuple[tuple[int, int], ...]


def map_shapes(features: Sequence[Tensor]) -> Shapes:
    return tuple((level.shape[2], level.shape[3]) for level in features)


@device_constant
def flat_anchors(
    generator: AnchorGenerator, shapes: Shapes, device: torch.device
) -> tuple[Tensor, Tensor]:
    """All anchors [A, 4], and the top left pixel [A, 2] of each one's cell."""
    levels = generator.grid_priors(shapes, device=device)
    cells = [
        (anchors.view(-1, len(base), 4)[:, :1, :2] - base[0, :2].to(device)).round()
        for anchors, base in zip(levels, generator.base_anchors, strict=True)
    ]
    return torch.cat(levels), torch.cat(cells).expand(-1, generator.num_base_priors[0], -1).flatten(
        0, 1
    )


@device_constant
def _neighbours(shapes: Shapes, device: torch.device) -> Tensor:
    """The flat index [cells, 9] of each cell's 3 x 3 window; -1 beyond the border."""
    windows, first = [], 0
    for height, width in shapes:
        cells = torch.arange(first, first + height * width, device=device).view(height, width)
        windows.append(F.pad(cells, (1, 1, 1, 1), value=-1).unfold(0, 3, 1).unfold(1, 3, 1))
        first += height * width
    return torch.cat([window.reshape(-1, 9) for window in windows])


def sample_anchors(
    head: RPNHead, features: Sequence[Tensor], truth: Supervision, data_samples: SampleList
) -> Samples:
    """The anchors that ``head`` trains on, drawn by its own assigner's and sampler's settings."""
    device = features[0].device
    anchors, cells = flat_anchors(head.prior_generator, map_shapes(features), device)
    padded = image_sizes(data_samples, device, 'pad_shape')
    valid = (cells[:, 0] < padded[:, :1]) & (cells[:, 1] < padded[:, 1:])
    if (border := head.train_cfg['allowed_border']) >= 0:
        inside = (anchors[:, :2] >= -border) & (
            anchors[:, 2:] < image_sizes(data_samples, device)[:, None] + border
        )
        valid = valid & inside.all(-1)
    matches = match(head.assigner, anchors[None], valid, truth)
    return sample(head.sampler, anchors[None], matches, truth.objects)


def read_anchors(head: RPNHead, features: Sequence[Tensor], index: Tensor) -> tuple[Tensor, Tensor]:
    """The logits [B, S] and deltas [B, S, 4] of the anchors ``index`` [B, S].

    The loss reads a few hundred anchors, so the head runs on their 3 x 3 windows alone, and the
    backward pass is as small.
    """
    cells = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in features], 1)
    window = _neighbours(map_shapes(features), index.device)[index // head.num_base_priors]
    first = torch.arange(0, len(cells) * cells.shape[1], cells.shape[1], device=index.device)
    rows = (window.clamp(min=0) + first[:, None, None]).flatten()
    patches = cells.flatten(0, 1).index_select(0, rows).view(*window.shape, -1)
    patches = (patches * (window >= 0)[..., None]).flatten(2)
    conv = head.rpn_conv
    hidden = F.linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias).relu()
    logits, deltas = (
        to_fp32(F.linear(hidden, output.weight.flatten(1), output.bias))
        for output in (head.rpn_cls, head.rpn_reg)
    )
    shape = (index % head.num_base_priors)[..., None]
    deltas = deltas.unflatten(2, (-1, 4)).gather(2, shape[..., None].expand(-1, -1, 1, 4))
    return logits.gather(2, shape)[..., 0], deltas[:, :, 0]
