"""A training loop whose every step is a function of (seed, step, rank), so resuming is a jump."""

import itertools
import random
import time
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dist import barrier
from mmengine.hooks import IterTimerHook
from mmengine.runner import IterBasedTrainLoop, Runner
from mmengine.runner.base_loop import BaseLoop
from mmengine.runner.utils import calc_dynamic_intervals
from torch.utils.data import DataLoader

from mmda.engine.distributed import burn_in_of, share_buffers
from mmda.engine.graphs import train_step_of
from mmda.engine.preemption import EXIT_STATUS, deferring_sigterm
from mmda.errors import UserError


def seed_step(seed: int, step: int, rank: int) -> None:
    """Seed every global generator that a model draws from."""
    mixed = int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0])
    random.seed(mixed)
    np.random.seed(mixed)
    torch.default_generator.manual_seed(mixed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed(mixed)


def _index_batches(loader: DataLoader, first_step: int) -> Iterator[list]:
    """The loader's batches of indices from a step on, for ever. Earlier ones are never loaded."""
    batches: Any = loader.batch_sampler
    first_epoch, skipped = divmod(first_step, len(loader))
    if hasattr(batches.sampler, 'start_at'):
        batches.sampler.start_at(first_step)
        skipped = 0
    elif hasattr(batches.sampler, 'indices'):  # MMEngine's endless samplers have no epochs.
        first_epoch, skipped = 0, first_step
    for epoch in itertools.count(first_epoch):
        if hasattr(batches.sampler, 'set_epoch'):
            batches.sampler.set_epoch(epoch)
        yield from itertools.islice(batches, skipped, None)
        skipped = 0


def _load_batches(loader: DataLoader, steps: range, source_only: bool) -> Iterator[Any]:
    """Run the loader's workers once over ``steps``."""
    batch_size = (getattr(loader.sampler, 'num_source', None) or None) if source_only else None
    batches = zip(steps, _index_batches(loader, steps.start), strict=False)
    yield from DataLoader(
        loader.dataset,
        batch_sampler=(batch[:batch_size] for _, batch in batches),
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        pin_memory=loader.pin_memory,
        timeout=loader.timeout,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        prefetch_factor=loader.prefetch_factor,
    )


class ResumableLoop(IterBasedTrainLoop):
    """Stands in for both of MMEngine's training loops, and takes the arguments of either.

    Steps are always counted in iterations. With ``max_epochs``, ``epoch_length`` is the number in
    an epoch, validation intervals are in epochs, and the epoch hooks run as usual. Hooks may also
    define ``after_failed_train_iter``, ``on_preemption`` and ``on_train_exit``, however it ends.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader | dict,
        max_iters: int | None = None,
        max_epochs: int | None = None,
        val_begin: int = 1,
        val_interval: int | None = None,
        dynamic_intervals: list[tuple[int, int]] | None = None,
    ) -> None:
        if (max_iters is None) == (max_epochs is None) or (max_iters or max_epochs or 0) < 1:
            raise UserError(
                f'train_cfg has max_iters={max_iters} and max_epochs={max_epochs}. '
                'Set one of them to at least 1, and the other to None.'
            )
        # The parent's constructor would start the loader's workers at step 0.
        BaseLoop.__init__(self, runner, dataloader)
        if not len(self.dataloader):
            raise UserError('train_dataloader has no batches. Check its path and filter_cfg.')
        self.epoch_length = len(self.dataloader) if max_epochs else None
        self._max_epochs = max_epochs or 1
        self._max_iters = int(max_iters or self._max_epochs * len(self.dataloader))
        self._iter = self._epoch = 0
        self.stop_training = self._is_adapting = False
        self.val_begin = val_begin
        self.val_interval = val_interval or (1 if max_epochs else self._max_iters)
        self._val_schedule = calc_dynamic_intervals(self.val_interval, dynamic_intervals)
        if hasattr(self.dataloader.dataset, 'metainfo'):
            runner.visualizer.dataset_meta = self.dataloader.dataset.metainfo

    def jump_to(self, step: int) -> None:
        """Go on after ``step`` steps, with the present config's schedules replayed to there."""
        for done in range(1, step + 1):
            ends_epoch = self.epoch_length and done % self.epoch_length == 0
            for scheduler in self.runner.param_schedulers or ():
                if ends_epoch or not scheduler.by_epoch:
                    scheduler.step()
        self._iter = step
        self._epoch = step // self.epoch_length if self.epoch_length else 0

    def run(self) -> torch.nn.Module:
        runner = self.runner
        runner.call_hook('before_train')
        self._train_step = train_step_of(runner)
        try:
            with deferring_sigterm() as self._was_told_to_stop:
                while self._iter < self._max_iters and not self.stop_training:
                    self._run_epoch()
                    if self.epoch_length and self._is_val_due(self._epoch):
                        self._validate()
            # Outside the loop, so that a run killed in its last evaluation repeats it on resuming.
            self._validate()
        finally:
            del self._train_step  # and with it the memory of its graphs
            runner.call_hook('on_train_exit')
        runner.call_hook('after_train')
        return runner.model

    def _run_epoch(self) -> None:
        runner, length = self.runner, self.epoch_length or self._max_iters
        runner.call_hook('before_train_epoch')
        runner.model.train()
        steps = range(self._iter, (self._epoch + 1) * length)
        batches = self._iterate_batches(steps)
        try:
            for batch in batches:
                self._step(self._iter % length, batch)
                if runner.optim_wrapper.should_update() and self._was_told_to_stop():
                    runner.call_hook('on_preemption')
                    barrier()  # A launcher kills the other ranks soon after the first one exits.
                    runner.logger.info('Stopped by SIGTERM. Resume to continue from this step.')
                    raise SystemExit(EXIT_STATUS)
                if not self.epoch_length and self._is_val_due(self._iter):
                    self._validate()
                if self.stop_training:
                    break
        finally:
            batches.close()
        runner.call_hook('after_train_epoch')
        self._epoch += 1

    def _iterate_batches(self, steps: range) -> Generator[Any, None, None]:
        """Yield the burn-in's batches, which hold source images alone, and then the others."""
        boundary = min(max(burn_in_of(self.runner), steps.start), steps.stop)
        if steps.start < boundary:
            yield from _load_batches(self.dataloader, range(steps.start, boundary), True)
        if boundary < steps.stop:
            if not self._is_adapting:
                self._is_adapting = True
                self.runner.prepare_adaptation()  # It may replace the dataloader.
                for hook in self.runner.hooks:
                    if isinstance(hook, IterTimerHook):  # Or that time would count towards the ETA.
                        hook.t = time.time()
            yield from _load_batches(self.dataloader, range(boundary, steps.stop), False)

    def _step(self, batch_idx: int, batch: Any) -> None:
        runner = self.runner
        seed_step(runner.seed, self._iter, runner.rank)
        runner.call_hook('before_train_iter', batch_idx=batch_idx, data_batch=batch)
        try:
            outputs = self._train_step(batch)
        except Exception:
            runner.call_hook('after_failed_train_iter')
            raise
        runner.call_hook('after_train_iter', batch_idx=batch_idx, data_batch=batch, outputs=outputs)
        self._iter += 1

    def _is_val_due(self, count: int) -> bool:
        interval = [n for start, n in zip(*self._val_schedule, strict=True) if start <= count + 1]
        is_last = self._iter == self._max_iters or self.stop_training
        return not is_last and count >= self.val_begin and count % interval[-1] == 0

    def _validate(self) -> None:
        runner = self.runner
        if runner.val_loop is not None:
            share_buffers(runner.model)
            runner.val_loop.run()
            runner.model.train()
