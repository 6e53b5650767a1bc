"""Turns SIGTERM, which Slurm sends before it pre-empts a job, into a clean stop."""

import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from mmengine.dist import get_comm_device, is_distributed

EXIT_STATUS = 128 + signal.SIGTERM
# Ranks on GPUs ask each other only at every n-th call, since the answer costs a host sync.
GPU_POLL_INTERVAL = 10


@contextmanager
def deferring_sigterm() -> Iterator[Callable[[], bool]]:
    """Yields a function, for all ranks to call together: has any of them been told to stop?"""
    received, calls = threading.Event(), itertools.count(1)

    def was_received() -> bool:
        if not is_distributed():
            return received.is_set()
        device = get_comm_device()
        if device.type != 'cpu' and next(calls) % GPU_POLL_INTERVAL:
            return False
        anywhere = torch.tensor(int(received.is_set()), device=device)
        torch.distributed.all_reduce(anywhere)
        return bool(anywhere)

    if threading.current_thread() is not threading.main_thread():
        yield was_received
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield was_received
    finally:
        signal.signal(signal.SIGTERM, previous)


def start_worker(seed_worker: Callable[[int], None] | None, worker_id: int) -> None:
    """Make a loader worker obey SIGTERM from its parent only.

    Slurm signals every process of a job, and a dead worker would end training before it saved.
    """

    def exit_when_parent_says() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=exit_when_parent_says, daemon=True).start()
    if seed_worker is not None:
        seed_worker(worker_id)
