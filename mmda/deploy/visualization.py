"""Draws detections or true boxes on an image."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.colors import to_hex, to_rgb
from PIL import Image, ImageDraw, ImageFont

from mmda.evaluation.boxes import Detections, Truth


def colour_of(index: int) -> str:
    """Ten strong colours, then their ten pale twins."""
    return to_hex(colormaps['tab20'](2 * index % 20 + index // 10 % 2))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont('DejaVu Sans'), size)


def draw_boxes(
    rgb: np.ndarray, found: Detections | Truth, classes: Sequence[str], side: int | None = None
) -> np.ndarray:
    """A copy of ``rgb`` [H, W, 3], its longer side scaled to ``side``, with a tag on each box."""
    image = Image.fromarray(rgb)
    zoom = side / max(image.size) if side else 1
    image = image.resize((max(1, round(image.width * zoom)), max(1, round(image.height * zoom))))
    pen, size = ImageDraw.Draw(image), max(12, max(image.size) // 70)
    if isinstance(found, Detections):
        rows = np.argsort(found.scores)  # The best are drawn last, and so lie on top.
        tags = [f'{classes[found.labels[row]]} {found.scores[row]:.2f}' for row in rows]
    else:
        rows = np.flatnonzero(~found.ignored)
        tags = [classes[label] for label in found.labels[rows]]
    boxes, colours = (found.boxes[rows] * zoom).tolist(), list(map(colour_of, found.labels[rows]))
    for (x1, y1, x2, y2), colour in zip(boxes, colours, strict=True):
        pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=colour, width=size // 6)
    for (x, y, _, _), colour, tag in zip(boxes, colours, tags, strict=True):
        width, height = _font(size).getlength(tag) + 4, size + 3
        x, y = max(0, min(x, image.width - width)), max(0, y - height)
        ink = 'black' if np.dot(to_rgb(colour), (0.3, 0.6, 0.1)) > 0.5 else 'white'
        pen.rectangle((x, y, x + width, y + height), colour)
        pen.text((x + 2, y), tag, ink, _font(size))
    return np.array(image)
