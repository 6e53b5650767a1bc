"""The test pipeline and the data preprocessor in tensor operations, for an image of any size."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.datasets.transforms import Pad, Resize
from torch import Tensor
from torch.onnx.operators import shape_as_tensor

_ONE = 2048  # OpenCV's weights have 11 bits.


def _neighbours(old: Tensor, new: Tensor, snap_at_edges: bool) -> tuple[Tensor, ...]:
    """The two source pixels [new] of each resized one along an axis, and the second's weight."""
    step = old[None].double() / new[None].double()  # The exporter would make scalars float32.
    centres = torch.arange(new).double() + 0.5  # type: ignore[call-overload]
    places = (centres * step - 0.5).float()
    if snap_at_edges:
        places = torch.minimum(places.clamp(min=0), (old - 1).float())
    first = places.floor()
    weight = ((places - first) * _ONE).round().int()
    return first.long().clamp(min=0), torch.minimum(first.long() + 1, old - 1), weight


def resize(image: Tensor, size: Tensor) -> Tensor:
    """``image`` [H, W, 3] at ``size`` (height, width), with the whole numbers of ``cv2.resize``.

    ONNX's own Resize rounds many pixels the other way, which is enough to move scores.
    """

    def shifted(values: Tensor, bits: int) -> Tensor:
        return values.div(2**bits, rounding_mode='trunc')

    old = shape_as_tensor(image)
    left, right, across = _neighbours(old[1], size[1], snap_at_edges=True)
    above, below, down = _neighbours(old[0], size[0], snap_at_edges=False)
    total = torch.tensor(2, dtype=torch.int32)
    for index, weight in ((above, _ONE - down), (below, down)):
        rows = image.index_select(0, index)
        first, second = rows.index_select(1, left).int(), rows.index_select(1, right).int()
        line = first * (_ONE - across[:, None]) + second * across[:, None]
        total = total + shifted(shifted(line, 4) * weight[:, None, None], 16)
    return shifted(total, 2)


def _resized_size(step: Resize, size: Tensor) -> Tensor:
    if not step.keep_ratio:
        return torch.tensor(step.scale[::-1])
    size, limits = size.double(), torch.tensor(sorted(step.scale), dtype=torch.float64)
    factor = (limits / size.sort().values).min(0, keepdim=True).values
    return (size * factor + 0.5).long().clamp(min=1)


def _round_up(size: Tensor, divisor: int) -> Tensor:
    return (size + divisor - 1).div(divisor, rounding_mode='trunc') * divisor


def _padded_size(step: Pad, size: Tensor) -> Tensor:
    if step.size is not None:
        return torch.maximum(size, torch.tensor(step.size[::-1]))
    return _round_up(size.max().expand(2) if step.pad_to_square else size, step.size_divisor or 1)


def _pad(pixels: Tensor, size: Tensor, value: Any) -> Tensor:
    """``pixels`` [3, H, W] filled up to ``size``, with one value or one for each channel."""
    missing, fill = size - shape_as_tensor(pixels)[1:], torch.tensor(value).view(-1, 1, 1)
    return F.pad(pixels - fill, (0, missing[1], 0, missing[0])) + fill  # type: ignore[arg-type]


def preprocess(bgr: Tensor, steps: list, preprocessor: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The detector's input [1, 3, h, w], the bounds [4] of boxes in it, and their scale [4]."""
    original = size = resized = shape_as_tensor(bgr)[:2]
    if steps and isinstance(steps[0], Resize):
        size = resized = _resized_size(steps[0], size)
        bgr = resize(bgr, size)
    pixels = bgr.permute(2, 0, 1).float()
    if steps and isinstance(steps[-1], Pad):
        size = _padded_size(steps[-1], size)
        pixels = _pad(pixels, size, steps[-1].pad_val.get('img', 0))
    if preprocessor._channel_conversion:
        pixels = pixels[[2, 1, 0]]
    if preprocessor._enable_normalize:
        pixels = (pixels - preprocessor.mean) / preprocessor.std
    pixels = _pad(pixels, _round_up(size, preprocessor.pad_size_divisor), preprocessor.pad_value)
    xyxy = [1, 0, 1, 0]
    return pixels[None], size.float()[xyxy], (original.float() / resized.float())[xyxy]
