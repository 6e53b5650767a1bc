"""The layout that every built set has: image folders, and annotations/<folder>.json in COCO."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from mmda.datasets.records import Box, ImageRecord
from mmda.datasets.writers.coco import write_coco
from mmda.utils.atomic import open_atomic
from mmda.utils.progress import track_progress

# In square pixels. Smaller boxes in street scenes neither train nor score.
MIN_STREET_AREA = 256


def shipped_names(list_name: str) -> list[str]:
    return (Path(__file__).parent / 'lists' / f'{list_name}.txt').read_text().split()


def annotation_file(root: Path, folder: str) -> Path:
    return root / 'annotations' / f'{folder}.json'


def is_built(root: Path, folder: str) -> bool:
    """Whether the folder has its annotations, which are written last, and all their images."""
    try:
        images = json.loads(annotation_file(root, folder).read_bytes())['images']
    except FileNotFoundError:
        return False
    return all((root / folder / image['file_name']).is_file() for image in images)


def write_split(
    root: Path,
    split: str,
    images: Sequence[ImageRecord],
    encode_image: Callable[[str], bytes],
    classes: Sequence[str],
    min_area: int = 0,
) -> None:
    """Write the missing files of a split.

    Args:
        images: Records whose ``path`` is a file name. Boxes outside ``classes`` are omitted.
        encode_image: Returns the bytes for a file name. It is called only for a missing file.
        min_area: Smaller boxes get iscrowd=1.
    """
    images = sorted(images, key=lambda image: image.path)
    for image in track_progress(images, f'{root.name}/{split}'):
        path = root / split / image.path
        if not path.exists():
            content = encode_image(image.path)
            with open_atomic(path, sync=False) as file:
                file.write(content)
    if not annotation_file(root, split).exists():
        records = [(image.path, _normalize_boxes(image, classes, min_area)) for image in images]
        write_coco(annotation_file(root, split), classes, records)


def _normalize_boxes(image: ImageRecord, classes: Sequence[str], min_area: int) -> ImageRecord:
    """Clip the boxes and round them to 0.1 pixels. Those under ``min_area`` are ignored too."""
    boxes = []
    for box in image.boxes:
        x1, y1, x2, y2 = box.xyxy
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, image.width), min(y2, image.height)
        x, y, width, height = (round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1))
        if box.name in classes and min(width, height) > 0:
            is_ignored = box.ignore or width * height < min_area
            boxes.append(Box(box.name, (x, y, x + width, y + height), is_ignored))
    return image._replace(boxes=tuple(boxes))
