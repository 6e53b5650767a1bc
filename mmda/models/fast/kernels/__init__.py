"""Kernels for a GPU. Each has a counterpart in plain torch, which runs anywhere else."""

import os
import warnings
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import torch
from torch import Tensor

KERNELS = ('match', 'nms', 'roi_align')


def load_kernels() -> SimpleNamespace:
    """Each module's function of the same name."""
    modules = {name: import_module(f'{__name__}._{name}') for name in KERNELS}
    return SimpleNamespace(**{name: getattr(module, name) for name, module in modules.items()})


@cache
def _working_kernels(device: torch.device) -> SimpleNamespace | None:
    try:
        kernels, boxes = load_kernels(), torch.ones(1, 1, 4, device=device)
        kernels.nms(boxes, boxes[..., 0].long(), boxes[..., 0] > 0, 0.5, 1)
    except Exception as error:  # Triton needs Linux, a C compiler and a card that it knows.
        warnings.warn(f'Triton does not run here, so steps are slower: {error!r}', stacklevel=1)
        return None
    return kernels


def kernels_for(values: Tensor) -> SimpleNamespace | None:
    """The kernels, if they run on the device and type of ``values``."""
    is_off = os.environ.get('MMDA_KERNELS') != '1' or torch.version.hip
    if is_off or torch.__version__ < '2.4' or not values.is_cuda or values.dtype == torch.float64:
        return None
    return _working_kernels(values.device)
