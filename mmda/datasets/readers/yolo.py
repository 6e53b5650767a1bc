"""YOLO text labels, with the class names in ``data.yaml`` or in a names file."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.per_image import Labels, read_per_image
from mmda.datasets.readers.shapes import Corners, bounds
from mmda.datasets.readers.text import File, read_lines, read_yaml
from mmda.datasets.records import Box
from mmda.errors import UserError


class Names(NamedTuple):
    by_index: dict[int, str]
    file: str = ''
    has_keypoints: bool = False


def read_yolo(description: Description, finder: ImageFinder, collector: Collector) -> None:
    names = read_names(description.names) if description.names else Names({})
    collector.ordered_names += [name for _, name in sorted(names.by_index.items())]
    polygons: Counter[bool] = Counter()
    parse = partial(parse_yolo_file, names=names, polygons=polygons)
    read_per_image(description, finder, collector, '.txt', parse)
    if polygons[True] > 4 * polygons[False]:
        raise UserError(
            f'{description.labels}: its rows look like boxes with keypoints, not like polygons. '
            'Give the class names in a YAML file that has `kpt_shape`.'
        )


def parse_yolo_file(
    file: str | File, names: Names, polygons: Counter[bool] | None = None
) -> Labels:
    """Return the boxes of one label file, in coordinates from 0 to 1.

    ``polygons`` counts the polygon rows, by whether they could be a box and its keypoints.
    """
    boxes = []
    for number, line in read_lines(file):
        where = f'{file}, line {number}'
        try:
            index, *values = map(float, line.split())
            if len(values) == 5 or names.has_keypoints or _has_visibilities(values):
                values = values[:4]  # a score or keypoints follow the box
            corners = _corners(values)
        except ValueError:
            raise UserError(
                f'{where}: {line[:60]!r} is not a YOLO row. '
                'Write `class x y width height`, or the class and a polygon of x y pairs.'
            ) from None
        if index not in names.by_index:
            raise UserError(
                f'{where}: class {index:g} is not among the {len(names.by_index)} names in '
                f'{names.file}, which count from 0. Add its name, or correct the row.'
            )
        if max(values) > 2:  # a little over 1 is a box that crosses the edge
            raise UserError(f'{where}: {max(values):g} is in pixels. Divide by the image size.')
        if len(values) > 4 and polygons is not None:
            polygons[_in_box(values, values[4:]) and not _in_box(values, values[2:4])] += 1
        boxes.append(Box(names.by_index[int(index)], corners))
    return Labels(boxes, (1, 1))


def read_names(file: str) -> Names:
    if not file.lower().endswith(('.yaml', '.yml')):
        lines = read_lines(file)
        for index, (number, name) in enumerate(lines):
            if number != index + 1:
                raise UserError(
                    f'{file}: line {index + 1} is blank, so {name!r} could be class {index} or '
                    f'{number - 1}. Remove the line, or write a name there.'
                )
        return Names(dict(enumerate(name for _, name in lines)), file)
    document = read_yaml(file)
    names = document.get('names')
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        index.isdecimal() and isinstance(name, str) and name.strip()
        for index, name in names.items()
    ):
        raise UserError(f'{file}: does not list the classes. Write, say, `names: [car, person]`.')
    if document.get('nc', str(len(names))) != str(len(names)):
        raise UserError(
            f'{file}: `nc` is {document["nc"]}, but it has {len(names)} names. Fix one.'
        )
    by_index = {int(index): name.strip() for index, name in names.items()}
    return Names(by_index, file, 'kpt_shape' in document)


def _has_visibilities(values: list[float]) -> bool:
    """Whether (x, y, visibility) follow the box. No polygon has an odd count, or reaches 2."""
    flags = set(values[6::3])
    is_no_polygon = len(values) % 2 == 1 or 2 in flags or _in_box(values, values[4:6])
    return len(values) > 4 and len(values) % 3 == 1 and flags <= {0, 1, 2} and is_no_polygon


def _in_box(values: list[float], points: list[float]) -> bool:
    """Whether points, other than a hidden one's (0, 0), lie in the box that a row starts with."""
    return len(values) >= 4 and all(
        (x, y) == (0, 0)
        or (abs(x - values[0]) <= values[2] * 0.55 and abs(y - values[1]) <= values[3] * 0.55)
        for x, y in zip(points[::2], points[1::2], strict=False)
    )


def _corners(values: list[float]) -> Corners:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise ValueError
    return bounds(values)
