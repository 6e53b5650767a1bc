"""Two domains in one dataset, for training and for evaluation."""

import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.logging import print_log
from mmengine.structures import InstanceData
from torch.utils.data import Dataset

from mmda.datasets.agreement import declared_names
from mmda.datasets.overlap import find_overlap
from mmda.datasets.paths import data_path
from mmda.datasets.pipelines import (
    check_val_pipeline,
    load_pseudo_labels_in,
    needs_masks,
    recording_padding,
    training_parts,
)
from mmda.datasets.single_domain import add_extra_labels
from mmda.errors import UserError

_PARTS = ('source', 'target', 'labelled')


class SeededIndex(NamedTuple):
    """What `DualDomainSampler` yields: a sample, its augmentation's seed, and its batch's size."""

    sample: int
    seed: int
    batch_size: int


class _TwoDomains(Dataset):
    """The samples of each part in turn, tagged with their `domain`."""

    source: Any
    target: Any
    labelled: Any = None

    def __len__(self) -> int:
        return sum(len(getattr(self, part) or ()) for part in _PARTS)

    def __getitem__(self, index: int) -> dict:
        part, index = self._locate(index)
        item = getattr(self, part)[index]
        samples = item['data_samples']  # a list under test-time augmentation
        for sample in samples if isinstance(samples, list) else [samples]:
            sample.set_metainfo(self._tags(part))
        return item

    def get_data_info(self, index: int) -> dict:
        part, index = self._locate(index)
        return getattr(self, part).get_data_info(index)

    def _tags(self, part: str) -> dict[str, Any]:
        return dict(domain=part)

    def _locate(self, index: int) -> tuple[str, int]:
        index = range(len(self))[index]
        for part in _PARTS:
            if index < (size := len(getattr(self, part) or ())):
                break
            index -= size
        return part, index


