import json
import os
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from torch.overrides import TorchFunctionMode

from mmda.config import apply_fog_level
from mmda.engine import AdaptationRunner, ProgressHook, load_checkpoint, work_dir_of
from mmda.engine.loaders import batch_size_of
from mmda.errors import UserError
from tests.engine.toy import assert_same_result, saved_names, toy_config, train


def logged(work_dir):
    (path,) = Path(work_dir).glob('*/vis_data/scalars.json')
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_runner_type_chooses_this_runner(tmp_path):
    assert type(RUNNERS.build(toy_config(tmp_path))) is AdaptationRunner


def test_last_step_is_always_saved_and_evaluated(tmp_path):
    options = {'train_cfg.max_iters': 7, 'train_cfg.val_interval': 3, 'randomness.seed': 5}
    train(tmp_path, {**options, 'default_hooks.checkpoint.save_last': False})
    assert saved_names(tmp_path) == ['iter_4', 'iter_7']
    assert [line['step'] for line in logged(tmp_path) if 'target/score' in line] == [3, 6, 7]
    metrics = json.loads((tmp_path / 'metrics.json').read_text())
    assert metrics['target/images'] == 10
    assert metrics['protocol'] == {'variant': 'toy', 'iteration': 7, 'seed': 5}


def test_evaluating_does_not_change_training(tmp_path):
    train(tmp_path / 'often', {'train_cfg.val_interval': 2})
    train(tmp_path / 'once')
    assert_same_result(tmp_path / 'often', tmp_path / 'once')


def test_epochs_keep_their_hooks_schedules_and_intervals(tmp_path):
    class Epochs(Hook):
        seen = []

        def before_train_epoch(self, runner):
            self.seen.append((runner.epoch, runner.iter, runner.optim_wrapper.get_lr()['lr'][0]))

    options = {
        'train_cfg': dict(type='EpochBasedTrainLoop', max_iters=None, max_epochs=3, val_interval=2),
        'param_scheduler': [dict(type='MultiStepLR', milestones=[2], gamma=0.5)],
        'default_hooks.checkpoint': dict(by_epoch=True, interval=2),
    }
    runner = AdaptationRunner.from_cfg(toy_config(tmp_path, options))
    runner.register_hook(Epochs())
    runner.train()
    assert Epochs.seen == [(0, 0, 0.01), (1, 5, 0.01), (2, 10, 0.005)]
    assert saved_names(tmp_path) == ['iter_10', 'iter_15']
    assert [line['step'] for line in logged(tmp_path) if 'target/score' in line] == [2, 3]


def test_log_holds_means_since_the_last_line_in_each_runs_own_file(tmp_path):
    drawn = {
        'visualizer': dict(
            type='Visualizer', name='same', vis_backends=[dict(type='LocalVisBackend')]
        )
    }
    for name, steps in (('first', 12), ('second', 2)):
        cfg = toy_config(tmp_path / name, {'train_cfg.max_iters': steps})
        cfg.update(drawn)
        AdaptationRunner.from_cfg(cfg).train()
    means = {
        name: [(line['iter'], line['count']) for line in logged(tmp_path / name) if 'loss' in line]
        for name in ('first', 'second')
    }
    assert means == {'first': [(3, 2), (6, 5), (9, 8), (12, 11)], 'second': [(2, 1.5)]}


def test_nothing_is_read_back_between_logged_steps(tmp_path):
    class Reads(TorchFunctionMode):
        steps = set()

        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_read = function.__name__ in ('item', 'tolist', '__float__', '__bool__', 'cpu')
            if is_read and runner.message_hub.get_info('loop_stage') == 'train':
                self.steps.add(runner.iter + 1)
            return function(*args, **(kwargs or {}))

    options = {
        'optim_wrapper.optimizer': dict(type='SGD', momentum=0.9),
        'train_dataloader.dataset.size': 30,
        'default_hooks.logger.interval': 6,
        'default_hooks.checkpoint.interval': -1,
    }
    runner = AdaptationRunner.from_cfg(toy_config(tmp_path, options))
    with Reads():
        runner.train()
    assert Reads.steps - {1} == {6, 12}  # The loader shuffles at the first.


@pytest.mark.parametrize('resume', [None, 'iter_4.pth'], ids=['afresh', 'from an earlier one'])
def test_work_dir_with_checkpoints_is_never_overwritten(tmp_path, resume):
    train(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob('*.*')}
    options = {'resume': True, 'load_from': str(tmp_path / resume)} if resume else {}
    with pytest.raises(UserError, match=r'(?s)iter_12.pth.*--resume.*--work-dir.*delete'):
        train(tmp_path, {**options, 'optim_wrapper.optimizer.lr': 0.5})
    assert {path: path.read_bytes() for path in tmp_path.glob('*.*')} == before


