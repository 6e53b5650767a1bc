"""MMDetection's ResNet with each frozen batch norm folded into its convolution.

Scaling the weights replaces a pass over the feature map, forward and backward, and the map that
the norm would have kept for its gradient. Weights and results are those of the stock modules.
"""

from typing import Any

import torch
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from mmdet.models.roi_heads import ResLayer
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def _conv_norm(conv: nn.Module, norm: Any, x: Tensor) -> Tensor:
    frozen = isinstance(norm, _BatchNorm) and norm.affine and not norm.training
    if not (frozen and type(conv) is nn.Conv2d and conv.bias is None):
        return norm(conv(x))
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    shift = torch.addcmul(norm.bias, norm.running_mean, scale, value=-1)
    return conv._conv_forward(x, conv.weight * scale.view(-1, 1, 1, 1), shift)


def _run_block(block: BasicBlock | Bottleneck, x: Tensor) -> Tensor:
    if (
        type(block) not in (BasicBlock, Bottleneck)
        or block.with_cp
        or getattr(block, 'plugins', None)
    ):
        return block(x)
    out = _conv_norm(block.conv2, block.norm2, _conv_norm(block.conv1, block.norm1, x).relu_())
    if isinstance(block, Bottleneck):
        out = _conv_norm(block.conv3, block.norm3, out.relu_())
    if block.downsample is not None:
        *pooling, conv, norm = block.downsample
        x = _conv_norm(conv, norm, pooling[0](x) if pooling else x)
    return out.add_(x).relu_()


def _run_stage(stage: nn.Sequential, x: Tensor) -> Tensor:
    for block in stage:
        x = _run_block(block, x)
    return x


@MODELS.register_module()
class FastResNet(ResNet):
    """A drop-in ``ResNet``."""

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(x) if self.deep_stem else _conv_norm(self.conv1, self.norm1, x)
        # ReLU commutes with max pooling, and the pooled map is a quarter of the size.
        stages = [self.maxpool(x).relu_()]
        for name in self.res_layers:
            stages.append(_run_stage(getattr(self, name), stages[-1]))
        return tuple(stage for index, stage in enumerate(stages[1:]) if index in self.out_indices)


@MODELS.register_module()
class FastResLayer(ResLayer):
    """A drop-in ``ResLayer``, the shared RoI head of C4 detectors."""

    def forward(self, x: Tensor) -> Tensor:
        return _run_stage(getattr(self, f'layer{self.stage + 1}'), x)
