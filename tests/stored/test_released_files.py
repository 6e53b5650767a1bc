"""What each release stored opens, evaluates alike and resumes. See ``create_archive.py``."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from mmda.apis import Predictor, adapt_detector
from mmda.cli.main import main
from mmda.config import load_config
from mmda.config.identity import RunIdentity
from mmda.config.parse import parse_config
from mmda.config.write import config_text
from mmda.engine import load_checkpoint
from mmda.errors import UserError
from mmda.workflows import labelling
from tests.workflows.adapt.commands import changed, edit_pseudo_labels, exported, write_video

ORIGINAL_ROOT = '/tmp/mmda-stored'


@pytest.fixture(params=['a641c2c', 'b076da7'])
def root(request, tmp_path, monkeypatch):
    """The extracted archive. No labeller may be trained again."""
    with tarfile.open(Path(__file__).with_name(f'{request.param}.tar.xz')) as archive:
        archive.extractall(tmp_path, filter='data')
    monkeypatch.setattr(labelling, 'train_config', None)
    # oneDNN writes out of bounds in the gradient of convolutions with so few channels.
    monkeypatch.setattr(torch.backends.mkldnn, 'enabled', False)
    return tmp_path


def get_arguments(root):
    """The paths of the stored runs, after their data has moved to ``root``."""
    arguments = dict(
        source=root / 'streets/annotations/day_train.json',
        target=root / 'streets/fog_train',
        checkpoint=root / 'mine.pth',
        resume=True,
    )
    return arguments | (dict(vit=root / 'vit') if (root / 'vit').exists() else {})


def assert_same_scores(root, model, name):
    expected = json.loads((root / 'scores.json').read_text())[name]
    [(_, detections)] = Predictor.open(model).detect([root / 'streets/fog_val/fog_val-0.jpg'])
    np.testing.assert_allclose(np.sort(detections.scores), expected, atol=1e-3)


def test_exports_and_checkpoints_detect_alike(root):
    for name in json.loads((root / 'scores.json').read_text()):
        assert_same_scores(root, root / name, name)
    assert_same_scores(root, root / 'train_necks/iter_2.pth', 'necks_export')
    assert_same_scores(root, root / 'adapt_finished/iter_4.pth', 'adapt_finished/export')


def test_finished_adapt_run_is_kept_and_evaluates_alike(root):
    work_dir = root / 'adapt_finished'
    weights, report = exported(work_dir), (work_dir / 'report.html').read_text()
    metrics = {
        d: json.loads((d / 'metrics.json').read_text()) for d in (work_dir, work_dir / 'before')
    }
    adapt_detector(work_dir=work_dir, **get_arguments(root))
    assert (work_dir / 'report.html').read_text() == report

    adapt_detector(work_dir=work_dir, resume=True, val=root / 'streets/annotations/fog_val.json')
    assert (work_dir / 'report.html').read_text() != report
    for directory, expected in metrics.items():
        actual = json.loads((directory / 'metrics.json').read_text())
        assert actual['target/AP50'] == pytest.approx(expected['target/AP50'], abs=0.01)
    assert not changed(weights, exported(work_dir))


def test_unfinished_adapt_run_resumes(root):
    work_dir = root / 'adapt_unfinished'
    result = adapt_detector(work_dir=work_dir, **get_arguments(root))
    assert 'Resumed at iteration 2' in ''.join(log.read_text() for log in work_dir.glob('*/*.log'))
    assert Predictor.open(result.export).classes == ('car', 'person', 'truck', 'bus')
    assert 'restyle' not in result.config.read_text()
    if result.pseudo_labels:
        rows = json.loads((work_dir / 'labeller/target_labels.json').read_text()).values()
        boxes = json.loads(result.pseudo_labels.read_text())['annotations']
        assert [(*box['bbox'][:2], box['iscrowd']) for box in boxes] == [
            (row[0], row[1], row[5]) for image_rows in rows for row in image_rows
        ]


@pytest.mark.parametrize('name', ['train_necks', 'train_best'])
def test_unfinished_training_resumes_from_its_saved_config(root, name, capsys):
    config, branch = root / name / f'{name}.py', root / 'branch'
    config.write_text(config.read_text().replace(ORIGINAL_ROOT, str(root)))
    # The data has moved, which only a branch allows.
    main(['train', str(config), '--work-dir', str(branch), '--resume', f'{root / name}/iter_2.pth'])
    output = capsys.readouterr().out
    assert 'Resumed at iteration 2' in output and 'teacher.labels' in output
    old, new = (
        load_checkpoint(path) for path in (root / name / 'iter_2.pth', branch / 'iter_4.pth')
    )
    assert any(key.startswith('student.') for key in changed(old.state_dict, new.state_dict))


@pytest.mark.parametrize('name', ['train_necks', 'train_best'])
def test_saved_config_and_checkpoint_are_migrated_to_the_same_run(root, name):
    saved = load_checkpoint(root / name / 'iter_2.pth').training_settings()
    assert not RunIdentity.of(load_config(root / name / f'{name}.py')).differences(
        RunIdentity.of(saved)
    )
    assert not {'restyle', 'labeller'} & saved.model.self_training.keys()


def test_restyle_in_a_config_that_was_not_stored_raises_an_error(tmp_path, capsys):
    words = ['configs/mean_teacher/cells.py', '--cfg-options', 'model.self_training.restyle=0.5']
    with pytest.raises(SystemExit):
        main(['train', *words, '--work-dir', str(tmp_path)])
    assert 'restyle' in capsys.readouterr().err


@pytest.mark.parametrize('name', ['oracle/cells', 'oracle/city_foggy_vgg16', 'gpa/cells'])
def test_stored_config_without_a_role_keeps_its_role(name):
    settings = load_config(f'configs/{name}.py').to_dict() | dict(world_size=1)
    role = settings.pop('role', None)
    assert parse_config(config_text(settings)).role == role


def test_work_dir_of_a_newer_format_raises_an_error(root):
    (root / 'adapt_finished/stages.json').write_text('{"format": 99}')
    with pytest.raises(UserError, match='newer mmda'):
        adapt_detector(work_dir=root / 'adapt_finished', resume=True)


@pytest.mark.parametrize('root', ['b076da7'], indirect=True)
def test_edit_after_the_migration_trains_again(root):
    work_dir = root / 'adapt_finished'
    weights = exported(work_dir)
    adapt_detector(work_dir=work_dir, stop_after='pseudo-labels', **get_arguments(root))
    edit_pseudo_labels(work_dir)
    adapt_detector(work_dir=work_dir, resume=True)
    assert changed(weights, exported(work_dir))


@pytest.mark.parametrize('root', ['b076da7'], indirect=True)
def test_run_on_a_video_keeps_the_frames_that_were_labelled(root):
    work_dir, video = root / 'adapt_unfinished', write_video(root / 'clip.mp4', frames=3)
    (work_dir / 'frames').mkdir()
    (root / 'streets/fog_train').rename(work_dir / 'frames/0123')
    text = (work_dir / 'config.py').read_text().replace('streets/fog_train', 'clip.mp4', 1)
    text = text.replace('streets/fog_train', 'adapt_unfinished/frames/0123')
    (work_dir / 'config.py').write_text(text)
    for arguments in (get_arguments(root) | dict(target=video), dict(resume=True)):
        result = adapt_detector(work_dir=work_dir, stop_after='pseudo-labels', **arguments)
        images = json.loads(result.pseudo_labels.read_text())['images']
        assert [image['file_name'] for image in images] == [f'fog_train-{n}.jpg' for n in range(4)]
