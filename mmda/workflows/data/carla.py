"""Frames from the CARLA driving simulator, with their vehicles."""

from pathlib import Path

from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Options
from mmda.datasets.readers.text import File
from mmda.datasets.readers.voc import parse_voc_file
from mmda.datasets.records import ImageRecord
from mmda.workflows.data.folders import MIN_STREET_AREA, write_split
from mmda.workflows.data.repository import Repository

REPOSITORY = Repository(
    'DanielHfnr/Carla-Object-Detection-Dataset',
    '2a10f67a1ad64695390d09bf260a999006b670b6',
    label_suffix='.xml',  # Its COCO copy of the labels is broken.
    checksum='b4ffd7375dee8dd1d3eafc10a261cca67955d156e14b656349fd432743bb55c7',
)
LICENCE = (
    'Carla-Object-Detection-Dataset, by DanielHfnr, is under the MIT licence: see LICENSE in '
    f'https://github.com/{REPOSITORY.name}.'
)
CLASSES = ('vehicle',)
SIZE = (640, 380)
FOLDERS = ['train', 'val']


def build(root: Path, pairs: list[tuple[File, File]]) -> None:
    collector = Collector(Options())
    files = {image.name: image for image, _ in pairs}
    splits: dict[str, list[ImageRecord]] = {split: [] for split in FOLDERS}
    for image, label in pairs:
        # The benchmark scores the objects that are marked `difficult`.
        boxes = tuple(box._replace(ignore=False) for box in parse_voc_file(label, collector).boxes)
        split = 'val' if image.name.startswith('Town05') else 'train'
        splits[split].append(ImageRecord(image.name, *SIZE, boxes))
    for split, images in splits.items():
        write_split(
            root, split, images, lambda name: files[name].read_bytes(), CLASSES, MIN_STREET_AREA
        )
