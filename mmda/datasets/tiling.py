"""Splits large images into overlapping tiles, each of which a detector takes as one image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmdet.datasets.transforms import RandomCrop
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type

from mmda.errors import UserError

MIN_TILE_SIDE = 32
# The bounds on the overlap, as fractions of a tile's shorter side.
MIN_OVERLAP_FRACTION, MAX_OVERLAP_FRACTION = 0.25, 0.5
# The probability that a training tile is chosen to contain an object.
OBJECT_TILE_PROBABILITY = 0.8
# A box with less of its area inside a training tile becomes an ignore region.
MIN_VISIBLE_FRACTION = 0.25


@dataclass(frozen=True)
class Tiling:
    """A config's ``tiling``, in pixels of the original image.

    Attributes:
        tile_size: The longer and the shorter side of a tile. It has the orientation of its image.
        overlap: The minimum width of the strip that adjacent tiles share.
    """

    tile_size: tuple[int, int]
    overlap: int

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any] | None) -> 'Tiling | None':
        """Validate and convert a config's ``tiling``. None stays None."""
        if not settings:
            return None
        try:
            short, long = sorted(map(int, settings['tile_size']))
            tiling = cls(**{**settings, 'tile_size': (long, short)})
            is_valid = short >= MIN_TILE_SIDE and 0 <= tiling.overlap <= short / 2
        except (KeyError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise UserError(
                f'tiling is {settings!r}. Use dict(tile_size=(WIDTH, HEIGHT), overlap=PIXELS). '
                f'The minimum side is {MIN_TILE_SIDE}, and the maximum overlap is half a side.'
            )
        return tiling

    @classmethod
    def from_longer_side(
        cls, side: float, input_size: Sequence[int], object_side: float = 0
    ) -> 'Tiling':
        """Build tiles with the aspect ratio of ``input_size``, that overlap by ``object_side``."""
        if side < MIN_TILE_SIDE:
            raise UserError(f'--tile-size {side}: use {MIN_TILE_SIDE} or more, or 0 for no tiles.')
        short = max(MIN_TILE_SIDE, round(side * min(input_size) / max(input_size)))
        overlap = np.clip(object_side, MIN_OVERLAP_FRACTION * short, MAX_OVERLAP_FRACTION * short)
        return cls((round(side), short), int(overlap))

    def as_settings(self) -> dict:
        return dict(vars(self))

    def describe(self) -> str:
        return 'tiles of {} x {} pixels that overlap by {}'.format(*self.tile_size, self.overlap)

    def get_tile_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height of the tiles of an image."""
        return self.tile_size if width >= height else self.tile_size[::-1]

    def compute_tiles(self, width: int, height: int) -> np.ndarray:
        """Return evenly spaced tiles [T, 4] as (x1, y1, x2, y2), which cover the image.

        A tile extends beyond the image only if the image is smaller than it.
        """
        tile_width, tile_height = self.get_tile_size(width, height)
        starts = []
        for length, side in ((width, tile_width), (height, tile_height)):
            excess = max(0, length - side)
            count = 1 + math.ceil(excess / (side - self.overlap))
            starts.append(np.linspace(0, excess, count).round().astype(int))
        return np.array(
            [[x, y, x + tile_width, y + tile_height] for y in starts[1] for x in starts[0]]
        )


def crop_tile(pixels: np.ndarray, tile: Sequence[int]) -> np.ndarray:
    """Return the ``tile`` of ``pixels`` [H, W, ...], zero-padded so that its scale is fixed."""
    x1, y1, x2, y2 = tile
    cropped = pixels[y1:y2, x1:x2]
    padding = [(0, y2 - y1 - cropped.shape[0]), (0, x2 - x1 - cropped.shape[1])]
    return np.pad(cropped, padding + [(0, 0)] * (pixels.ndim - 2))


@TRANSFORMS.register_module()
class RandomTile(RandomCrop):
    """Crop one tile for training. Most tiles contain an object, however sparse the objects are.

    Args:
        tile_size, overlap: See ``Tiling``.
        on_grid: Choose among the tiles of inference, so that their features can be cached.
    """

    def __init__(self, tile_size: Sequence[int], overlap: int, on_grid: bool = False) -> None:
        super().__init__(tuple(tile_size), allow_negative_crop=True, recompute_bbox=False)
        self.tiling: Any = Tiling.from_settings(dict(tile_size=tile_size, overlap=overlap))
        self.on_grid = on_grid

    @autocast_box_type()
    def transform(self, results: dict) -> dict:
        height, width = results['img'].shape[:2]
        boxes = np.zeros((0, 4))
        is_ignored = results.get('gt_ignore_flags', np.zeros(0, bool))
        if results.get('gt_bboxes') is not None:
            boxes = results['gt_bboxes'].numpy()
        x1, y1, x2, y2 = self._choose_tile(width, height, boxes[~is_ignored])
        if len(boxes):
            visible_sides = np.diff(boxes.reshape(-1, 2, 2).clip([x1, y1], [x2, y2]), axis=1)
            areas = np.diff(boxes.reshape(-1, 2, 2), axis=1).prod((1, 2))
            is_sliver = visible_sides.prod((1, 2)) < MIN_VISIBLE_FRACTION * areas
            results['gt_ignore_flags'] = is_ignored | is_sliver
        if x2 > width or y2 > height:
            shape = max(y2, height), max(x2, width)
            results['img'] = crop_tile(results['img'], (0, 0, *shape[::-1]))
            if results.get('gt_masks') is not None:
                results['gt_masks'] = results['gt_masks'].pad(shape)
        self._offset = y1, x1
        return self._crop_data(results, (y2 - y1, x2 - x1), allow_negative_crop=True)

    def _rand_offset(self, margin: tuple[int, int]) -> tuple[int, int]:
        return self._offset

    def _choose_tile(self, width: int, height: int, objects: np.ndarray) -> list[int]:
        size = np.array(self.tiling.get_tile_size(width, height))
        max_corner = (np.array([width, height]) - size).clip(min=0)
        corner = np.random.rand(2) * max_corner
        center = corner + size / 2
        if len(objects) and np.random.rand() < OBJECT_TILE_PROBABILITY:
            center = objects[np.random.randint(len(objects))].reshape(2, 2).mean(0)
            corner = (center - np.random.rand(2) * size).clip(0, max_corner)
        if self.on_grid:
            tiles = self.tiling.compute_tiles(width, height)
            return tiles[np.abs(tiles[:, :2] + size / 2 - center).sum(1).argmin()].tolist()
        return np.concatenate([corner.round(), corner.round() + size]).astype(int).tolist()
