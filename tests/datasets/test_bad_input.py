"""Bad input gets a few lines that name file, cause and fix, before the first step."""

import json
import shutil

import pytest
from PIL import Image

from mmda.datasets import ImageFolderDataset, LabelledDataset, read_labels
from mmda.errors import UserError
from tests.datasets.exports import (
    SCENES,
    WRITERS,
    coco_document,
    edit,
    write_coco,
    write_voc,
    write_yolo,
)
from tests.miniatures import CAR, write_image, write_text


def refusal(path, **options):
    with pytest.raises(UserError) as caught:
        LabelledDataset(str(path), **options)
    assert len(str(caught.value).splitlines()) <= 5
    return str(caught.value)


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])


@pytest.mark.parametrize('dataset', [LabelledDataset, ImageFolderDataset])
def test_empty_or_missing_folder(tmp_path, dataset):
    with pytest.raises(UserError, match=f'{tmp_path}: holds no'):
        dataset(str(tmp_path))
    with pytest.raises(UserError, match='absent: no such file or folder'):
        dataset(str(tmp_path / 'absent'))


@pytest.mark.parametrize(
    'format, file, cause',
    [
        ('coco', 'annotations/instances.json', 'not valid JSON'),
        ('coco', 'images/a.jpg', 'truncated'),
        ('voc', 'Annotations/a.xml', 'not valid XML'),
    ],
)
def test_truncated_file(tmp_path, format, file, cause):
    cut_short(WRITERS[format](tmp_path) / file)
    message = refusal(tmp_path)
    assert message.startswith(str(tmp_path / file)) and cause in message


@pytest.mark.parametrize(
    'format, file, text, cause',
    [
        ('yolo', 'labels/b.txt', '\n2 0.5 0.5 0.2 0.2', 'line 2: class 2 is not among the 2 names'),
        ('yolo', 'labels/b.txt', '-1 0.5 0.5 0.2 0.2', 'class -1 is not among'),
        ('yolo', 'labels/b.txt', '0 30 20 40 10', '40 is in pixels'),
        ('yolo', 'labels/b.txt', '0 0,5 0,5 0,2 0,2', 'not a YOLO row'),
        ('yolo', 'labels/b.txt', '0 0.5 0.5', 'not a YOLO row'),
        ('yolo', 'data.yaml', 'names: [car', 'not valid YAML'),
        ('yolo', 'data.yaml', 'names: 2', 'does not list the classes'),
        ('yolo', 'data.yaml', 'names:\n  0: car\n  1:', 'does not list the classes'),
        ('kitti', 'label_2/b.txt', 'car 0 0 -1 5 5', 'not a KITTI row'),
        ('voc', 'Annotations/b.xml', '<annotations/>', "not Pascal VOC's"),
        ('coco', 'annotations/instances.json', '[]', 'is not COCO'),
        ('coco', 'annotations/instances.json', '{"images": [{}], "categories": []}', "lacks '"),
    ],
)
def test_bad_label_file(tmp_path, format, file, text, cause):
    write_text(WRITERS[format](tmp_path) / file, text)
    with pytest.raises(UserError, match=cause) as caught:
        LabelledDataset(str(tmp_path))
    assert str(caught.value).startswith(str(tmp_path / file))


def test_yolo_without_names(tmp_path):
    (write_yolo(tmp_path / 'a/b/set') / 'classes.txt').unlink()
    assert 'Add a classes.txt' in refusal(tmp_path / 'a/b/set')


def test_decimal_comma_in_voc(tmp_path):
    edit(write_voc(tmp_path) / 'Annotations/a.xml', '<xmin>8<', '<xmin>8,5<')
    assert "a.xml: <bndbox/xmin> is '8,5'" in refusal(tmp_path)


def test_many_bad_files_are_counted_not_listed(tmp_path):
    write_yolo(tmp_path, {f'{n}.jpg': [('car', CAR)] for n in range(9)})
    write_text(tmp_path / 'classes.txt', 'person')
    assert 'and 6 more' in refusal(tmp_path)


@pytest.mark.parametrize('format', WRITERS)
def test_labels_that_match_no_image(tmp_path, format):
    WRITERS[format](tmp_path)
    image = next(tmp_path.rglob('a.jpg'))
    image.rename(image.with_name('x.jpg'))
    (problem,) = read_labels(tmp_path).problems
    assert problem.kind == 'missing image' and not problem.fatal
    image.with_name('b.jpg').unlink()
    assert 'none of its 2 labels matches an image' in refusal(tmp_path)


def test_labels_never_move_to_a_namesake_in_another_folder(tmp_path):
    write_yolo(tmp_path, {'x/1.jpg': [('person', CAR)], 'x/2.jpg': [], 'y/1.jpg': [('car', CAR)]})
    (tmp_path / 'images/x/1.jpg').unlink()
    assert read_labels(tmp_path).box_counts() == {'car': 1, 'person': 0}


