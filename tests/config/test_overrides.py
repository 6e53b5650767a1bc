import copy

import pytest
from mmengine import Config

from mmda.config import load_config
from mmda.engine.settings import runner_settings
from mmda.errors import UserError
from tests.tiny import CONFIGS

MEGA = CONFIGS / 'mega_cda/city_foggy.py'


@pytest.fixture(params=['mmda train', "MMDetection's train.py"])
def override(request):
    def settings(key, value):
        if request.param == 'mmda train':
            return runner_settings(load_config(MEGA, {key: value}))
        cfg = Config.fromfile(MEGA)
        cfg.merge_from_dict({key: value})
        return runner_settings(cfg)

    return settings


def test_variables_of_the_file_reach_the_settings_that_copied_them(override):
    cfg = override('adaptation.image.reversal', 7)
    assert cfg.model.adaptation.image.reversal == 7 and 'adaptation' not in cfg
    source = override('train_pipeline.1.scale', (8, 4)).train_dataloader.dataset.source
    assert source.pipeline[1].scale == (8, 4)
    val = override('metainfo.classes', ['car']).val_dataloader.dataset
    assert val.target.metainfo.classes == ['car']
    assert override('fog_level', 0.01).train_dataloader.dataset.target.fog_level == 0.01


@pytest.mark.parametrize(
    'key',
    [
        'max_iters',
        'precison',
        'self_training.decay',
        'randomness.sed',
        'train_dataloader.num_worker',
        'default_hooks.checkpoint.intervall',
        'model.test_cfg.score_thr',
        'model.train_cfg.rcnn.sampler.nums',
    ],
)
def test_key_that_nothing_reads_is_refused(override, key):
    with pytest.raises(UserError, match=f'--cfg-options {key} would change nothing'):
        override(key, 1)


def test_optional_key_may_be_added(override):
    key = 'default_hooks.checkpoint.max_keep_ckpts'
    assert override(key, 1).default_hooks.checkpoint.max_keep_ckpts == 1


def test_edits_after_load_config_are_not_validated():
    cfg = load_config(MEGA)
    cfg.note = 'unused'
    assert runner_settings(copy.deepcopy(cfg)).note == 'unused'


def test_completed_settings_can_be_completed_again(override):
    cfg = override('train_cfg.max_iters', 100)
    cfg.world_size = 1  # as the runner sets it
    assert runner_settings(cfg).to_dict() == cfg.to_dict()


@pytest.mark.parametrize(
    ('name', 'options'),
    [
        ('strong_baseline', {'self_training.threshold': 0.5}),
        ('strong_baseline', {'model.self_training.weight': 2}),
        ('best', {'labeller.vit': None, 'labeller.steps': 5}),
    ],
)
def test_override_that_the_method_does_not_read_raises_an_error(name, options):
    with pytest.raises(UserError, match='would change nothing, because'):
        load_config(f'configs/{name}/cells.py', options)
