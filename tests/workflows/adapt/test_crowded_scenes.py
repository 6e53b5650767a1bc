import numpy as np
import pytest

from mmda.apis import adapt_detector, evaluate_detector, export_detector
from mmda.config import load_config
from mmda.datasets import DataArgument
from mmda.deploy.predictor import Predictor
from mmda.pseudo_labeling import generate
from mmda.pseudo_labeling.crowding import count_max_objects
from mmda.pseudo_labeling.data import LabellingData
from mmda.pseudo_labeling.labeller import LabellerSettings, build_labeller_config
from mmda.pseudo_labeling.vit import PretrainedViT
from tests.crowded import CLASSES, SIDE, write_dot_dataset, write_dot_detector


@pytest.fixture
def model(tmp_path):
    return write_dot_detector(tmp_path / 'model')


def read_images(directory):
    return DataArgument.from_paths(directory).read_labels('train').images


def run_adapt(tmp_path, source_counts, target_counts, **options):
    return adapt_detector(
        source=write_dot_dataset(tmp_path / 'source', source_counts, seed=1),
        target=write_dot_dataset(tmp_path / 'target', target_counts, seed=2),
        work_dir=tmp_path / 'out',
        iters=2,
        **options,
    )


@pytest.mark.parametrize('has_source', [True, False])
def test_a_target_more_crowded_than_the_source_is_labelled_in_full(tmp_path, model, has_source):
    source = read_images(write_dot_dataset(tmp_path / 'source', [20] * 2)) if has_source else []
    target = read_images(write_dot_dataset(tmp_path / 'target', [350, 20, 150], seed=1))
    data, predictor = LabellingData.from_records(CLASSES, target, source), Predictor.open(model)
    images, _ = generate.label_target({generate.STARTING_MODEL: predictor}, data)
    assert [count_max_objects([image]) for image in images] == [350, 20, 150]
    assert predictor.detector.bbox_head.test_cfg.max_per_img == 100


def test_an_image_that_fills_the_highest_limit_has_no_background(tmp_path, model, monkeypatch):
    monkeypatch.setattr(generate, 'LIMIT_FACTORS', (1, 2))
    target = read_images(write_dot_dataset(tmp_path / 'target', [350, 150]))
    images, _ = generate.generate_labels(
        Predictor.open(model), target, CLASSES, lambda _: np.full(2, 0.5), 'Labelling'
    )
    regions = [[box.xyxy for box in image.boxes if box.ignore] for image in images]
    assert regions == [[(0, 0, SIDE, SIDE)], []]


def test_the_labeller_limits_follow_the_source(tmp_path):
    source = read_images(write_dot_dataset(tmp_path / 'source', [150, 20]))
    options = dict(depth=1, embed_dim=16, num_heads=1)
    backbone = dict(type='FrozenViT', architecture='vit_tiny_patch16_224', options=options)
    vit = PretrainedViT(backbone, {}, [0] * 3, [1] * 3)
    cfg = build_labeller_config(
        vit, LabellingData.from_records(CLASSES, [], source), LabellerSettings(scale=(256, 256))
    )
    assert cfg.model.test_cfg.rcnn.max_per_img == 300


def test_the_limits_of_a_new_detector_follow_the_source(tmp_path):
    result = run_adapt(tmp_path, [150, 20], [20], method='mean_teacher', stop_after='data')
    assert load_config(result.config).model.test_cfg.rcnn.max_per_img == 300


def test_the_limits_of_a_teacher_follow_the_target(tmp_path, model):
    options = dict(checkpoint=model, method='mean_teacher', stop_after='data')
    result = run_adapt(tmp_path, [20, 20], [250], **options)
    assert load_config(result.config).model.test_cfg.max_per_img == 500


@pytest.mark.parametrize('options', [dict(vit='none'), dict(method='strong_baseline')])
def test_the_export_detects_every_object_of_a_crowded_target(tmp_path, model, options):
    result = run_adapt(tmp_path, [20] * 3, [250, 250], checkpoint=model, **options)
    assert len(Predictor.open(result.export)(tmp_path / 'target' / '0.png').scores) == 250


def test_both_models_are_scored_on_every_object_of_a_crowded_val_set(tmp_path, model):
    val = write_dot_dataset(tmp_path / 'val', [150] * 5, seed=3)
    options = dict(checkpoint=model, method='strong_baseline', val=val)
    verdict = run_adapt(tmp_path, [20] * 3, [20], **options).verdict
    assert (verdict.before, verdict.after) == pytest.approx((100, 100))


@pytest.mark.parametrize('name', ['export', 'model.onnx'])
def test_export_with_val_keeps_every_object(tmp_path, model, name):
    if name.endswith('onnx'):
        pytest.importorskip('onnxruntime')
    val = write_dot_dataset(tmp_path / 'val', [150, 150])
    export_detector(model, tmp_path / name, val=val)
    assert len(Predictor.open(tmp_path / name)(val / '0.png').scores) == 150
    assert evaluate_detector(tmp_path / name, val).ap50 == pytest.approx(100)


def test_export_with_a_small_val_keeps_the_thresholds(tmp_path, capsys):
    thresholds = dict(zip(CLASSES, (0.6, 0.7), strict=True))
    model = write_dot_detector(tmp_path / 'model', score_thresholds=thresholds)
    val = write_dot_dataset(tmp_path / 'val', [9])
    assert export_detector(model, tmp_path / 'new', val=val, verbose=True).thresholds == thresholds
    assert 'Thresholds unchanged' in capsys.readouterr().out
