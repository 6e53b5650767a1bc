"""Pseudo-label files, and their way through an ordinary pipeline."""

import json
import shutil

import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine import DefaultScope

from mmda.datasets import Box, read_images, read_labels
from mmda.datasets.dual_domain import SeededIndex
from mmda.datasets.pseudo_labels import read_pseudo_labels, write_pseudo_labels
from mmda.errors import UserError
from tests.miniatures import STREETS_CLASSES, write_image, write_streets

LOAD = [dict(type='LoadAnnotations'), dict(type='LoadResizedImage', scale=(96, 48))]
PACK = dict(type='PackDetInputs')
TRANSFORMS = {
    'two flips': [
        dict(type='RandomFlip', prob=1.0),
        dict(type='RandomFlip', prob=1.0, direction='vertical'),
    ],
    'rotation': [dict(type='Rotate', level=10)],
    'crop': [dict(type='RandomCrop', crop_size=(40, 70), allow_negative_crop=True)],
    'mosaic': [dict(type='Mosaic', img_scale=(96, 48))],
}


@pytest.fixture
def streets(tmp_path):
    """``pseudo.json`` has the ground truth of the foggy training images."""
    streets = write_streets(tmp_path)
    images = read_labels(streets / 'annotations/fog_train.json').images
    write_pseudo_labels(streets / 'pseudo.json', STREETS_CLASSES, images)
    return streets


def build_dataset(streets, transforms=(), target=None, **options):
    source = dict(
        type='LabelledDataset',
        path=str(streets / 'annotations/fog_train.json'),
        metainfo=dict(classes=STREETS_CLASSES),
        pipeline=[*LOAD, *transforms, PACK],
    )
    if transforms is TRANSFORMS['mosaic']:
        inner = dict(source, pipeline=LOAD)
        source = dict(type='MultiImageMixDataset', dataset=inner, pipeline=[*transforms, PACK])
    target = dict(type='ImageFolderDataset', path=str(streets / 'fog_train'), **(target or {}))
    with DefaultScope.overwrite_default_scope('mmdet'):
        return DATASETS.build(
            dict(type='DualDomainDataset', source=source, target=target, **options)
        )


def read_boxes(streets, directory='fog_train'):
    images = read_images(streets / directory).images
    labelled = read_pseudo_labels(streets / 'pseudo.json', STREETS_CLASSES, images)
    return {image.path.rpartition('/')[2]: image.boxes for image in labelled}


def edit_file(streets, edit):
    document = json.loads((streets / 'pseudo.json').read_text())
    edit(document)
    (streets / 'pseudo.json').write_text(json.dumps(document))


@pytest.mark.parametrize('name', TRANSFORMS)
def test_pseudo_labels_land_where_ground_truth_does(streets, name):
    dataset = build_dataset(streets, TRANSFORMS[name], pseudo_labels=str(streets / 'pseudo.json'))
    for seed in range(4):
        expected, actual = (dataset[SeededIndex(i, seed, 1)]['data_samples'] for i in (1, 5))
        assert actual.pseudo_labelled and not actual.labelled and len(actual.gt_instances)
        for field in ('gt_instances', 'ignored_instances'):
            expected_boxes, actual_boxes = expected.get(field), actual.get(field)
            np.testing.assert_allclose(actual_boxes.bboxes.tensor, expected_boxes.bboxes.tensor)
            assert actual_boxes.labels.tolist() == expected_boxes.labels.tolist()


def test_pseudo_labels_are_resized_in_a_target_pipeline_that_loads_no_annotations(streets):
    target = dict(pipeline=[LOAD[1], PACK])
    dataset = build_dataset(streets, target=target, pseudo_labels=str(streets / 'pseudo.json'))
    assert dataset[4]['data_samples'].gt_instances.bboxes.tensor[0].tolist() == [6, 15, 36, 39]


def test_images_are_matched_by_contents_and_not_by_name(streets):
    original = read_boxes(streets)
    moved = shutil.copytree(streets / 'fog_train', streets / 'moved')
    (moved / 'fog_train-1.jpg').rename(moved / 'renamed.jpg')
    write_image(moved / 'fog_train-2.jpg', seed=99)
    boxes = read_boxes(streets, 'moved')
    assert boxes.keys() == {'fog_train-0.jpg', 'renamed.jpg', 'fog_train-3.jpg'}
    assert boxes['renamed.jpg'] == original['fog_train-1.jpg']


def test_file_from_an_annotation_tool_is_matched_by_name(streets):
    def export_again(document):
        for image in document['images']:
            del image['content_hash']
            image['file_name'] = f'images\\{image["file_name"]}'

    original = read_boxes(streets)
    edit_file(streets, export_again)
    assert read_boxes(streets) == original and len(original) == 4


def test_unknown_class_raises_an_error(streets):
    edit_file(streets, lambda document: document['categories'][0].update(name='Car'))
    with pytest.raises(UserError, match="class 'Car'"):
        read_boxes(streets)


def test_file_without_pseudo_labels_raises_an_error(streets):
    edit_file(streets, lambda document: document.update(annotations=document['annotations'][2:3]))
    with pytest.raises(UserError, match='target is empty'):
        build_dataset(streets, pseudo_labels=str(streets / 'pseudo.json'))


def test_extra_labels_join_the_ground_truth_of_every_labelled_image(streets):
    images = read_images(streets / 'fog_train').images
    images = [image._replace(boxes=(Box('bus', (4, 4, 20, 12)),)) for image in images]
    write_pseudo_labels(path := streets / 'extra.json', STREETS_CLASSES, images)
    instances = build_dataset(streets, extra_labels=str(path))[0]['data_samples'].gt_instances
    assert instances.labels.tolist() == [0, 1, 3]
    assert instances.bboxes.tensor[2].tolist() == [3, 3, 15, 9]

    write_pseudo_labels(path, STREETS_CLASSES, images[1:])
    with pytest.raises(UserError, match='does not list .*fog_train-0'):
        build_dataset(streets, extra_labels=str(path))


@pytest.mark.parametrize(
    ('key', 'changes', 'message'),
    [
        ('annotations', dict(category_id=9), 'unlisted category 9'),
        ('images', dict(file_name='1a2b-fog_train-0.jpg', content_hash=None), 'named 1a2b-fog'),
    ],
)
def test_edit_that_would_be_lost_raises_an_error(streets, key, changes, message):
    edit_file(streets, lambda document: document[key][0].update(changes))
    with pytest.raises(UserError, match=message):
        read_boxes(streets)
