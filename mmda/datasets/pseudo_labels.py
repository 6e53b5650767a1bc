"""Pseudo-label files: ordinary COCO JSON whose image entries also hold a content hash."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmda.datasets.readers.coco import read_coco
from mmda.datasets.readers.collector import Collector, normalize_class_name
from mmda.datasets.readers.description import Description, Options
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.text import json_document
from mmda.datasets.records import Box, ImageRecord, refuse_fatal
from mmda.datasets.writers.coco import write_coco
from mmda.errors import UserError, first_few
from mmda.utils.hashing import hash_file, hash_value

HASH_FIELD = 'content_hash'


def hash_images(images: Sequence[ImageRecord]) -> str:
    """Return a hash of the images' contents, boxes and order. Their paths do not affect it."""
    entries = []
    for image in images:
        boxes = [(box.name, box.xyxy, box.ignore, box.mask) for box in image.boxes]
        entries.append(hash_value((hash_file(image.path), boxes)))
    return hash_value(entries)


def get_image_root(images: Sequence[ImageRecord]) -> str:
    """Return the deepest directory that contains all of ``images``."""
    return os.path.commonpath([os.path.dirname(os.path.abspath(image.path)) for image in images])


def write_pseudo_labels(path: Path, classes: Sequence[str], images: Sequence[ImageRecord]) -> None:
    """Write the boxes of ``images``, with file names relative to ``get_image_root``."""
    root = get_image_root(images) if images else ''
    named_images = {Path(os.path.relpath(image.path, root)).as_posix(): image for image in images}
    hashes = {name: {HASH_FIELD: hash_file(image.path)} for name, image in named_images.items()}
    write_coco(path, classes, named_images.items(), hashes)


def read_pseudo_labels(
    path: Path, classes: Sequence[str], images: Sequence[ImageRecord]
) -> list[ImageRecord]:
    """Return those of ``images`` that the file lists, with the file's boxes.

    An entry with a content hash matches only an image with those contents, under any name. An entry
    without one, as an annotation tool exports it, matches by file name.

    Raises:
        UserError: If the file is malformed, or has a box of a class that is not in ``classes``.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such file. A config's relative path is under $MMDA_DATA.")
    collector, root = Collector(Options()), get_image_root(images)
    image_paths = list(dict.fromkeys(image.path for image in images))
    with json_document(str(path), 'COCO') as document:
        if isinstance(document, dict) and not {'images', 'categories'} & document.keys():
            _read_rows(document, str(path), classes, ImageFinder(root, image_paths), collector)
        else:
            hashes = {entry['file_name']: entry.get(HASH_FIELD) for entry in document['images']}
            finder = _ContentFinder(root, image_paths, hashes)
            read_coco(Description('coco', str(path), root), finder, collector)
            unmatched = [name for name, value in hashes.items() if not (value or finder.find(name))]
            if unmatched and len(collector.data.images) < len(image_paths):
                raise UserError(
                    f'{path}: no image under {root} is named {first_few(unmatched)}, while other '
                    'images have no entry. Correct the file_name of those entries, or remove them.'
                )
    for problem in collector.data.problems:
        if problem.kind == 'bad annotation':
            raise UserError(f'{problem.text.replace("dropped", "cannot use", 1)} Correct the file.')
    refuse_fatal(collector.data.problems)

    class_names = {normalize_class_name(name.strip()): name for name in classes}
    labelled_images = {}
    for image in collector.data.images:
        boxes = []
        for box in image.boxes:
            if (name := class_names.get(str(box.name).strip())) is None:
                raise UserError(
                    f'{path}: has a box of the class {box.name!r}, which the model does not '
                    f'detect. Use one of {", ".join(classes)}.'
                )
            boxes.append(box._replace(name=name, mask=None))
        labelled_images[image.path] = image._replace(boxes=tuple(boxes))
    return [labelled_images[path] for path in image_paths if path in labelled_images]


class _ContentFinder(ImageFinder):
    """Looks an image up by the content hash that ``hashes`` has for its name, if any."""

    def __init__(self, root: str, files: Sequence[str], hashes: Mapping[str, str | None]) -> None:
        super().__init__(root, files)
        self._hashes = hashes
        self._paths_by_hash = defaultdict(list)
        if any(hashes.values()):
            for file in files:
                self._paths_by_hash[hash_file(file)].append(file)

    def find(self, name: str, near: str = '') -> list[str]:
        name_matches = super().find(name, near)
        if not (expected_hash := self._hashes.get(name)):
            return name_matches
        content_matches = self._paths_by_hash[expected_hash]
        return ([path for path in name_matches if path in content_matches] or content_matches)[:1]


def _read_rows(
    document: dict, file: str, classes: Sequence[str], finder: ImageFinder, collector: Collector
) -> None:
    """Read work dir format 2: rows of (x1, y1, x2, y2, label, ignored) by image path."""
    for name, rows in document.items():
        boxes = [Box(classes[int(row[4])], tuple(row[:4]), bool(row[5])) for row in rows]
        if image_path := collector.match(finder, file, name):
            collector.add(image_path, file, boxes)
