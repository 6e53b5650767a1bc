"""The sizes of a batch's images as tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmda.models.tensors import upload

# The image as its pipeline left it, as the batch padded it, and without any padding.
KEYS = ('img_shape', 'pad_shape', 'unpadded_shape')


def _size(sample: Any, key: str) -> tuple[int, int]:
    height, width = sample.get(key, sample.get('img_shape'))[:2]
    return width, height


class SizedSamples(list):
    """Data samples whose ``sizes`` [B, len(KEYS), 2] are on the device before a step begins."""

    def __init__(self, samples: SampleList, sizes: Tensor) -> None:
        super().__init__(samples)
        self.sizes = sizes

    @classmethod
    def of(cls, samples: SampleList, device: torch.device) -> 'SizedSamples':
        return cls(samples, upload([[_size(s, key) for key in KEYS] for s in samples], device))

    def __getitem__(self, index: Any) -> Any:
        items = super().__getitem__(index)
        return SizedSamples(items, self.sizes[index]) if isinstance(index, slice) else items

    def __add__(self, other: Any) -> 'SizedSamples':
        return SizedSamples([*self, *other], torch.cat([self.sizes, other.sizes]))


def image_sizes(
    samples: Sequence[DetDataSample | dict], device: torch.device, key: str = 'img_shape'
) -> Tensor:
    """Each image's width and height [B, 2], from data samples or their ``metainfo``."""
    if isinstance(samples, SizedSamples):
        return samples.sizes[:, KEYS.index(key)]
    return upload([_size(sample, key) for sample in samples], device)
