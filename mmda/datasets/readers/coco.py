"""COCO JSON, as COCO, CVAT, Label Studio and Roboflow write it."""

import math
from collections import defaultdict
from typing import Any

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.shapes import Corners, mask_bounds, rotated, usable_mask
from mmda.datasets.readers.text import json_document
from mmda.datasets.records import Box
from mmda.errors import UserError


def image_names(file: str) -> list[str]:
    with json_document(file, 'COCO') as document:
        _require_coco(file, document)
        return [str(image['file_name']) for image in document['images']]


def read_coco(description: Description, finder: ImageFinder, collector: Collector) -> None:
    file, selected = description.labels, collector.selection(description, finder)
    with json_document(file, 'COCO') as document:
        _require_coco(file, document)
        if 'annotations' not in document:
            raise UserError(
                f'{file}: has no `annotations` key, only {_format_keys(document)}. Rename the key '
                'that holds the boxes or, for images without objects, add "annotations": [].'
            )
        boxes, ids = _boxes(document, file, collector), set()
        for image in document['images']:
            if (image_id := _id(image['id'])) in ids:
                raise ValueError(f'two images have the id {image_id}')
            ids.add(image_id)
            if description.only and selected.isdisjoint(finder.find(image['file_name'], file)):
                continue
            if found := collector.match(finder, file, image['file_name']):
                size = float(image.get('width') or 0), float(image.get('height') or 0)
                collector.add(found, file, boxes.get(image_id, ()), size)
    for image_id in sorted(boxes.keys() - ids):
        text = f'{file}: dropped the boxes of the unlisted image id {image_id}.'
        collector.note('bad annotation', text)


def _require_coco(file: str, document: Any) -> None:
    if not isinstance(document, dict) or not {'images', 'categories'} <= document.keys():
        keys = f' Its keys are {_format_keys(document)}.' if isinstance(document, dict) else ''
        raise UserError(
            f'{file}: is not COCO, which lists images, categories and annotations.{keys} '
            'Export as COCO.'
        )


def _format_keys(document: dict) -> str:
    keys = [repr(key) for key in document]
    return ', '.join(keys[:12]) + (', ...' if keys[12:] else '')


def _id(value: Any) -> str:
    """One spelling of 1, 1.0 and '1'."""
    return str(value).removesuffix('.0')


def _boxes(document: dict, file: str, collector: Collector) -> dict[str, list[Box]]:
    categories = document['categories']
    names = {_id(category['id']): str(category['name']).strip() for category in categories}
    if any(category['name'] in (None, '') for category in categories):
        raise ValueError('a category has no name')
    if any(names[_id(category['id'])] != str(category['name']).strip() for category in categories):
        raise ValueError('two categories have one id')
    # Roboflow lists a parent category that never has boxes.
    parents = {c.get('supercategory') for c in categories if c.get('supercategory') != c['name']}
    collector.names.update(name for name in names.values() if name not in parents)

    boxes, used = defaultdict(list), set()
    for annotation in document['annotations'] or ():
        used.add(category := _id(annotation['category_id']))
        mask = usable_mask(annotation.get('segmentation'))
        if category not in names or not (annotation.get('bbox') or mask):
            lack = 'has no bbox' if category in names else f'has the unlisted category {category}'
            text = f'{file}: dropped annotation {annotation.get("id")}: it {lack}.'
            collector.note('bad annotation', text)
            continue
        ignore = any(annotation.get(key) in (1, '1') for key in ('iscrowd', 'ignore'))
        corners = _corners(annotation, mask, collector)
        box = Box(names[category], corners, ignore, mask, _get_score(annotation))
        boxes[_id(annotation['image_id'])].append(box)
    for step in (1, -1) if used - names.keys() and all(map(str.isdecimal, used)) else ():
        if {str(int(category) + step) for category in used} <= names.keys():
            raise UserError(
                f"{file}: its annotations' category ids are one off those in `categories`, which "
                'would swap the classes. Make both count from the same number.'
            )
    return boxes


def _get_score(annotation: dict) -> float | None:
    score = annotation.get('score')
    if isinstance(score, bool) or not isinstance(score, int | float) or not math.isfinite(score):
        return None
    return float(score)


def _corners(annotation: dict, mask: Any, collector: Collector) -> Corners:
    if not annotation.get('bbox'):
        return mask_bounds(mask)
    x, y, width, height = given = tuple(map(float, annotation['bbox']))
    corners: Corners = x, y, x + width, y + height
    if collector.options.outside_boxes == 'corners':
        corners = given
    elif isinstance(mask, list) and max(x, y) > 2:  # its polygon shows if bbox holds corners
        outline = mask_bounds(mask)
        if all(abs(a - b) <= 1 for a, b in zip(given, outline, strict=True)):
            corners = given
    attributes = annotation.get('attributes')
    if isinstance(attributes, dict) and (degrees := float(attributes.get('rotation') or 0)):
        collector.counts['rotated'] += 1
        return rotated(corners, degrees)
    return corners
