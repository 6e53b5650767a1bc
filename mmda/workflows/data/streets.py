"""Dashcam photographs by day, in simulated fog and at night, out of the user's BDD100K."""

import io
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmda.datasets.readers.bdd100k import parse_image_file, parse_split_file
from mmda.datasets.readers.shapes import scaled
from mmda.datasets.readers.text import File
from mmda.datasets.records import Box, ImageRecord
from mmda.errors import UserError
from mmda.workflows.data.files import files_in
from mmda.workflows.data.folders import MIN_STREET_AREA, shipped_names, write_split

LICENCE = (
    'BDD100K, by Yu et al. (2020), is copyright 2018 The Regents of the University of California. '
    'It is free for educational, research and not-for-profit use; commercial use needs a licence. '
    'Its full terms come with the download, from https://bdd-data.berkeley.edu.'
)
HOW_TO_GET = (
    'Download its "100K Images" and its detection labels from https://bdd-data.berkeley.edu, and '
    'name their folders or zip files: --bdd100k IMAGES LABELS'
)
CLASSES = ('car', 'person', 'truck', 'bus')
OFFICIAL_SIZE, SIZE = (1280, 720), (640, 360)
# All the images are from BDD100K's val split. These hold its labels of 2018 and of 2020.
LABEL_FILES = ('bdd100k_labels_images_val.json', 'det_val.json')


def build(root: Path, folders: Sequence[str], downloads: Sequence[Path]) -> None:
    if not downloads:
        raise UserError(f'The streets are made from BDD100K, which mmda cannot fetch. {HOW_TO_GET}')
    files = {path: file for download in downloads for path, file in files_in(download).items()}
    images = {file.name[:-4]: file for path, file in files.items() if path.endswith('.jpg')}
    names = {folder: shipped_names(folder.replace('fog_val', 'day_val')) for folder in folders}
    required = {name for listed in names.values() for name in listed}
    _require('images', required - images.keys())
    boxes = _read_boxes(files, required)
    _require('labels', required - boxes.keys())
    for split, listed in names.items():
        records = [
            ImageRecord(f'{name}.jpg', *SIZE, tuple(map(_convert_box, boxes[name])))
            for name in listed
        ]
        encode_image = partial(_encode_image, images, foggy=split.startswith('fog'))
        write_split(root, split, records, encode_image, CLASSES, MIN_STREET_AREA)


def _require(part: str, missing: set[str]) -> None:
    if missing:
        raise UserError(
            f"--bdd100k lacks {len(missing):,} of the {part} that are needed from BDD100K's val "
            f'split, such as {min(missing)}. {HOW_TO_GET}'
        )


def _read_boxes(files: dict[str, File], image_names: set[str]) -> dict[str, list[Box]]:
    """Return the boxes by image name, from one file for the split or one for each image."""
    of_split = [path for path, file in files.items() if file.name in LABEL_FILES]
    of_image = {
        file.name[:-5]: path
        for path, file in files.items()
        if path.endswith('.json') and file.name[:-5] in image_names
    }
    releases = of_split + [path.rpartition('/')[0] for path in list(of_image.values())[:1]]
    if len(releases) > 1:
        choices = ''.join(f'\n  {path}' for path in releases)
        raise UserError(
            f'--bdd100k holds several sets of labels. Name the images and one:{choices}'
        )
    if of_split:
        frames = parse_split_file(files[of_split[0]])
        return {name.removesuffix('.jpg'): boxes for name, boxes in frames.items()}
    return {name: parse_image_file(files[path]).boxes for name, path in of_image.items()}


def _convert_box(box: Box) -> Box:
    """Scale a box to ``SIZE``, and give it the class name of the 2018 release."""
    if box.name == 'pedestrian':
        box = box._replace(name='person')
    return scaled(box, SIZE[0] / OFFICIAL_SIZE[0], SIZE[1] / OFFICIAL_SIZE[1])


def _encode_image(images: dict[str, File], file_name: str, foggy: bool) -> bytes:
    file = images[file_name.removesuffix('.jpg')]
    try:
        image = Image.open(io.BytesIO(file.read_bytes())).convert('RGB')
    except OSError as error:
        raise UserError(f'{file} is cut or damaged. Download it again.') from error
    if image.size != OFFICIAL_SIZE:
        raise UserError(f"{file} was resized, so BDD100K's boxes do not fit it. {HOW_TO_GET}")
    image = image.resize(SIZE, Image.Resampling.BICUBIC)
    if foggy:
        image = Image.fromarray(add_fog(np.asarray(image), seed=zlib.crc32(file.name.encode())))
    encoded = io.BytesIO()
    image.save(encoded, 'JPEG', quality=80 if foggy else 70)
    return encoded.getvalue()


def add_fog(pixels: np.ndarray, seed: int) -> np.ndarray:
    """`pixels` [H, W, 3] under patchy fog, by Koschmieder's law over the depth of a flat road."""
    height, width = pixels.shape[:2]
    rng = np.random.default_rng(seed)
    patches = cv2.resize(
        rng.uniform(0.8, 1.2, (3, 5)), (width, height), None, 0, 0, cv2.INTER_CUBIC
    )
    density, airlight = rng.uniform(0.018, 0.025), rng.uniform(190, 225)
    below_horizon = np.linspace(0, 1, height)[:, None] - 0.38
    depth = np.minimum(70, 9 / np.maximum(below_horizon, 0.001))
    transmission = np.exp(-density * depth * patches)[..., None]
    return (transmission * pixels + (1 - transmission) * airlight).astype(np.uint8)
