"""RoIAlign over padded boxes, with no boolean indexing and with coordinates kept in fp32."""

from collections.abc import Sequence

import torch
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import BaseRoIExtractor, SingleRoIExtractor
from torch import Tensor

from mmda.models.fast.kernels import kernels_for
from mmda.models.tensors import to_fp32

# Bounds the intermediate of the separable RoIAlign, by taking a part of the boxes at a time.
MAX_STRIP_VALUES = 2**24


def _axis_weights(layer: RoIAlign, start: Tensor, end: Tensor, bins: int, length: int) -> Tensor:
    """How much each of ``length`` cells gives to each bin, [B, N, bins, length], on one axis."""
    start = (start * layer.spatial_scale - 0.5)[..., None, None]
    step = ((end * layer.spatial_scale - 0.5)[..., None, None] - start) / bins
    # No bin of a box inside the image is longer than this.
    most = layer.sampling_ratio or length // bins + 2
    count = torch.full_like(step, most) if layer.sampling_ratio else step.ceil().clamp(1, most)
    point = torch.arange(most, device=start.device)
    position = start + step * (
        torch.arange(bins, device=start.device)[:, None] + (point + 0.5) / count
    )
    share = ((point < count) & (position >= -1) & (position <= length)) / count
    if not layer.sampling_ratio:
        share = share * (step > 0)
    position = position.clamp(0, length - 1)
    low = position.long()
    upper_share = (position - low) * share
    weights = start.new_zeros(*position.shape[:-1], length)
    weights.scatter_add_(-1, low, share - upper_share)
    return weights.scatter_add_(-1, (low + 1).clamp(max=length - 1), upper_share)


def separable_roi_align(layer: RoIAlign, features: Tensor, boxes: Tensor) -> Tensor:
    """``layer`` on ``features`` [B, C, H, W] and ``boxes`` [B, N, 4], as two matrix products.

    Bilinear sampling on a grid factors by axis. The products run in mixed precision, and their
    backward pass needs no atomic adds.
    """
    (images, channels, height, width), (rows, columns) = features.shape, layer.output_size
    down = _axis_weights(layer, boxes[..., 1], boxes[..., 3], rows, height).to(features.dtype)
    across = _axis_weights(layer, boxes[..., 0], boxes[..., 2], columns, width).to(features.dtype)
    # The width goes first: in landscape images that leaves the smaller intermediate.
    by_column = features.permute(0, 3, 2, 1).reshape(images, width, -1)
    size, parts = max(1, MAX_STRIP_VALUES // (images * columns * height * channels)), []
    for part_down, part_across in zip(down.split(size, 1), across.split(size, 1), strict=True):
        strips = (part_across.flatten(1, 2) @ by_column).view(images, -1, columns, height, channels)
        parts.append(part_down[:, :, None] @ strips)
    pooled = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    return pooled.flatten(0, 1).permute(0, 3, 2, 1)


def _rois(boxes: Tensor) -> Tensor:
    """``boxes`` [B, N, 4] as MMDetection's rows [B * N, 5], each led by its image's index."""
    image = torch.arange(len(boxes), device=boxes.device).view(-1, 1, 1).expand_as(boxes[..., :1])
    return torch.cat([image, boxes], -1).flatten(0, 1)


def _stock_roi_align(layer: RoIAlign, features: Tensor, boxes: Tensor) -> Tensor:
    return layer(to_fp32(features).contiguous(), _rois(boxes))


def pool(extractor: BaseRoIExtractor, features: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """What ``extractor`` gives for ``boxes`` [B, N, 4]: [B * N, C, h, w]."""
    features, layers = features[: extractor.num_inputs], extractor.roi_layers
    # An overflow in the RPN must end in a loss that is not finite, and not in a wild index.
    boxes, layer = boxes.nan_to_num(0, 0, 0), layers[0]
    plain = type(extractor) is SingleRoIExtractor and type(layer) is RoIAlign
    if not (plain and layer.aligned and layer.pool_mode == 'avg'):
        # Extractors cast the boxes to the features' type.
        return extractor([level.contiguous() for level in to_fp32(features)], _rois(boxes))
    # On a GPU, the separable form alone adds up its gradient in a fixed order.
    in_order = boxes.is_cuda and torch.are_deterministic_algorithms_enabled()
    kernels = None if in_order else kernels_for(features[0])
    if len(features) == 1:
        if not kernels:
            return separable_roi_align(layer, features[0], boxes)
        levels = boxes.new_zeros(boxes[..., 0].numel(), dtype=torch.long)
    else:
        levels = extractor.map_roi_levels(_rois(boxes), len(features))
    if kernels:
        return kernels.roi_align(layers, features, boxes, levels)
    align, levels = (
        separable_roi_align if in_order else _stock_roi_align,
        levels.view(len(boxes), -1, 1),
    )
    # A point far outside the image pools to zeros, at almost no cost.
    first, *others = (
        align(layers[level], values, torch.where(levels == level, boxes, -1e4))
        for level, values in enumerate(features)
    )
    return sum(others, first)
