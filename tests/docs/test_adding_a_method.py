"""The two files of docs/adding_a_method.md, as they stand there."""

import sys

import pytest
from mmdet.registry import MODELS

from mmda.cli.main import main
from mmda.config import load_config
from mmda.engine import AdaptationRunner
from tests.counting import counting
from tests.docs.pages import listing
from tests.miniatures import write_streets
from tests.models.common import assert_same
from tests.models.steps import inputs_of, random_step, spec
from tests.tiny import narrow, shrink


@pytest.fixture
def config(tmp_path, monkeypatch):
    main(['init', str(tmp_path)])
    (tmp_path / 'coral.py').write_text(listing('adding_a_method.md', 'The neck'))
    (tmp_path / 'coral_fog.py').write_text(listing('adding_a_method.md', 'The config'))
    monkeypatch.syspath_prepend(tmp_path)
    yield load_config(tmp_path / 'coral_fog.py')
    del sys.modules['coral'], MODELS.module_dict['CoralNeck']


def test_it_trains_and_logs_what_the_page_says(config, tmp_path):
    config.work_dir = str(tmp_path / 'run')
    runner = AdaptationRunner.from_cfg(narrow(shrink(config, write_streets(tmp_path).parent)))
    runner.train()
    for name in ('loss', 'variance_ratio'):
        assert runner.message_hub.get_scalar(f'train/coral.backbone.2.{name}').current() > 0


def test_it_is_the_gap_between_covariances_and_keeps_the_pages_rules(config):
    step = random_step()
    with counting() as counts:
        results = MODELS.build(dict(type='CoralNeck', detector=spec(), layers=['fine']))(step)
    cells, valid = step.maps['fine'].values.permute(0, 2, 3, 1), step.maps['fine'].valid
    source, target = (
        cells[part][valid[part]].T.cov(correction=0) for part in (slice(2), slice(2, 4))
    )
    assert_same(results['fine.loss'], (source - target).square().mean(), inputs_of(step))
    assert not counts.waits
