"""An optimizer wrapper with mixed precision on any device, which never waits for that device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.optim import OptimWrapper
from mmengine.utils import digit_version
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from mmda.engine.precision import DTYPES


def can_fuse(optimizer_cfg: dict[str, Any]) -> bool:
    """Whether torch has a one-kernel step for this optimizer, on CPUs and GPUs alike."""
    return (
        optimizer_cfg['type'] in ('SGD', 'Adam', 'AdamW')
        and not optimizer_cfg.keys() & {'fused', 'foreach', 'dampening'}
        and digit_version(torch.__version__) >= digit_version('2.4')
    )


def _merge_equal_groups(optimizer: Optimizer) -> None:
    """``paramwise_cfg`` makes a group of each parameter, and every group costs a kernel launch."""
    merged: dict[str, dict[str, Any]] = {}
    for group in optimizer.param_groups:
        settings = repr(sorted((key, value) for key, value in group.items() if key != 'params'))
        merged.setdefault(settings, {**group, 'params': []})['params'] += group['params']
    optimizer.param_groups[:] = merged.values()


def _start_momentum_at_zero(optimizer: Optimizer) -> None:
    """Fused SGD fails if parameters get their first gradient at different steps, as necks do."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, SGD) and group.get('fused') and group['momentum']:
            for parameter in group['params']:
                if parameter.requires_grad:
                    optimizer.state[parameter]['momentum_buffer'] = torch.zeros_like(parameter)


def _trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """By name; a student's go by the detector's names, so that it can resume a baseline."""
    return {n.removeprefix('student.'): p for n, p in model.named_parameters() if p.requires_grad}


@OPTIM_WRAPPERS.register_module()
class PrecisionOptimWrapper(OptimWrapper):
    """Runs the forward pass in ``precision``, and leaves the gradient norm on the device."""

    def __init__(self, optimizer: Optimizer, precision: str = 'fp32', **options: Any) -> None:
        _merge_equal_groups(optimizer)
        _start_momentum_at_zero(optimizer)
        super().__init__(optimizer, **options)
        self.precision = precision
        self.device_type = optimizer.param_groups[0]['params'][0].device.type
        self.grad_norm: Tensor | None = None
        self.loss_scaler: Any = None
        if precision == 'fp16':
            on_gpu = self.device_type == 'cuda'
            self.loss_scaler = torch.cuda.amp.GradScaler() if on_gpu else torch.GradScaler('cpu')

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model):
            if self.precision == 'fp32':
                yield
            else:
                with torch.autocast(self.device_type, DTYPES[self.precision]):
                    yield

    def backward(self, loss: Tensor, **options: Any) -> None:
        super().backward(self.against_underflow(loss), **options)

    def against_underflow(self, loss: Tensor) -> Tensor:
        return self.loss_scaler.scale(loss) if self.loss_scaler else loss

    def update_with(self, gradients: dict[Tensor, Tensor]) -> None:
        """``update_params`` for the ``gradients`` of a loss, which the next step overwrites."""
        if self._accumulative_counts == 1:
            for parameter, gradient in gradients.items():
                parameter.grad = gradient
        else:
            for parameter in gradients:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
            sums: Any = [parameter.grad for parameter in gradients]
            torch._foreach_add_(sums, list(gradients.values()), alpha=self.scale_loss(1.0))
        self._inner_count += 1
        if self.should_update():
            self.step()
            self.zero_grad()

    def step(self, **options: Any) -> None:
        if self.loss_scaler is None:
            super().step(**options)
            return
        if self.clip_grad_kwargs:
            self.loss_scaler.unscale_(self.optimizer)
            self._clip_grad()
        self.loss_scaler.step(self.optimizer, **options)
        self.loss_scaler.update()

    def _clip_grad(self) -> None:
        parameters = [p for group in self.optimizer.param_groups for p in group['params']]
        self.grad_norm = self.clip_func(parameters, **self.clip_grad_kwargs)

    def named_state(self, model: nn.Module) -> dict[str, Any]:
        """What the optimizer has learnt, by parameter name. Its settings stay the config's."""
        state = self.optimizer.state
        return {
            'type': type(self.optimizer).__name__,
            'state': {n: state[p] for n, p in _trained_parameters(model).items() if p in state},
            'loss_scaler': self.loss_scaler.state_dict() if self.loss_scaler else None,
        }

    def load_named_state(self, model: nn.Module, saved: dict[str, Any]) -> None:
        """Take up the result of ``named_state``; parameters that it lacks start afresh."""
        for name, parameter in _trained_parameters(model).items():
            for key, value in saved['state'].get(name, {}).items():
                if key != 'step' and isinstance(value, Tensor) and value.shape == parameter.shape:
                    # Fused kernels take the state's memory layout to be the parameter's.
                    value = torch.empty_like(parameter).copy_(value)
                self.optimizer.state[parameter][key] = value
        # Loading its own state makes the optimizer move each entry to the device where it belongs.
        self.optimizer.load_state_dict(self.optimizer.state_dict())
        if self.loss_scaler and saved['loss_scaler']:
            self.loss_scaler.load_state_dict(saved['loss_scaler'])
