"""Readers and writers, datasets, the dual-domain sampler and image loading.

The classes that need MMDetection are imported on first use, so that `mmda check` starts quickly.
"""

from importlib import import_module
from typing import Any

from mmda.datasets.argument import DataArgument
from mmda.datasets.overlap import find_overlap
from mmda.datasets.paths import data_path
from mmda.datasets.readers import read_images, read_labels
from mmda.datasets.records import Box, ImageRecord, ImageSet, Problem

_REGISTERED = dict(
    DomainValDataset='dual_domain',
    DualDomainDataset='dual_domain',
    DualDomainSampler='sampler',
    ImageFolderDataset='single_domain',
    LabelledDataset='single_domain',
    LoadImage='transforms',
    LoadResizedImage='transforms',
)
__all__ = [
    'Box',
    'DataArgument',
    'ImageRecord',
    'ImageSet',
    'Problem',
    'data_path',
    'find_overlap',
    'read_images',
    'read_labels',
    *_REGISTERED,
]


def __getattr__(name: str) -> Any:
    if name not in _REGISTERED:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'{__name__}.{_REGISTERED[name]}'), name)
