"""With one seed, true, scrambled and absent target labels give identical weights."""

import json

import pytest
import torch

from mmda.engine import AdaptationRunner
from tests.miniatures import write_streets
from tests.models.common import (
    MAP_NECKS,
    METHODS,
    NECKS,
    SIZE,
    batch,
    model_config,
    ready,
    teacher,
    train,
)
from tests.models.stock import adaptive_config
from tests.synthetic import random_instances
from tests.tiny import tiny_config

pytestmark = pytest.mark.usefixtures('accept_untrained_models')

HARD = dict(self_training=teacher('hard'))
MODELS = {
    'hard teacher': lambda: model_config(adaptation=NECKS, **HARD),
    'soft teacher': lambda: model_config(adaptation=NECKS, self_training=teacher('soft')),
    'stock heads': lambda: model_config(adaptation=NECKS, fast=False, **HARD),
    'one stage': lambda: adaptive_config('retinanet', adaptation=MAP_NECKS, **HARD),
    'denoising queries': lambda: adaptive_config('DINO', adaptation=NECKS, **HARD),
}


def assert_identical(first, *others):
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def labelled_batch(seed, domain='target'):
    """``domain``'s image has the boxes of ``seed``, or no field of boxes at all for None."""
    data = batch()
    sample = next(sample for sample in data['data_samples'] if sample.domain == domain)
    for field in ('gt_instances', 'ignored_instances'):
        delattr(sample, field)
        if seed is not None:
            boxes = random_instances(seed + 2, *SIZE, 4, torch.Generator().manual_seed(seed))
            setattr(sample, field, boxes)
    return data


# `best` trains on the boxes that its dataset loads, so the whole run below is its test.
@pytest.mark.parametrize('name', [*(method for method in METHODS if method != 'best'), *MODELS])
def test_the_detector_ignores_labels_that_come_with_target_images(name):
    config = MODELS[name]() if name in MODELS else model_config(name)
    assert_identical(*(train(ready(config), [labelled_batch(seed)] * 2) for seed in (0, 1, None)))


def test_the_same_check_sees_the_sources_labels():
    runs = [train(ready(model_config()), [labelled_batch(seed, 'source')]) for seed in (0, 1)]
    with pytest.raises(AssertionError):
        assert_identical(*runs)


def scramble_labels(file):
    """Other classes and places, and one image left without any."""
    document = json.loads(file.read_text())
    del document['annotations'][:3]
    for annotation in document['annotations']:
        annotation['category_id'] = annotation['category_id'] % 4 + 1
        annotation['bbox'][0] //= 2
    file.write_text(json.dumps(document))


@pytest.mark.parametrize(
    'method', [pytest.param(m, marks=() if m == 'best' else pytest.mark.slow) for m in METHODS]
)
def test_a_whole_run_ignores_the_targets_train_and_val_files(method, tmp_path):
    annotations, weights = write_streets(tmp_path) / 'annotations', []
    for labels in ('true', 'scrambled', 'absent'):
        cfg = tiny_config(method, tmp_path, iters=3)
        cfg.merge_from_dict({'work_dir': str(tmp_path / labels), 'train_cfg.val_interval': 2})
        data = cfg.train_dataloader.dataset
        if labels == 'scrambled':
            scramble_labels(annotations / 'fog_train.json')
            scramble_labels(annotations / 'fog_val.json')
        if labels == 'absent':
            (annotations / 'fog_train.json').unlink()
        else:
            data.target = dict(
                data.source,
                path=str(annotations / 'fog_train.json'),
                images=data.target.path,
                filter_cfg=dict(filter_empty_gt=True),
            )
        weights.append(AdaptationRunner.from_cfg(cfg).train().state_dict())
    assert_identical(*weights)
