"""A progress bar for training, in place of the log's lines."""

import logging
import sys
from datetime import timedelta
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import MofNCompleteColumn, Progress


class ProgressHook(Hook):
    """Shows the steps and the time left. Of the log, only warnings still reach the console."""

    def __init__(self, title: str) -> None:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self.bar = Progress(*columns, speed_estimate_period=300)
        self.task = self.bar.add_task(title)

    def before_train(self, runner: Runner) -> None:
        self.bar.reset(self.task, total=runner.max_iters, completed=runner.iter)
        if is_main_process():
            self.bar.start()
            console: Any = runner.logger.handlers[0]
            console.setStream(sys.stdout)  # The bar's own, which prints above it.
            console.setLevel(max(console.level, logging.WARNING))

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self.bar.advance(self.task)
        done, total = runner.iter + 1, runner.max_iters
        # A bar does not show in a job's log file.
        is_due = not self.bar.console.is_terminal and done % max(1, total // 10) == 0
        if is_due and is_main_process() and (seconds := self.bar.tasks[0].time_remaining):
            print(f'Step {done:,} of {total:,}, {timedelta(seconds=seconds)} left', flush=True)

    def on_train_exit(self, runner: Runner) -> None:
        if is_main_process():
            self.bar.stop()
