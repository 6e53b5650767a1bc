import unicodedata

import pytest
from mmengine import Config

from mmda.config.write import config_text
from mmda.datasets import Box, read_labels
from tests.datasets.exports import write_bdd100k, write_voc, write_yolo
from tests.miniatures import CAR, OTHER, write_image, write_text

DECOMPOSED = unicodedata.normalize('NFD', 'vélo')


@pytest.mark.parametrize(
    'name', ['speed limit 30', 'class 1', 'lane 0', 'A4', '30', '3D 2 0', 'Car']
)
@pytest.mark.parametrize(
    'tail', [' 1.5 1.6 3.9 2 1 20 0.1', ' 0 0 0 0 0 0 0', ' 0 0 0 0 0 0 0 0.9', '', ' 0.9']
)
def test_kitti_class_name_may_contain_numbers(tmp_path, name, tail):
    write_image(tmp_path / 'images/a.png')
    write_text(tmp_path / 'labels/a.txt', f'{name} 0.00 0 0.00 8 20 48 52{tail}\n')
    assert read_labels(tmp_path).images[0].boxes == (Box(name, CAR),)


def test_kitti_row_without_a_valid_reading_is_fatal(tmp_path):
    write_image(tmp_path / 'image_2/a.png')
    write_text(tmp_path / 'label_2/a.txt', 'limit 30 9 9 9 8 20 48 52 9 9 9 9 9 9 9')
    [problem] = read_labels(tmp_path).problems
    assert problem.fatal and 'line 1' in problem.text


@pytest.mark.parametrize(
    'name', ['น้ำ', 'µm', 'ｶﾒﾗ', 'Ａ', DECOMPOSED, '__debug__', '🚗', 'a\u2028b']
)
def test_config_keeps_any_class_name_as_a_key(tmp_path, name):
    write_text(tmp_path / 'config.py', config_text(dict(score_thresholds={name: 0.5})))
    assert Config.fromfile(tmp_path / 'config.py').score_thresholds == {name: 0.5}


def test_classes_and_rename_match_in_any_normal_form(tmp_path):
    write_voc(tmp_path, {'a.jpg': [('vélo', CAR)]})
    assert read_labels(tmp_path, classes=[DECOMPOSED]).box_counts() == {DECOMPOSED: 1}
    assert read_labels(tmp_path, rename={DECOMPOSED: 'bike'}).box_counts() == dict(bike=1)


@pytest.mark.parametrize('names_file', ['set/classes.txt', 'set/labels/classes.txt'])
@pytest.mark.parametrize('path', ['.', 'set', 'data.yaml'])
def test_names_file_beside_the_labels_wins_over_one_further_up(tmp_path, names_file, path):
    write_yolo(tmp_path / 'set')
    write_text(tmp_path / 'set/classes.txt', 'stale\nnames')
    write_text(tmp_path / names_file, 'person\ncar')
    write_text(tmp_path / 'data.yaml', 'train: set/images\nnames: [car, person]')
    assert read_labels(tmp_path / path).box_counts() == dict(person=1, car=2)
    explicit = read_labels(tmp_path / path, names=tmp_path / 'data.yaml')
    assert explicit.box_counts() == dict(car=1, person=2)


def test_each_split_uses_its_own_names_file(tmp_path):
    for split, names in dict(train='person\ncar', val='car\nperson').items():
        write_text(write_yolo(tmp_path / split) / 'classes.txt', names)
    write_text(tmp_path / 'data.yaml', 'train: train/images\nval: val/images\nnames: [a, b]')
    assert read_labels(tmp_path).box_counts() == dict(person=3, car=3)


def test_bdd100k_ignored_categories_are_ignore_regions_of_their_classes(tmp_path):
    objects = [
        ('car', CAR),
        *((name, OTHER) for name in ('other person', 'other vehicle', 'trailer')),
    ]
    data = read_labels(write_bdd100k(tmp_path, {'a.jpg': objects}))
    assert data.images[0].boxes == (
        Box('car', CAR),
        *(Box(name, OTHER, ignore=True) for name in ('pedestrian', 'car', 'truck')),
    )
