import copy
import json
import shutil

import pytest

from mmda.datasets.inspection import inspect_config
from mmda.engine import AdaptationRunner
from mmda.engine.hooks import DataAgreementHook
from mmda.errors import UserError
from tests.miniatures import STREETS_CLASSES, write_streets
from tests.tiny import tiny_config


@pytest.fixture
def cfg(tmp_path):
    write_streets(tmp_path)
    cfg = tiny_config('source_only', tmp_path, iters=1)
    cfg.work_dir = str(tmp_path / 'run')
    return cfg


def read_by_coco_dataset_with_categories_reversed(settings):
    with open(settings.path) as file:
        document = json.load(file)
    document['categories'].reverse()
    with open(settings.path, 'w') as file:
        json.dump(document, file)
    settings.update(type='CocoDataset', data_prefix=dict(img=settings.pop('images')))
    settings.ann_file = settings.pop('path')


@pytest.mark.parametrize('cause', ['metainfo', 'file'])
def test_labels_that_mean_other_classes_in_val_stop_training_and_fail_the_check(cfg, cause):
    val = cfg.val_dataloader.dataset.target
    if cause == 'metainfo':
        val.metainfo = dict(classes=STREETS_CLASSES[::-1])
        cfg.val_dataloader.dataset.source = None
    else:
        read_by_coco_dataset_with_categories_reversed(val)
    runner = AdaptationRunner.from_cfg(cfg)
    with pytest.raises(UserError, match=r"val target has the classes \('bus', 'truck'"):
        runner.train()
    assert runner.iter == 0
    assert [p.kind for p in inspect_config(cfg)['val target'].problems] == ['classes differ']


def refusal(cfg):
    runner = AdaptationRunner.from_cfg(cfg)
    with pytest.raises(UserError) as caught:
        runner.train()
    assert runner.iter == 0
    return str(caught.value)


@pytest.mark.parametrize('wrapped', [False, True])
def test_stock_source_whose_outputs_would_be_misnamed_is_refused(cfg, wrapped):
    train = cfg.train_dataloader.dataset
    first = copy.deepcopy(train.source)
    read_by_coco_dataset_with_categories_reversed(train.source)
    assert [p.kind for p in inspect_config(cfg)['train source'].problems] == ['class order']
    if wrapped:
        train.source = dict(
            type='ConcatDataset', datasets=[first, train.source], ignore_keys=['palette']
        )
    assert f'classes={STREETS_CLASSES[::-1]}' in refusal(cfg)


@pytest.mark.parametrize('part', ['day_train', 'night_train'])
def test_labelled_training_image_in_val_is_refused_unless_meant(cfg, tmp_path, part):
    streets = tmp_path / 'streets'
    shutil.copy(streets / f'{part}/{part}-0.jpg', streets / 'fog_val/fog_val-1.jpg')
    few = dict(type='LabelledDataset', path=str(streets / 'annotations/night_train.json'))
    cfg.train_dataloader.dataset.labelled, cfg.train_dataloader.sampler.num_labelled = few, 1
    assert '1 of the 3 images of val target' in refusal(cfg)
    assert [p.fatal for p in inspect_config(cfg)['val target'].problems] == [True]
    cfg.scored_on_training_images = True
    assert inspect_config(cfg)['val target'].problems == []
    DataAgreementHook().before_train(AdaptationRunner.from_cfg(cfg))


@pytest.mark.parametrize(
    'hook',
    [
        dict(type='YOLOXModeSwitchHook'),
        dict(type='PipelineSwitchHook', switch_epoch=5, switch_pipeline=[]),
    ],
)
def test_hooks_that_switch_one_pipeline_are_refused(cfg, hook):
    cfg.custom_hooks = [hook]
    assert hook['type'] in refusal(cfg)
