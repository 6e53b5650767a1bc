"""Traces a detector into an ONNX file, and checks the file before it is kept."""

import inspect
import io
import json
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.datasets.transforms import LoadImageFromNDArray, PackDetInputs
from mmdet.registry import TRANSFORMS
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from torch import Tensor, nn

from mmda.datasets.pipelines import get_input_size, type_name
from mmda.deploy import stock
from mmda.deploy.onnx.heads import dense_candidates, remove_small_boxes, roi_candidates, suppress
from mmda.deploy.onnx.preprocessing import preprocess
from mmda.deploy.onnx.support import unsupported_part
from mmda.engine import Checkpoint
from mmda.engine.work_dir import make_work_dir
from mmda.errors import OTHER_TRAINERS, UserError
from mmda.evaluation.agreement import are_detections_equal, create_probe_image
from mmda.evaluation.boxes import Detections
from mmda.models.detection_limits import disable_score_threshold
from mmda.utils.atomic import open_atomic

INPUT = 'bgr'
# The model's score_thr: an input while the graph is checked, and a constant in the file.
SCORE_INPUT = 'score_thr'
OUTPUTS = ('boxes', 'scores', 'labels')
ALL_OUTPUTS = tuple(f'all_{name}' for name in OUTPUTS)
OPSET = 18
# (height, width): the graph is traced on the first, and must hold for the others.
SIZES = (240, 400), (333, 201), (301, 322)


def import_onnx() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise UserError(f'ONNX needs {error.name}: pip install onnx onnxruntime') from None
    return onnx, onnxruntime


def _session(model: Path | bytes) -> Any:
    _, runtime = import_onnx()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return runtime.InferenceSession(model, options, ['CPUExecutionProvider'])


class _Graph(nn.Module):
    def __init__(self, detector: Any, steps: list, thresholds: Sequence[float]) -> None:
        super().__init__()
        self.detector, self.steps = detector, steps
        self.thresholds = torch.tensor(thresholds, dtype=torch.float32)
        cfg = detector.test_cfg
        self.score_threshold = np.array(cfg.get('rcnn', cfg).get('score_thr', 0), np.float32)

    def forward(self, bgr: Tensor, score_threshold: Tensor) -> tuple[Tensor, ...]:
        """``OUTPUTS``, ``ALL_OUTPUTS``, and a probe that has values where nothing is detected."""
        detector, cfg = self.detector, self.detector.test_cfg
        inputs, bounds, scale = preprocess(bgr, self.steps, detector.data_preprocessor)
        features = detector.extract_feat(inputs)
        if hasattr(detector, 'roi_head'):
            candidates, cfg = roi_candidates(detector, features, bounds, score_threshold), cfg.rcnn
            candidates = candidates._replace(boxes=candidates.boxes * scale)
        else:
            head = detector.bbox_head
            candidates = dense_candidates(head, features, bounds, cfg, score_threshold)
            candidates = candidates._replace(boxes=candidates.boxes * scale)
            candidates = remove_small_boxes(candidates, cfg)
        boxes, scores, labels = suppress(candidates, cfg)
        kept = (scores >= self.thresholds[labels]).nonzero()[:, 0]
        probe = torch.cat([level.flatten() for level in features])
        return boxes[kept], scores[kept], labels[kept], boxes, scores, labels, probe


def _refusal(part: str) -> UserError:
    return UserError(
        f'There is no ONNX export for {part}. There is for Faster R-CNN, RetinaNet, FCOS, '
        'RTMDet and a labeller on DINOv2, behind Resize and Pad.\n'
        'Without --onnx, any detector is exported.'
    )


def _antialiased_bicubic(graph: Any, values: Any, size: Any, *_: Any) -> Any:
    """How timm fits a ViT's position embedding to an image. torch exports no such operator."""
    options = dict(mode_s='cubic', cubic_coeff_a_f=-0.5, antialias_i=1, exclude_outside_i=1)
    absent = graph.op('prim::Constant').setType(torch._C.OptionalType.ofTensor())
    resized = graph.op('Resize', values, absent, absent, size, axes_i=[2, 3], **options)
    return resized.setType(values.type().with_sizes([None] * 4))


def _trace(graph: _Graph) -> bytes:
    file, names = io.BytesIO(), [*OUTPUTS, *ALL_OUTPUTS, 'probe']
    axes = {INPUT: {0: 'height', 1: 'width'}, 'probe': {0: 'values'}}
    axes |= {name: {0: 'kept' if name in OUTPUTS else 'detections'} for name in names[:-1]}
    example = torch.from_numpy(create_probe_image(*SIZES[0])), torch.tensor(0.0)
    options = dict(
        input_names=[INPUT, SCORE_INPUT], output_names=names, dynamic_axes=axes, opset_version=OPSET
    )
    if 'dynamo' in inspect.signature(torch.onnx.export).parameters:
        options['dynamo'] = False  # The tracer is in every torch that mmda runs on.
    torch.onnx.register_custom_op_symbolic(
        'aten::_upsample_bicubic2d_aa', _antialiased_bicubic, OPSET
    )
    with warnings.catch_warnings():
        # They warn of sizes that may have become constants, which `_holds_for_any_size` tests.
        warnings.simplefilter('ignore')
        torch.onnx.export(graph, example, file, **options)  # type: ignore[arg-type]
    return file.getvalue()


