"""Files as people really have them give the same result as clean ones."""

import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmda.datasets import read_images, read_labels
from tests.datasets.exports import (
    NAMES,
    SCENES,
    WRITERS,
    coco_document,
    contents,
    edit,
    write_coco,
    write_voc,
    write_yolo,
    yolo_rows,
)
from tests.miniatures import CAR, HEIGHT, OTHER, WIDTH, voc_xml, write_image, write_text

every_format = pytest.mark.parametrize('format', WRITERS)
per_image_formats = pytest.mark.parametrize('format', ['voc', 'yolo', 'kitti', 'labelme'])


@every_format
def test_format_is_found_from_the_folder(tmp_path, format):
    data = read_labels(WRITERS[format](tmp_path))
    assert (data.format, data.classes) == (format, NAMES if format == 'yolo' else ('car', 'person'))
    assert contents(data) == SCENES


@pytest.mark.parametrize(
    'format, inner',
    [
        ('coco', 'annotations'),
        ('coco', 'annotations/instances.json'),
        ('voc', 'Annotations'),
        ('yolo', 'labels'),
        ('yolo', 'classes.txt'),
        ('kitti', 'label_2'),
    ],
)
def test_images_are_found_from_the_labels(tmp_path, format, inner):
    assert contents(read_labels(WRITERS[format](tmp_path) / inner)) == SCENES


@every_format
def test_images_may_be_elsewhere(tmp_path, format):
    root = WRITERS[format](tmp_path / 'set')
    next(root.rglob('a.jpg')).parent.rename(tmp_path / 'photos')
    assert contents(read_labels(root, images=tmp_path / 'photos')) == SCENES


sides = st.tuples(st.integers(-20, 60), st.integers(0, 90))
objects = st.lists(
    st.builds(
        lambda name, x, y: (name, (x[0], y[0], sum(x), sum(y))),
        st.sampled_from(NAMES),
        sides,
        sides,
    ),
    max_size=4,
)
file_names = st.builds(
    '{}{}{}'.format,
    st.sampled_from(['', 'cam 1/', 'été/2/']),
    st.sampled_from(['a', 'b.rf.01', 'my photo', 'Straße é', '7']),
    st.sampled_from(['.jpg', '.JPG', '.jpeg', '.png', '.webp', '.tif']),
)


@every_format
@settings(max_examples=15)
@given(st.lists(st.tuples(file_names, objects), max_size=4, unique_by=lambda x: x[0].split('.')[0]))
def test_any_scenes_come_back_cut_to_the_image(format, drawn):
    scenes = {'first.jpg': [('car', CAR)], **dict(drawn)}
    with tempfile.TemporaryDirectory() as folder:
        data = read_labels(WRITERS[format](Path(folder), scenes), outside_boxes='cut')
    read = {
        '/'.join(Path(image.path).relative_to(folder).parts[1:]): [box[:2] for box in image.boxes]
        for image in data.images
    }
    expected, dropped = {name: [] for name in scenes}, 0
    for name, boxes in scenes.items():
        for label, (x1, y1, x2, y2) in boxes:
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, WIDTH), min(y2, HEIGHT)
            if x2 - x1 > 1 and y2 - y1 > 1:
                expected[name].append((label, (x1, y1, x2, y2)))
            else:
                dropped += 1
    assert read == expected
    assert [problem.kind for problem in data.problems].count('tiny box') == dropped


@every_format
def test_byte_order_mark_crlf_and_blank_lines(tmp_path, format):
    WRITERS[format](tmp_path)
    for file in tmp_path.rglob('*.*'):
        if file.suffix != '.jpg':
            header = '<?xml version="1.0"?>\n' if file.suffix == '.xml' else ''
            text = f'\n{header}{file.read_text()}\n'.replace('\n', ' \r\n\r\n')
            if file.name == 'classes.txt':  # where a line's number is its class
                text = file.read_text().replace('\n', ' \r\n') + '\r\n'
            file.write_bytes(text.encode('utf-8-sig'))
    assert contents(read_labels(tmp_path)) == SCENES


@every_format
def test_files_that_systems_and_people_leave_behind(tmp_path, format):
    WRITERS[format](tmp_path)
    for file in list(tmp_path.rglob('*.*')):
        for litter in ('.DS_Store', 'Thumbs.db', f'._{file.name}'):
            file.with_name(litter).write_bytes(b'\0\5\26\7\xff')
        write_text(tmp_path / '__MACOSX' / file.name, '\0')
        write_text(file.with_name('README.txt'), '2 images, exported on 1 May 2024')
    write_text(tmp_path / 'notes.json', '{"categories": [], "info": {}}')
    assert contents(read_labels(tmp_path)) == SCENES
    assert len(read_images(tmp_path).images) == 2


