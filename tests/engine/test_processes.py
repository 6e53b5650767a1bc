"""Real processes: signals, several ranks, and the launch scripts."""

import json
import os
import signal
import sys

import pytest

from mmda.config.write import config_text
from mmda.engine import load_checkpoint
from tests.engine.detectors import method_config, train_method
from tests.engine.toy import assert_same_result, saved_names
from tests.processes import finish, free_port, run, started


@pytest.mark.slow
def test_run_survives_sigterm_and_a_kill_during_a_write(tmp_path, streets):
    options = {
        'custom_imports.imports': ['tests.engine.detectors'],
        'custom_hooks': [dict(type='MishapHook')],
        'train_cfg': dict(max_iters=8, val_interval=2),
        'train_dataloader.num_workers': 2,
        'val_dataloader': dict(num_workers=1, persistent_workers=True),
    }
    work_dir = tmp_path / 'run'
    cfg = method_config('mega_cda', streets, work_dir, options)
    (tmp_path / 'job.py').write_text(config_text(cfg.to_dict()))
    job = (sys.executable, 'tools/train.py', tmp_path / 'job.py', '--resume')

    output = run(*job, MISHAP='SIGTERM in step 3', status=143)
    assert 'Stopped by SIGTERM' in output
    assert 'Traceback' not in output
    assert saved_names(work_dir) == ['iter_2', 'iter_3']
    run(*job, MISHAP='SIGKILL in save 6', status=-signal.SIGKILL)
    assert saved_names(work_dir) == ['iter_2', 'iter_3', 'iter_4']
    train_method('mega_cda', streets, work_dir, {'train_cfg.max_iters': 8, 'resume': 'auto'})

    train_method('mega_cda', streets, tmp_path / 'unbroken', {'train_cfg.max_iters': 8})
    assert_same_result(work_dir, tmp_path / 'unbroken')
    assert not list(work_dir.glob('*.partial'))


@pytest.mark.slow
def test_two_ranks(tmp_path, streets):
    torchrun = (sys.executable, '-m', 'torch.distributed.run', '--nproc_per_node=2')
    run(
        *torchrun,
        f'--master_port={free_port()}',
        '-m',
        'tests.engine.on_two_ranks',
        streets,
        tmp_path,
    )
    assert load_checkpoint(tmp_path / 'gpa/iter_6.pth').config().launcher == 'pytorch'


@pytest.mark.slow
def test_two_nodes_train_and_two_ranks_test(tmp_path, streets):
    config, work_dir = tmp_path / 'my job.py', tmp_path / 'my run'
    config.write_text(config_text(method_config('gpa', streets, 'unused').to_dict()))
    job = ('tools/dist_train.sh', config, 1, '--work-dir', work_dir)
    cluster = dict(NNODES=2, MASTER_ADDR='127.0.0.1', PORT=free_port())
    with (
        started(*job, NODE_RANK=0, **cluster) as first,
        started(*job, NODE_RANK=1, **cluster) as second,
    ):
        assert ' 2 x ' in finish(first)
        finish(second)
    test = (
        'tools/dist_test.sh',
        config,
        work_dir / 'iter_6.pth',
        2,
        '--work-dir',
        tmp_path / 'test',
    )
    assert 'on 3 images' in run(*test, PORT=free_port())
    trained, tested = ((d / 'metrics.json').read_text() for d in (work_dir, tmp_path / 'test'))
    assert json.loads(tested) == json.loads(trained)


def test_slurm_script_asks_for_a_task_a_gpu(tmp_path):
    (tmp_path / 'srun').write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / 'srun').chmod(0o755)
    job = ('tools/slurm_train.sh', 'short', 'my job', 'my config.py', 'my run', '--resume')
    path = f'{tmp_path}:{os.environ["PATH"]}'
    words = run(*job, PATH=path, GPUS=4, SRUN_ARGS='--requeue --time=5').splitlines()
    assert {'--job-name=my job', '--ntasks=4', '--gres=gpu:4', '--time=5'} < set(words)
    assert words[-7:] == [
        *('tools/train.py', 'my config.py', '--work-dir', 'my run'),
        *('--launcher', 'slurm', '--resume'),
    ]
