"""Every shipped config trains, evaluates and saves, on miniature trees in the official layouts."""

import functools
import json
from pathlib import Path

import pytest

from mmda.config.load import load_config
from mmda.engine import AdaptationRunner
from tests import miniatures
from tests.tiny import CONFIGS, narrow, shrink

pytestmark = pytest.mark.usefixtures('accept_untrained_models')

SHIPPED = sorted(
    str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob('*.py') if '_base_' not in path.parts
)
# VGG16, ResNet-50 C4, ResNet-50 FPN and ResNet-18.
ONE_A_DETECTOR = (
    'mega_cda/city_foggy.py',
    'gpa/city_foggy.py',
    'best/city_foggy.py',
    'best/streets_fog.py',
)
PROTOCOL = ('train_cfg', 'optim_wrapper', 'param_scheduler', 'val_dataloader', 'val_evaluator')
METHOD_KEYS = ('adaptation', 'self_training', 'burn_in', 'ramp', 'num_rois')


@pytest.fixture(scope='module')
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp('data')
    miniatures.write_all(root)
    return root


@functools.cache
def as_shipped(name):
    return load_config(CONFIGS / name)


def parent(name):
    """The config that ``name`` builds on, or None for a source-only baseline."""
    if name.startswith('source_only/'):
        return None
    first = (CONFIGS / name).read_text().split("'")[1]
    return str((CONFIGS / name).parent.joinpath(first).resolve().relative_to(CONFIGS.resolve()))


def assert_trains(cfg, work_dir):
    cfg.work_dir = str(work_dir)
    cfg.default_hooks.checkpoint.save_optimizer = False
    runner = AdaptationRunner.from_cfg(cfg)
    runner.train()

    logged = [key.removeprefix('train/') for key in runner.message_hub.log_scalars]
    for neck, settings in cfg.model.get('adaptation', {}).items():
        assert any(key.startswith(f'{neck}.') for key in logged) == bool(settings)
    metrics = json.loads((work_dir / 'metrics.json').read_text())
    assert metrics['protocol']['iteration'] == 2
    scored = {key.removeprefix('target/AP50_') for key in metrics if 'target/AP50_' in key}
    assert scored and scored <= set(cfg.metainfo.classes)
    (work_dir / 'iter_2.pth').unlink()


@pytest.mark.parametrize(
    'name',
    [pytest.param(n, marks=() if n in ONE_A_DETECTOR else pytest.mark.slow) for n in SHIPPED],
)
def test_takes_a_step_and_evaluates(name, data_root, tmp_path):
    assert_trains(narrow(shrink(load_config(CONFIGS / name), data_root)), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize('name', ONE_A_DETECTOR)
def test_widths_as_shipped_fit_together(name, data_root, tmp_path):
    assert_trains(shrink(load_config(CONFIGS / name), data_root), tmp_path)


@pytest.mark.parametrize('name', [name for name in SHIPPED if parent(name)])
def test_shares_detector_and_protocol_with_its_baseline(name):
    baseline, hops = name, 1
    while parent(baseline):
        baseline, hops = parent(baseline), hops + 1
    ours, theirs = as_shipped(name), as_shipped(baseline)

    assert hops <= 3
    assert Path(name).stem.split('_')[:2] == Path(baseline).stem.split('_')[:2]
    assert {k: v for k, v in ours.model.items() if k not in METHOD_KEYS} == theirs.model
    assert [ours[key] for key in PROTOCOL] == [theirs[key] for key in PROTOCOL]
    same_labels = ours.train_dataloader.dataset == theirs.train_dataloader.dataset
    assert same_labels != name.startswith('oracle/')
    # A copy left at the top level would take --cfg-options and change nothing.
    assert not {'adaptation', 'self_training', 'work_dir'} & set(ours)
