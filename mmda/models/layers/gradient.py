"""Layers that leave values alone and change the gradient that flows back."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, factor: float | Tensor) -> Tensor:
        ctx.factor = factor
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None


def scale_gradient(values: Tensor, factor: float | Tensor) -> Tensor:
    """``values``, whose gradient is multiplied by ``factor``."""
    is_one = not isinstance(factor, Tensor) and factor == 1
    return values if is_one else _ScaleGradient.apply(values, factor)


@MODELS.register_module()
class GradientReversal(nn.Module):
    """The identity, whose gradient is multiplied by ``-scale`` (Ganin and Lempitsky, 2015)."""

    def __init__(self, scale: float = 1.0) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, values: Tensor, detached: int = 0) -> Tensor:
        """``values`` [B, ...], of which the first ``detached`` get no gradient at all."""
        if detached:
            values = torch.cat([values[:detached].detach(), values[detached:]])
        return scale_gradient(values, -self.scale)
