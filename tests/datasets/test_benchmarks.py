"""Cityscapes, Foggy Cityscapes, Sim10k and KITTI, as their archives unpack."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmda.datasets import (
    Box,
    DataArgument,
    ImageFolderDataset,
    LabelledDataset,
    read_images,
    read_labels,
)
from mmda.datasets.readers import cityscapes
from mmda.datasets.readers.description import Options
from mmda.datasets.readers.official import OFFICIAL
from mmda.errors import UserError
from tests.miniatures import CAR, CITYSCAPES_IDS, IGNORED, OTHER, write_cityscapes


def instances(dataset, index=0):
    found = dataset.get_data_info(index)['instances']
    return [(tuple(box['bbox']), box['bbox_label'], box['ignore_flag']) for box in found]


def test_cityscapes_boxes_bound_the_masks(data_root):
    data = read_labels(data_root / 'cityscapes', split='train')
    assert data.classes == tuple(CITYSCAPES_IDS)
    assert len(data.images) == 4
    # The group is ignored, and the caravan is gone.
    assert data.images[0].boxes == (
        Box('car', IGNORED, True),
        Box('person', OTHER),
        Box('car', CAR),
    )


def test_car_only_cityscapes_takes_val_in_test_mode(data_root):
    dataset = LabelledDataset('cityscapes', metainfo=dict(classes=('car',)), test_mode=True)
    assert (len(dataset), dataset.metainfo['classes']) == (2, ('car',))
    assert instances(dataset) == [(IGNORED, 0, 1), (CAR, 0, 0)]


@pytest.mark.parametrize(
    'level, betas',
    [(None, ['0.02']), (0.01, ['0.01']), ('0.005', ['0.005']), ('all', ['0.005', '0.01', '0.02'])],
)
def test_fog_level(data_root, level, betas):
    options = dict(format='foggy_cityscapes', split='train', fog_level=level)
    labelled = read_labels(data_root / 'cityscapes', **options)
    paths = [image.path for image in labelled.images]
    assert [Path(path).stem.split('_')[-1] for path in paths] == betas * 4
    assert [
        image.path for image in read_images(data_root / 'cityscapes', **options).images
    ] == paths
    assert labelled.box_counts()['car'] == len(paths)
    protocol = LabelledDataset('cityscapes', **options).metainfo['protocol']
    assert protocol == dict(fog_level=str(level or 0.02))


@pytest.mark.parametrize(
    'options, message',
    [(dict(fog_level=0.03), 'Use 0.005, 0.01, 0.02 or all'), (dict(split='test'), 'withheld')],
)
def test_settings_that_cityscapes_lacks(data_root, options, message):
    with pytest.raises(UserError, match=message):
        LabelledDataset('cityscapes', **options)


@pytest.mark.parametrize('inner', ['leftImg8bit_foggy', 'leftImg8bit_foggy/val'])
def test_foggy_folder_is_a_val_set(data_root, inner):
    data = DataArgument((str(data_root / 'cityscapes' / inner),)).read_labels('val')
    assert [Path(image.path).name[-13:] for image in data.images] == ['beta_0.02.png'] * 2
    again = data.dataset_config()
    assert LabelledDataset(again['path']).read().images == data.images


def test_command_asks_whether_a_shared_root_is_scored_clear_or_foggy(data_root):
    given = DataArgument((str(data_root / 'cityscapes'),), Options(flag='--val-'))
    with pytest.raises(UserError, match='--val-format foggy_cityscapes or --val-format cityscapes'):
        given.read_labels('val')


def test_sim10k_cars(data_root):
    dataset = LabelledDataset('sim10k', format='sim10k', metainfo=dict(classes=('car',)))
    assert (len(dataset), instances(dataset)) == (4, [(CAR, 0, 0)])


def test_kitti_is_exactly_car_and_dont_care_is_ignored_for_every_class(data_root):
    dataset = LabelledDataset(
        'kitti',
        format='kitti',
        split='val',
        rename={'Car': 'car'},
        metainfo=dict(classes=('Pedestrian', 'car')),
    )
    assert len(dataset) == 4
    assert instances(dataset) == [(CAR, 1, 0), (IGNORED, 0, 1), (IGNORED, 1, 1)]
    assert len(ImageFolderDataset('kitti', format='kitti')) == 4  # without testing/


@pytest.mark.parametrize('dataset', [LabelledDataset, ImageFolderDataset])
@pytest.mark.parametrize(
    'format, official',
    dict(cityscapes='2,975', foggy_cityscapes='2,975', sim10k='10,000', kitti='7,481').items(),
)
def test_count_warning_gives_both(data_root, logged, dataset, format, official):
    dataset(format.removeprefix('foggy_'), format=format)
    assert f'has 4 images; the official count is {official}.' in logged[-1]


def test_no_warning_at_the_official_count(data_root, monkeypatch):
    monkeypatch.setitem(OFFICIAL['cityscapes'].counts, 'val', 2)
    data = read_labels(data_root / 'cityscapes', split='val', fog_level='all')
    assert (len(data.images), data.problems) == (6, [])


@pytest.mark.parametrize(
    'format, images, labels',
    [
        ('cityscapes', 'leftImg8bit_trainvaltest.zip', 'gtFine_trainvaltest.zip'),
        ('foggy_cityscapes', 'leftImg8bit_trainvaltest_foggy.zip', 'gtFine_trainvaltest.zip'),
        ('sim10k', 'repro_10k_images.tgz', 'repro_10k_annotations.tgz'),
        ('kitti', 'data_object_image_2.zip', 'data_object_label_2.zip'),
    ],
)
def test_absent_data_names_archives_and_place(tmp_path, monkeypatch, format, images, labels):
    monkeypatch.setenv('MMDA_DATA', str(tmp_path))
    with pytest.raises(UserError, match=f'(?s){images}.*{labels}.*unpack into {tmp_path}/here'):
        LabelledDataset('here', format=format)
    with pytest.raises(UserError, match=images) as caught:
        ImageFolderDataset('here', format=format)
    assert labels not in str(caught.value)


def test_target_needs_no_label_archive(tmp_path):
    shutil.rmtree(write_cityscapes(tmp_path) / 'gtFine')
    assert len(ImageFolderDataset(str(tmp_path / 'cityscapes'), format='foggy_cityscapes')) == 4


def test_boxes_are_derived_once_outside_the_data_and_again_after_a_change(tmp_path, monkeypatch):
    root = write_cityscapes(tmp_path)
    before = sorted(root.rglob('*'))
    builds, derive = [], cityscapes._derive
    monkeypatch.setattr(cityscapes, '_derive', lambda masks: builds.append(1) or derive(masks))
    with ThreadPoolExecutor(4) as ranks:
        results = list(ranks.map(read_labels, [root] * 4))
    assert results == [results[0]] * 4
    read_labels(root, fog_level='all')
    assert len(builds) == 1 and sorted(root.rglob('*')) == before

    mask = min(root.rglob('*instanceIds.png'))
    Image.fromarray(np.zeros((64, 128), np.uint16)).save(mask)
    assert read_labels(root).images[0].boxes == ()


@pytest.mark.parametrize('damage', [Path.unlink, lambda file: file.write_bytes(b'')])
def test_bad_mask_is_named(tmp_path, damage):
    mask = min(write_cityscapes(tmp_path).rglob('*instanceIds.png'))
    damage(mask)
    with pytest.raises(UserError, match=mask.name):
        LabelledDataset(str(tmp_path / 'cityscapes'))