@DATASETS.register_module()
class DualDomainDataset(_TwoDomains):
    """A labelled source, a target of pixels only, and perhaps a few labelled target images.

    A sample's metainfo gains `domain`, `labelled`, `pseudo_labelled`, and `unpadded_shape`: the
    (height, width) of the image before the pipeline's `Pad`.

    Args:
        source: Any MMDetection dataset config, or None to adapt without a source.
        target: An `ImageFolderDataset` config. Of a labelled dataset's, only the image folder and
            the pipeline are used. Without a pipeline it takes the source's.
        labelled: A dataset config of target images whose boxes train. Without a pipeline or
            `metainfo` it takes the source's.
        metainfo: The classes, where no labelled part gives them.
        pseudo_labels: A COCO file of boxes for the target's images.
        extra_labels: A COCO file of boxes that are added to those of every labelled image.
    """

    def __init__(
        self,
        source: Mapping[str, Any] | None = None,
        target: Mapping[str, Any] | None = None,
        labelled: Mapping[str, Any] | None = None,
        metainfo: Mapping[str, Any] | None = None,
        pseudo_labels: str | None = None,
        extra_labels: str | None = None,
    ) -> None:
        configs = training_parts(source, target, labelled, metainfo)
        self.source = _build_training(configs.get('source'))
        self.labelled = _build_training(configs.get('labelled'))
        self._with_masks = needs_masks([source, labelled])
        self._has_pseudo_labels = bool(pseudo_labels)
        self._metainfo = dict(metainfo or (target or {}).get('metainfo') or {})
        if not (source or labelled or self._metainfo.get('classes')):
            raise UserError('With no source, give DualDomainDataset metainfo=dict(classes=...).')
        if pseudo_labels and not target:
            raise UserError(f'pseudo_labels={pseudo_labels} has no effect without a target.')
        if pseudo_labels:
            load_pseudo_labels_in(configs['target'], pseudo_labels, declared_names(self))
        self.target = _build_training(configs.get('target'))
        if extra_labels and self._with_masks:
            raise UserError('extra_labels have no masks. Set with_mask=False in LoadAnnotations.')
        if extra_labels:
            datasets = [self.source, self.labelled]
            add_extra_labels(datasets, data_path(extra_labels), declared_names(self))
        if self.target and hasattr(self.source, 'get_data_info'):
            for problem in find_overlap(
                image_paths(self.target), image_paths(self.source), 'the source'
            ):
                print_log(problem.text, logger='current', level=logging.WARNING)

    @property
    def metainfo(self) -> dict:
        first = self.source or self.labelled
        return _metainfo_of(first) if first else self._metainfo

    def __getitem__(self, index: int | SeededIndex) -> dict:
        if isinstance(index, SeededIndex):
            with seeded(index.seed):
                return self[index.sample]
        item = super().__getitem__(index)
        sample = item['data_samples']
        if 'unpadded_shape' not in sample:
            sample.set_metainfo(dict(unpadded_shape=tuple(item['inputs'].shape[-2:])))
        if sample.pseudo_labelled and self._with_masks:
            # Placeholders: the preprocessor pads every sample's masks if the first has any.
            polygons = [[np.zeros(6)]] * len(sample.gt_instances)
            sample.gt_instances.masks = PolygonMasks(polygons, *item['inputs'].shape[-2:])
        elif not (sample.labelled or sample.pseudo_labelled):
            sample.gt_instances = self._no_instances(item['inputs'])
            sample.ignored_instances = self._no_instances(item['inputs'])
        return item

    def _tags(self, part: str) -> dict[str, Any]:
        return dict(
            domain='source' if part == 'source' else 'target',
            labelled=part != 'target',
            pseudo_labelled=part == 'target' and self._has_pseudo_labels,
        )

    def __getitems__(self, indices: Sequence[int | SeededIndex]) -> list[dict]:
        """Fetch a batch. Only here can a `batch_size` that breaks the counts be seen."""
        first = indices[0]
        if (
            isinstance(first, SeededIndex)
            and first.batch_size != len(indices)
            and not all(self._is_source(index) for index in indices)  # as in a burn-in
        ):
            raise UserError(
                f'The batch has {len(indices)} images, but the sampler counts '
                f'{first.batch_size}. Set train_dataloader.batch_size={first.batch_size}.'
            )
        return [self[index] for index in indices]

    def get_data_info(self, index: int | SeededIndex) -> dict:
        if isinstance(index, SeededIndex):  # asked by a batch sampler that sorts by shape
            raise UserError(
                'A batch sampler such as AspectRatioBatchSampler would regroup the source and '
                'target images. Set train_dataloader.batch_sampler=None.'
            )
        return super().get_data_info(index)

    def _is_source(self, index: int | SeededIndex) -> bool:
        return (
            self._locate(index.sample if isinstance(index, SeededIndex) else index)[0] == 'source'
        )

    def _no_instances(self, image: torch.Tensor) -> InstanceData:
        instances = InstanceData(bboxes=torch.zeros(0, 4), labels=torch.zeros(0, dtype=torch.long))
        if self._with_masks:  # the preprocessor pads every sample's masks if the first has any
            instances.masks = BitmapMasks([], *image.shape[-2:])
        return instances


@DATASETS.register_module()
class DomainValDataset(_TwoDomains):
    """The labelled val sets of the target and, if given, of the source, for `AP50Metric`."""

    def __init__(self, target: Mapping[str, Any], source: Mapping[str, Any] | None = None) -> None:
        self.target = _build_val(target)
        self.source = _build_val(source) if source else None
        classes = tuple(self.metainfo['classes'])
        if self.source and tuple(_metainfo_of(self.source)['classes']) != classes:
            raise UserError(
                f'The target val set has the classes {classes}, the source val set '
                f'{_metainfo_of(self.source)["classes"]}. Give both one metainfo=dict(classes=...).'
            )

    @property
    def metainfo(self) -> dict:
        return _metainfo_of(self.target)


def _metainfo_of(dataset: Any) -> dict:
    """A `ConcatDataset` whose parts differ has a list, which no checkpoint's reader expects."""
    return dataset.metainfo[0] if isinstance(dataset.metainfo, list) else dataset.metainfo


def _build(config: Mapping[str, Any]) -> Any:
    dataset = DATASETS.build(dict(config))
    if hasattr(dataset, 'full_init'):
        dataset.full_init()
    return dataset


def _build_training(config: Mapping[str, Any] | None) -> Any:
    return _build(recording_padding(config)) if config else None


def _build_val(config: Mapping[str, Any]) -> Any:
    check_val_pipeline(config)
    is_wrapper = 'dataset' in config or 'datasets' in config
    return _build(config if is_wrapper else {**config, 'test_mode': True})


def image_paths(dataset: Any) -> set[str]:
    return {dataset.get_data_info(index).get('img_path', '') for index in range(len(dataset))}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that transforms draw from, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
