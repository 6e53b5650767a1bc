"""MMDetection's own configs, shrunk, with random weights: what a user would bring."""

import functools
from pathlib import Path

import mmdet
import torch
from mmengine import Config, ConfigDict

from mmda.config.write import config_text
from mmda.deploy.stock import build_detector
from mmda.nesting import nested_dicts
from tests.models.common import changed
from tests.models.stock import stock_config

# In another order than the data's.
CLASSES = ('bus', 'person', 'car', 'truck')

_RESNET = {
    'backbone': dict(depth=18, base_channels=8, stem_channels=8, norm_eval=False),
    'neck.in_channels': [8, 16, 32, 64],
}
MODELS = {
    'FasterRCNN': ('faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py', _RESNET),
    'MaskRCNN': ('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py', _RESNET),
    'CascadeRCNN': ('cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py', _RESNET),
    'RetinaNet': ('retinanet/retinanet_r50_fpn_1x_coco.py', _RESNET),
    'FCOS': (
        'fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py',
        {**_RESNET, 'bbox_head.norm_cfg': dict(type='GN', num_groups=2)},
    ),
    'RTMDet': (
        'rtmdet/rtmdet_l_8xb32-300e_coco.py',
        {
            'backbone': dict(deepen_factor=0.1, widen_factor=0.0625),
            'neck': dict(in_channels=[16, 32, 64], num_csp_blocks=1),
        },
    ),
    'YOLOX': (
        'yolox/yolox_s_8xb8-300e_coco.py',
        {
            'backbone': dict(deepen_factor=0.1, widen_factor=0.0625),
            'neck.in_channels': [16, 32, 64],
        },
    ),
}
WIDTHS = ('in_channels', 'out_channels', 'feat_channels', 'fc_out_channels', 'conv_out_channels')


def shipped_by_mmdet(name):
    return Path(mmdet.__file__).parent / '.mim' / 'configs' / name


@functools.cache
def _shrunk(kind):
    name, changes = MODELS[kind]
    cfg = Config.fromfile(shipped_by_mmdet(name))
    cfg.merge_from_dict({f'model.{key}': value for key, value in changes.items()})
    for node in nested_dicts(cfg._cfg_dict):
        small = dict(num_classes=len(CLASSES), nms_pre=50, max_per_img=10, num=16, score_thr=0.0)
        small |= {key: 16 for key in WIDTHS if isinstance(node.get(key), int)}
        small |= dict(scale=(96, 96), size=(96, 96), stacked_convs=1)
        node.update({key: value for key, value in small.items() if key in node})
    return cfg.to_dict()


def _shrunk_dino():
    model = changed(stock_config('DINO'), {'bbox_head.num_classes': len(CLASSES)})
    return {**_shrunk('RetinaNet'), 'model': ConfigDict(model).to_dict()}


def write_model(kind, folder, classes=CLASSES):
    """Write ``mine.py`` and ``mine.pth``, and return their paths."""
    settings = _shrunk_dino() if kind == 'DINO' else _shrunk(kind)
    torch.manual_seed(0)
    detector = build_detector(settings['model'])
    for module in detector.modules():
        # With torch's own initial weights the scores would nearly tie, and their order be chance.
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, a=0.6)
    if kind == 'DINO':
        torch.nn.init.normal_(detector.level_embed)  # It is left uninitialised.
    images = 96 * torch.rand(4, 3, 96, 96)
    images[:, :, 50:], images[:, 0, 10:40, 10:40] = 114, 220
    batch = dict(inputs=list(images), data_samples=None)
    for module in detector.modules():
        if hasattr(module, 'running_mean'):
            module.momentum = 1.0
    with torch.no_grad():  # Batch norms learn the scale of an image, as in a trained model.
        detector.train().extract_feat(detector.data_preprocessor(batch)['inputs'])
    for name, variance in detector.named_buffers():
        if name.endswith('running_var'):
            variance += 1  # or another image's small differences would saturate the scores
    folder.mkdir(parents=True, exist_ok=True)
    text = config_text(settings)
    (folder / 'mine.py').write_text(text)
    meta = dict(dataset_meta=dict(classes=classes), cfg=text)
    torch.save(dict(meta=meta, state_dict=detector.state_dict()), folder / 'mine.pth')
    return folder / 'mine.py', folder / 'mine.pth'
