"""The functions of ``mmda.apis``, as a program calls them."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from mmda import apis
from mmda.apis import DataArgument, Prediction, Predictor, UserError
from mmda.datasets import read_labels
from mmda.workflows import labelling
from tests.miniatures import write_image, write_streets
from tests.tiny import tiny_vit
from tests.workflows.adapt.commands import write_video
from tests.workflows.adapt.stock_models import CLASSES, write_model

pytestmark = pytest.mark.usefixtures('accept_untrained_models')


@pytest.fixture(scope='module')
def streets(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp('data'))


@pytest.fixture(scope='module')
def checkpoint(tmp_path_factory):
    return write_model('FasterRCNN', tmp_path_factory.mktemp('model'))[1]


@pytest.fixture(scope='module')
def predictor(checkpoint):
    return Predictor.open(checkpoint).with_threshold(0)


def test_adapt_evaluate_and_export_agree_and_print_nothing(streets, checkpoint, tmp_path, capfd):
    val = DataArgument.from_paths(streets / 'annotations/fog_val.json', images=streets / 'fog_val')
    result = apis.adapt_detector(
        streets / 'annotations/day_train.json',
        [streets / 'fog_train', str(streets / 'night_train')],
        tmp_path / 'out',
        checkpoint=checkpoint,
        val=val,
        vit=tiny_vit(),
        iters=2,
    )
    evaluation = apis.evaluate_detector(result.export, val)
    export = apis.export_detector(result.work_dir, tmp_path / 'deployed', val=val)
    assert capfd.readouterr() == ('', '')

    metrics = json.loads((result.work_dir / 'metrics.json').read_text())
    assert evaluation.ap50 == pytest.approx(metrics['target/AP50'])
    assert evaluation.classes['car'].box_count == evaluation.image_count == 3
    assert result.verdict.outcome == 'undecided' and result.report.exists()
    assert [path.name for path in export.files] == ['config.py', 'model.pth']
    assert list(export.thresholds.values()) == Predictor.open(result.export).thresholds.tolist()


def test_generate_pseudo_labels_reuses_the_labeller_of_its_work_dir(streets, tmp_path, monkeypatch):
    source = streets / 'annotations/day_train.json'
    options = dict(vit=tiny_vit(), iters=2, work_dir=tmp_path / 'work')
    apis.generate_pseudo_labels(source, streets / 'fog_train', tmp_path / 'fog', **options)
    monkeypatch.setattr(labelling, 'train_config', None)
    result = apis.generate_pseudo_labels(source, streets / 'night_val', tmp_path / 'new', **options)
    assert result.image_count == 3 and sum(result.box_counts.values()) > 0
    assert read_labels(tmp_path / 'new').box_counts() == result.box_counts


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(), 'Give --target'),
        (dict(target='images'), 'Give --source, --checkpoint'),
        (dict(target='images', method='bestest'), '--method bestest'),
        (dict(target='images', stop_after='never'), 'stop_after'),
    ],
)
def test_adapt_detector_raises_user_errors(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        apis.adapt_detector(work_dir=tmp_path / 'out', **arguments)
    assert not (tmp_path / 'out').exists()


def test_predictor_gives_one_result_for_every_form_of_an_image(predictor, tmp_path):
    write_image(path := tmp_path / 'a.png')
    expected = predictor(path)
    assert isinstance(expected, Prediction) and expected.name == str(path) and len(expected)
    forms = [str(path), Image.open(path), cv2.imread(str(path))]
    forms += [Image.open(path).convert('RGBA'), cv2.cvtColor(forms[2], cv2.COLOR_BGR2BGRA)]
    for prediction in [*map(predictor, forms), *predictor(forms)]:
        np.testing.assert_allclose(prediction.scores, expected.scores, atol=1e-5)

    Image.open(path).convert('L').save(grey_path := tmp_path / 'grey.png')
    grey = np.asarray(Image.open(grey_path))
    for form in (grey, grey[..., None], Image.open(grey_path)):
        np.testing.assert_allclose(predictor(form).scores, predictor(grey_path).scores)


def test_predictor_expands_directories_and_videos_in_a_list(predictor, streets, tmp_path):
    video = write_video(tmp_path / 'clip.mp4', frames=2)
    predictions = predictor([streets / 'fog_val', video, np.zeros((32, 32), np.uint8)])
    assert [prediction.name for prediction in predictions] == [
        *(str(streets / f'fog_val/fog_val-{number}.jpg') for number in range(3)),
        *('clip_000000.jpg', 'clip_000001.jpg', None),
    ]
    assert [prediction.plot().size for prediction in predictions] == [(128, 64)] * 5 + [(32, 32)]


@pytest.mark.parametrize('source', [np.zeros((8, 8, 3)), np.zeros(8, np.uint8), 3, ['absent.jpg']])
def test_predictor_raises_a_user_error_for_what_is_no_image(predictor, source):
    with pytest.raises(UserError):
        predictor(source)


def test_prediction_names_draws_and_converts_its_boxes(predictor, streets):
    prediction = predictor(streets / 'fog_val/fog_val-0.jpg')[:2]
    assert prediction.class_names == [CLASSES[label] for label in prediction.labels]
    undrawn = np.asarray(prediction[:0].plot())
    np.testing.assert_array_equal(undrawn, Image.open(prediction.name))
    assert (np.asarray(prediction.plot()) != undrawn).any()
    pytest.importorskip('supervision')
    converted = prediction.to_supervision()
    np.testing.assert_array_equal(converted.xyxy, prediction.boxes)
    assert list(converted['class_name']) == prediction.class_names
    assert not len(prediction[:0].to_supervision())
