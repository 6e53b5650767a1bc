"""MMDetection datasets over the readers: one for labelled data, one for bare images."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmda.datasets.agreement import declared_names, leaves
from mmda.datasets.paths import data_path
from mmda.datasets.pipelines import needs_masks
from mmda.datasets.pseudo_labels import read_pseudo_labels
from mmda.datasets.readers import read_images, read_labels
from mmda.datasets.readers.description import Description, Options
from mmda.datasets.readers.text import read_lines
from mmda.datasets.records import Box, ImageRecord, ImageSet, Problem, refuse_fatal, summarise
from mmda.errors import UserError, first_few
from mmda.nesting import nested_dicts

_MOST_FAILURES_IN_A_ROW = 20


class RecordDataset(BaseDetDataset):
    """A dataset over whatever `read` returns, which refuses or reports its problems."""

    def _locate(self, path: Any) -> None:
        items = path if isinstance(path, list | tuple) else [path]
        self._paths = [_described(p) if isinstance(p, Mapping) else data_path(p) for p in items]
        self.path = ' and '.join(str(getattr(each, 'labels', each)) for each in self._paths)

    def read(self) -> ImageSet:
        raise NotImplementedError

    def load_data_list(self) -> list[dict]:
        data = self.read()
        refuse_fatal(data.problems)
        print_log(replace(data, problems=[]).describe(self.path), logger='current')
        for line in summarise(data.problems):
            print_log(line, logger='current', level=logging.WARNING)
        if data.classes:
            self._metainfo['classes'] = data.classes
        if data.protocol:
            self._metainfo['protocol'] = data.protocol
        labels = {name: label for label, name in enumerate(data.classes)}
        return [_data_info(number, image, labels) for number, image in enumerate(data.images)]

    def prepare_data(self, idx: int) -> dict | None:
        try:
            return super().prepare_data(idx)
        except FileNotFoundError as error:  # from MMDetection's own loader
            raise UserError(f'{error.filename}: is gone. Put it back, and resume.') from None


@DATASETS.register_module()
class LabelledDataset(RecordDataset):
    """Labelled images in any format that `read_labels` knows.

    Args:
        path: A folder, label file, list or YAML file; if relative, under ``$MMDA_DATA``. Or a list
            of those, and of `Description`s as dicts, which are read without any search.
        split: By default 'train', or 'val' in `test_mode`. Undivided data is taken whole.
        rename: Maps the data's class names to those of ``metainfo['classes']``.
        exclude: A text file with the paths of images to leave out, one a line.
        images, format, fog_level, names, no_label_file, outside_boxes, other_size: See `Options`.
    """

    def __init__(
        self,
        path: Any,
        images: str | None = None,
        split: str | None = None,
        format: str | None = None,
        fog_level: str | float | None = None,
        rename: Mapping[str, str] | Sequence[tuple[str, str]] | None = None,
        metainfo: Mapping[str, Any] | None = None,
        pipeline: Sequence[Any] = (),
        test_mode: bool = False,
        names: str | None = None,
        no_label_file: str | None = None,
        outside_boxes: str | None = None,
        other_size: str | None = None,
        exclude: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._locate(path)
        if not any(isinstance(each, Path) for each in self._paths) and (
            images or split or format or fog_level or names
        ):
            raise UserError(
                f'{self.path}: each dict in `path` says in full what to read, so change images, '
                'split, format, fog_level or names there. Or set `path` to a plain path.'
            )
        self._options: dict[str, Any] = dict(
            images=images and data_path(images),
            names=names and data_path(names),
            split=split,
            default_split='val' if test_mode else 'train',
            format=format,
            fog_level=fog_level,
            no_label_file=no_label_file,
            outside_boxes=outside_boxes,
            other_size=other_size,
            classes=(metainfo or {}).get('classes'),
            rename=dict(rename or ()),
        )
        self._exclude = exclude and data_path(exclude)
        self._only_polygons = any(step.get('poly2mask') is False for step in nested_dicts(pipeline))
        self._needs_masks = needs_masks(pipeline)
        super().__init__(metainfo=metainfo, pipeline=pipeline, test_mode=test_mode, **kwargs)

    def read(self) -> ImageSet:
        data = read_labels(self._paths, **self._options)
        if self._exclude:
            excluded = {str(data_path(line)) for _, line in read_lines(self._exclude)}
            kept = [image for image in data.images if image.path not in excluded]
            data.notes.append(
                f'images in {self._exclude}, left out: {len(data.images) - len(kept)}'
            )
            data.images = kept
        usable = list if self._only_polygons else (list, dict)
        for image in data.images if self._needs_masks else ():
            if not all(box.ignore or isinstance(box.mask, usable) for box in image.boxes):
                raise UserError(
                    f'{image.path}: has a box without a mask that the pipeline can load. '
                    'Set with_mask=False in LoadAnnotations or, for run lengths, poly2mask=True.'
                )
        return data

    def filter_data(self) -> list[dict]:
        """Apply `filter_empty_gt` and `min_size` of `filter_cfg`, as `CocoDataset` does."""
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        kept = [
            info
            for info in self.data_list
            if min(info['ori_shape']) >= self.filter_cfg.get('min_size', 0)
            and (
                not self.filter_cfg.get('filter_empty_gt')
                or any(not instance['ignore_flag'] for instance in info['instances'])
            )
        ]
        if not kept:
            raise UserError(f'{self.path}: no image passes filter_cfg={self.filter_cfg}. Relax it.')
        return kept


@DATASETS.register_module()
class ImageFolderDataset(RecordDataset):
    """The images below a folder. It opens no ground truth, and skips what it cannot decode.

    Args:
        path: The folder, a list file, or several; if relative, under ``$MMDA_DATA``.
        pattern: A glob that the path below the folder must match, such as ``'cam2/*.png'``.
        format: Lists an official tree's images, by `split` and `fog_level`.
        pseudo_labels: A COCO file of boxes for these images, whose classes are among those of
            `metainfo`. Images that it does not list are omitted.
    """

    def __init__(
        self,
        path: Any,
        pipeline: Sequence[Any] = (),
        pattern: str | None = None,
        format: str | None = None,
        split: str | None = None,
        fog_level: str | float | None = None,
        pseudo_labels: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._locate(path)
        self._pseudo_labels = data_path(pseudo_labels) if pseudo_labels else None
        self._failed: set[int] = set()
        self._failed_in_a_row: set[int] = set()
        self._options: dict[str, Any] = dict(
            pattern=pattern, format=format, split=split, fog_level=fog_level
        )
        super().__init__(pipeline=pipeline, **kwargs)

    def read(self) -> ImageSet:
        data = read_images(self._paths, **self._options)
        if not self._pseudo_labels:
            return data
        classes = declared_names(self)
        images = read_pseudo_labels(self._pseudo_labels, classes, data.images)
        if all(box.ignore for image in images for box in image.boxes):
            raise UserError(
                f'{self._pseudo_labels}: has no pseudo-label for an image of {self.path}, so the '
                'model would learn that the target is empty. Check the file and its image names.'
            )
        if omitted_count := len(data.images) - len(images):
            text = (
                f'{self._pseudo_labels}: does not list {omitted_count:,} images. They are omitted.'
            )
            data.problems.append(Problem('no pseudo-labels', text))
        return replace(data, format='coco', classes=classes, images=images)

    def prepare_data(self, idx: int) -> dict | None:
        try:
            item = super().prepare_data(idx)
        except UserError as error:  # damage that the header did not show, or a file that has gone
            if self.test_mode:
                raise
            if idx not in self._failed:
                print_log(f'{error} Skipped.', logger='current', level=logging.WARNING)
            self._failed.add(idx)
            self._failed_in_a_row.add(idx)
            if (
                len(self._failed) > len(self) / 2
                or len(self._failed_in_a_row) >= _MOST_FAILURES_IN_A_ROW
                or not all(map(os.path.exists, map(str, self._paths)))
            ):
                raise UserError(
                    f'{self.path}: its images can no longer be read. Put them back, and resume.'
                    f'\n{error}'
                ) from None
            return None  # the base class draws another
        self._failed_in_a_row.clear()
        return item


def _described(config: Mapping[str, Any]) -> Description:
    paths = {
        k: str(data_path(config[k])) for k in ('labels', 'images', 'only', 'names') if config.get(k)
    }
    without = tuple(str(data_path(folder)) for folder in config.get('without', ()))
    try:
        description = Description(**{**config, **paths, 'without': without})
    except TypeError as error:
        raise UserError(f'{dict(config)} in `path` does not describe data: {error}') from None
    Options(description.format)  # refuses one that there is not
    return description


def _to_instances(boxes: Sequence[Box], labels: dict[str, int]) -> list[dict]:
    return [
        dict(
            bbox=list(box.xyxy), bbox_label=label, ignore_flag=int(box.ignore), mask=box.mask or []
        )
        for box in boxes
        for label in (labels.values() if box.name is None else [labels[box.name]])
    ]


def _data_info(number: int, image: ImageRecord, labels: dict[str, int]) -> dict:
    return dict(
        img_id=number,
        img_path=image.path,
        width=image.width,
        height=image.height,
        ori_shape=(image.height, image.width),  # masks may be loaded before the pixels
        instances=_to_instances(image.boxes, labels),
    )


def get_image_records(
    dataset: Any, classes: Sequence[str], with_extra_labels: bool = True
) -> list[ImageRecord]:
    """Return the images of any MMDetection dataset, without the repetitions of its wrappers."""
    records = []
    for leaf in leaves(dataset):
        for info in map(leaf.get_data_info, range(len(leaf))):
            boxes = tuple(
                Box(classes[item['bbox_label']], tuple(item['bbox']), bool(item['ignore_flag']))
                for item in info.get('instances', ())
                if with_extra_labels or not item.get('is_extra')
            )
            records.append(ImageRecord(info['img_path'], info['width'], info['height'], boxes))
    return records


def add_extra_labels(datasets: Sequence[Any], path: Path, classes: Sequence[str]) -> None:
    """Append the boxes of the COCO file at `path` to the instances of `datasets`, in place.

    Raises:
        UserError: If the file does not list one of their images.
    """
    images = [image for dataset in datasets for image in get_image_records(dataset, classes)]
    boxes = {image.path: image.boxes for image in read_pseudo_labels(path, classes, images)}
    if missing := [image.path for image in images if image.path not in boxes]:
        raise UserError(
            f'extra_labels={path} does not list {first_few(missing)}, or lists other contents. '
            'Restore the images, or generate the file again.'
        )
    labels = {name: label for label, name in enumerate(classes)}
    for leaf in (leaf for dataset in datasets for leaf in leaves(dataset)):
        infos = [leaf.get_data_info(index) for index in range(len(leaf))]
        for info in infos:
            extra = _to_instances(boxes[info['img_path']], labels)
            info.setdefault('instances', []).extend(dict(item, is_extra=True) for item in extra)
        leaf.data_list = infos
        if leaf.serialize_data:
            leaf.data_bytes, leaf.data_address = leaf._serialize_data()