@per_image_formats
def test_image_without_a_label_file_has_no_objects(tmp_path, format):
    WRITERS[format](tmp_path)
    write_image(next(tmp_path.rglob('a.jpg')).parent / 'empty/c.jpg')
    write_image(tmp_path / 'SegmentationClass/a.png')
    assert contents(read_labels(tmp_path)) == {**SCENES, 'c.jpg': []}


@every_format
def test_splits_by_folder_with_the_same_names_in_each(tmp_path, format):
    val = {'a.jpg': [('person', CAR)]}
    WRITERS[format](tmp_path / 'train')
    WRITERS[format](tmp_path / 'valid', val)
    assert contents(read_labels(tmp_path, split='train')) == SCENES
    assert contents(read_labels(tmp_path, split='val')) == val
    assert contents(read_labels(tmp_path / 'train', split='val')) == SCENES  # undivided
    assert read_labels(tmp_path).box_counts() == {'car': 2, 'person': 2}
    assert len(read_images(tmp_path, split='train').images) == 2


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_image(tmp_path / 'store/a.jpg')
    (tmp_path / 'set').mkdir()
    (tmp_path / 'set/linked').symlink_to(tmp_path / 'store')
    (tmp_path / 'store/back').symlink_to(tmp_path / 'set')
    paths = [image.path for image in read_images(tmp_path / 'set').images]
    assert paths == [str(tmp_path / 'set/linked/a.jpg')]


@pytest.mark.parametrize('new_id', [lambda n: n - 1, lambda n: 90 - 7 * n, str])
def test_coco_ids_and_order_do_not_matter(tmp_path, new_id):
    document = coco_document()
    for entries in document.values():
        for entry in entries:
            entry.update({key: new_id(value) for key, value in entry.items() if key.endswith('id')})
    document['images'].reverse()
    document['categories'].reverse()
    data = read_labels(write_coco(tmp_path, document=document))
    assert data.classes == ('car', 'person')
    assert list(contents(data).items()) == list(SCENES.items())


@pytest.mark.parametrize('prefix', ['images\\', 'D:\\old\\set\\', '/home/ann/set/img/', './'])
def test_stale_paths_in_coco(tmp_path, prefix):
    document = coco_document({prefix + name: boxes for name, boxes in SCENES.items()})
    assert contents(read_labels(write_coco(tmp_path, document=document))) == SCENES


def test_accents_as_macos_stores_them(tmp_path):
    stored = {unicodedata.normalize('NFD', 'café.jpg'): [('car', CAR)]}
    write_coco(tmp_path, stored, coco_document({'café.jpg': [('car', CAR)]}))
    assert contents(read_labels(tmp_path)) == stored


def test_class_names_that_look_alike_are_one_class(tmp_path):
    names = ['un vélo', unicodedata.normalize('NFD', 'un vélo'), 'un\N{NO-BREAK SPACE}vélo']
    folder = write_voc(tmp_path, {'a.jpg': [(name, CAR) for name in names]})
    assert read_labels(folder).box_counts() == {'un vélo': 3}


def test_coco_file_name_picks_among_folders_of_namesakes(tmp_path):
    for folder in ('day_val', 'fog_val'):
        write_image(tmp_path / folder / 'a.jpg')
    file = tmp_path / 'annotations/fog_val.json'
    write_text(file, json.dumps(coco_document({'a.jpg': [('car', CAR)]})))
    assert read_labels(file).images[0].path == str(tmp_path / 'fog_val/a.jpg')


def test_roboflow_parent_category_is_no_class_and_crowds_do_not_count(tmp_path):
    document = coco_document()
    for category in document['categories']:
        category['supercategory'] = 'traffic'
    document['categories'].insert(0, dict(id=0, name='traffic', supercategory='none'))
    document['annotations'][0]['iscrowd'] = 1
    data = read_labels(write_coco(tmp_path, document=document))
    assert data.box_counts() == {'car': 1, 'person': 1}
    assert data.images[0].boxes[0].ignore


@pytest.mark.parametrize(
    'old, new',
    [
        ('<filename>a.jpg', '<filename>C:\\old\\b.jpg'),
        ('<xmin>8<', '<xmin> 8.000 <'),
        (f'<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>', ''),
        (f'{WIDTH}</width><height>{HEIGHT}', '0</width><height>0'),
        (
            '<object>',
            '<object><part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin>'
            '<xmax>9</xmax><ymax>9</ymax></bndbox></part>',
        ),
    ],
)
def test_voc_as_tools_write_it(tmp_path, old, new):
    edit(write_voc(tmp_path) / 'Annotations/a.xml', old, new)
    assert contents(read_labels(tmp_path)) == SCENES


