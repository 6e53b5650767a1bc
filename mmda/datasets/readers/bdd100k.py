"""BDD100K's JSON: one list of frames, or in its first release one file for each image."""

import os
from typing import Any

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.per_image import Labels, read_per_image
from mmda.datasets.readers.text import File, json_document
from mmda.datasets.records import Box

# BDD100K's own evaluation treats these categories as ignore regions of another class.
_IGNORED_CATEGORIES = {'other person': 'pedestrian', 'other vehicle': 'car', 'trailer': 'truck'}


def image_names(file: str) -> list[str]:
    with json_document(file, 'BDD100K') as document:
        return list(map(_name, _frames(document)))


def read_bdd100k(description: Description, finder: ImageFinder, collector: Collector) -> None:
    file = description.labels
    if os.path.isdir(file):
        return read_per_image(description, finder, collector, '.json', parse_image_file)
    selected = collector.selection(description, finder)
    with json_document(file, 'BDD100K') as document:
        for frame in _frames(document):
            if description.only and selected.isdisjoint(finder.find(_name(frame), file)):
                continue
            if found := collector.match(finder, file, _name(frame)):
                size = frame.get('size') or {}
                stated = float(size.get('width', 0)), float(size.get('height', 0))
                collector.add(found, file, _boxes(frame), stated)


def parse_split_file(file: str | File) -> dict[str, list[Box]]:
    """Return the boxes in a list of frames, by image name."""
    with json_document(file, 'BDD100K') as document:
        return {_name(frame): _boxes(frame) for frame in _frames(document)}


def parse_image_file(file: str | File) -> Labels:
    """Return the boxes in the label file of one image."""
    with json_document(file, 'BDD100K') as document:
        return Labels(_boxes(_frames(document)[0]))


def _frames(document: Any) -> list[dict]:
    return document.get('frames', [document]) if isinstance(document, dict) else document


def _name(frame: dict) -> str:
    return '/'.join(filter(None, (frame.get('videoName'), frame['name'])))


def _boxes(frame: dict) -> list[Box]:
    """Lanes and drivable areas have no `box2d`, and are no objects."""
    labels = frame.get('labels') or frame.get('objects') or ()
    return [_parse_box(label) for label in labels if label.get('box2d')]


def _parse_box(label: dict) -> Box:
    if not (category := label['category'].strip()):
        raise ValueError('a box has no category')
    xyxy = tuple(float(label['box2d'][key]) for key in ('x1', 'y1', 'x2', 'y2'))
    if category in _IGNORED_CATEGORIES:
        return Box(_IGNORED_CATEGORIES[category], xyxy, ignore=True)
    attributes = label.get('attributes') or {}
    return Box(category, xyxy, any(attributes.get(key) for key in ('crowd', 'ignored')))
