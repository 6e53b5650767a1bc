"""What ``adapt`` skips, repeats and keeps when it comes back to a work dir."""

import json
import os
import shutil
from unittest import mock

import pytest

from mmda.apis import UserError, adapt_detector
from mmda.cli.main import main
from mmda.compat import read_checkpoint
from mmda.engine import load_checkpoint
from mmda.engine.loop import ResumableLoop
from mmda.pseudo_labeling import generate
from mmda.workflows import labelling
from mmda.workflows.adapt import finalize
from mmda.workflows.stages import Manifest
from tests.miniatures import write_image, write_streets
from tests.tiny import tiny_vit
from tests.workflows.adapt.commands import changed, edit_pseudo_labels, exported, write_video
from tests.workflows.adapt.stock_models import write_model

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


def get_arguments(root):
    """A class is added and others are kept, so the work dir holds every kind of input."""
    return dict(
        source=root / 'streets/annotations/day_train.json',
        target=root / 'streets/fog_train',
        val=root / 'streets/annotations/fog_val.json',
        checkpoint=root / 'mine.pth',
        rename=dict(bus='tram'),
        vit=tiny_vit(),
        iters=3,
    )


@pytest.fixture(scope='module')
def reference(tmp_path_factory, accept_untrained_models):
    """A directory with the data, the model, and a finished run in ``out``."""
    root = tmp_path_factory.mktemp('reference')
    write_streets(root)
    write_model('FasterRCNN', root)
    adapt_detector(work_dir=root / 'out', **get_arguments(root))
    return root


@pytest.fixture
def root(reference, tmp_path):
    """A copy of ``reference``. Its work dir still names the original data."""
    return shutil.copytree(reference, tmp_path / 'copy')


def resume(root, capsys, **arguments):
    """Resume ``out`` on the copied data. Return the result, and the stages that ran."""
    capsys.readouterr()
    arguments = get_arguments(root) | arguments
    result = adapt_detector(work_dir=root / 'out', resume=True, verbose=True, **arguments)
    lines = [line for line in capsys.readouterr().out.splitlines() if line[1:4] == '/7 ']
    assert [line[0] for line in lines] == list('1234567')[: len(lines)]
    return result, [int(line[0]) for line in lines if not line.endswith(('date)', 'needed)'))]


def test_moved_work_dir_and_data_repeat_no_stage(root, reference, capsys):
    result, stages = resume(root, capsys)
    assert stages == [1]
    assert result.verdict.text == json.loads((reference / 'out/verdict.json').read_text())['text']
    assert str(reference) not in (root / 'out/config.py').read_text()


def test_copied_work_dir_reads_only_its_own_files(root, reference, capsys):
    (root / 'out/report.html').unlink()
    with mock.patch('mmda.engine.checkpoint.read_checkpoint', wraps=read_checkpoint) as read:
        main(['adapt', '--resume', '--work-dir', str(root / 'out')])
    paths = [str(call.args[0]) for call in read.call_args_list]
    assert str(root / 'out/start/model.pth') in paths
    assert not any(path.startswith(str(reference / 'out')) for path in paths)
    for name in ('verdict.json', 'metrics.json', 'before/metrics.json'):
        assert (root / 'out' / name).read_text() == (reference / 'out' / name).read_text()


def test_replaced_target_image_repeats_the_dependent_stages_and_keeps_the_results(root, capsys):
    previous = exported(root / 'out')
    write_image(root / 'streets/fog_train/fog_train-0.jpg', seed=99)
    assert resume(root, capsys)[1] == [1, 4, 5, 6, 7]
    assert not changed(previous, exported(root / 'out/previous_1'))
    assert changed(previous, exported(root / 'out'))
    assert (root / 'out/previous_1/pseudo_labels.json').exists()


def test_edits_after_stop_after_are_kept_trained_on_and_counted(root, reference, capsys):
    shutil.rmtree(root / 'out')
    result, stages = resume(root, capsys, stop_after='pseudo-labels')
    assert stages == [1, 3, 4] and result.verdict is None and result.pseudo_labels.exists()
    text = edit_pseudo_labels(root / 'out')
    main(['adapt', '--resume', '--work-dir', str(root / 'out')])
    assert result.pseudo_labels.read_text() == text
    assert changed(exported(reference / 'out'), exported(root / 'out'))
    assert '2 added and 1 removed' in (root / 'out/report.html').read_text()
    assert (root / 'out/metrics.json').exists()  # --val was remembered.


def test_edit_after_training_trains_again_and_blocks_relabelling(root, capsys):
    text = edit_pseudo_labels(root / 'out')
    assert resume(root, capsys)[1] == [1, 5, 6, 7]
    write_image(root / 'streets/fog_train/new.jpg', seed=99)
    with pytest.raises(UserError, match='has your edits, and the target images changed'):
        resume(root, capsys)
    assert (root / 'out/pseudo_labels.json').read_text() == text


def test_new_val_keeps_an_edited_labeller_config(root, capsys):
    with (root / 'out/labeller/config.py').open('a') as file:
        file.write("score_thresholds['car'] = 0.91\n")
    assert resume(root, capsys, val=root / 'streets/annotations/night_val.json')[1] == [1, 6, 7]
    assert '0.91' in (root / 'out/labeller/config.py').read_text()


def interrupt_step(work_dir_name):
    def run_step(self, *args, step=ResumableLoop._step):
        if self.iter == 2 and self.runner.work_dir.endswith(work_dir_name):
            raise KeyboardInterrupt
        step(self, *args)

    return mock.patch.object(ResumableLoop, '_step', run_step)


