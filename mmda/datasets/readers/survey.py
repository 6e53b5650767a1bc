"""What lies below a folder: images, labels of each format, lists, and files of class names."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.paths import is_below, list_files
from mmda.datasets.readers.finder import ImageFinder
from mmda.datasets.readers.kitti_rows import parse_kitti_row
from mmda.datasets.readers.manifest import is_manifest
from mmda.datasets.readers.splits import Part, is_plain, words
from mmda.datasets.readers.text import listed_name

_NAMES_ENDINGS = ('.names', '.labels', 'classes.txt', 'labels.txt')
_OTHER_COCO_TASKS = ('captions_', 'person_keypoints_', 'panoptic_', 'image_info_')
_OTHER_VOC_TASKS = ('Action', 'Layout', 'Segmentation')
_NUMBER = r'[-+]?[\d.][\d.,eE+-]*'
_ROWS = {
    'yolo': re.compile(rf'\d+(\.\d*)?(\s+{_NUMBER}){{4}}'),
    'kitti': re.compile(rf'[^\d\s][^\d\n]*(\s{_NUMBER})(\s+{_NUMBER}){{6}}'),
}


def format_of(file: str) -> str | None:
    """The format of a label file, told without parsing, so of a damaged one too."""
    name = os.path.basename(file).lower()
    if name.endswith('.txt'):
        row = _start(file, 256).lstrip().partition('\n')[0]
        if _is_kitti_row(row):
            return 'kitti'
        return next((format for format, pattern in _ROWS.items() if pattern.match(row)), None)
    if name.endswith('.xml'):
        return 'voc' if re.search(r'<annotation[\s>]', _start(file, 4096)) else None
    if not name.endswith('.json') or name.startswith(_OTHER_COCO_TASKS):
        return None
    content = Path(file).read_bytes()
    if re.search(rb'"images"\s*:\s*\[', content):
        return 'coco'
    if b'"shapes"' in content and b'"imagePath"' in content:
        return 'labelme'
    if b'"box2d"' in content:
        return 'bdd100k'
    is_results = b'"score"' in content[:1000]
    return 'coco' if re.search('annotations|instances|coco', name) and not is_results else None


def _is_kitti_row(line: str) -> bool:
    """Whether ``line`` is a valid KITTI row, even with a class name such as `A4` or `30`."""
    if not 8 <= len(line.split()) <= 24:
        return False
    try:
        row = parse_kitti_row(line)
    except ValueError:
        return False
    is_in_pixels = max(row.xyxy) > 2  # A YOLO polygon's coordinates reach about 1.
    is_image_name = row.name.lower().endswith(IMAGE_SUFFIXES)
    return row.has_valid_attributes and is_in_pixels and not is_image_name


def is_names_file(file: str) -> bool:
    return file.lower().endswith(_NAMES_ENDINGS) and not format_of(file)


class Survey:
    """The files below `root`, with the images of `images` if those lie elsewhere."""

    def __init__(self, root: Path, images: str | None = None) -> None:
        self.root = root
        self.files = list_files(root)
        self.finder = ImageFinder(images or root, list_files(images) if images else self.files)

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The label files of each format."""
        found = defaultdict(list)
        unsure = []
        for file in self.files:
            if format := format_of(file):
                found[format].append(file)
            elif file.lower().endswith('.txt') and self._has_image(file):
                unsure.append(file)
        for file in unsure:  # empty, or so broken that the reader must say how
            if 'label_2' in Path(file).parts:
                found['kitti'].append(file)
            elif 'kitti' not in found and (self.manifests or self.names_files):
                found['yolo'].append(file)
        return dict(found)

    @cached_property
    def manifests(self) -> list[Path]:
        """Those nearest to the root."""
        files = [Path(file) for file in self.files if is_manifest(file)]
        return [file for file in files if len(file.parts) == min(len(f.parts) for f in files)]

    @cached_property
    def names_files(self) -> list[str]:
        return list(filter(self.is_names_file, self.files))

    def is_names_file(self, file: str) -> bool:
        """Whether ``file`` has class names, and is not the empty label file of `classes.jpg`."""
        return is_names_file(file) and not (self._has_image(file) and not os.path.getsize(file))

    def lists(self, below: Path) -> list[Part]:
        """The text files whose lines name images."""
        found = []
        for file in self.files:
            if not file.lower().endswith('.txt') or self._has_image(file) or is_names_file(file):
                continue
            path = Path(file)
            lines = [line.strip() for line in _start(file, 4096).split('\n') if line.strip()]
            known = sum(bool(self.finder.find(listed_name(line))) for line in lines)
            is_list = 2 * known > len(lines) or (is_plain(path.stem) and not words(path.stem)[1:])
            if is_list and is_below(file, below) and path.parent.name not in _OTHER_VOC_TASKS:
                found.append(Part(path.stem, path))
        return [part for part in found if not format_of(str(part.path))]

    def _has_image(self, file: str) -> bool:
        return self.finder.has(os.path.basename(file))


def _start(file: str, length: int) -> str:
    with open(file, encoding='utf-8-sig', errors='replace') as stream:
        return stream.read(length)
