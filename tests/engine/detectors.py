"""Every shipped method, shrunk, for the engine's tests."""

import os
import signal

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook

from mmda.engine import AdaptationRunner
from tests.tiny import CONFIGS, tiny_config

METHODS = sorted({path.parent.name for path in CONFIGS.glob('*/streets_fog.py')} - {'oracle'})


def method_config(method, data_root, work_dir, options=None):
    """Six steps, of which two are the burn-in, saved after each second one."""
    cfg = tiny_config(method, data_root, iters=6)
    if 'self_training' in cfg.model and not cfg.get('labeller'):
        cfg.model.self_training.threshold = 0.1  # An untrained teacher then has labels to give.
    cfg.merge_from_dict(
        {
            'work_dir': str(work_dir),
            'visualizer': None,
            'default_hooks.checkpoint.interval': 2,
            'model.burn_in': 2,
            'model.ramp': 2,
            'param_scheduler': [dict(type='LinearLR', start_factor=0.5, by_epoch=False, end=4)],
            **(options or {}),
        }
    )
    return cfg


def every_part(data_root):
    """Options that add GPA's necks and a teacher to another method."""
    gpa, teacher = (method_config(name, data_root, '').model for name in ('gpa', 'mean_teacher'))
    return {'model.adaptation': gpa.adaptation, 'model.self_training': teacher.self_training}


def train_method(*args, **kwargs):
    runner = AdaptationRunner.from_cfg(method_config(*args, **kwargs))
    runner.train()
    return runner


@HOOKS.register_module(force=True)
class MishapHook(Hook):
    """Signals the whole job, as a scheduler does, at the moment that $MISHAP names."""

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if os.environ.get('MISHAP') == f'SIGTERM in step {runner.iter + 1}':
            os.killpg(0, signal.SIGTERM)

    def before_save_checkpoint(self, runner, checkpoint):
        def save_half(contents, file):
            file.write(b'PK\x03\x04 half a checkpoint')
            file.flush()
            os.killpg(0, signal.SIGKILL)

        if os.environ.get('MISHAP') == f'SIGKILL in save {checkpoint["meta"]["iter"]}':
            torch.save = save_half
