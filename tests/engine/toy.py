"""A model, data and metric that take microseconds, and have all the state that a real run has."""

import os
import signal

import torch
from mmdet.registry import DATASETS, METRICS, MODELS
from mmengine import Config, MessageHub
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from torch import nn

from mmda.config import shipped_root
from mmda.engine import AdaptationRunner, load_checkpoint, saved_checkpoints


@DATASETS.register_module(force=True)
class ToyData:
    def __init__(self, size=10, metainfo=None, fog_level=0.0):
        self.metainfo = dict(metainfo or dict(classes=('car', 'bus')))
        self.images = torch.randn(size, 3, 4, 4, generator=torch.Generator().manual_seed(0))
        self.images += fog_level
        self.loaded = []

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        self.loaded.append(index)
        return dict(inputs=self.images[index], data_samples=index)


@MODELS.register_module(force=True)
class ToyModel(BaseModel):
    """`events` maps a step to 'nan_loss', 'nan_gradient', 'sigterm' or a dict to log."""

    def __init__(
        self, adaptation=None, burn_in=0, num_classes=2, per_image=False, events=None, init_cfg=None
    ):
        super().__init__(init_cfg=init_cfg or dict(type='Kaiming', layer=['Conv2d', 'Linear']))
        self.backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3))
        if per_image:  # Nothing then depends on how the images are batched.
            del self.backbone[1:]
        self.bbox_head = nn.Linear(16, num_classes)
        self.adaptation = nn.ModuleDict({'image': nn.Conv2d(4, 1, 2)} if adaptation else {})
        self.burn_in = burn_in
        self.events = {int(step): event for step, event in (events or {}).items()}
        self.dtypes = set()

    def forward(self, inputs, data_samples=None, mode='tensor'):
        features = self.backbone(torch.stack(inputs))
        scores = self.bbox_head(features.flatten(1))
        self.dtypes.add((mode, scores.dtype))
        if mode != 'loss':
            return [dict(score=score.sum().item()) for score in scores]
        step = MessageHub.get_current_instance().get_info('iter')
        losses = dict(loss_cls=(scores.float() - 1).square().mean(), count=torch.tensor(step + 1.0))
        if self.adaptation and step >= self.burn_in:
            losses['loss_image'] = self.adaptation['image'](features).float().square().mean()
        match self.events.get(step + 1):
            case 'nan_loss':
                losses['loss_cls'] = losses['loss_cls'] * torch.nan
            case 'nan_gradient':
                losses['loss_root'] = (scores.sum() * 0).sqrt()
            case 'sigterm':
                os.kill(os.getpid(), signal.SIGTERM)
            case dict(logged):
                losses |= {name: torch.tensor(float(value)) for name, value in logged.items()}
        return losses


@METRICS.register_module(force=True)
class ToyMetric(BaseMetric):
    default_prefix = 'target'
    protocol = dict(variant='toy')

    def process(self, data_batch, data_samples):
        self.results += [sample['score'] for sample in data_samples]

    def compute_metrics(self, results):
        return dict(score=sum(results), images=len(results))


def toy_config(work_dir, options=None):
    cfg = Config.fromfile(shipped_root() / 'configs/_base_/default_runtime.py')
    loader = dict(dataset=dict(type='ToyData', fog_level=0.0), batch_size=2)
    evaluation = dict(loader, sampler=dict(type='DefaultSampler', shuffle=False))
    cfg.merge_from_dict(
        dict(
            work_dir=str(work_dir),
            precision='fp32',
            visualizer=None,
            model=dict(type='ToyModel'),
            train_dataloader=dict(loader, sampler=dict(type='DefaultSampler')),
            train_cfg=dict(type='IterBasedTrainLoop', max_iters=12, val_interval=100),
            optim_wrapper=dict(optimizer=dict(type='AdamW', lr=0.01), clip_grad=dict(max_norm=1)),
            param_scheduler=[
                dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=5),
                dict(type='MultiStepLR', milestones=[9], by_epoch=False),
            ],
            **{f'{split}_dataloader': evaluation for split in ('val', 'test')},
            **{f'{split}_evaluator': dict(type='ToyMetric') for split in ('val', 'test')},
            **{f'{split}_cfg': dict() for split in ('val', 'test')},
        )
    )
    del cfg.default_hooks['visualization']
    cfg.merge_from_dict(
        {'default_hooks.checkpoint.interval': 4, 'default_hooks.logger.interval': 3}
    )
    cfg.merge_from_dict(options or {})
    return cfg


def train(work_dir, options=None):
    runner = AdaptationRunner.from_cfg(toy_config(work_dir, options))
    runner.train()
    return runner


def saved_names(work_dir):
    return [path.stem for path in saved_checkpoints(work_dir)]


def assert_same_result(work_dir, other_work_dir):
    ours, theirs = (load_checkpoint(saved_checkpoints(d)[-1]) for d in (work_dir, other_work_dir))
    assert ours.meta['iter'] == theirs.meta['iter']
    torch.testing.assert_close(ours.state_dict, theirs.state_dict, rtol=0, atol=0)
