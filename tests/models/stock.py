"""MMDetection's own configs, narrowed until a step takes milliseconds and nothing is downloaded."""

from functools import cache
from pathlib import Path

import mmdet
from mmengine import Config

from tests.models.common import changed

MIM = Path(mmdet.__file__).parent / '.mim'
TWO_STAGE = {
    'faster': 'faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py',
    'mask': 'mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py',
    'cascade': 'cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py',
}
ONE_STAGE = {
    'retinanet': 'retinanet/retinanet_r50_fpn_1x_coco.py',
    'fcos': 'fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
    'rtmdet': 'rtmdet/rtmdet_l_8xb32-300e_coco.py',
}
TRANSFORMERS = {
    'DETR': 'detr/detr_r50_8xb2-150e_coco.py',
    'DeformableDETR': 'deformable_detr/deformable-detr_r50_16xb2-50e_coco.py',
    'DINO': 'dino/dino-4scale_r50_8xb2-12e_coco.py',
}
BACKBONES = {
    'ResNet': dict(base_channels=8, stem_channels=8, init_cfg=None),
    'CSPNeXt': dict(widen_factor=1 / 8, deepen_factor=0.1),
}
SMALL = dict(nms_pre=50, max_per_img=12, num=16, score_thr=0.0, num_csp_blocks=1, stacked_convs=1)


def _leaves(node, path):
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield path, node
        return
    for key, child in node.items():
        yield from _leaves(child, (*path, str(key)))


def narrowing(model):
    """The changes, by dotted key, that give a stock ``model`` an eighth of its channels."""
    backbone = model['backbone']['type'].removeprefix('Fast')
    changes = {f'backbone.{k}': v for k, v in BACKBONES[backbone].items()}
    if 'encoder' in model:  # Its width is written into MMDetection's code.
        changes |= {'neck.in_channels': [c // 8 for c in model['neck']['in_channels']]}
        changes |= {'num_queries': 12, 'test_cfg.max_per_img': 12, 'encoder.num_layers': 1}
        changes |= {
            f'{p}.layer_cfg.ffn_cfg.feedforward_channels': 16 for p in ('encoder', 'decoder')
        }
        return changes | {'decoder.num_layers': 2}
    for path, value in _leaves(model, ()):
        if path[-1].endswith('_channels'):
            changes['.'.join(path)] = [c // 8 for c in value] if type(value) is list else value // 8
        elif path[-1] in SMALL:
            changes['.'.join(path)] = SMALL[path[-1]]
    return changes


@cache
def _read(name):
    return Config.fromfile(MIM / 'configs' / {**TWO_STAGE, **ONE_STAGE, **TRANSFORMERS}[name]).model


def stock_config(name):
    return changed(_read(name), narrowing(_read(name)))


def adaptive_config(name, **options):
    if name in TRANSFORMERS:
        options = {'type': 'DomainAdaptiveDETR', 'stock_type': name, **options}
    kind = 'DomainAdaptiveRCNN' if name in TWO_STAGE else 'DomainAdaptiveSingleStage'
    return changed(stock_config(name), {'type': kind, **options})
