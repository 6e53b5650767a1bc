"""Draws small street scenes, clear or in fog, as COCO data."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmda.datasets.records import Box, ImageRecord
from mmda.datasets.writers.coco import write_coco

WIDTH, HEIGHT, HORIZON = 160, 96, 34
CLASSES = ('car', 'person', 'bus')
# Width and height in pixels at the bottom edge of the image.
SIZES = {'car': (44, 26), 'person': (15, 38), 'bus': (62, 40)}
DARK = (25, 25, 30)
GLASS = (170, 205, 225)

Corners = tuple[float, float, float, float]
Colour = tuple[int, ...]


def _colour(rng: np.random.Generator, low: int = 20, high: int = 235) -> Colour:
    return tuple(rng.integers(low, high, 3).tolist())


def _part(box: Corners, left: float, top: float, right: float, bottom: float) -> Corners:
    """A part of ``box``, given in shares of its width and height."""
    x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
    return x + left * width, y + top * height, x + right * width, y + bottom * height


def _draw_object(
    pen: ImageDraw.ImageDraw, name: str, box: Corners, rng: np.random.Generator
) -> None:
    paint = _colour(rng)
    if name == 'person':
        pen.ellipse(_part(box, 0.2, 0, 0.8, 0.22), (215, 170, 135))
        pen.rectangle(_part(box, 0, 0.22, 1, 0.6), paint)
        for left in (0.1, 0.6):
            pen.rectangle(_part(box, left, 0.6, left + 0.3, 1), DARK)
        return
    if name == 'car':
        pen.rectangle(_part(box, 0.2, 0, 0.8, 0.45), paint)
        pen.rectangle(_part(box, 0, 0.4, 1, 0.82), paint)
        pen.rectangle(_part(box, 0.28, 0.1, 0.72, 0.38), GLASS)
    else:
        pen.rectangle(_part(box, 0, 0, 1, 0.85), paint)
        for left in (0.07, 0.3, 0.53, 0.76):
            pen.rectangle(_part(box, left, 0.12, left + 0.16, 0.42), GLASS)
    for left in (0.1, 0.68):
        pen.ellipse(_part(box, left, 0.7, left + 0.22, 1), DARK)


def _draw_street(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    pen.rectangle((0, 0, WIDTH, HORIZON), (110, 160, int(rng.integers(190, 250))))
    pen.rectangle((0, HORIZON, WIDTH, HEIGHT), (int(rng.integers(60, 120)),) * 3)
    for left in rng.integers(-10, WIDTH, 7).tolist():
        right, top = left + int(rng.integers(12, 36)), int(rng.integers(2, 24))
        pen.rectangle((left, top, right, HORIZON), _colour(rng, 60, 170))
    for bottom in rng.integers(0, WIDTH, 2).tolist():
        pen.line((WIDTH / 2, HORIZON, bottom, HEIGHT), (200, 200, 190))


def draw_scene(rng: np.random.Generator, foggy: bool) -> tuple[Image.Image, list[Box]]:
    """Return one image and the boxes of its objects."""
    image = Image.new('RGB', (WIDTH, HEIGHT))
    pen = ImageDraw.Draw(image)
    _draw_street(pen, rng)
    objects: list[Box] = []
    for bottom in np.sort(rng.uniform(HORIZON + 14, HEIGHT - 1, 6)):
        name = CLASSES[rng.integers(len(CLASSES))]
        width, height = np.multiply(SIZES[name], bottom / HEIGHT * rng.uniform(0.85, 1.1))
        left = rng.uniform(0, WIDTH - width)
        box = (left, bottom - height, left + width, bottom)
        others = (other.xyxy for other in objects)
        if all(box[0] > x2 or box[2] < x1 or box[1] > y2 - 6 for x1, _, x2, y2 in others):
            _draw_object(pen, name, box, rng)
            objects.append(Box(name, box))
    pixels = np.asarray(image, float)
    if foggy:
        # Koschmieder's law: less of a surface's own light arrives the farther up the road it is.
        depth = np.linspace(1.0, 0.6, HEIGHT)[:, None, None]
        transmission = np.exp(-rng.uniform(1.0, 2.0) * depth)
        pixels = pixels * transmission + rng.uniform(190, 225) * (1 - transmission)
    pixels = pixels + rng.normal(0, 2, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects


def write_scenes(directory: Path, count: int, foggy: bool, seed: int) -> None:
    """Write ``count`` images to ``directory``, and their labels to ``<directory>.json``."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    images = []
    for number in range(1, count + 1):
        image, boxes = draw_scene(rng, foggy)
        path = directory / f'{number:04}.png'
        image.save(path, compress_level=1)
        images.append((path.name, ImageRecord(str(path), WIDTH, HEIGHT, tuple(boxes))))
    write_coco(directory.with_suffix('.json'), CLASSES, images)
