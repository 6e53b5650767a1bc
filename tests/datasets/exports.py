"""One small labelled set, written in each format as its tools write it."""

import json
from pathlib import Path

from tests.miniatures import CAR, HEIGHT, OTHER, WIDTH, voc_xml, write_image, write_text

NAMES = ('person', 'car')
SCENES = {'a.jpg': [('car', CAR), ('person', OTHER)], 'b.jpg': [('car', OTHER)]}


def coco_document(scenes=SCENES):
    annotations = [
        dict(image_id=number, category_id=NAMES.index(name) + 1, bbox=[x1, y1, x2 - x1, y2 - y1])
        for number, objects in enumerate(scenes.values(), start=1)
        for name, (x1, y1, x2, y2) in objects
    ]
    return dict(
        images=[
            dict(id=number, file_name=name, width=WIDTH, height=HEIGHT)
            for number, name in enumerate(scenes, start=1)
        ],
        annotations=[dict(id=i, iscrowd=0, **item) for i, item in enumerate(annotations, start=1)],
        categories=[dict(id=number, name=name) for number, name in enumerate(NAMES, start=1)],
    )


def write_coco(root, scenes=SCENES, document=None):
    for name in scenes:
        write_image(root / 'images' / name)
    write_text(root / 'annotations/instances.json', json.dumps(document or coco_document(scenes)))
    return root


def write_voc(root, scenes=SCENES):
    for name, objects in scenes.items():
        write_image(root / 'JPEGImages' / name)
        write_text((root / 'Annotations' / name).with_suffix('.xml'), voc_xml(name, objects))
    return root


def yolo_rows(objects):
    return ''.join(
        f'{NAMES.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} '
        f'{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n'
        for name, (x1, y1, x2, y2) in objects
    )


def write_yolo(root, scenes=SCENES):
    for name, objects in scenes.items():
        write_image(root / 'images' / name)
        write_text((root / 'labels' / name).with_suffix('.txt'), yolo_rows(objects))
    write_text(root / 'classes.txt', '\n'.join(NAMES) + '\n')
    return root


def write_kitti(root, scenes=SCENES):
    for name, objects in scenes.items():
        write_image(root / 'image_2' / name)
        rows = (
            f'{n} 0 0 -1 {" ".join(map(str, box))} -1 -1 -1 -1 -1 -1 -1\n' for n, box in objects
        )
        write_text((root / 'label_2' / name).with_suffix('.txt'), ''.join(rows))
    return root


def labelme_document(name, objects):
    shapes = [
        dict(label=n, points=[box[2:], box[:2]], shape_type='rectangle') for n, box in objects
    ]
    return dict(shapes=shapes, imagePath=name, imageHeight=HEIGHT, imageWidth=WIDTH)


def write_labelme(root, scenes=SCENES):
    for name, objects in scenes.items():
        write_image(root / 'images' / name)
        document = labelme_document(name, objects)
        write_text((root / 'labels' / name).with_suffix('.json'), json.dumps(document))
    return root


def bdd100k_document(scenes):
    lane = dict(category='lane', poly2d=[])
    return [
        dict(
            name=name,
            labels=[
                *(
                    dict(category=n, box2d=dict(zip(('x1', 'y1', 'x2', 'y2'), box, strict=True)))
                    for n, box in objects
                ),
                lane,
            ],
        )
        for name, objects in scenes.items()
    ]


def write_bdd100k(root, scenes=SCENES):
    for name in scenes:
        write_image(root / 'images' / name)
    write_text(root / 'labels/det.json', json.dumps(bdd100k_document(scenes)))
    return root


WRITERS = dict(
    coco=write_coco,
    voc=write_voc,
    yolo=write_yolo,
    kitti=write_kitti,
    labelme=write_labelme,
    bdd100k=write_bdd100k,
)


def contents(data):
    """An `ImageSet` in the shape of `SCENES`, which must have been read without a problem."""
    assert data.problems == []
    return {
        Path(image.path).name: [(box.name, box.xyxy) for box in image.boxes]
        for image in data.images
    }


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))