def interrupt_call(owner, name):
    return mock.patch.object(owner, name, side_effect=KeyboardInterrupt)


INTERRUPTIONS = {
    'data': lambda: interrupt_call(Manifest, 'record_file'),
    'labeller': lambda: interrupt_step('training'),
    'labeller export': lambda: interrupt_call(labelling, 'export_model'),
    'pseudo-labels': lambda: interrupt_call(labelling, 'write_pseudo_labels'),
    'train': lambda: interrupt_step('out'),
    'export': lambda: interrupt_call(finalize, 'export_model'),
    'evaluate': lambda: interrupt_call(finalize, 'write_text_atomic'),
}


@pytest.mark.parametrize(
    'stage',
    [pytest.param(s, marks=() if s == 'labeller' else pytest.mark.slow) for s in INTERRUPTIONS],
)
def test_resume_after_an_interruption_gives_the_unbroken_result(reference, tmp_path, stage):
    with INTERRUPTIONS[stage](), pytest.raises(KeyboardInterrupt):
        adapt_detector(work_dir=tmp_path / 'out', **get_arguments(reference))
    arguments = get_arguments(reference) if stage == 'data' else {}
    adapt_detector(work_dir=tmp_path / 'out', resume=True, **arguments)
    for name in ('', 'labeller'):
        paths = (root / 'out' / (name or 'export') / 'model.pth' for root in (reference, tmp_path))
        assert not changed(*(load_checkpoint(path).state_dict for path in paths))
    for name in ('pseudo_labels.json', 'verdict.json'):
        assert (tmp_path / 'out' / name).read_text() == (reference / 'out' / name).read_text()


@pytest.mark.slow
@pytest.mark.parametrize('directory', ['before', 'out'])
def test_new_detector_resumes_exactly_and_is_extended(reference, tmp_path, directory):
    config = tmp_path / 'own.py'
    config.write_text((reference / 'mine.py').read_text() + "model['backbone']['init_cfg'] = None")
    arguments = get_arguments(reference) | dict(checkpoint=None, config=config)
    adapt_detector(work_dir=tmp_path / 'unbroken', **arguments)
    with interrupt_step(directory), pytest.raises(KeyboardInterrupt):
        adapt_detector(work_dir=tmp_path / 'out', **arguments)
    moved = (tmp_path / 'out').rename(tmp_path / 'moved')
    adapt_detector(work_dir=moved, resume=True)
    assert not changed(exported(tmp_path / 'unbroken'), exported(moved))

    with interrupt_call(generate, 'label_target'):
        adapt_detector(work_dir=moved, resume=True, iters=6)
    assert changed(exported(moved / 'step_3'), exported(moved))
    assert not (tmp_path / 'out').exists()


def test_touched_video_repeats_no_stage(reference, tmp_path, capsys):
    video = write_video(tmp_path / 'clip.mp4', frames=10)
    options = dict(work_dir=tmp_path / 'out', resume=True, verbose=True)
    adapt_detector(target=video, checkpoint=reference / 'mine.pth', iters=2, **options)
    os.utime(video, (1, 1))
    capsys.readouterr()
    adapt_detector(**options)
    assert capsys.readouterr().out.count('(up to date)') == 4


def test_work_dir_serves_as_the_checkpoint(reference, tmp_path):
    arguments = get_arguments(reference) | dict(checkpoint=reference / 'out', stop_after='data')
    config = adapt_detector(work_dir=tmp_path, **arguments).config
    assert str(reference / 'out/export/model.pth') in config.read_text()


def test_labelled_images_train_the_labeller_without_a_source(reference, tmp_path):
    arguments = get_arguments(reference) | dict(source=None, stop_after='pseudo-labels')
    labelled = reference / 'streets/annotations/night_train.json'
    adapt_detector(work_dir=tmp_path, labelled=labelled, **arguments)
    assert 'night_train' in (tmp_path / 'labeller/training/annotations.json').read_text()
    assert 'labeller' in json.loads((tmp_path / 'labeller/scores.json').read_text())


def test_no_pseudo_label_raises_an_error_before_training(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(generate, 'select_boxes', lambda *_: ())
    with pytest.raises(UserError, match='target is empty.*has no pseudo-label'):
        adapt_detector(work_dir=tmp_path, **get_arguments(reference))
    assert not list(tmp_path.glob('*.pth')) and not (tmp_path / 'export').exists()


def test_new_detector_that_has_not_learnt_raises_an_error(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(generate, 'MIN_CONFIDENT_AP50', 50)
    config = tmp_path / 'own.py'
    config.write_text((reference / 'mine.py').read_text() + "model['backbone']['init_cfg'] = None")
    arguments = get_arguments(reference) | dict(checkpoint=None, config=config)
    with pytest.raises(UserError, match='has not learnt'):
        adapt_detector(work_dir=tmp_path / 'out', **arguments)
    assert not (tmp_path / 'out/export').exists()


def test_missing_val_raises_an_error(root, capsys):
    resume(root, capsys)
    (root / 'streets/annotations/fog_val.json').unlink()
    with pytest.raises(UserError, match='--val, .*fog_val.json, is missing'):
        adapt_detector(work_dir=root / 'out', resume=True)


def test_added_class_without_pseudo_labels_is_reported(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(generate, 'MIN_SCORE_THRESHOLD', 0.1)
    result = adapt_detector(work_dir=tmp_path, **get_arguments(reference) | dict(vit='none'))
    assert 'added class tram has no pseudo-label' in result.report.read_text()
