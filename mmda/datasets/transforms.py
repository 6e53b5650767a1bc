"""Transforms that load images and note their size."""

from typing import Any

import mmcv
import numpy as np
from mmcv.transforms import BaseTransform, LoadImageFromFile
from mmdet.datasets.transforms import Resize
from mmdet.registry import TRANSFORMS

from mmda.datasets.images import image_size, read_image
from mmda.datasets.paths import fingerprint
from mmda.datasets.pixel_cache import PixelCache


@TRANSFORMS.register_module()
class LoadImage(LoadImageFromFile):
    """`LoadImageFromFile` that decodes as the readers measure, and names a damaged file."""

    def transform(self, results: dict) -> dict | None:
        if self.color_type != 'color' or self.backend_args or self.ignore_empty:
            return super().transform(results)
        image = read_image(results['img_path'])
        results['img'] = image.astype(np.float32) if self.to_float32 else image
        results['img_shape'] = results['ori_shape'] = image.shape[:2]
        return results


@TRANSFORMS.register_module()
class LoadResizedImage(Resize):
    """`LoadImage` and `Resize` in one step, which caches the pixels of images slow to decode.

    Like `Resize` it scales the annotations loaded so far, so it follows `LoadAnnotations` in
    training and precedes it in evaluation.

    Args:
        cache_gb: The bound on the cache; 0 turns it off.
    """

    def __init__(
        self, scale: tuple[int, int], keep_ratio: bool = True, cache_gb: float = 20, **kwargs: Any
    ) -> None:
        super().__init__(scale=tuple(scale), keep_ratio=keep_ratio, **kwargs)
        self._cache = PixelCache(cache_gb) if cache_gb else None

    def _resize_img(self, results: dict) -> None:
        path = results['img_path']
        width, height = image_size(path)
        size = compute_resized_size(width, height, self.scale) if self.keep_ratio else self.scale
        if self._cache and _slow_to_decode(path, width * height, size[0] * size[1]):
            key = f'{fingerprint(path)} {size} {self.backend} {self.interpolation}'
            image = self._cache.get(key)
            if image is None:
                image = self._load(path, size)
                self._cache.put(key, image)
        else:
            image = self._load(path, size)
        results.update(
            img=image,
            img_shape=image.shape[:2],
            ori_shape=(height, width),
            scale_factor=(size[0] / width, size[1] / height),
            keep_ratio=self.keep_ratio,
        )

    def _load(self, path: str, size: tuple[int, int]) -> np.ndarray:
        image = read_image(path)
        if image.shape[1::-1] == size:
            return image
        return mmcv.imresize(image, size, interpolation=self.interpolation, backend=self.backend)


@TRANSFORMS.register_module()
class RecordUnpaddedShape(BaseTransform):
    """`DualDomainDataset` puts this before a `Pad`, which overwrites `img_shape`."""

    def transform(self, results: dict) -> dict:
        results['unpadded_shape'] = results['img'].shape[:2]
        return results


def compute_resized_size(width: int, height: int, scale: tuple[int, ...]) -> tuple[int, int]:
    """Return the width and height that fit ``scale`` at the same aspect ratio, each at least 1."""
    resized_width, resized_height = mmcv.rescale_size((width, height), scale)
    return max(1, resized_width), max(1, resized_height)


def _slow_to_decode(path: str, pixels: int, resized_pixels: int) -> bool:
    """Small images are quick, and so are JPEGs unless most of their pixels are thrown away."""
    is_jpeg = path.lower().endswith(('.jpg', '.jpeg'))
    return pixels >= 250_000 and (not is_jpeg or pixels >= 2 * resized_pixels)
