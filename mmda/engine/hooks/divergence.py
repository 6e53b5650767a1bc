"""Stops a run whose losses are no longer finite."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object
from mmengine.hooks import RuntimeInfoHook
from mmengine.logging import HistoryBuffer
from mmengine.runner import Runner
from torch import Tensor

from mmda.engine.work_dir import saved_checkpoints
from mmda.errors import UserError


class DivergenceError(UserError):
    """Training reached a value that is not finite."""

    def __init__(self, term: str, iteration: int, work_dir: str) -> None:
        saved = saved_checkpoints(work_dir)
        kept = f'The last good checkpoint is {saved[-1]}.' if saved else 'Nothing was saved.'
        super().__init__(
            f'Training diverged: {term} is not finite at iteration {iteration}. {kept}\n'
            'Lower the learning rate or the weight of that term, or set optim_wrapper.clip_grad.'
        )


@HOOKS.register_module()
class DivergenceGuardHook(RuntimeInfoHook):
    """Syncs losses to the host only when they are logged, and stops if one is not finite.

    Each logged value is the mean over the steps since the last line, and over the ranks.
    """

    def __init__(self, interval: int = 50) -> None:
        self.interval = interval
        self._unread: list[tuple[int, str, Tensor]] = []
        self._unlogged: dict[str, list[float]] = defaultdict(list)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        terms = list((outputs or {}).items())
        if (grad_norm := getattr(runner.optim_wrapper, 'grad_norm', None)) is not None:
            terms.append(('grad_norm', grad_norm))
        self._unread += [(runner.iter + 1, name, value.detach()) for name, value in terms]
        # The steps at which MMEngine's LoggerHook prints a line.
        done = batch_idx + 1
        if done % self.interval == 0 or done == len(runner.train_dataloader) < self.interval:
            self._check(runner)
            runner.message_hub.log_scalars.update(self._means())

    def after_failed_train_iter(self, runner: Runner) -> None:
        # Weights that diverged since the last check often fail some assertion first.
        self._check(runner, all_ranks=False)

    def before_val(self, runner: Runner) -> None:
        self._check(runner)
        super().before_val(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._check(runner)
        for name, value in checkpoint['state_dict'].items():
            if isinstance(value, Tensor) and not value.isfinite().all():
                raise DivergenceError(name, checkpoint['meta']['iter'], runner.work_dir)

    def _means(self) -> dict[str, Any]:
        means = {
            f'train/{name}': HistoryBuffer([float(np.mean(values))], [1])
            for name, values in self._unlogged.items()
        }
        self._unlogged.clear()
        return means

    def _read_back(self) -> list[tuple[int, str, float]]:
        unread, self._unread = self._unread, []
        if not unread:
            return []
        device = unread[0][2].device
        values = torch.stack([value.to(device, torch.float32) for *_, value in unread]).tolist()
        return [(step, name, value) for (step, name, _), value in zip(unread, values, strict=True)]

    def _check(self, runner: Runner, all_ranks: bool = True) -> None:
        """Raise DivergenceError if any loss so far is not finite. All ranks call it together."""
        ranks = all_gather_object(self._read_back()) if all_ranks else [self._read_back()]
        records = [record for rank in ranks for record in rank]
        # A step's sums come last, so that the term which spoilt them is named, whichever its rank.
        records.sort(key=lambda record: (record[0], {'loss': 1, 'grad_norm': 2}.get(record[1], 0)))
        # Under fp16 the scaler probes for overflow, and skips the steps that do.
        overflow_is_fine = getattr(runner.optim_wrapper, 'loss_scaler', None) is not None
        for step, name, value in records:
            if math.isfinite(value):
                self._unlogged[name].append(value)
            elif 'loss' in name or (name == 'grad_norm' and not overflow_is_fine):
                raise DivergenceError(name, step, runner.work_dir)
