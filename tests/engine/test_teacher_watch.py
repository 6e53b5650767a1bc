import pytest

from tests.engine.detectors import train_method
from tests.engine.toy import train

WATCH = {'default_hooks.teacher_watch.stretch': 4, 'default_hooks.logger.interval': 1}


def warnings_in(work_dir):
    (log,) = work_dir.glob('*/*.log')
    return [line for line in log.read_text().splitlines() if 'teacher may have collapsed' in line]


def watch(work_dir, counts):
    """The warnings of a run with these pseudo-labels a step, against 10 true boxes an image."""
    events = {
        str(step): {'teacher.labels': count, 'teacher.source_labels': 10}
        for step, count in enumerate(counts, 1)
        if count is not None
    }
    train(work_dir, {**WATCH, 'train_cfg.max_iters': len(counts), 'model.events': events})
    return warnings_in(work_dir)


@pytest.mark.parametrize(
    ('counts', 'words'),
    [
        ([0.1] * 12, ['vanished', '0.10 a target image, where', '10.00 boxes', 'Lower model.']),
        ([8] * 4 + [3] * 4 + [0.5] * 8, ['vanished', '0.50 a target image (8.00 earlier)']),
        ([150] * 12, ['exploded', '150.00 a target image, where', 'Raise model.']),
        ([8] * 4 + [20] * 4 + [40] * 8, ['exploded', '40.00 a target image (8.00 earlier)']),
    ],
    ids=['never any', 'fading', 'always far too many', 'swelling'],
)
def test_collapse_is_reported_once_with_what_to_try(tmp_path, counts, words):
    (warning,) = watch(tmp_path, counts)
    assert all(word in warning for word in words), warning


@pytest.mark.parametrize(
    'counts',
    [
        [None] * 8 + [6] * 4,
        [6] * 4 + [0, 0, 0, 6] + [6, 60, 6, 6],
        [0.5] * 4 + [4] * 4 + [12] * 4,
        [0.5] * 12,
        [50] * 12,
    ],
    ids=['burn-in', 'a few odd steps', 'improving', 'emptier target', 'busier target'],
)
def test_healthy_teacher_is_left_in_peace(tmp_path, counts):
    assert not watch(tmp_path, counts)


def test_runner_watches_a_real_teacher(tmp_path, streets):
    options = {**WATCH, 'model.self_training': dict(threshold=2.0)}
    train_method('mean_teacher', streets, tmp_path, options)
    (warning,) = warnings_in(tmp_path)
    assert 'gave 0.00 a target image, where a source image has 2.00 boxes' in warning
