"""COCO JSON: one annotation file, or a dataset in CVAT's layout."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from mmda.datasets.frames import Frame
from mmda.datasets.records import Box, ImageRecord
from mmda.datasets.writers.base import Writer
from mmda.utils.atomic import open_atomic

_SIZE_DECIMALS = 10  # removes only the floating-point error of x2 - x1


def write_coco(
    path: Path,
    classes: Sequence[str],
    images: Iterable[tuple[str, ImageRecord]],
    extra_fields: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write a COCO annotation file atomically.

    Args:
        path: The destination.
        classes: The category names. Their ids start at 1.
        images: (file_name, record) pairs. An ignored box gets ``iscrowd=1``, and a box without a
            name is written once for each class.
        extra_fields: Fields to merge into an image's entry, by its file_name.

    Raises:
        ValueError: If a box's name is not in ``classes``.
    """
    extra_fields = extra_fields or {}
    with open_atomic(path) as file, tempfile.TemporaryFile(dir=path.parent) as annotation_buffer:
        encoder = _CocoEncoder(file, annotation_buffer, classes)
        for file_name, record in images:
            encoder.add_image(file_name, record, extra_fields.get(file_name, {}))
        encoder.finish()


class CocoWriter(Writer):
    image_directory = 'images/default'

    def _start(self) -> None:
        path = self.staging_directory / 'annotations/instances_default.json'
        path.parent.mkdir()
        enter = self._streams.enter_context
        annotation_buffer = enter(tempfile.TemporaryFile(dir=self.staging_directory))  # noqa: SIM115
        self._encoder = _CocoEncoder(enter(path.open('xb')), annotation_buffer, self.classes)

    def _write(self, image: ImageRecord, frame: Frame) -> None:
        fields = {}
        if frame.timestamp is not None:
            fields = dict(frame_index=frame.frame_index, timestamp=frame.timestamp)
        self._encoder.add_image(image.path, image, fields)

    def _finish(self) -> None:
        self._encoder.finish()


class _CocoEncoder:
    """Stream images to ``file`` in constant memory. Their annotations are buffered on disk."""

    def __init__(
        self, file: IO[bytes], annotation_buffer: IO[bytes], classes: Sequence[str]
    ) -> None:
        self._file, self._annotation_buffer, self._classes = file, annotation_buffer, classes
        self._image_id = self._annotation_id = 0
        categories = [
            dict(id=category_id, name=name, supercategory='')
            for category_id, name in enumerate(classes, 1)
        ]
        file.write(b'{"info": {}, "licenses": [],\n')
        file.write(f'"categories": {json.dumps(categories)},\n"images": ['.encode())

    def add_image(self, file_name: str, record: ImageRecord, fields: Mapping[str, Any]) -> None:
        self._image_id += 1
        entry = dict(file_name=file_name, width=record.width, height=record.height)
        _append_entry(self._file, self._image_id, {**entry, **fields})
        for box in record.boxes:
            for name in self._classes if box.name is None else [box.name]:
                if name not in self._classes:
                    raise ValueError(f'{file_name}: {name!r} is not in classes={self._classes}.')
                self._add_annotation(box, self._classes.index(name) + 1, fields.get('timestamp'))

    def finish(self) -> None:
        self._file.write(b'],\n"annotations": [')
        self._annotation_buffer.seek(0)
        shutil.copyfileobj(self._annotation_buffer, self._file)
        self._file.write(b']}\n')

    def _add_annotation(self, box: Box, category_id: int, timestamp: float | None) -> None:
        x1, y1, x2, y2 = map(float, box.xyxy)
        width, height = round(x2 - x1, _SIZE_DECIMALS), round(y2 - y1, _SIZE_DECIMALS)
        entry = dict(
            image_id=self._image_id,
            category_id=category_id,
            iscrowd=int(box.ignore),
            bbox=[x1, y1, width, height],
            area=round(width * height, 2),
            segmentation=box.mask or [],
        )
        if box.score is not None:
            entry['score'] = float(box.score)
        if timestamp is not None:
            entry['timestamp'] = timestamp
        self._annotation_id += 1
        _append_entry(self._annotation_buffer, self._annotation_id, entry)


def _append_entry(file: IO[bytes], entry_id: int, fields: Mapping[str, Any]) -> None:
    """Append an element to a JSON array whose ids start at 1."""
    separator = ',' if entry_id > 1 else ''
    file.write(f'{separator}\n{json.dumps({"id": entry_id, **fields})}'.encode())