def test_name_that_fits_two_images(tmp_path):
    write_coco(tmp_path, {'x/a.jpg': [], 'y/a.jpg': [], 'b.jpg': []}, coco_document())
    assert "'a.jpg' could be" in refusal(tmp_path)


def test_coco_entries_that_point_nowhere_are_reported(tmp_path):
    document = coco_document()
    document['annotations'][0]['category_id'] = 9
    document['annotations'][1]['image_id'] = 9
    document['annotations'][2]['bbox'][2] = float('nan')
    data = read_labels(write_coco(tmp_path, document=document))
    report = ' '.join(problem.text for problem in data.problems)
    for cause in ('unlisted category 9', 'unlisted image id 9', 'nan'):
        assert cause in report
    assert data.box_counts() == {'car': 0, 'person': 0}


def test_category_without_a_name(tmp_path):
    edit(write_coco(tmp_path) / 'annotations/instances.json', '"person"', 'null')
    assert 'a category has no name' in refusal(tmp_path)


def test_two_images_with_one_id(tmp_path):
    document = coco_document()
    document['images'][1]['id'] = 1
    assert 'two images have the id 1' in refusal(write_coco(tmp_path, document=document))


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(metainfo=dict(classes=('car', 'persn'))), "Did you mean 'person'"),
        (dict(metainfo=dict(classes=('Car',))), "Did you mean 'car'"),
        (dict(rename={'preson': 'human'}), "Did you mean 'person'"),
        (dict(metainfo=dict(classes=('dog',))), 'none of the classes dog; it has car, person'),
        (dict(metainfo=dict(classes=('car', 'car'))), 'one class twice'),
        (dict(format='cocoa'), "no format 'cocoa'"),
        (dict(pipeline=[dict(type='LoadAnnotations', with_mask=True)]), 'with_mask=False'),
        (dict(filter_cfg=dict(min_size=500)), 'no image passes filter_cfg'),
    ],
)
def test_settings_that_do_not_fit_the_data(tmp_path, options, message):
    assert message in refusal(write_coco(tmp_path), **options)


def test_absent_split_is_never_replaced_by_another(tmp_path):
    for split in ('train', 'test'):
        write_voc(tmp_path / split)
    assert "split='test' or split='train'" in refusal(tmp_path, test_mode=True)


def test_xml_entities_are_refused_before_they_expand(tmp_path):
    entities = ''.join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    bomb = f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]><annotation>&e9;</annotation>'
    write_text(write_voc(tmp_path) / 'Annotations/a.xml', bomb)
    assert 'a.xml: declares XML entities' in refusal(tmp_path)


@pytest.mark.parametrize('side', [9_000, 60_000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    write_voc(tmp_path, {'a.bmp': SCENES['a.jpg']})
    file = tmp_path / 'JPEGImages/a.bmp'
    header = bytearray(file.read_bytes())
    header[18:26] = side.to_bytes(4, 'little') * 2
    file.write_bytes(header)
    assert 'a.bmp: has more than 80,000,000 pixels' in refusal(tmp_path)


def test_unreadable_target_images_are_named_and_skipped(tmp_path, logged):
    for name in ('good.jpg', 'short.png', 'late.bmp'):
        write_image(tmp_path / name)
    cut_short(tmp_path / 'short.png')
    cut_short(tmp_path / 'late.bmp')  # only decoding shows this one
    write_text(tmp_path / 'page.jpg', json.dumps('not found'))
    dataset = ImageFolderDataset(str(tmp_path), [dict(type='LoadImage')])
    assert [dataset[i]['img_path'] for i in range(len(dataset))] == [str(tmp_path / 'good.jpg')] * 2
    named = {line.split(':')[0] for line in logged if 'Skipped' in line}
    assert named == {str(tmp_path / name) for name in ('short.png', 'late.bmp', 'page.jpg')}


@pytest.mark.parametrize('gone', ['folder', 'files'])
def test_target_that_vanishes_stops_the_run_with_its_name(tmp_path, gone):
    for number in range(5):
        write_image(tmp_path / f'target/{number}.jpg')
    dataset = ImageFolderDataset(str(tmp_path / 'target'), [dict(type='LoadImage')])
    (tmp_path / 'target/0.jpg').unlink()
    assert dataset[0]['img_path'] != str(tmp_path / 'target/0.jpg')
    shutil.rmtree(tmp_path / 'target')
    if gone == 'files':
        (tmp_path / 'target').mkdir()
    with pytest.raises(UserError, match=f'^{tmp_path}/target: '):
        dataset[1]


def test_labelled_images_are_checked_without_decoding(tmp_path, monkeypatch):
    write_voc(tmp_path, {'a.png': SCENES['a.jpg'], 'b.jpg': []})
    monkeypatch.setattr(Image, '_getdecoder', lambda *_: pytest.fail('an image was decoded'))
    assert len(LabelledDataset(str(tmp_path))) == 2
