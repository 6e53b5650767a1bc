"""LabelMe's JSON: one file for each image, with rectangles, polygons and circles."""

import math
from collections import defaultdict

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.per_image import Labels, read_per_image
from mmda.datasets.readers.shapes import bounds, usable_mask
from mmda.datasets.readers.text import json_document
from mmda.datasets.records import Box


def read_labelme(description: Description, finder: ImageFinder, collector: Collector) -> None:
    def labels(file: str) -> Labels:
        with json_document(file, 'LabelMe') as document:
            boxes, groups = [], defaultdict(list)
            for number, shape in enumerate(document['shapes']):
                name, kind = shape['label'].strip(), shape.get('shape_type') or 'polygon'
                if not name:
                    raise ValueError('a shape has no label')
                points = [float(value) for x, y in shape['points'] for value in (x, y)]
                if kind == 'polygon':  # the pieces of a hidden object share a group
                    group = shape.get('group_id')
                    groups[name, f'#{number}' if group is None else group].append(points)
                elif kind == 'circle':
                    (x, y), radius = points[:2], math.dist(points[:2], points[2:])
                    boxes.append(Box(name, (x - radius, y - radius, x + radius, y + radius)))
                elif kind in ('point', 'points', 'line', 'linestrip'):
                    collector.note('bad annotation', f'{file}: dropped a {kind}: it has no area.')
                else:
                    boxes.append(Box(name, bounds(points)))
            for (name, _), polygons in groups.items():
                boxes.append(Box(name, bounds(sum(polygons, [])), mask=usable_mask(polygons)))
            width, height = (float(document.get(f'image{k}') or 0) for k in ('Width', 'Height'))
            return Labels(boxes, (width, height), document.get('imagePath') or '')

    read_per_image(description, finder, collector, '.json', labels)
