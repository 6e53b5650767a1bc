"""Small detectors and batches, and the means to compare two implementations."""

import copy
from contextlib import contextmanager
from functools import cache
from unittest import mock

import torch
from mmdet.models.task_modules import RandomSampler
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope, MessageHub
from mmengine.model import revert_sync_batchnorm

from mmda.models import TRAINING_ONLY
from mmda.models.fast import sampling
from tests.synthetic import random_batch, random_instances
from tests.tiny import CONFIGS, tiny_config

METHODS = sorted({path.parent.name for path in CONFIGS.glob('*/streets_fog.py')} - {'oracle'})
SIZE = (64, 96)
MAPS = dict(layers=['backbone.1', 'neck.1'])
NECKS = {
    'image': dict(MAPS, type='GlobalAlignmentNeck'),
    'category': dict(MAPS, type='CategoryAlignmentNeck'),
    'rpn': dict(type='PrototypeAlignmentNeck', stage='rpn'),
    'rcnn': dict(type='PrototypeAlignmentNeck', stage='rcnn'),
    'instance': dict(type='InstanceAlignmentNeck', widths=(8, 8), consistent_with='neck.1'),
}
MAP_NECKS = {name: NECKS[name] for name in ('image', 'category')}
PLAIN_VIEW = dict(jitter=0, grey=0, blur=0, mask_ratio=0)
_KEYS = torch.randperm(2**16, generator=torch.Generator().manual_seed(0)) / 2**16


@contextmanager
def same_samples():
    """Both samplers give the n-th positive, and the n-th negative, the n-th of one list of keys."""

    def keys(matches):
        positive, negative = matches >= 0, matches == sampling.BACKGROUND
        return _KEYS[torch.where(positive, positive.cumsum(1), negative.cumsum(1)) - 1]

    def choose(self, gallery, num):
        return gallery[_KEYS[: len(gallery)].topk(num).indices]

    with (
        mock.patch.object(sampling, 'random_keys', keys),
        mock.patch.object(RandomSampler, 'random_choice', choose),
    ):
        yield


def changed(config, changes):
    """A copy of ``config`` with ``changes`` under dotted keys."""
    cfg = Config(copy.deepcopy(dict(config)))
    cfg.merge_from_dict(changes)
    return cfg._cfg_dict


def build(config, seed=0):
    torch.manual_seed(seed)
    with DefaultScope.overwrite_default_scope('mmdet'):
        return MODELS.build(copy.deepcopy(config))


def scramble(module):
    """Weights at which no two scores tie and no gradient vanishes, as they do at initialisation."""
    generator = torch.Generator().manual_seed(0)
    for name, value in (module if isinstance(module, dict) else module.state_dict()).items():
        if not value.is_floating_point():
            continue
        noise = torch.randn(value.shape, generator=generator)
        if value.dim() > 1:
            value.copy_(noise * (0.3 if '_reg' in name else 1) / value[0].numel() ** 0.5)
        else:
            value.copy_((noise / 10).exp() if name.endswith(('weight', 'var')) else noise / 10)
    return module


@cache
def _model_config(method):
    return tiny_config(method, 'unused').model


def model_config(method='source_only', **changes):
    """The tiny streets model of a shipped method; ``__`` in a name of ``changes`` is a dot."""
    return changed(_model_config(method), {k.replace('__', '.'): v for k, v in changes.items()})


def ready(config):
    """The detector as a runner without GPUs would make it, but with ``scramble``'s weights."""
    model = revert_sync_batchnorm(build(config))
    weights = model.state_dict()
    scramble({key: weights[key] for key in weights if not key.startswith(TRAINING_ONLY)})
    model.load_state_dict({k: v for k, v in weights.items() if not k.startswith('student.')})
    return model.train()


def detector(method='source_only', **changes):
    return ready(model_config(method, **changes))


def teacher(objective, **options):
    """``self_training`` under which even an untrained teacher's detections are pseudo-labels."""
    return {'objective': objective, 'threshold': 0.0, **options}


def at_iteration(iteration):
    MessageHub.get_current_instance().update_info('iter', iteration)


def batch(source=(SIZE,), target=(SIZE,), num_boxes=3, num_classes=4, **options):
    return random_batch(source, target, num_boxes, num_classes=num_classes, **options)


def add_pseudo_labels(model, data):
    """Return ``data`` as the dataset of ``model`` would give it: if offline, with pseudo-labels."""
    if not getattr(getattr(model, 'self_training', None), 'offline', False):
        return data
    data = copy.deepcopy(data)
    for sample in data['data_samples']:
        if sample.get('domain') == 'target' and not sample.get('labelled'):
            generator = torch.Generator().manual_seed(0)
            instances = random_instances(3, *sample.img_shape, model.num_classes, generator)
            sample.gt_instances, sample.ignored_instances = instances[:2], instances[2:]
            sample.set_metainfo(dict(pseudo_labelled=True))
    return data


def losses_of(model, data):
    return model(**model.data_preprocessor(copy.deepcopy(data), True), mode='loss')


def summed(term):
    """Stock dense heads give a list, with an entry for each level."""
    return sum(term) if isinstance(term, list) else term


def total(losses):
    """The objective, by MMEngine's rule."""
    terms = [value for key, value in losses.items() if 'loss' in key]
    return sum(map(summed, terms))


def train(model, batches):
    """One seeded SGD step a batch, with the iteration published as a runner would."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for iteration, data in enumerate(batches):
        at_iteration(iteration)
        torch.manual_seed(iteration)
        optimizer.zero_grad()
        total(losses_of(model, data)).backward()
        optimizer.step()
        model.ema_update(iteration)
    return model.state_dict()


def gradients(loss, inputs):
    """With zeros for the ``inputs`` that ``loss`` does not depend on."""
    inputs = [value for value in inputs if value.requires_grad]
    loss = loss + sum(0 * value.sum() for value in inputs)
    return torch.autograd.grad(loss, inputs, retain_graph=True)


def assert_same(ours, theirs, inputs, their_inputs=None, tolerance=1e-9):
    """Equal values, and equal gradients of one random projection of them."""
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    direction = torch.rand(ours.shape, generator=torch.Generator().manual_seed(0)) + 0.5
    inputs = list(inputs)
    torch.testing.assert_close(
        gradients((ours * direction).sum(), inputs),
        gradients((theirs * direction).sum(), their_inputs or inputs),
        rtol=tolerance,
        atol=tolerance,
    )


def assert_same_terms(ours, theirs):
    ours, theirs = ({key: summed(v).item() for key, v in part.items()} for part in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def assert_same_boxes(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        assert one.labels.tolist() == other.labels.tolist()
        torch.testing.assert_close(one.scores, other.scores, rtol=0, atol=1e-4)
        torch.testing.assert_close(one.bboxes, other.bboxes, rtol=0, atol=1e-2)