def _holds_for_any_size(graph: _Graph, session: Any) -> bool:
    for size in SIZES[1:]:
        image = create_probe_image(*size)
        [actual] = session.run(['probe'], {INPUT: image, SCORE_INPUT: graph.score_threshold})
        expected = graph(torch.from_numpy(image), torch.from_numpy(graph.score_threshold))[-1]
        tolerance = 1e-3 * float(expected.abs().max())
        if actual.shape != expected.shape or not np.allclose(actual, expected, atol=tolerance):
            return False
    return True


def _has_stock_detections(graph: _Graph, session: Any) -> bool:
    """Return whether ``session`` detects what MMDetection's own pipeline and heads do.

    A trained model finds nothing in noise, so this also compares without its ``score_thr``.
    """
    pipeline = Compose([LoadImageFromNDArray(), *graph.steps, PackDetInputs()])
    for size, has_threshold in ((SIZES[1], False), (SIZES[2], True)):
        image = create_probe_image(*size)
        batch = pseudo_collate([pipeline(dict(img=image, scale_factor=(1.0, 1.0)))])
        with nullcontext() if has_threshold else disable_score_threshold(graph.detector):
            [sample] = graph.detector.test_step(batch)
        threshold = graph.score_threshold if has_threshold else np.zeros((), np.float32)
        actual = Detections(*session.run(ALL_OUTPUTS, {INPUT: image, SCORE_INPUT: threshold}))
        if not are_detections_equal(actual, Detections.of(sample.pred_instances)):
            return False
    return True


@torch.no_grad()
def export_onnx(
    cfg: Config, checkpoint: Checkpoint, path: Path, thresholds: Sequence[float]
) -> None:
    """Write the file, or nothing. ``thresholds`` has a score for each class."""
    onnx, _ = import_onnx()
    detector = stock.build_detector(stock.stock_model(cfg), checkpoint)
    load, *pipeline = stock.stock_pipeline(cfg)
    if load.get('color_type', 'color') != 'color' or load.get('to_float32'):
        raise _refusal(f'images that are loaded by {load}')
    skipped = ('LoadAnnotations', 'PackDetInputs')
    steps = [TRANSFORMS.build(step) for step in pipeline if type_name(step) not in skipped]
    if part := unsupported_part(detector, steps):
        raise _refusal(part)
    if hasattr(detector, 'roi_head'):
        detector.roi_head.mask_head = None

    backbone = cfg.model.backbone.get('architecture') or type_name(cfg.model.backbone)
    graph = _Graph(detector, steps, thresholds)
    graph.eval()
    try:
        traced = _trace(graph)
        session = _session(traced)
        holds = _holds_for_any_size(graph, session)
        has_stock_detections = holds and _has_stock_detections(graph, session)
    except Exception as error:  # onnxruntime's errors have no other base in common.
        cause = str(error).splitlines()[0][:200]
        raise _refusal(f'this detector on {backbone} ({cause})') from error
    if not holds:
        raise _refusal(f'this detector on {backbone}, whose graph holds for one image size alone')
    if not has_stock_detections:
        raise _refusal(f"this detector on {backbone}, whose detections differ from MMDetection's")

    model = onnx.load_from_string(traced)
    model.graph.output.pop()
    model.graph.input.pop()
    model.graph.initializer.append(onnx.numpy_helper.from_array(graph.score_threshold, SCORE_INPUT))
    described: dict = dict(classes=stock.class_names(cfg, checkpoint), thresholds=list(thresholds))
    described.update(input_size=get_input_size(pipeline), tiling=cfg.to_dict().get('tiling'))
    onnx.helper.set_model_props(model, {key: json.dumps(v) for key, v in described.items()})
    make_work_dir(path.parent)
    with open_atomic(path) as file:
        file.write(model.SerializeToString())


def open_session(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the onnxruntime session of an exported file, and mmda's metadata in it."""
    import_onnx()
    try:
        session = _session(path)
    except Exception as error:  # as above
        raise UserError(f'{path}: not a readable ONNX file ({error}).') from error
    described = session.get_modelmeta().custom_metadata_map
    if not {'classes', 'thresholds'} <= described.keys():
        raise UserError(f'{path}: was not written by `mmda export --onnx`.\n{OTHER_TRAINERS}')
    keys = ('classes', 'thresholds', 'input_size', 'tiling')
    return session, {key: json.loads(described.get(key, 'null')) for key in keys}
