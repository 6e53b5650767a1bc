"""What VOC, YOLO, KITTI and LabelMe share: one label file for each image, paired by name."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from mmda.datasets.paths import is_below, list_files
from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.survey import format_of, is_names_file
from mmda.datasets.records import Box
from mmda.errors import UserError


class Labels(NamedTuple):
    """One label file: its boxes, the size that they are for, and the image that it names."""

    boxes: list[Box]
    size: tuple[float, float] = (0, 0)
    image: str = ''


def read_per_image(
    description: Description,
    finder: ImageFinder,
    collector: Collector,
    suffix: str,
    parse: Callable[[str], Labels],
) -> None:
    only, root = description.only or description.labels, description.labels
    is_list = os.path.isfile(only) and not format_of(only)
    selected = collector.selection(description, finder) if is_list or os.path.isdir(only) else set()
    labelled, folders, orphans = set(), set(), []
    for file in list_files(root, (suffix,)):
        name = file[len(root) + 1 :]
        try:
            if is_names_file(file) or (description.leaves_out(file) and not finder.has(name)):
                continue
            if not finder.has(name):
                if format_of(file) != description.format.replace('sim10k', 'voc'):
                    continue
                # Its own name comes first, since the one inside goes stale when files are renamed.
                stated = re.split(r'[\\/]', parse(file).image if suffix != '.txt' else '')[-1]
                if not (
                    stated and finder.has(stated := os.path.join(os.path.dirname(name), stated))
                ):
                    orphans.append((file, name))
                    continue
                name = stated
            images = finder.find(name, near=file)
            labelled.update(images)
            wanted = not selected.isdisjoint(images) or (description.only and is_below(file, only))
            if wanted and not description.leaves_out(file, *images):
                folders.add(os.path.dirname(file))
                if image := collector.match(finder, file, name):
                    labels = parse(file)
                    collector.add(image, file, labels.boxes, labels.size)
        except UserError as error:  # go on, so that one check lists every bad file
            collector.note('bad label file', str(error), fatal=True)
    for file, name in orphans:
        if is_below(file, only) or (os.path.isdir(only) and os.path.dirname(file) in folders):
            collector.match(finder, file, name)
    for image in sorted(selected - labelled):
        collector.add_unlabelled(image)
