"""RoIAlign on channels-last maps of any precision, each box from its own level of a pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from mmcv.ops import RoIAlign
from torch import Tensor

CHANNELS, WARPS = 64, 8


@triton.jit
def _weights(start, step, count, cells, length, bins):
    """How much each of ``cells`` [L] gives to each of ``bins`` [P] on one axis, as [P, L]."""
    weights = tl.zeros([bins.shape[0], cells.shape[0]], tl.float32)
    for point in range(count):
        position = start + step * (bins + (point + 0.5) / count)
        share = tl.where((position >= -1) & (position <= length), 1.0 / count, 0.0)
        position = tl.minimum(tl.maximum(position, 0.0), length - 1.0)
        weights += share[:, None] * tl.maximum(1 - tl.abs(position[:, None] - cells[None, :]), 0.0)
    return weights


@triton.jit
def _axis(low, high, scale, ratio, bins, length):
    """A box's start, its bins' length, their points, and the cells from and to that it reads."""
    start, end = low * scale - 0.5, high * scale - 0.5
    step = (end - start) / bins
    count = tl.where(ratio > 0, ratio, tl.minimum(tl.ceil(step), length + 2.0).to(tl.int32))
    first = tl.minimum(tl.maximum(tl.minimum(start, end), 0.0), length - 1.0).to(tl.int32)
    last = tl.minimum(tl.maximum(tl.maximum(start, end), 0.0) + 1, length - 1.0).to(tl.int32)
    return start, step, count, first, last + 1


@triton.jit(do_not_specialize=['level', 'per_image', 'height', 'width', 'ratio'])
def _kernel(
    features,
    pooled,
    boxes,
    levels,
    level,
    per_image,
    height,
    width,
    scale,
    ratio,
    channels,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BACKWARD: tl.constexpr,
):
    """Pools one box, or with BACKWARD adds the gradient ``pooled`` to that of the ``features``.

    The box's cells are taken 4 x 8 at a time, and meet its bins in one matrix product.
    """
    box = tl.program_id(0).to(tl.int64)
    if tl.load(levels + box) == level:
        at = boxes + 4 * box
        x, dx, nx, left, right = _axis(tl.load(at), tl.load(at + 2), scale, ratio, COLUMNS, width)
        y, dy, ny, top, bottom = _axis(tl.load(at + 1), tl.load(at + 3), scale, ratio, ROWS, height)
        bins, tile = tl.arange(0, BINS), tl.arange(0, 32)
        channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
        is_channel = (channel < channels)[None, :]
        image = features + box // per_image * height * width * channels + channel[None, :]
        own = pooled + (box * ROWS * COLUMNS + bins[:, None]) * channels + channel[None, :]
        is_bin = (bins < ROWS * COLUMNS)[:, None] & is_channel
        if BACKWARD:
            values = tl.load(own, is_bin, 0.0)
        else:
            values = tl.zeros([BINS, CHANNELS], tl.float32)
        for row in range(top, bottom, 4):
            rows = row + tile // 8
            down = _weights(y, dy, ny, rows, height, bins // COLUMNS)
            for column in range(left, right, 8):
                columns = column + tile % 8
                weights = down * _weights(x, dx, nx, columns, width, bins % COLUMNS)
                weights = weights.to(pooled.dtype.element_ty)
                cells = image + ((rows * width + columns) * channels)[:, None]
                is_cell = ((rows < bottom) & (columns < right))[:, None] & is_channel
                if BACKWARD:
                    spread = tl.dot(tl.trans(weights), values, input_precision='ieee')
                    tl.atomic_add(cells, spread, is_cell, sem='relaxed')
                else:
                    values += tl.dot(weights, tl.load(cells, is_cell, 0.0), input_precision='ieee')
        if not BACKWARD:
            tl.store(own, values, is_bin)


def _launch(
    layers: Sequence[RoIAlign],
    maps: Sequence[Tensor],
    pooled: Tensor,
    boxes: Tensor,
    levels: Tensor,
    backward: bool,
) -> None:
    count, channels, rows, columns = pooled.shape
    for level, (layer, values) in enumerate(zip(layers, maps, strict=False)):
        _kernel[(count, triton.cdiv(channels, CHANNELS))](
            *(values, pooled, boxes, levels, level, boxes.shape[1], *values.shape[2:]),
            *(layer.spatial_scale, layer.sampling_ratio, channels, rows, columns),
            *(max(16, triton.next_power_of_2(rows * columns)), CHANNELS, backward),
            num_warps=WARPS,
            num_stages=1,
        )


def _channels_last(values: Tensor) -> Tensor:
    return values.contiguous(memory_format=torch.channels_last)


class _RoIAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layers: Any, boxes: Tensor, levels: Tensor, *maps: Tensor) -> Tensor:
        ctx.layers, ctx.shapes = layers, [values.shape for values in maps]
        ctx.save_for_backward(boxes, levels)
        shape = len(levels), *layers[0].output_size, maps[0].shape[1]
        pooled = maps[0].new_empty(shape).permute(0, 3, 1, 2)
        _launch(layers, list(map(_channels_last, maps)), pooled, boxes, levels, backward=False)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        options: Any = dict(device=gradient.device, memory_format=torch.channels_last)
        sums = [torch.empty(shape, dtype=torch.float32, **options).zero_() for shape in ctx.shapes]
        boxes, levels = ctx.saved_tensors
        _launch(ctx.layers, sums, _channels_last(gradient), boxes, levels, backward=True)
        return None, None, None, *sums


def roi_align(
    layers: Sequence[RoIAlign], features: Sequence[Tensor], boxes: Tensor, levels: Tensor
) -> Tensor:
    """The maps [B * N, C, h, w] of ``boxes`` [B, N, 4], from the ``levels`` [B * N] named."""
    return _RoIAlign.apply(layers, boxes.float().contiguous(), levels, *features)
