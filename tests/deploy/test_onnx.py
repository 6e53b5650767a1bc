import io
import json

import cv2
import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import Resize
from mmdet.models import DetDataPreprocessor, ResNet

from mmda.config import load_config
from mmda.deploy.export import open_model
from mmda.deploy.onnx import heads
from mmda.deploy.onnx.export import OPSET, export_onnx
from mmda.deploy.onnx.preprocessing import preprocess, resize
from mmda.deploy.predictor import Predictor
from mmda.deploy.stock import build_detector
from mmda.errors import UserError
from tests.deploy.common import assert_same, write_pictures
from tests.models.stock import stock_config
from tests.workflows.adapt.stock_models import CLASSES, write_model

onnx = pytest.importorskip('onnx')
onnxruntime = pytest.importorskip('onnxruntime')


@pytest.fixture(scope='module')
def pictures(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp('pictures'))


def export(folder, weights, config=None, thresholds=(0.3,) * 4):
    export_onnx(*open_model(weights, config), folder / 'model.onnx', thresholds)
    return folder / 'model.onnx'


def assert_equal_to_torch(path, reference, pictures):
    predictor = Predictor.open(path)
    assert predictor.classes == CLASSES
    pairs = zip(predictor.detect(pictures), reference.detect(pictures), strict=True)
    for (_, found), (_, expected) in pairs:
        assert_same(found, expected)


@pytest.mark.parametrize('size', [(37, 50), (20, 31), (74, 100), (111, 203), (1, 1), (90, 13)])
def test_resizing_gives_opencvs_pixels(size):
    image = np.random.default_rng(0).integers(0, 256, (74, 100, 3), np.uint8)
    found = resize(torch.from_numpy(image), torch.tensor(size))
    np.testing.assert_array_equal(found, cv2.resize(image, size[::-1]))


@pytest.mark.parametrize('kind', ['FasterRCNN', 'MaskRCNN', 'RetinaNet', 'FCOS', 'RTMDet'])
def test_detections_equal_torchs_on_images_of_several_sizes(kind, pictures, tmp_path):
    _, weights = write_model(kind, tmp_path)
    assert_equal_to_torch(export(tmp_path, weights), Predictor.open(weights), pictures)


@pytest.mark.parametrize(
    ('kind', 'options'),
    [
        (
            'FasterRCNN',
            {
                'rpn_head.bbox_coder.clip_border': False,
                'roi_head.bbox_head.bbox_coder.clip_border': False,
            },
        ),
        ('FasterRCNN', {'test_cfg.rcnn.min_bbox_size': 30, 'test_cfg.rpn.min_bbox_size': 8}),
        ('RetinaNet', {'bbox_head.bbox_coder.clip_border': False, 'test_cfg.min_bbox_size': 30}),
        ('RetinaNet', {'bbox_head.bbox_coder': dict(add_ctr_clamp=True, ctr_clamp=2)}),
        ('FCOS', {'bbox_head.bbox_coder': dict(type='DistancePointBBoxCoder', clip_border=False)}),
    ],
)
def test_box_coder_and_test_settings_are_honoured(kind, options, pictures, tmp_path):
    config, weights = write_model(kind, tmp_path)
    cfg = load_config(config)
    cfg.merge_from_dict({f'model.{key}': value for key, value in options.items()})
    assert_equal_to_torch(export(tmp_path, weights, cfg), Predictor.open(weights, cfg), pictures)


def test_wrong_boxes_are_detected_even_below_the_score_threshold(tmp_path, monkeypatch):
    config, weights = write_model('RetinaNet', tmp_path)
    decode = heads._decode
    monkeypatch.setattr(heads, '_decode', lambda *arguments: decode(*arguments) + 1)
    with pytest.raises(UserError, match="detections differ from MMDetection's"):
        export(tmp_path, weights, load_config(config, {'model.test_cfg.score_thr': 0.9999}))
    assert not (tmp_path / 'model.onnx').exists()


