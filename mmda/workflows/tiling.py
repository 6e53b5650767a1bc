"""Decides whether images are tiled, from the sizes of their labelled objects."""

from collections.abc import Sequence

import numpy as np

from mmda.datasets.records import ImageRecord
from mmda.datasets.tiling import MIN_TILE_SIDE, Tiling
from mmda.errors import UserError
from mmda.pseudo_labeling.anchors import measure_small_objects

# Images are tiled if resizing leaves their small objects under the first side, in pixels. Tiles are
# then scaled down only as far as the second.
MIN_OBJECT_SIDE, TILED_OBJECT_SIDE = 12, 24
# A ratio of scales under this is not worth tiles, or a note.
MIN_SCALE_RATIO = 1.5
LARGE_OBJECT_PERCENTILE = 95


def validate_sizes(size: int | None, tile_size: int | None) -> None:
    """Raise UserError if ``--size`` or ``--tile-size`` is too small."""
    if size is not None and size < MIN_TILE_SIDE:
        raise UserError(f'--size {size}: use {MIN_TILE_SIDE} or more.')
    if tile_size:
        Tiling.from_longer_side(tile_size, (1, 1))


def compute_median_size(images: Sequence[ImageRecord]) -> tuple[float, float]:
    """Return the median longer and the median shorter side of ``images``."""
    long, short = np.median([sorted((i.width, i.height), reverse=True) for i in images], axis=0)
    return float(long), float(short)


def find_tile_zoom(
    splits: Sequence[Sequence[ImageRecord]], input_size: Sequence[int]
) -> float | None:
    """Return the zoom that keeps the objects of every labelled split, or None if resizing does."""
    zooms = []
    for images in splits:
        original_side = measure_small_objects(images)
        resized_side = measure_small_objects(images, input_size)
        tiled_side = min(original_side, TILED_OBJECT_SIDE)
        if resized_side < MIN_OBJECT_SIDE and tiled_side >= MIN_SCALE_RATIO * resized_side:
            zooms.append(tiled_side / original_side)
    return max(zooms, default=None)


def build_tiling(
    splits: Sequence[Sequence[ImageRecord]], input_size: Sequence[int], tile_size: float
) -> Tiling:
    """Return tiles with the longer side ``tile_size``, whose overlap holds most objects whole."""
    boxes = [box.xyxy for images in splits for i in images for box in i.boxes if not box.ignore]
    sides = [max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes]
    object_side = np.percentile(sides or [0], LARGE_OBJECT_PERCENTILE)
    return Tiling.from_longer_side(tile_size, input_size, float(object_side))


def choose_input(
    splits: Sequence[Sequence[ImageRecord]],
    whole_image_side: float,
    tile_input_side: int,
    tile_size: int | None,
) -> tuple[tuple[int, int], Tiling | None]:
    """Return the input size and the tiling of a detector that is still to be trained.

    Args:
        splits: The labelled images of each domain.
        whole_image_side: The longer side of the input if images are not tiled.
        tile_input_side: The longer side of the input if they are.
        tile_size: The longer side of a tile in the image's pixels; None to choose, 0 for no tiles.
    """
    long, short = compute_median_size([image for images in splits for image in images])
    whole_input = round(whole_image_side), round(whole_image_side * short / long)
    if tile_size is None and (zoom := find_tile_zoom(splits, whole_input)):
        tile_size = round(min(tile_input_side / zoom, long))
        tile_input_side = round(tile_size * zoom)
    if not tile_size:
        return whole_input, None
    input_size = tile_input_side, round(tile_input_side * min(1, short / tile_size))
    return input_size, build_tiling(splits, input_size, tile_size)


def describe_scale(
    source: Sequence[ImageRecord],
    target: Sequence[ImageRecord],
    input_size: Sequence[int] | None,
    tiling: Tiling | None,
) -> list[str]:
    """Return notes on the tiling, and on a target whose resolution differs from the source's."""
    notes = [f'Images are split into {tiling.describe()}.'] if tiling else []
    if not input_size:
        return notes
    target_size = compute_median_size(target)
    source_size = compute_median_size(source) if source else input_size
    reference = "the source's" if source else "the model's input of"
    sizes = (
        f"The target's images are {target_size[0]:.0f} x {target_size[1]:.0f}, against "
        f'{reference} {source_size[0]:.0f} x {source_size[1]:.0f}.'
    )
    ratio = target_size[0] / source_size[0]
    if tiling and source and max(ratio, 1 / ratio) >= MIN_SCALE_RATIO:
        notes.append(
            f'{sizes} Tiles assume that objects have the same size in pixels in both. If both show '
            'the same field of view, resize one to the other first.'
        )
    elif not tiling and ratio >= MIN_SCALE_RATIO and target_size[0] > input_size[0]:
        notes.append(
            f'{sizes} They are shrunk to {input_size[0]} pixels, which is right if they show the '
            'same field of view. If their objects have the same size in pixels, add '
            f'--tile-size {source_size[0]:.0f}.'
        )
    return notes
