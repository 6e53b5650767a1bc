from mmda.models.backbones.hub import load_from_hub
from mmda.models.backbones.resnet import FastResLayer, FastResNet
from mmda.models.backbones.vgg import VGG16
from mmda.models.backbones.vgg_head import VGG16BBoxHead
from mmda.models.backbones.vit import FrozenViT, TokenPyramid

__all__ = [
    'FrozenViT',
    'TokenPyramid',
    'VGG16',
    'VGG16BBoxHead',
    'FastResLayer',
    'FastResNet',
    'load_from_hub',
]
