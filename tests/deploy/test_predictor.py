import cv2
import numpy as np
import pytest
import torch

from mmda.config import load_config
from mmda.deploy.export import export_model, open_model
from mmda.deploy.predictor import Predictor
from mmda.deploy.stock import build_detector
from mmda.errors import UserError
from mmda.evaluation.boxes import Detections
from tests.deploy.common import assert_same, write_pictures
from tests.tiny import tiny_config
from tests.workflows.adapt.inference import infer
from tests.workflows.adapt.stock_models import CLASSES, MODELS, write_model


@pytest.fixture(scope='module')
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp('pictures'))


@pytest.fixture(scope='module')
def model(tmp_path_factory):
    return write_model('FasterRCNN', tmp_path_factory.mktemp('model'))


@pytest.mark.parametrize('kind', MODELS)
def test_a_batched_folder_gives_what_det_inferencer_gives_for_each_image(kind, pictures, tmp_path):
    config, weights = write_model(kind, tmp_path)
    results = list(Predictor.open(weights).detect(pictures))
    assert [image for image, _ in results] == pictures
    for image, found in results[1:3]:
        assert_same(found, Detections.of(infer(config, weights, image)[0]))


def test_every_form_of_a_model_and_of_an_image_detects_alike(model, pictures, tmp_path):
    config, weights = model
    torch.save(torch.load(weights)['state_dict'], tmp_path / 'bare.pth')
    named = load_config(config)
    named.metainfo = dict(classes=CLASSES)
    export_model(*open_model(weights), tmp_path / 'export')
    [(_, expected)] = Predictor.open(weights).detect(pictures[:1])
    for given in [(tmp_path / 'bare.pth', named), (tmp_path / 'export',), (tmp_path,)]:
        predictor = Predictor.open(*given)
        assert predictor.classes == CLASSES
        for _, found in predictor.detect([str(pictures[0]), cv2.imread(str(pictures[0]))]):
            assert_same(found, expected)


def test_an_export_carries_a_threshold_for_each_class(model, pictures, tmp_path):
    [(_, found)] = Predictor.open(model[1]).detect(pictures[:1])
    label = found.labels[0]
    thresholds = np.where(np.arange(4) == label, found.scores[0] - 1e-6, 1)
    export_model(*open_model(model[1]), tmp_path, thresholds)
    assert Predictor.open(tmp_path)(pictures[0]).scores.tolist() == [found.scores[0]]

    with (tmp_path / 'config.py').open('a') as file:
        file.write('score_thresholds = dict(tram=0.5)')
    with pytest.raises(UserError, match='tram'):
        Predictor.open(tmp_path)


def test_a_damaged_image_is_named_and_skipped(model, pictures, tmp_path, capsys):
    (tmp_path / 'cut.png').write_bytes(pictures[0].read_bytes()[:200])
    results = Predictor.open(model[1]).detect([tmp_path / 'cut.png', pictures[0]], 'Detecting')
    assert [image for image, _ in results] == pictures[:1]
    assert 'cut.png' in capsys.readouterr().err.replace('\n', '')


def test_a_detector_in_training_is_left_as_it_was_and_runs_in_fp32(pictures, tmp_path):
    cfg = tiny_config('gpa', tmp_path)
    detector = build_detector(cfg.model).train()
    modes = [module.training for module in detector.modules()]
    predictor = Predictor(detector, cfg.val_dataloader.dataset.target.pipeline, CLASSES, 0)
    expected = predictor(pictures[0])
    with torch.autocast('cpu', torch.bfloat16):
        assert_same(predictor(pictures[0]), expected)
    assert [module.training for module in detector.modules()] == modes


def test_an_unfinished_run_is_refused_with_its_latest_checkpoint(tmp_path):
    (tmp_path / 'iter_50.pth').touch()
    with pytest.raises(UserError, match=r'iter_50\.pth'):
        Predictor.open(tmp_path)


def test_thin_image_is_named_and_skipped(model, pictures, tmp_path, capsys):
    cv2.imwrite(str(tmp_path / 'thin.png'), np.zeros((2, 600, 3), np.uint8))
    results = Predictor.open(model[1]).detect([tmp_path / 'thin.png', pictures[0]])
    assert [image for image, _ in results] == pictures[:1]
    assert 'thin.png: 600 x 2 is too thin' in capsys.readouterr().err
    assert Predictor.open(model[1])(tmp_path) == []
