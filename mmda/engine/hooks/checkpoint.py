"""Decides when checkpoints are saved, and which are kept."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmda.engine.distributed import burn_in_of
from mmda.engine.work_dir import saved_checkpoints
from mmda.errors import UserError
from mmda.utils.atomic import write_text_atomic


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """Saves ``iter_N.pth`` every ``interval``, after a burn-in and at the end; then prunes."""

    def __init__(self, by_epoch: bool = True, **options: Any) -> None:
        if moved := options.keys() & {'out_dir', 'filename_tmpl'}:
            raise UserError(
                f'default_hooks.checkpoint.{moved.pop()} would hide checkpoints from --resume. '
                'Leave it out, and choose the place with --work-dir.'
            )
        super().__init__(by_epoch=False, **options)
        self._interval_in_epochs = by_epoch
        self._is_due = False

    def before_train(self, runner: Runner) -> None:
        self.out_dir = runner.work_dir
        if self.save_best:
            super().before_train(runner)
        if self._interval_in_epochs and runner.train_loop.epoch_length:
            self.interval *= runner.train_loop.epoch_length

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._is_due |= self.every_n_train_iters(runner, self.interval, self.save_begin)
        # The burn-in's end is the model before adaptation, and other runs can start there.
        self._is_due |= runner.iter + 1 == burn_in_of(runner)
        # Half-accumulated gradients are not saved, so a checkpoint waits for the next update.
        if (self._is_due and runner.optim_wrapper.should_update()) or self.is_last_train_iter(
            runner
        ):
            self._save(runner, runner.iter + 1)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        """``save_best`` calls this to record a new best score in the latest checkpoint."""
        if runner.optim_wrapper.should_update():
            self._save(runner, step)

    def on_preemption(self, runner: Runner) -> None:
        self._save(runner, runner.iter)

    def _save(self, runner: Runner, step: int) -> None:
        self._is_due = False
        self.last_ckpt = str(Path(runner.work_dir, f'iter_{step}.pth'))
        runner.save_checkpoint(
            runner.work_dir,
            f'iter_{step}.pth',
            save_optimizer=self.save_optimizer,
            meta={'iter': step},
        )
        if is_main_process():
            write_text_atomic(Path(runner.work_dir, 'last_checkpoint'), self.last_ckpt)
            if self.max_keep_ckpts > 0:
                for old in saved_checkpoints(runner.work_dir)[: -self.max_keep_ckpts]:
                    if old.stem != f'iter_{burn_in_of(runner)}':
                        old.unlink()