def test_work_dir_of_a_stock_run_is_refused_too(tmp_path):
    (tmp_path / 'epoch_12.pth').touch()
    with pytest.raises(UserError, match='epoch_12.pth'):
        train(tmp_path, {'resume': 'auto'})


@pytest.mark.parametrize(
    ('config', 'settings', 'expected'),
    [
        ('configs/gpa/city.py', {}, 'work_dirs/gpa/city/seed0'),
        (
            'configs/a/configs/swda/city.py',
            {'randomness': {'seed': 2}},
            'work_dirs/swda/city/seed2',
        ),
        ('configs/gpa/city.py', {'work_dir': './work_dirs/city'}, 'work_dirs/gpa/city/seed0'),
        ('configs/gpa/city.py', {'work_dir': 'mine'}, 'mine'),
        ('mine.v2.py', {}, 'work_dirs/mine.v2/seed0'),
    ],
)
def test_default_work_dir_tells_methods_and_seeds_apart(tmp_path, config, settings, expected):
    assert work_dir_of(Config(settings, 'text', tmp_path / config)) == Path(expected)


def test_config_read_from_the_work_dir_is_left_as_it_is(tmp_path):
    text = '# mine\n' + toy_config(tmp_path).pretty_text
    (tmp_path / 'config.py').write_text(text)
    AdaptationRunner.from_cfg(Config.fromfile(tmp_path / 'config.py')).train()
    assert (tmp_path / 'config.py').read_text() == text


def test_only_the_newest_checkpoints_are_kept(tmp_path):
    train(tmp_path, {'default_hooks.checkpoint.max_keep_ckpts': 2})
    assert saved_names(tmp_path) == ['iter_8', 'iter_12']
    assert (tmp_path / 'last_checkpoint').read_text() == str(tmp_path / 'iter_12.pth')


@pytest.mark.skipif(not os.path.exists('/dev/full'), reason='needs a device that is always full')
def test_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    (tmp_path / 'iter_8.pth.partial').symlink_to('/dev/full')
    options = {'default_hooks.checkpoint.max_keep_ckpts': 1}
    with pytest.raises(UserError, match='iter_8.pth could not be written: No space left'):
        train(tmp_path, options)
    assert [path.name for path in tmp_path.glob('iter_*')] == ['iter_4.pth']
    assert load_checkpoint(tmp_path / 'iter_4.pth').meta['iter'] == 4


def test_fog_level_reaches_only_data_sets_that_have_one():
    dataset = dict(source=dict(path='clear'), target=dict(fog_level=0.02))
    loaders = dict(train_dataloader=dict(dataset=dataset), test_dataloader=dict(dataset=[dataset]))
    cfg = Config(dict(fog_level='all', **loaders))
    apply_fog_level(cfg)
    expected = dict(source=dict(path='clear'), target=dict(fog_level='all'))
    assert cfg.train_dataloader.dataset == cfg.test_dataloader.dataset[0] == expected


def test_batch_size_is_the_samplers():
    sampler = dict(type='DualDomainSampler', num_source=1, num_target=3)
    assert batch_size_of(dict(sampler=sampler)) == 4
    with pytest.raises(UserError, match='batch_size is 2, but its sampler gives 4'):
        batch_size_of(dict(sampler=sampler, batch_size=2))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'train_cfg.max_iters': 0}, 'max_iters=0'),
        ({'train_cfg.type': 'MyLoop'}, 'a loop of its own'),
        ({'precision': 'half'}, 'auto, fp32, bf16 or fp16'),
        ({'default_hooks.checkpoint.out_dir': 'elsewhere'}, 'out_dir would hide'),
        ({'launcher': 'slurm'}, 'needs GPUs'),
    ],
)
def test_settings_that_cannot_work_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    with pytest.raises(UserError, match=message):
        train(tmp_path, options)


@pytest.mark.parametrize('name', ['pictures', 'teacher_watch', 'timer'])
def test_default_hook_set_to_none_is_left_out(tmp_path, name):
    usual = AdaptationRunner.from_cfg(toy_config(tmp_path))
    runner = AdaptationRunner.from_cfg(toy_config(tmp_path, {f'default_hooks.{name}': None}))
    assert len(runner.hooks) == len(usual.hooks) - 1


def test_progress_takes_the_place_of_log_lines(tmp_path, capsys):
    runner = AdaptationRunner.from_cfg(toy_config(tmp_path))
    runner.register_hook(ProgressHook('Toy'))
    runner.train()
    printed = capsys.readouterr().out
    assert '12/12' in printed and 'loss_cls' not in printed
    assert 'loss_cls' in next(tmp_path.glob('*/*.log')).read_text()
