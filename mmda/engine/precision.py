"""Chooses the training precision, and makes a model fit for it."""

from types import MethodType

import torch
from mmcv.ops import RoIAlign
from mmdet.models import BaseRoIExtractor, BBoxHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.utils import apply_to, digit_version
from torch import Tensor, nn

from mmda.errors import UserError
from mmda.models.tensors import full_precision

DTYPES = {'fp32': torch.float32, 'bf16': torch.bfloat16, 'fp16': torch.float16}
# The methods of MMDetection's heads that turn their outputs into losses or boxes.
_BOX_METHODS = ('loss_by_feat', 'loss_and_target', 'predict_by_feat', 'refine_bboxes')


def has_native_bf16() -> bool:
    """Whether the training device computes in bf16, and does not merely emulate it."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_capability()[0] >= 8
    # Versions of torch that cannot tell also lack the CPU kernels that make bf16 pay.
    return getattr(torch.cpu, '_is_avx512_bf16_supported', lambda: False)()


def _is_compiled_operator(module: nn.Module) -> bool:
    return type(module).__module__.startswith('mmcv.ops.')


def choose_precision(setting: str, amp: bool, model: nn.Module) -> str:
    """'fp32', 'bf16' or 'fp16', for a ``precision`` setting and the ``--amp`` flag."""
    if setting != 'auto' and setting not in DTYPES:
        raise UserError(f'precision = {setting!r} is unknown. Use auto, fp32, bf16 or fp16.')
    on_gpu = torch.cuda.is_available()
    if setting == 'fp16' and not on_gpu and digit_version(torch.__version__) < digit_version('2.4'):
        raise UserError('precision = fp16 on a CPU needs torch 2.4 or later. Use bf16 or fp32.')
    if setting in ('bf16', 'fp16') or (setting == 'fp32' and not amp):
        return setting
    # mmcv's operators, such as deformable convolution, have no bf16 kernels.
    operators = [m for m in model.modules() if _is_compiled_operator(m)]
    if has_native_bf16() and all(isinstance(operator, RoIAlign) for operator in operators):
        return 'bf16'
    if amp:
        return 'fp16' if on_gpu else 'bf16'
    return 'fp32'


def _contiguous_inputs(module: nn.Module, inputs: tuple) -> tuple:
    return apply_to(inputs, torch.is_tensor, Tensor.contiguous)


def prepare_model(model: nn.Module) -> None:
    """Store convolutions channels-last, and keep the boxes of MMDetection's own parts in fp32.

    Those parts give boxes the type of the features or scores beside them, though half precision
    cannot hold a pixel coordinate; and mmcv's kernels read any input as if it were contiguous.
    """
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif _is_compiled_operator(module):
            module.register_forward_pre_hook(_contiguous_inputs)
        pools = isinstance(module, BaseRoIExtractor) or _is_compiled_operator(module)
        is_head = isinstance(module, BaseDenseHead | BBoxHead)
        for name in ('forward',) if pools else _BOX_METHODS if is_head else ():
            if (method := getattr(type(module), name, None)) is not None:
                setattr(module, name, MethodType(full_precision(method), module))
