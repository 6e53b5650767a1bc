"""KITTI's object labels: a row is the class, three fields, the box's corners, and 3-D fields."""

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.kitti_rows import parse_kitti_row
from mmda.datasets.readers.per_image import Labels, read_per_image
from mmda.datasets.readers.text import read_lines
from mmda.datasets.records import Box
from mmda.errors import UserError


def read_kitti(description: Description, finder: ImageFinder, collector: Collector) -> None:
    read_per_image(description, finder, collector, '.txt', _parse_file)


def _parse_file(file: str) -> Labels:
    boxes = []
    for number, line in read_lines(file):
        try:
            row = parse_kitti_row(line)
        except ValueError as error:
            raise UserError(
                f'{file}, line {number}: {line[:60]!r} is not a KITTI row: {error}. '
                'Write: class truncated occluded alpha left top right bottom ...'
            ) from None
        name = None if row.name.lower() == 'dontcare' else row.name
        boxes.append(Box(name, row.xyxy, ignore=name is None))
    return Labels(boxes)