def test_voc_file_named_unlike_its_image(tmp_path):
    write_voc(tmp_path)
    edit(
        (tmp_path / 'Annotations/a.xml').rename(tmp_path / 'Annotations/1.xml'), '>a.', '>D:\\x\\a.'
    )
    assert contents(read_labels(tmp_path)) == SCENES


def test_flat_voc_with_yolo_copies_counts_once(tmp_path):
    for name, boxes in SCENES.items():
        write_image(tmp_path / name)
        write_text((tmp_path / name).with_suffix('.xml'), voc_xml(name, boxes))
        write_text((tmp_path / name).with_suffix('.txt'), yolo_rows(boxes))
    assert contents(read_labels(tmp_path)) == SCENES


def test_voc_image_sets_and_difficult_objects(tmp_path):
    write_voc(tmp_path, {**SCENES, 'unlisted.jpg': []})
    for name, text in {'Main/train': 'a', 'Main/val': 'b', 'Segmentation/train': 'b'}.items():
        write_text(tmp_path / f'ImageSets/{name}.txt', text)
    edit(tmp_path / 'Annotations/b.xml', '<difficult>0', '<difficult>1')
    assert list(contents(read_labels(tmp_path, split='train'))) == ['a.jpg']
    assert [box.ignore for box in read_labels(tmp_path, split='val').images[0].boxes] == [True]


@pytest.mark.parametrize(
    'settings',
    [
        'path: D:/old\ntrain: ../images/day\nval: ../images/night\nnames: [person, car]',
        'train: C:\\old\\images\\day\nval: [images/night]\nnames:\n  1: car\n  0: person',
        'train: day.txt\nval: night.txt\nnames: [person, car]',
    ],
)
def test_yolo_yaml_names_the_splits(tmp_path, settings):
    write_yolo(tmp_path, {'day/a.jpg': SCENES['a.jpg'], 'night/b.jpg': SCENES['b.jpg']})
    (tmp_path / 'classes.txt').unlink()
    write_text(tmp_path / 'day.txt', './images/day/a.jpg')
    write_text(tmp_path / 'night.txt', 'data/images/night/b.jpg')
    write_text(tmp_path / 'data.yaml', settings)
    assert contents(read_labels(tmp_path, split='train')) == {'a.jpg': SCENES['a.jpg']}
    assert contents(read_labels(tmp_path / 'data.yaml', split='val')) == {'b.jpg': SCENES['b.jpg']}


def test_yolo_yaml_kept_apart_and_names_that_look_like_other_things(tmp_path):
    write_yolo(tmp_path / 'store')
    write_text(tmp_path / 'configs/mine.yaml', 'path: ../store\nnames: [no, 010]')
    assert read_labels(tmp_path / 'configs/mine.yaml').box_counts() == {'010': 2, 'no': 1}


def test_classes_txt_among_the_labels_holds_for_its_own_folder(tmp_path):
    write_yolo(tmp_path, {'x/a.jpg': [('car', CAR)], 'y/b.jpg': [('car', CAR)]})
    shutil.move(tmp_path / 'classes.txt', tmp_path / 'labels/x')
    write_text(tmp_path / 'labels/y/classes.txt', 'car\nperson')
    assert contents(read_labels(tmp_path)) == {'a.jpg': [('car', CAR)], 'b.jpg': [('person', CAR)]}


@pytest.mark.parametrize(
    'row, settings',
    [
        ('1 0.46875 0.1875 0.71875 0.5 0.5 0.875 0.46875 0.1875', ''),  # a closed polygon
        ('1.0\t0.59375\t0.53125\t0.25\t0.6875\t0.93', ''),  # with a score
        ('1 0.59375 0.53125 0.25 0.6875 0.1 0.1 2 0.9 0.9 2', 'kpt_shape: [2, 3]'),
    ],
)
def test_other_yolo_rows(tmp_path, row, settings):
    write_text(write_yolo(tmp_path) / 'labels/b.txt', row)
    write_text(tmp_path / 'data.yaml', f'names: [person, car]\n{settings}')
    assert contents(read_labels(tmp_path))['b.jpg'] == [('car', OTHER)]


def test_classes_are_picked_and_merged_by_name(tmp_path):
    write_voc(tmp_path, {'a.jpg': [('van', CAR), ('car', OTHER), ('dog', CAR), ('bus', CAR)]})
    data = read_labels(tmp_path, classes=('car', 'tram', 'bus'), rename={'van': 'car'})
    assert list(data.box_counts().items()) == [('car', 2), ('tram', 0), ('bus', 1)]
    absent, left_out = data.problems
    assert "no class 'tram'" in absent.text and 'dog (1)' in left_out.text
