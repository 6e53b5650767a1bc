"""Boxes are where the data says they are, however it says so."""

import json

import numpy as np
import pytest
from pycocotools.mask import encode

from mmda.datasets import read_labels
from mmda.errors import UserError
from tests.datasets.exports import (
    SCENES,
    coco_document,
    contents,
    edit,
    write_coco,
    write_labelme,
    write_voc,
    write_yolo,
)
from tests.miniatures import CAR, HEIGHT, OTHER, WIDTH, write_image, write_text

TRIANGLE = [8, 20, 48, 20, 30, 52]


def first_box(root, **changes):
    document = coco_document()
    document['annotations'][0].update(changes)
    data = read_labels(write_coco(root, document=document))
    assert data.problems == []
    return data.images[0].boxes[0]


def fatal(data):
    return [problem.kind for problem in data.problems if problem.fatal]


def run_lengths():
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order='F')
    mask[20:52, 8:48] = 1
    return dict(size=[HEIGHT, WIDTH], counts=encode(mask)['counts'].decode())


@pytest.mark.parametrize(
    'changes',
    [
        dict(image_id=1.0, category_id=2.0),
        dict(bbox=[], segmentation=[TRIANGLE]),
        dict(bbox=None, segmentation=run_lengths()),
        dict(bbox=CAR, segmentation=[TRIANGLE]),
        dict(bbox=[12, 16, 32, 40], attributes=dict(rotation=270.0)),
    ],
)
def test_coco_box(tmp_path, changes):
    assert first_box(tmp_path, **changes)[:2] == ('car', CAR)


@pytest.mark.parametrize(
    'segmentation, mask',
    [
        (TRIANGLE, [TRIANGLE]),
        ([[8, 20], [48, 20], [30, 52]], [TRIANGLE]),
        ([[1, 2, 3, 4], TRIANGLE], [TRIANGLE]),
        ([[]], None),
        ([[8, 20, 48, 52]], None),
        (dict(counts=None), None),
    ],
)
def test_odd_polygons_are_mended_or_count_as_no_mask(tmp_path, segmentation, mask):
    assert first_box(tmp_path, segmentation=segmentation) == ('car', CAR, False, mask, None)


def test_cvat_rotation_in_voc(tmp_path):
    turn = '<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>'
    edit(write_voc(tmp_path) / 'Annotations/b.xml', '</object>', f'{turn}</object>')
    assert contents(read_labels(tmp_path))['b.jpg'] == [('car', (54, 18, 98, 50))]


def test_many_cut_boxes_are_asked_about(tmp_path):
    scenes = {f'{number}.jpg': [('car', OTHER)] for number in range(4)}
    document = coco_document(scenes)
    for annotation in document['annotations']:
        annotation['bbox'] = OTHER
    write_coco(tmp_path, scenes, document)
    assert fatal(read_labels(tmp_path)) == ['many boxes cut']
    assert contents(read_labels(tmp_path, outside_boxes='corners')) == scenes
    cut = read_labels(tmp_path, outside_boxes='cut')
    assert cut.images[0].boxes[0].xyxy == (60, 12, WIDTH, HEIGHT) and cut.notes[-1].endswith(': 4')


@pytest.mark.parametrize('write', [write_coco, write_voc, write_labelme])
def test_boxes_follow_a_resized_image(tmp_path, write):
    image = next(write(tmp_path).rglob('b.jpg'))
    write_image(image, size=(64, 32))
    assert contents(read_labels(tmp_path))['b.jpg'] == [('car', (30, 6, 46, 28))]
    write_image(image, size=(128, 128))
    assert 'other_size' in read_labels(tmp_path).problems[0].text and fatal(read_labels(tmp_path))
    for answer, box in dict(stretch=(60, 24, 92, 112), ignore=OTHER).items():
        assert contents(read_labels(tmp_path, other_size=answer))['b.jpg'] == [('car', box)]


def test_a_set_of_nothing_but_crowds_is_refused(tmp_path):
    edit(write_coco(tmp_path) / 'annotations/instances.json', '"iscrowd": 0', '"iscrowd": 1')
    (problem,) = read_labels(tmp_path).problems
    assert problem.fatal and 'iscrowd' in problem.text


def test_category_ids_that_are_one_off_are_refused(tmp_path):
    document = coco_document()
    for annotation in document['annotations']:
        annotation['category_id'] -= 1
    with pytest.raises(UserError, match='categories'):
        read_labels(write_coco(tmp_path, document=document))


@pytest.mark.parametrize('keypoints', ['0.6 0.5 2', '0.6 0.5 2 0 0 0', '0.6 0.5 1 0.55 0.4 1'])
def test_yolo_keypoints_are_no_polygon(tmp_path, keypoints):
    write_text(write_yolo(tmp_path) / 'labels/b.txt', f'1 0.59375 0.53125 0.25 0.6875 {keypoints}')
    assert contents(read_labels(tmp_path)) == SCENES


def test_yolo_keypoints_without_visibilities_need_their_shape(tmp_path):
    write_text(write_yolo(tmp_path) / 'labels/b.txt', '1 0.6 0.5 0.25 0.7 0.6 0.5 0.55 0.4')
    with pytest.raises(UserError, match='kpt_shape'):
        read_labels(tmp_path)


def test_blank_line_between_class_names_is_refused(tmp_path):
    write_text(write_yolo(tmp_path) / 'classes.txt', 'person\n\ncar\n')
    with pytest.raises(UserError, match='classes.txt: line 2'):
        read_labels(tmp_path)


def test_labelme_shapes(tmp_path):
    shapes = [
        dict(label='ball', shape_type='circle', points=[[30, 30], [33, 34]]),
        dict(label='car', group_id=1, points=[[8, 20], [20, 20], [8, 52]]),
        dict(label='car', group_id=1, points=[[40, 30], [48, 30], [48, 40]]),
    ]
    write_image(tmp_path / 'a.jpg')
    write_text(tmp_path / 'a.json', json.dumps(dict(shapes=shapes, imagePath='a.jpg')))
    assert contents(read_labels(tmp_path)) == {'a.jpg': [('ball', (25, 25, 35, 35)), ('car', CAR)]}


def test_bdd100k_with_one_file_for_each_image(tmp_path):
    car = dict(category='car', box2d=dict(zip(('x1', 'y1', 'x2', 'y2'), CAR, strict=True)))
    write_image(tmp_path / 'images/a.jpg')
    write_text(tmp_path / 'labels/a.json', json.dumps(dict(name='a', frames=[dict(objects=[car])])))
    assert contents(read_labels(tmp_path)) == {'a.jpg': [('car', CAR)]}
