"""Cityscapes and Foggy Cityscapes, with boxes derived from the instance masks and cached."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mmda.datasets.images import open_image
from mmda.datasets.paths import cache_path, fingerprint
from mmda.datasets.readers.collector import Collector
from mmda.datasets.readers.description import Description
from mmda.datasets.readers.official import OFFICIAL, list_official
from mmda.datasets.records import Box
from mmda.errors import UserError
from mmda.utils.atomic import write_text_atomic

# Caravan (29) and trailer (30) have instances too, but the benchmark does not score them.
CLASSES = {
    24: 'person',
    25: 'rider',
    26: 'car',
    27: 'truck',
    28: 'bus',
    31: 'train',
    32: 'motorcycle',
    33: 'bicycle',
}


def read_cityscapes(description: Description, collector: Collector) -> None:
    format, labels = description.format, Path(description.labels)
    if description.split == 'test':
        raise UserError(f"{labels}: the labels of Cityscapes' test split are withheld. Use val.")
    collector.ordered_names += CLASSES.values()
    masks = {}
    for file in list_official(description, collector):
        scene = os.path.relpath(file, description.images)
        mask = labels / f'{scene.rpartition("_leftImg8bit")[0]}_gtFine_instanceIds.png'
        if mask.is_file():
            masks[file] = str(mask)
        else:
            text = f'{mask}: is missing. Unpack {OFFICIAL[format].labels.name} again.'
            collector.note('missing mask', text, fatal=True)

    unique_masks = sorted(set(masks.values()))
    regions = dict(zip(unique_masks, _cached_regions(unique_masks), strict=True))
    for file, mask_file in masks.items():
        # An instance's id is label * 1000 + n; a bare label marks a group that was not split up.
        boxes = [
            Box(CLASSES[label], tuple(corners), ignore=region < 1000)
            for region, *corners in regions[mask_file]
            if (label := region // 1000 or region) in CLASSES
        ]
        collector.add(file, mask_file, boxes)


def _cached_regions(masks: list[str]) -> list[list[list[int]]]:
    from filelock import FileLock  # like those below, slow to import for any other format

    key = hashlib.sha256('\n'.join(map(fingerprint, masks)).encode()).hexdigest()[:32]
    file = cache_path('cityscapes') / f'{key}.json'
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.with_suffix('.lock')):  # one rank derives; the others wait and read
                if not file.exists():
                    write_text_atomic(file, json.dumps(_derive(masks)))
        return json.loads(file.read_text())
    except (OSError, json.JSONDecodeError) as error:
        raise UserError(
            f'{file}: cannot use this cache of boxes ({error}). '
            'Delete it, or set MMDA_CACHE to a folder that can be written.'
        ) from None


def _derive(masks: list[str]) -> list[list[list[int]]]:
    from tqdm import tqdm

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(tqdm(pool.map(_regions, masks), 'Deriving Cityscapes boxes', len(masks)))


def _regions(mask: str) -> list[list[int]]:
    """[id, x1, y1, x2, y2] around the visible pixels of each id in a mask."""
    from scipy.ndimage import find_objects

    with open_image(mask) as image:
        if len(image.getbands()) > 1:
            raise ValueError('it is in colour, not a map of ids')
        extents = find_objects(np.asarray(image))
    return [
        [region, extent[1].start, extent[0].start, extent[1].stop, extent[0].stop]
        for region, extent in enumerate(extents, start=1)
        if extent
    ]
