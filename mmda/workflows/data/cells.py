"""Blood smears from three labs, out of TXL-PBC."""

from pathlib import Path

from PIL import Image

from mmda.datasets.readers.shapes import scaled
from mmda.datasets.readers.text import File
from mmda.datasets.readers.yolo import Names, parse_yolo_file
from mmda.datasets.records import ImageRecord
from mmda.workflows.data.folders import shipped_names, write_split
from mmda.workflows.data.repository import Repository

REPOSITORY = Repository(
    'lugan113/TXL-PBC_Dataset',
    '056d09e45403f4d1321b99cdb2cfcc3eb605edcf',
    label_suffix='.txt',
    checksum='fbcb9bd0805cfbe09b2167bd5e59a0dc856ee102270f20fd1390c07d85308318',
)
LICENCE = (
    'TXL-PBC, by Lu Gan and Xi Li (arXiv:2407.13214), is under the MIT licence: see LICENSE.txt '
    f'in https://github.com/{REPOSITORY.name}. Its images are from BCCD, PBC and Raabin-WBC, '
    'which have their own terms.'
)
CLASSES = ('WBC', 'RBC', 'Platelets')
# The authors mixed and renamed the images, so only the size still tells where one is from.
LABS = {
    (640, 480): 'bccd',
    (416, 416): 'bccd',
    (360, 363): 'pbc',
    (366, 369): 'pbc',
    (575, 575): 'raabin',
}
FOLDERS = [f'{lab}_{split}' for lab in ('bccd', 'pbc', 'raabin') for split in ('train', 'val')]


def build(root: Path, pairs: list[tuple[File, File]]) -> None:
    # The authors' own splits part an image from its flipped, turned and cropped copies.
    val_prefixes = tuple(shipped_names('cells_val'))
    names = Names(dict(enumerate(CLASSES)))
    files = {image.name: image for image, _ in pairs}
    splits: dict[str, list[ImageRecord]] = {split: [] for split in FOLDERS}
    for image, label in pairs:
        with image.open('rb') as stream:
            size = Image.open(stream).size
        boxes = tuple(scaled(box, *size) for box in parse_yolo_file(label, names).boxes)
        split = 'val' if image.name.startswith(val_prefixes) else 'train'
        splits[f'{LABS[size]}_{split}'].append(ImageRecord(image.name, *size, boxes))
    for split, images in splits.items():
        write_split(root, split, images, lambda name: files[name].read_bytes(), CLASSES)
