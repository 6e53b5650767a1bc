"""A stand-in for mmcv's compiled extension, served from torchvision.

The signatures are those that ``mmcv.ops`` calls; results are written into its output arguments.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

EXTENSION = 'mmcv._ext'


def _refuse(operator: str) -> NoReturn:
    raise NotImplementedError(
        f'{operator} needs the compiled mmcv, and only mmcv-lite is installed. '
        'Install full mmcv: pip uninstall mmcv-lite && mim install mmcv==2.1.0'
    )


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Indices of the kept ``boxes`` [N, 4], best first."""
    boxes = boxes.float()
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1)
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """Pool ``features`` [B, C, H, W] over ``rois`` [R, 5] into ``output`` [R, C, h, w]."""
    if pool_mode == 0:
        _refuse("RoIAlign with pool_mode='max'")
    dtype = torch.promote_types(features.dtype, torch.float32)
    # In a deterministic run, torchvision.ops would swap its kernel for a far larger Python one.
    settings = spatial_scale, aligned_height, aligned_width, sampling_ratio, aligned
    output.copy_(torch.ops.torchvision.roi_align(features.to(dtype), rois.to(dtype), *settings))


@contextmanager
def _nondeterminism_allowed() -> Iterator[None]:
    """Torchvision refuses its atomic adds in a deterministic run, where mmcv's own go ahead."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(min(mode, 1))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    *,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """Spread ``grad_output`` [R, C, h, w] back into ``grad_input`` [B, C, H, W]."""
    dtype = torch.promote_types(grad_output.dtype, torch.float32)
    with _nondeterminism_allowed():
        spread = torch.ops.torchvision._roi_align_backward(
            grad_output.to(dtype),
            rois.to(dtype),
            spatial_scale,
            aligned_height,
            aligned_width,
            *grad_input.shape,
            sampling_ratio,
            aligned,
        )
    grad_input.copy_(spread)


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    if weight.numel():
        _refuse('Focal loss with class weights')
    one_hot = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return torchvision.ops.sigmoid_focal_loss(logits.float(), one_hot.float(), alpha, gamma)


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, *, gamma: float, alpha: float
) -> None:
    """The focal loss [N, C], which MMDetection's one-stage heads ask of mmcv on a GPU."""
    output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor,
    grad_input: Tensor,
    *,
    gamma: float,
    alpha: float,
) -> None:
    """The derivative [N, C] of each focal loss term by its own logit."""
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = _focal_loss(logits, labels, weight, gamma, alpha).sum()
    grad_input.copy_(torch.autograd.grad(loss, logits)[0])


class _StandIn(ModuleType):
    """mmcv checks at import that every operator exists, so the absent ones fail when called."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith('__'):
            raise AttributeError(name)
        return lambda *args, **kwargs: _refuse(f'The operator {name}')


def supply_missing_operators() -> None:
    """Stand in for ``mmcv._ext``, unless the compiled one is there."""
    if EXTENSION in sys.modules or find_spec(EXTENSION):
        return
    module = _StandIn(EXTENSION)
    module.__spec__ = ModuleSpec(EXTENSION, None)
    for operator in (
        nms,
        roi_align_forward,
        roi_align_backward,
        sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward,
    ):
        setattr(module, operator.__name__, operator)
    sys.modules[EXTENSION] = module
    # Deformable attention has a Python path, which mmcv takes only where it sees no GPU.
    vars(import_module('mmcv.ops.multi_scale_deform_attn'))['IS_CUDA_AVAILABLE'] = False
