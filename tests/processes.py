"""Runs commands as a user would, in processes of their own."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def free_port():
    with socket.socket() as listener:
        listener.bind(('127.0.0.1', 0))
        return listener.getsockname()[1]


@contextmanager
def started(*command, cwd=ROOT, **variables):
    """A process in a group of its own, of which nothing outlives the block."""
    variables = {'PYTHON': sys.executable, 'PYTHONPATH': ROOT, **variables}
    process = subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        # torchrun passes SIGTERM on to its ranks, which are in groups of their own.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdout.close()


def finish(process, status=0):
    """The output of a process that ends with `status`. A hang fails the test."""
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status, output[-6000:]
    return output


def run(*command, status=0, **options):
    with started(*command, **options) as process:
        return finish(process, status)
