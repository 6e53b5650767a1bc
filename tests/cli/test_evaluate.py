import json
import re
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from mmda.deploy.predictor import Predictor
from mmda.evaluation.matching import match
from mmda.evaluation.thresholds import best_thresholds
from tests.deploy.common import refusal, run, write_labels, write_pictures
from tests.evaluation.reference import coco_precision
from tests.miniatures import voc_xml, write_text
from tests.workflows.adapt.stock_models import CLASSES, write_model


@pytest.fixture(scope='module')
def case(tmp_path_factory):
    """A checkpoint, a COCO file, and the pairs of detections and true boxes."""
    root = tmp_path_factory.mktemp('evaluate')
    _, weights = write_model('FasterRCNN', root)
    return weights, root / 'val/labels.json', write_labels(weights, root / 'val')


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def figures(capsys, *words):
    capsys.readouterr()
    run('evaluate', *words, '--json')
    return json.loads(capsys.readouterr().out)


def renamed(labels, **names):
    document = json.loads(labels.read_text())
    for category in document['categories']:
        category['name'] = names.get(category['name'], category['name'])
    Path('renamed.json').write_text(json.dumps(document))
    return 'renamed.json', '--images', labels.parent


def test_figures_equal_pycocotools_whatever_the_files_class_order(case, capsys):
    weights, labels, pairs = case
    found, expected = figures(capsys, weights, labels), coco_precision(pairs, 4)
    present = np.flatnonzero(expected[0] >= 0)
    assert 0 < found['AP'] < found['AP50'] < 100
    assert found['AP50'] == pytest.approx(expected[0, present].mean())
    assert found['AP'] == pytest.approx(expected[:, present].mean())
    assert list(found['classes']) == [CLASSES[label] for label in present]
    for label, own in zip(present, found['classes'].values(), strict=True):
        assert [own['AP50'], own['AP']] == pytest.approx(
            [expected[0, label], expected[:, label].mean()]
        )
    assert found['AP50_interval'][0] < found['AP50'] < found['AP50_interval'][1]


def test_the_page_shows_the_worst_images_first_and_replaces_only_itself(case, capsys):
    mistakes = figures(capsys, *case[:2], '--threshold=0')['mistakes']
    run('evaluate', *case[:2], '--threshold=0')
    shown = re.findall(r'<figcaption>(.*?): \d+ mistakes', Path('evaluation.html').read_text())
    assert [mistakes[path] for path in shown] == sorted(mistakes.values(), reverse=True)

    before = case[1].read_bytes()
    assert 'labels.json' in refusal(capsys, 'evaluate', *case[:2], '--out', case[1])
    assert case[1].read_bytes() == before


def test_classes_that_the_model_lacks_are_counted_refused_or_renamed(case, capsys):
    weights, labels, _ = case
    expected = figures(capsys, weights, labels)
    name, *others = expected['classes']
    data = renamed(labels, **{name: 'Tram'})
    assert figures(capsys, weights, *data, '--rename', f'Tram={name}') == expected
    assert others
    found = figures(capsys, weights, *data)
    assert found['unscored_classes'] == {'Tram': expected['classes'][name]['boxes']}
    data = renamed(labels, **{name: name.upper() for name in CLASSES})
    assert '--rename' in refusal(capsys, 'evaluate', weights, *data)


@pytest.mark.parametrize('out', ['export', 'model.onnx'])
def test_an_export_takes_its_thresholds_from_val_and_scores_alike(case, capsys, out):
    if out.endswith('onnx'):
        pytest.importorskip('onnxruntime')
    weights, labels, pairs = case
    run('export', weights, out, '--val', labels)
    assert Predictor.open(out).thresholds == pytest.approx(best_thresholds(match(pairs, 4)))
    found = figures(capsys, out, labels)
    assert found['AP50'] == pytest.approx(figures(capsys, weights, labels)['AP50'], abs=0.1)
    for own in found['classes'].values():
        assert own['recall'] == own['best']['recall']
    assert out in refusal(capsys, 'export', weights, out)


def test_an_onnx_file_keeps_the_thresholds_of_the_export_it_is_made_from(case):
    pytest.importorskip('onnxruntime')
    run('export', case[0], 'out/export', '--val', case[1])
    run('export', 'out', 'deployed', '--onnx')
    assert [path.name for path in Path('deployed').iterdir()] == ['model.onnx']
    thresholds = Predictor.open('deployed/model.onnx').thresholds.tolist()
    assert thresholds == Predictor.open('out').thresholds.tolist() != [0.3] * 4


@pytest.mark.parametrize('format', ['coco', 'voc', 'yolo', 'bare'])
def test_images_without_objects_are_scored_for_false_positives(case, capsys, format):
    paths = write_pictures(Path('empty'))
    if format == 'coco':
        images = [dict(id=index, file_name=path.name) for index, path in enumerate(paths)]
        write_text('empty/a.json', json.dumps(dict(images=images, annotations=[], categories=[])))
    for path in paths:
        if format == 'voc':
            write_text(path.with_suffix('.xml'), voc_xml(path.name, [], (0, 0)))
        if format == 'yolo':
            write_text(path.with_suffix('.txt'), '')
            write_text('empty/classes.txt', 'car')
    arguments = [case[0], 'empty', '--threshold=0']
    if format == 'bare':
        assert '--no-label-file empty' in refusal(capsys, 'evaluate', *arguments)
        arguments.append('--no-label-file=empty')
    summary = figures(capsys, *arguments)
    labels = np.hstack([item.labels for _, item in Predictor.open(case[0]).detect(paths)])
    expected = {name: int((labels == label).sum()) for label, name in enumerate(CLASSES)}
    assert summary['false_positives'] == expected and len(labels)
    assert (summary['images'], summary['AP50'], summary['AP']) == (4, None, None)
    run('evaluate', *arguments)
    assert 'False positives on 4 images' in capsys.readouterr().out


def test_unlabelled_directory_does_not_hide_the_labels_of_another_path(case, capsys):
    write_pictures(Path('empty'))
    arguments = case[0], case[1].parent, 'empty', '--no-label-file=empty'
    assert 'has labels' in refusal(capsys, 'evaluate', *arguments)


def test_unreadable_image_is_named_and_the_others_are_scored(case, capsys):
    shutil.copytree(case[1].parent, 'val')
    Path('val/3.png').write_bytes(b'')
    summary = figures(capsys, case[0], 'val')
    assert (summary['images'], summary['skipped']) == (11, [str(Path('val/3.png').absolute())])


def test_classes_match_in_any_unicode_normal_form(case, capsys, tmp_path):
    names = {name: f'é{name}' for name in CLASSES}
    decomposed = tuple(unicodedata.normalize('NFD', name) for name in names.values())
    _, weights = write_model('FasterRCNN', tmp_path, classes=decomposed)
    summary = figures(capsys, weights, *renamed(case[1], **names))
    assert summary['classes'] and not summary['unscored_classes']
