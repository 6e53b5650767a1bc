"""Keeps the last evaluation's scores in a file."""

import json
from pathlib import Path

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmda.utils.atomic import write_text_atomic


@HOOKS.register_module()
class MetricsFileHook(Hook):
    """Writes ``metrics.json`` in the work dir after every evaluation."""

    priority = 'LOW'

    def __init__(self) -> None:
        self._weights_meta: dict = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._weights_meta = checkpoint.get('meta') or {}

    def before_train(self, runner: Runner) -> None:
        self._weights_meta = {'iter': runner.iter, 'seed': runner.seed}

    def after_train_iter(self, runner: Runner, *args: object, **kwargs: object) -> None:
        self._weights_meta['iter'] = runner.iter + 1

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._write(runner, runner.val_evaluator.metrics, metrics or {})

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self._write(runner, runner.test_evaluator.metrics, metrics or {})

    def _write(self, runner: Runner, measures: list, metrics: dict) -> None:
        if not is_main_process():
            return
        protocol = {k: v for m in measures for k, v in getattr(m, 'protocol', {}).items()}
        protocol |= dict(
            iteration=self._weights_meta.get('iter'), seed=self._weights_meta.get('seed')
        )
        contents = {**metrics, 'protocol': protocol}
        text = json.dumps(contents, indent=2, default=lambda array: array.tolist())
        write_text_atomic(Path(runner.work_dir, 'metrics.json'), f'{text}\n')
