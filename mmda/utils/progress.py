"""Status messages and progress bars, which ``show_progress`` can disable."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar('T')

_is_shown = ContextVar('is_shown', default=True)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Enable or disable status messages and progress bars within the block."""
    token = _is_shown.set(enabled)
    try:
        yield
    finally:
        _is_shown.reset(token)


def is_progress_shown() -> bool:
    return _is_shown.get()


def print_status(*lines: object) -> None:
    """Print ``lines`` to stdout if progress is shown."""
    if is_progress_shown():
        print(*lines, sep='\n', flush=True)


def track_progress(items: Iterable[T], title: str) -> Iterable[T]:
    """Iterate over ``items`` under a progress bar on stderr if progress is shown."""
    return track(items, title, console=Console(file=sys.stderr), disable=not is_progress_shown())
