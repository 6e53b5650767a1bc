"""The demo's picture: the same foggy scenes as each detector sees them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmda.deploy.predictor import Predictor
from mmda.deploy.visualization import draw_boxes

TILE_WIDTH, GAP, HEADER = 320, 6, 30


def draw_column(predictor: Predictor, scenes: Sequence[Path]) -> np.ndarray:
    """The ``scenes`` with their detections, one below the other, as RGB [H, W, 3]."""
    tiles = [
        draw_boxes(np.array(Image.open(path)), predictor(path), predictor.classes, TILE_WIDTH)
        for path in scenes
    ]
    return np.vstack(
        [np.pad(tile, [(0, GAP), (0, GAP), (0, 0)], constant_values=255) for tile in tiles]
    )


def save_picture(columns: dict[str, np.ndarray], path: Path) -> None:
    """The ``columns`` side by side, under their titles."""
    pixels = np.hstack(list(columns.values()))[:-GAP, :-GAP]
    sheet = Image.fromarray(np.pad(pixels, [(HEADER, 0), (0, 0), (0, 0)], constant_values=255))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for column, title in enumerate(columns):
        pen.text((column * (TILE_WIDTH + GAP) + 4, 4), title, 'black', font)
    sheet.save(path)
