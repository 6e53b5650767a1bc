"""Tiny data sets in the official layouts, written under a data root."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 128, 64
CITYSCAPES_IDS = dict(
    person=24, rider=25, car=26, truck=27, bus=28, train=31, motorcycle=32, bicycle=33
)
STREETS_CLASSES = ('car', 'person', 'truck', 'bus')
CAR = (8, 20, 48, 52)  # every image has a car here,
OTHER = (60, 12, 92, 56)  # an object of another class here,
IGNORED = (100, 8, 124, 32)  # and, where the format has them, a region to ignore


def write_image(path, seed=0, haze=0.0, size=(WIDTH, HEIGHT)):
    """Noise with a bright patch on each object; `haze` blends it with grey."""
    pixels = np.random.default_rng(seed).integers(0, 96, (size[1], size[0], 3)).astype(float)
    for channel, (x1, y1, x2, y2) in enumerate((CAR, OTHER)):
        pixels[y1:y2, x1:x2, channel] += 150
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * (1 - haze) + 200 * haze).astype(np.uint8)).save(path)


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def voc_xml(filename, objects, size=(WIDTH, HEIGHT)):
    """One VOC file for (name, corners) pairs."""
    body = ''.join(
        f'<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin>'
        f'<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n'
        for name, (x1, y1, x2, y2) in objects
    )
    return (
        f'<annotation>\n<filename>{filename}</filename>\n'
        f'<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{body}</annotation>\n'
    )


def write_cityscapes(root):
    """``cityscapes/``: 4 train and 2 val scenes, clear and at the three fog levels."""
    base = Path(root) / 'cityscapes'
    others = [label for name, label in CITYSCAPES_IDS.items() if name != 'car']
    scenes = [('train', 'aachen')] * 2 + [('train', 'bochum')] * 2 + [('val', 'lindau')] * 2
    for number, (split, city) in enumerate(scenes):
        stem = f'{split}/{city}/{city}_{number:06}_000019'
        write_image(base / f'leftImg8bit/{stem}_leftImg8bit.png', number)
        for level in ('0.005', '0.01', '0.02'):
            foggy = base / f'leftImg8bit_foggy/{stem}_leftImg8bit_foggy_beta_{level}.png'
            write_image(foggy, number, haze=30 * float(level))
        ids = np.full((HEIGHT, WIDTH), 7, np.uint16)  # road
        caravan = (100, 40, 124, 60)
        regions = {CAR: 26000, OTHER: others[number] * 1000 + 1, IGNORED: 26, caravan: 29000}
        for (x1, y1, x2, y2), instance in regions.items():
            ids[y1:y2, x1:x2] = instance
        mask = base / f'gtFine/{stem}_gtFine_instanceIds.png'
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ids).save(mask)
    return base


def write_sim10k(root):
    """``sim10k/``: 4 images."""
    base = Path(root) / 'sim10k'
    for number in range(4):
        stem = str(3384645 + number)
        write_image(base / f'VOC2012/JPEGImages/{stem}.jpg', 10 + number)
        objects = [('car', CAR), (('person', 'motorbike')[number % 2], OTHER)]
        write_text(base / f'VOC2012/Annotations/{stem}.xml', voc_xml(f'{stem}.jpg', objects))
    return base


def write_kitti(root):
    """``kitti/``: 4 training images, and a testing image that has no labels."""
    base = Path(root) / 'kitti'
    for number in range(4):
        write_image(base / f'training/image_2/{number:06}.png', 20 + number)
        objects = {'Car': CAR, ('Van', 'Pedestrian')[number % 2]: OTHER, 'DontCare': IGNORED}
        rows = [
            f'{name} 0.00 0 -1.58 {" ".join(f"{x:.2f}" for x in box)} 1.65 1.67 3.64 -0.65 1.71 '
            '46.70 -1.59\n'
            for name, box in objects.items()
        ]
        write_text(base / f'training/label_2/{number:06}.txt', ''.join(rows))
    write_image(base / 'testing/image_2/000000.png', 29)
    return base


def write_coco_folder(base, folder, count, classes, haze=0.0):
    """``count`` images in ``folder``, and their labels in ``annotations/<folder>.json``."""
    images, annotations = [], []
    for number in range(count):
        name = f'{folder}-{number}.jpg'
        write_image(base / folder / name, list(name.encode()), haze)
        images.append(dict(id=number + 1, file_name=name, width=WIDTH, height=HEIGHT))
        for category, box in ((1, CAR), (min(2 + number % 3, len(classes)), OTHER), (1, IGNORED)):
            width, height = box[2] - box[0], box[3] - box[1]
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=number + 1,
                    category_id=category,
                    bbox=[*box[:2], width, height],
                    area=width * height,
                    iscrowd=int(box == IGNORED),
                )
            )
    categories = [dict(id=i, name=name) for i, name in enumerate(classes, 1)]
    document = dict(images=images, annotations=annotations, categories=categories)
    write_text(base / f'annotations/{folder}.json', json.dumps(document))


def write_streets(root):
    """``streets/``: 4 train and 3 val images each for day, fog and night, with COCO files."""
    base = Path(root) / 'streets'
    for domain, haze in dict(day=0.0, fog=0.6, night=0.3).items():
        for split, count in dict(train=4, val=3).items():
            write_coco_folder(base, f'{domain}_{split}', count, STREETS_CLASSES, haze)
    return base


def write_carla_and_cells(root):
    for split in ('train', 'val'):
        write_coco_folder(Path(root, 'carla'), split, 3, ['vehicle'])
        for lab in ('raabin', 'bccd'):
            write_coco_folder(Path(root, 'cells'), f'{lab}_{split}', 3, ['WBC', 'RBC', 'Platelets'])


def write_all(root):
    for write in (
        write_cityscapes,
        write_sim10k,
        write_kitti,
        write_streets,
        write_carla_and_cells,
    ):
        write(root)
    return Path(root)
