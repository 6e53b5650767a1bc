"""Checks that each of two ranks runs, all in one launch: DATA_ROOT WORK_ROOT."""

import gc
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from mmengine.dist import all_gather_object, barrier, get_rank
from mmengine.hooks import Hook

from mmda.datasets.readers import cityscapes, read_labels
from mmda.engine import AdaptationRunner, DivergenceError
from tests import untrained  # noqa: F401
from tests.engine.detectors import METHODS, method_config
from tests.engine.toy import assert_same_result, saved_names, train
from tests.miniatures import write_cityscapes
from tests.models.common import NECKS, teacher
from tests.models.stock import TRANSFORMERS, adaptive_config
from tests.synthetic import random_instances


class UnevenRanksHook(Hook):
    """Leaves rank 1 without boxes in every second step, and compares the ranks after each."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.rank == 1 and runner.iter % 2:
            for sample in data_batch['data_samples']:
                sample.gt_instances = sample.gt_instances[:0]

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        torch.testing.assert_close(*all_gather_object(runner.detector.state_dict()), rtol=0, atol=0)


class TargetBoxesHook(Hook):
    """Hands the model boxes with each target image, as a leaking data set would."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        for sample in data_batch['data_samples']:
            if sample.domain == 'target':
                sample.gt_instances = random_instances(3, *sample.img_shape, 4, torch.Generator())


def blind(detect):
    """A teacher's `detect` that finds nothing."""

    def nothing(*args):
        found = detect(*args)
        return replace(found, valid=torch.zeros_like(found.valid))

    return nothing


def train_unevenly(cfg, *hooks):
    runner = AdaptationRunner.from_cfg(cfg)
    if runner.rank == 1:
        runner.detector.adapter.detect = blind(runner.detector.adapter.detect)
    for hook in (UnevenRanksHook(), *hooks):
        runner.register_hook(hook)
    runner.train()
    assert not runner.model.find_unused_parameters


def methods_stay_equal_and_resume_exactly(data_root, root):
    for method in METHODS:
        options = {'optim_wrapper.accumulative_counts': 2}
        train_unevenly(method_config(method, data_root, root / method, options))
        options.update(resume=True, load_from=str(root / method / 'iter_4.pth'))
        train_unevenly(method_config(method, data_root, root / f'{method}_resumed', options))
        barrier()
        assert_same_result(root / f'{method}_resumed', root / method)


def detrs_stay_equal_and_never_see_target_labels(data_root, root):
    necks = dict(image=dict(NECKS['image'], layers=['neck.0']), queries=NECKS['rcnn'])
    for name in TRANSFORMERS:
        for hooks in ([], [TargetBoxesHook()]):
            cfg = method_config('mean_teacher', data_root, root / f'{name}{len(hooks)}')
            cfg.model = adaptive_config(
                name, adaptation=necks, self_training=teacher('hard'), burn_in=1
            )
            cfg.merge_from_dict(
                {'model.bbox_head.num_classes': 4, 'train_cfg.max_iters': 4, 'val_cfg': None}
            )
            train_unevenly(cfg, *hooks)
        barrier()
        assert_same_result(root / f'{name}1', root / f'{name}0')


def accumulated_steps_equal_one_large_batch(root):
    def weights(name, batch_size, counts):
        options = {
            'model.per_image': True,
            'param_scheduler': None,
            'train_cfg.max_iters': 3 * counts,
            'train_dataloader': dict(batch_size=batch_size, dataset=dict(size=24)),
            'optim_wrapper': dict(accumulative_counts=counts, optimizer=dict(type='SGD')),
        }
        return train(root / name, options).detector.bbox_head.weight

    torch.testing.assert_close(weights('accumulated', 2, 2), weights('large', 4, 1))


def evaluation_counts_each_image_once(root):
    runner = train(root / 'odd', {'val_dataloader.dataset.size': 7})
    metrics = runner.val()
    alone = runner.detector.eval()(list(runner.val_dataloader.dataset.images), mode='predict')
    assert metrics['target/images'] == 7
    assert metrics['target/score'] == pytest.approx(sum(sample['score'] for sample in alone), 1e-5)


def one_ranks_trouble_stops_both(root):
    def events(event):
        return {'model.events': {'5': event} if get_rank() == 1 else {}}

    with pytest.raises(DivergenceError, match='loss_cls is not finite at iteration 5'):
        train(root / 'diverged', events('nan_loss'))
    with pytest.raises(SystemExit):
        train(root / 'stopped', events('sigterm'))
    assert saved_names(root / 'diverged') == ['iter_4']
    assert saved_names(root / 'stopped') == ['iter_4', 'iter_5']


def one_rank_builds_the_cache(root):
    def slowly(masks, derive=cityscapes._derive):
        time.sleep(1)  # Long enough for the other rank to find no cache.
        return derive(masks)

    if get_rank() == 0:
        write_cityscapes(root)
    barrier()
    with mock.patch.object(cityscapes, '_derive', side_effect=slowly) as derive:
        assert len(read_labels(root / 'cityscapes', split='train').images) == 4
    assert sum(all_gather_object(derive.call_count)) == 1


if __name__ == '__main__':
    gc.freeze()  # See conftest.py.
    data_root, root = map(Path, sys.argv[1:])
    methods_stay_equal_and_resume_exactly(data_root, root)
    detrs_stay_equal_and_never_see_target_labels(data_root, root)
    accumulated_steps_equal_one_large_batch(root)
    evaluation_counts_each_image_once(root)
    one_ranks_trouble_stops_both(root)
    one_rank_builds_the_cache(root)
    torch.distributed.destroy_process_group()
