"""Several processes: NCCL on GPUs, gloo without."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from mmengine.dist import broadcast, broadcast_object_list, is_distributed, is_main_process
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from mmengine.runner import Runner
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmda.errors import UserError


def join_cpu_processes(launcher: str) -> None:
    """Form a gloo group where there is no GPU; MMEngine's start-up always asks for one."""
    if launcher == 'none' or is_distributed() or torch.cuda.is_available():
        return
    if launcher != 'pytorch':
        raise UserError(f'--launcher {launcher} needs GPUs. On CPUs, use tools/dist_train.sh.')
    torch.distributed.init_process_group('gloo')


def data_parallel(model: nn.Module, **options: Any) -> MMDistributedDataParallel:
    """Wrap a model that is already on its device. ``options`` are those of torch's wrapper."""
    on_gpu = torch.cuda.is_available()
    model.train()
    learns_statistics = any(isinstance(m, _BatchNorm) and m.training for m in model.modules())
    options.setdefault('broadcast_buffers', learns_statistics)
    with warnings.catch_warnings():
        # Older versions of torch know this option by no other name.
        warnings.filterwarnings('ignore', '`broadcast_buffers` is deprecated')
        return MMDistributedDataParallel(
            model, device_ids=[torch.cuda.current_device()] if on_gpu else None, **options
        )


def detector_of(runner: Runner) -> Any:
    """The model of any runner, without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def burn_in_of(runner: Runner) -> int:
    """The steps that the runner's model spends on the source alone; 0 for a stock one."""
    return getattr(detector_of(runner), 'burn_in', 0)


def run_on_main_process(function: Callable[[], Any]) -> Any:
    """Call ``function`` on rank 0, and return its result or raise its UserError on every rank."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome[0] = function()
        except UserError as error:
            outcome[0] = error
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def share_buffers(model: nn.Module) -> None:
    """Give every rank the first one's buffers, so that all evaluate the model that is saved."""
    if is_distributed():
        for buffer in model.buffers():
            broadcast(buffer)
