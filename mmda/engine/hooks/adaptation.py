"""What an adaptive detector needs between steps. Every runner gets both, MMEngine's own too."""

from functools import wraps
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmda.engine.distributed import detector_of
from mmda.models import DomainAdaptiveDetector


@HOOKS.register_module()
class EMATeacherHook(Hook):
    """Moves the teacher once for each update of the student's weights."""

    priority = 'HIGHEST'  # before anything saves or evaluates it

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if runner.optim_wrapper.should_update():
            detector_of(runner).ema_update(runner.iter)


@HOOKS.register_module()
class BurnInHook(Hook):
    """Keeps the optimizer off the necks during a burn-in, when DDP gives them zero gradients."""

    def before_train(self, runner: Runner) -> None:
        model = detector_of(runner)

        def drop_gradients(*_: Any) -> None:
            if runner.iter < model.burn_in:
                model.adaptation.zero_grad(set_to_none=True)

        runner.optim_wrapper.optimizer.register_step_pre_hook(drop_gradients)


def _add_to_every_runner() -> None:
    """A config that names neither hook would otherwise train with a teacher that never moves."""
    register_hooks = Runner.register_hooks

    @wraps(register_hooks)
    def with_ours(runner: Runner, *args: Any, **kwargs: Any) -> None:
        register_hooks(runner, *args, **kwargs)
        if isinstance(detector_of(runner), DomainAdaptiveDetector):
            for kind in (EMATeacherHook, BurnInHook):
                if not any(isinstance(hook, kind) for hook in runner.hooks):
                    runner.register_hook(kind())

    Runner.register_hooks = with_ours


_add_to_every_runner()