def test_the_labeller_equals_torch_too(pictures, tmp_path):
    pytest.importorskip('timm')
    architecture, patch = 'vit_small_patch14_reg4_dinov2', 14
    small = dict(embed_dim=32, depth=2, num_heads=2, img_size=5 * patch, init_values=1.0)
    cfg = load_config(write_model('FasterRCNN', tmp_path)[0])
    cfg.model.backbone = dict(type='FrozenViT', architecture=architecture, options=small)
    cfg.model.neck = dict(type='TokenPyramid', in_channels=64, out_channels=16, hidden_channels=16)
    cfg.model.data_preprocessor.pad_size_divisor = patch
    cfg.model.rpn_head.anchor_generator.update(strides=[patch // 2, patch], scales=[3])
    cfg.model.roi_head.bbox_roi_extractor.featmap_strides = [patch // 2]
    torch.manual_seed(0)
    detector, weights = build_detector(cfg.model), tmp_path / 'labeller.pth'
    for weight in detector.parameters():  # large enough for the position embedding to matter
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=1 if len(weight) == 1 else weight[0].numel() ** -0.5)
    torch.save(dict(meta=dict(CLASSES=CLASSES), state_dict=detector.state_dict()), weights)
    assert_equal_to_torch(export(tmp_path, weights, cfg), Predictor.open(weights, cfg), pictures)


@pytest.mark.parametrize(('kind', 'key'), [('FasterRCNN', '.rcnn'), ('RetinaNet', '')])
def test_an_image_with_no_objects_gives_empty_arrays(kind, key, pictures, tmp_path):
    config, weights = write_model(kind, tmp_path)
    cfg = load_config(config, {f'model.test_cfg{key}.score_thr': 0.9999})
    for predictor in Predictor.open(weights, cfg), Predictor.open(export(tmp_path, weights, cfg)):
        [(_, found)] = predictor.detect(pictures[:1])
        assert (found.boxes.shape, found.scores.shape, found.labels.shape) == ((0, 4), (0,), (0,))


def test_the_file_holds_names_and_thresholds_and_needs_onnxruntime_alone(pictures, tmp_path):
    _, weights = write_model('FasterRCNN', tmp_path)
    [(_, everything)] = Predictor.open(weights).detect(pictures[:1])
    thresholds = np.where(np.arange(4) == everything.labels[0], everything.scores[:2].mean(), 1)
    path = export(tmp_path, weights, thresholds=thresholds.tolist())
    assert {node.domain for node in onnx.load(path).graph.node} == {''}

    session = onnxruntime.InferenceSession(path)
    assert [graph_input.name for graph_input in session.get_inputs()] == ['bgr']
    boxes, labels = session.run(['boxes', 'labels'], {'bgr': cv2.imread(str(pictures[0]))})
    np.testing.assert_allclose(boxes, everything.boxes[:1], atol=0.02)
    names = json.loads(session.get_modelmeta().custom_metadata_map['classes'])
    assert names[labels[0]] == CLASSES[everything.labels[0]]


@pytest.mark.parametrize(
    ('kind', 'options', 'name'),
    [
        ('CascadeRCNN', {}, 'CascadeRoIHead'),
        ('YOLOX', {}, 'YOLOXHead'),
        ('RetinaNet', {'model.test_cfg.nms.type': 'soft_nms'}, 'soft_nms'),
    ],
)
def test_others_are_refused_by_name(kind, options, name, tmp_path):
    config, weights = write_model(kind, tmp_path)
    with pytest.raises(UserError, match=name):
        export(tmp_path, weights, load_config(config, options))


def test_a_detr_predicts_and_is_refused_by_name(pictures, tmp_path):
    cfg = load_config(write_model('RetinaNet', tmp_path)[0])
    cfg.model, weights = stock_config('DETR'), tmp_path / 'detr.pth'
    state = build_detector(cfg.model).state_dict()
    torch.save(dict(meta=dict(CLASSES=['car']), state_dict=state), weights)
    [(_, found)] = Predictor.open(weights, cfg).detect(pictures[:1])
    assert len(found) == cfg.model.test_cfg.max_per_img
    with pytest.raises(UserError, match='for DETR'):
        export(tmp_path, weights, cfg)


def test_a_backbone_whose_trace_holds_for_one_size_is_refused(tmp_path, monkeypatch):
    _, weights = write_model('RetinaNet', tmp_path)
    forward = ResNet.forward
    monkeypatch.setattr(ResNet, 'forward', lambda self, x: forward(self, x / int(x.shape[2]) * 64))
    with pytest.raises(UserError, match='ResNet, whose graph holds for one image size'):
        export(tmp_path, weights)


def test_a_file_that_is_not_ours_is_named(tmp_path):
    (tmp_path / 'other.onnx').write_bytes(b'no graph')
    with pytest.raises(UserError, match=r'other\.onnx'):
        Predictor.open(tmp_path / 'other.onnx')


def test_the_traced_preprocessing_gives_the_pipelines_pixels_at_any_size():
    steps, preprocessor = [Resize(scale=(640, 360), keep_ratio=True)], DetDataPreprocessor()
    module, file = torch.nn.Module(), io.BytesIO()
    module.forward = lambda bgr: preprocess(bgr, steps, preprocessor)[0]
    example = torch.zeros(50, 70, 3, dtype=torch.uint8)
    options = dict(input_names=['bgr'], dynamic_axes=dict(bgr=[0, 1]), opset_version=OPSET)
    torch.onnx.export(module, (example,), file, dynamo=False, **options)
    session, generator = onnxruntime.InferenceSession(file.getvalue()), np.random.default_rng(0)
    for size in [(416, 416), (720, 1280), (720, 721), *generator.integers(30, 900, (30, 2))]:
        image = generator.integers(0, 256, (*size, 3), np.uint8)
        found = session.run(None, dict(bgr=image))[0][0].transpose(1, 2, 0)
        np.testing.assert_array_equal(found, steps[0](dict(img=image))['img'], str(size))
