"""Runs jobs as `mmda train` processes, one on each GPU."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

import torch

from mmda.engine.preemption import EXIT_STATUS
from mmda.errors import UserError
from mmda.workflows.reproduce.plan import Job


def devices(count: int) -> list[str | None]:
    """A value of ``CUDA_VISIBLE_DEVICES`` for each run at a time; None leaves it as it is."""
    if count == 1:
        return [None]
    available = torch.cuda.device_count()
    if not 1 < count <= available:
        raise UserError(f'--gpus {count}: this machine has {available}. Lower it, or leave it out.')
    visible = os.environ.get('CUDA_VISIBLE_DEVICES')
    return [*(visible.split(',') if visible else map(str, range(available)))][:count]


def _start(job: Job, options: Sequence[str], device: str | None) -> subprocess.Popen:
    # Without the baseline's checkpoint, the method takes the same steps itself.
    arguments = job.arguments(
        options, job.burn_in if job.burn_in and job.burn_in.exists() else None
    )
    print(shlex.join(['mmda', *arguments]), flush=True)
    command = [sys.executable, '-m', 'mmda', *arguments]
    if device is None:
        return subprocess.Popen(command)
    # Several logs on one terminal cannot be read, and each is in its work dir too.
    environment = {**os.environ, 'CUDA_VISIBLE_DEVICES': device}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def launch(jobs: Sequence[Job], options: Sequence[str], free: list[str | None]) -> list[Job]:
    """Train the unfinished ``jobs`` on the ``free`` devices, and return those that failed.

    One method's failure holds up no other. A baseline's or an oracle's stops everything: its
    cause, such as missing data, is one that the others share.
    """
    waiting = [job for job in jobs if not job.is_finished]
    running: dict[Job, tuple[subprocess.Popen, str | None]] = {}
    failed = []
    handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_STATUS))
    try:
        while waiting or running:
            ready = [job for job in waiting if not job.baseline or job.baseline.is_finished]
            for job in ready[: len(free)]:
                waiting.remove(job)
                device = free.pop(0)
                running[job] = _start(job, options, device), device
            time.sleep(0.1)
            for job in [job for job, (process, _) in running.items() if process.poll() is not None]:
                process, device = running.pop(job)
                free.append(device)
                job.is_finished = process.returncode == 0
                if process.returncode == EXIT_STATUS:
                    sys.exit(EXIT_STATUS)
                if not job.is_finished:
                    if not job.setup.adapts:
                        raise failure([job])
                    failed.append(job)
    finally:
        for process, _ in running.values():
            process.terminate()  # It saves a checkpoint first.
        for process, _ in running.values():
            process.wait()
        signal.signal(signal.SIGTERM, handler)
    return failed


def failure(jobs: Sequence[Job]) -> UserError:
    return UserError(
        f'Training failed in {", ".join(str(job.work_dir) for job in jobs)}; its message is above.'
        '\nOnce that is mended, the same command goes on where this one stopped.'
    )
