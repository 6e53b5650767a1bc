"""Shipped configs, shrunk until a step takes milliseconds and nothing is downloaded."""

import importlib
import json
import os
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import torch
from filelock import FileLock
from mmdet.registry import MODELS
from safetensors.torch import save_file
from torchvision.models.vgg import cfgs

from mmda.config.load import load_config
from mmda.models.backbones import VGG16
from mmda.nesting import nested_dicts

CONFIGS = Path(__file__).parents[1] / 'configs'


@cache
def tiny_vit():
    """The folder of a ViT of two blocks with random weights, the same in every process."""
    options = dict(depth=2, embed_dim=16, num_heads=2, img_size=32)
    described = dict(
        architecture='vit_tiny_patch16_224',
        model_args=options,
        pretrained_cfg=dict(input_size=[3, 32, 32], mean=[0.5] * 3, std=[0.5] * 3),
    )
    folder = Path(tempfile.gettempdir(), f'mmda-tiny-vit-{os.getuid()}')
    with FileLock(f'{folder}.lock'), torch.random.fork_rng(devices=[]):
        if not (folder / 'config.json').exists():
            torch.manual_seed(0)
            folder.mkdir(exist_ok=True)
            vit = importlib.import_module('timm').create_model(described['architecture'], **options)
            save_file(vit.state_dict(), folder / 'model.safetensors')
            (folder / 'config.json').write_text(json.dumps(described))
    return str(folder)


def shrink(cfg, data_root, iters=2):
    """``cfg`` with small images, few boxes, random weights and no burn-in, on a miniature tree."""
    for node in list(nested_dicts(cfg._cfg_dict)):
        if isinstance(node.get('init_cfg'), dict) and node['init_cfg'].get('type') == 'Pretrained':
            node['init_cfg'] = None
        if node.get('type') in ('LabelledDataset', 'ImageFolderDataset'):
            node['path'] = str(Path(data_root, node['path']))
            if node.get('images'):
                node['images'] = str(Path(data_root, node['images']))
        if node.get('type') in ('LoadResizedImage', 'Resize'):
            node['scale'] = (128, 64)
        if node.get('type') == 'RandomSampler':
            node['num'] = 16
        if node.get('type') in ('Shared2FCBBoxHead', 'VGG16BBoxHead'):
            node['fc_out_channels'] = 32
        if 'nms_pre' in node:
            node.update(nms_pre=50, max_per_img=12)
        if 'num_workers' in node:
            node.update(num_workers=0, persistent_workers=False)
    if cfg.get('labeller'):
        cfg.labeller.update(vit=tiny_vit(), steps=2)
    cfg.merge_from_dict({'model.burn_in': 0, 'model.ramp': 0, 'train_cfg.max_iters': iters})
    return cfg


@MODELS.register_module(force=True)
class NarrowVGG16(VGG16):
    """With 16 channels in every layer."""

    def __init__(self, **options):
        with mock.patch.dict(cfgs, D=[layer if layer == 'M' else 16 for layer in cfgs['D']]):
            super().__init__(**options)


def narrow(cfg):
    """``cfg`` with the same stages and strides in its detector, and a fraction of the channels.

    Keep its images within 256 x 128. On larger maps oneDNN writes out of bounds, in the weight
    gradient of a strided 1 x 1 convolution with fewer than 16 input channels.
    """
    model, width = cfg.model, 16
    if model.backbone.type == 'VGG16':
        model.backbone.type = 'NarrowVGG16'
    elif 'shared_head' in model.get('roi_head', ()):
        # A ResLayer's widths follow from its stage: these take 64 channels and give 128.
        model.backbone.update(base_channels=4, stem_channels=4)
        model.roi_head.shared_head.update(depth=18, stage=1)
        width = 64
    else:
        model.backbone.update(base_channels=8, stem_channels=8)
        model.neck.update(in_channels=[n // 8 for n in model.neck.in_channels], out_channels=width)
    if 'bbox_head' in model:
        model.bbox_head.update(in_channels=width, feat_channels=width)
        return cfg
    model.rpn_head.update(in_channels=width, feat_channels=16)
    model.roi_head.bbox_roi_extractor.out_channels = width
    model.roi_head.bbox_head.in_channels = 128 if 'shared_head' in model.roi_head else width
    return cfg


def tiny_config(method, data_root, iters=2):
    """``configs/<method>/streets_fog.py`` on the tree that ``miniatures.write_streets`` makes."""
    return narrow(shrink(load_config(CONFIGS / method / 'streets_fog.py'), data_root, iters))
