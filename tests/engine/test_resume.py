import json
import shutil

import pytest
import torch

from mmda.engine import AdaptationRunner, load_checkpoint, saved_checkpoints
from mmda.errors import UserError
from tests.engine.toy import assert_same_result, saved_names, toy_config, train

SGD = {'optim_wrapper.optimizer': dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=0.01)}
METHOD = {'model.adaptation': dict(image='ToyNeck'), 'model.burn_in': 4}
EPOCHS = {
    'train_cfg': dict(type='EpochBasedTrainLoop', max_epochs=3, max_iters=None),
    'param_scheduler': [dict(type='MultiStepLR', milestones=[1, 2])],
}
VARIANTS = {
    'adamw': {},
    'sgd': SGD,
    'bf16': {'precision': 'bf16'},
    'method': {**METHOD, **SGD, 'model.burn_in': 6},
    'accumulation': {'optim_wrapper.accumulative_counts': 3},
    'paramwise': {'optim_wrapper.paramwise_cfg': dict(bias_lr_mult=2)},
    'endless sampler': {'train_dataloader.sampler.type': 'InfiniteSampler'},
    'epochs': EPOCHS,
    'average': {'custom_hooks': [dict(type='EMAHook', momentum=0.1)]},
}


def copy_of_run(work_dir, copy, checkpoints):
    """What a run killed after its first few checkpoints leaves behind."""
    copy.mkdir()
    for path in saved_checkpoints(work_dir)[:checkpoints]:
        shutil.copy(path, copy)
    return copy


@pytest.mark.parametrize('variant', VARIANTS)
def test_resumed_run_ends_with_the_weights_of_the_unbroken_one(tmp_path, variant):
    train(tmp_path / 'unbroken', VARIANTS[variant])
    for checkpoints in (1, 2):
        broken = copy_of_run(tmp_path / 'unbroken', tmp_path / f'broken{checkpoints}', checkpoints)
        (broken / 'iter_99.pth.partial').write_text('killed while writing')
        train(broken, {**VARIANTS[variant], 'resume': 'auto'})
        assert_same_result(broken, tmp_path / 'unbroken')


def test_resuming_loads_no_past_batch(tmp_path):
    train(tmp_path, {'train_cfg.max_iters': 8})
    runner = train(tmp_path, {'resume': 'auto'})
    assert len(runner.train_dataloader.dataset.loaded) == (12 - 8) * 2


def test_schedules_follow_the_present_config(tmp_path):
    train(tmp_path, {'train_cfg.max_iters': 8})
    schedule = [dict(type='MultiStepLR', milestones=[2], gamma=0.5, by_epoch=False)]
    options = {'param_scheduler': schedule, 'optim_wrapper.optimizer.lr': 0.04, 'resume': 'auto'}
    assert train(tmp_path, options).optim_wrapper.get_lr()['lr'] == [0.02]


def test_run_killed_in_its_last_evaluation_repeats_it(tmp_path):
    train(tmp_path)
    expected = (tmp_path / 'metrics.json').read_text()
    (tmp_path / 'metrics.json').unlink()
    train(tmp_path, {'resume': 'auto'})
    assert (tmp_path / 'metrics.json').read_text() == expected


@pytest.mark.parametrize('optimizer', [{}, SGD], ids=['adamw', 'sgd'])
def test_method_resumes_a_baseline_within_its_burn_in_exactly(tmp_path, optimizer):
    train(tmp_path / 'baseline', optimizer)
    train(tmp_path / 'unbroken', {**METHOD, **optimizer})
    shared = {'resume': True, 'load_from': str(tmp_path / 'baseline/iter_4.pth')}
    train(tmp_path / 'shared', {**METHOD, **optimizer, **shared})
    assert saved_names(tmp_path / 'shared') == ['iter_8', 'iter_12']
    assert_same_result(tmp_path / 'shared', tmp_path / 'unbroken')


