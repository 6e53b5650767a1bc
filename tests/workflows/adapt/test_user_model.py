import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

from mmda.apis import adapt_detector, export_detector
from mmda.config import load_config
from mmda.deploy.export import find_model_files
from mmda.deploy.predictor import Predictor
from mmda.engine import load_checkpoint
from mmda.errors import UserError
from tests.crowded import write_dot_dataset, write_dot_detector

BIAS = 'bbox_head.retina_cls.bias'


def plan_run(tmp_path, class_name='dot', **settings):
    """Write the config of a run on the dot detector, whose own config also has ``settings``."""
    return adapt_detector(
        source=write_dot_dataset(tmp_path / 'source', [20] * 3, seed=1, name=class_name),
        target=write_dot_dataset(tmp_path / 'target', [20], seed=2),
        checkpoint=write_dot_detector(tmp_path / 'model', **settings),
        work_dir=tmp_path / 'out',
        method='strong_baseline',
        iters=2,
        stop_after='data',
    ).config


def append_line(config, line):
    config.write_text(f'{config.read_text()}{line}\n')


def test_an_added_class_does_not_replace_one_named_unused_space(tmp_path):
    cfg = load_config(plan_run(tmp_path, class_name='spot'))
    assert cfg.output_classes == ('dot', 'unused_space', 'spot')
    kept_labels = json.loads((tmp_path / 'out' / 'kept_classes.json').read_text())
    assert kept_labels['annotations'] == []  # Every detected dot duplicates a labelled spot.


@pytest.mark.parametrize(
    'settings',
    [dict(find_unused_parameters=True), dict(model_wrapper_cfg=dict(find_unused_parameters=True))],
)
def test_find_unused_parameters_reaches_the_run_and_its_export(tmp_path, settings):
    assert load_config(plan_run(tmp_path, **settings)).find_unused_parameters
    export = adapt_detector(work_dir=tmp_path / 'out', resume=True).export
    assert load_config(export / 'config.py').find_unused_parameters


def test_static_graph_and_the_process_group_settings_reach_the_run(tmp_path):
    dist_cfg = dict(backend='gloo', timeout=7200)
    settings = dict(model_wrapper_cfg=dict(static_graph=True), env_cfg=dict(dist_cfg=dist_cfg))
    cfg = load_config(plan_run(tmp_path, **settings))
    assert cfg.model_wrapper_cfg.static_graph and cfg.env_cfg.dist_cfg == dist_cfg


def test_the_documented_tensorboard_line_works(tmp_path):
    pytest.importorskip('tensorboard')
    page = (Path(__file__).parents[3] / 'docs' / 'reports.md').read_text()
    append_line(plan_run(tmp_path), re.search(r'^visualizer = .*', page, re.MULTILINE)[0])
    adapt_detector(work_dir=tmp_path / 'out', resume=True)
    assert list((tmp_path / 'out').glob('*/vis_data/events.out.tfevents.*'))


def test_an_error_in_the_edited_config_names_that_config(tmp_path):
    append_line(config := plan_run(tmp_path), "visualizer = dict(type='Misspelt')")
    with pytest.raises(UserError, match=f'^{re.escape(str(config))}: Misspelt'):
        adapt_detector(work_dir=tmp_path / 'out', resume=True, checkpoint=tmp_path / 'model')


@pytest.fixture
def worse_run(tmp_path):
    """A work dir whose adapted model detects nothing."""
    plan_run(tmp_path)
    work_dir = tmp_path / 'out'
    adapt_detector(work_dir=work_dir, resume=True, stop_after='train')
    checkpoint = load_checkpoint(work_dir / 'iter_2.pth')
    checkpoint.state_dict[BIAS].fill_(-100)
    torch.save(checkpoint.contents, checkpoint.path)
    val = write_dot_dataset(tmp_path / 'val', [20] * 5, seed=3)
    assert adapt_detector(work_dir=work_dir, resume=True, val=val).verdict.outcome == 'worse'
    return work_dir


def test_a_moved_work_dir_uses_the_baseline_after_a_worse_verdict(tmp_path, worse_run, capsys):
    shutil.rmtree(tmp_path / 'model')
    work_dir, image = worse_run.rename(tmp_path / 'moved'), tmp_path / 'target' / '0.png'
    capsys.readouterr()
    assert len(Predictor.open(work_dir / 'export')(image).scores) == 0
    assert 'worse' not in capsys.readouterr().err
    assert len(Predictor.open(work_dir)(image).scores) == 20
    assert 'the model from before adapting is used' in capsys.readouterr().err
    export_detector(work_dir, tmp_path / 'deployed')
    assert len(Predictor.open(tmp_path / 'deployed')(image).scores) == 20


def test_a_work_dir_with_no_baseline_export_uses_the_checkpoint(tmp_path, worse_run, capsys):
    shutil.rmtree(worse_run / 'before' / 'export')
    assert len(Predictor.open(worse_run)(tmp_path / 'target' / '0.png').scores) == 20
    shutil.rmtree(tmp_path / 'model')
    assert find_model_files(worse_run)[0] == str(worse_run / 'export' / 'model.pth')
    assert 'the model from before is not found' in capsys.readouterr().err


def test_a_released_work_dir_uses_its_starting_checkpoint_after_a_worse_verdict(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / 'stored' / 'b076da7.tar.xz') as archive:
        archive.extractall(tmp_path, filter='data')
    work_dir, checkpoint = tmp_path / 'adapt_finished', tmp_path / 'mine.pth'
    (work_dir / 'verdict.json').write_text(json.dumps(dict(outcome='worse', text='')))
    append_line(work_dir / 'config.py', f'load_from = {str(checkpoint)!r}')
    weights = Predictor.open(work_dir).detector.state_dict()
    torch.testing.assert_close(
        weights, load_checkpoint(checkpoint).detector_weights, check_stride=False
    )