@pytest.mark.parametrize(
    ('saved', 'checkpoint', 'present', 'message'),
    [
        ({}, 'iter_8.pth', METHOD, r'past this method.s burn-in \(model.burn_in = 4\)'),
        (METHOD, 'iter_8.pth', {}, 'of another method: it trained adaptation.image'),
        ({}, 'iter_8.pth', SGD, 'trained with AdamW'),
        ({}, 'iter_12.pth', {'train_cfg.max_iters': 8}, 'past the 8 of this config'),
        ({'default_hooks.checkpoint.save_optimizer': False}, 'iter_8.pth', {}, 'set load_from'),
    ],
)
def test_checkpoint_that_cannot_be_continued_is_refused(
    tmp_path, saved, checkpoint, present, message
):
    train(tmp_path / 'old', saved)
    resume = {'resume': True, 'load_from': str(tmp_path / 'old' / checkpoint)}
    with pytest.raises(UserError, match=message):
        train(tmp_path / 'new', {**present, **resume})


@pytest.mark.parametrize(
    ('change', 'named'),
    [(METHOD, 'model'), ({'fog_level': 0.5}, 'training data'), ({'randomness.seed': 1}, 'seed')],
)
def test_one_run_is_never_resumed_in_place_of_another(tmp_path, change, named):
    train(tmp_path, {'train_cfg.max_iters': 4})
    config = (tmp_path / 'default_runtime.py').read_text()
    with pytest.raises(UserError, match=f'belongs to another run: .* differs in its {named}'):
        train(tmp_path, {**change, 'resume': 'auto'})
    assert (tmp_path / 'default_runtime.py').read_text() == config


def test_bare_resume_warm_starts_at_the_first_launch_only(tmp_path):
    train(tmp_path / 'source')
    warm = {'load_from': str(tmp_path / 'source/iter_12.pth')}
    train(tmp_path / 'unbroken', warm)
    train(tmp_path / 'requeued', {**warm, 'resume': 'auto', 'train_cfg.max_iters': 8})
    train(tmp_path / 'requeued', {**warm, 'resume': 'auto'})
    assert_same_result(tmp_path / 'requeued', tmp_path / 'unbroken')

    # MMDetection's train.py reads the file, then clears load_from.
    toy_config(tmp_path / 'stock', warm).dump(tmp_path / 'warm.py')
    cfg = type(toy_config(tmp_path)).fromfile(tmp_path / 'warm.py')
    cfg.resume, cfg.load_from = True, None
    AdaptationRunner.from_cfg(cfg).train()
    assert_same_result(tmp_path / 'stock', tmp_path / 'unbroken')


def test_sigterm_saves_at_the_next_update_and_exits(tmp_path):
    options = {'model.events': {'5': 'sigterm'}, 'optim_wrapper.accumulative_counts': 2}
    with pytest.raises(SystemExit) as stop:
        train(tmp_path / 'stopped', options)
    assert stop.value.code == 143
    assert saved_names(tmp_path / 'stopped') == ['iter_4', 'iter_6']
    train(tmp_path / 'stopped', {**options, 'resume': 'auto'})
    train(tmp_path / 'unbroken', {'optim_wrapper.accumulative_counts': 2})
    assert_same_result(tmp_path / 'stopped', tmp_path / 'unbroken')


def test_best_score_survives_a_resume(tmp_path):
    best = {
        'default_hooks.checkpoint.save_best': 'target/images',
        'default_hooks.checkpoint.rule': 'greater',
        'train_cfg.val_interval': 4,
    }
    train(tmp_path, {**best, 'train_cfg.max_iters': 4})
    train(tmp_path, {**best, 'resume': 'auto'})
    (kept,) = tmp_path.glob('best_*.pth')
    assert load_checkpoint(kept).meta['iter'] == 4
    assert json.loads((tmp_path / 'metrics.json').read_text())['protocol']['iteration'] == 12


def test_seed_decides_the_result(tmp_path):
    first, other = (train(tmp_path / str(s), {'randomness.seed': s}).model for s in (0, 1))
    assert not torch.equal(first.bbox_head.weight, other.bbox_head.weight)
