"""Isolates MMEngine's process-wide logger, message hub, visualizer and scope."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine import DefaultScope, MessageHub, MMLogger
from mmengine.visualization import Visualizer


@contextmanager
def preserve_global_instances() -> Iterator[None]:
    """Make the current instances current again after the block, which may build a runner."""
    managers = (DefaultScope, MessageHub, MMLogger, Visualizer)
    current_names = {manager: list(manager._instance_dict)[-1:] for manager in managers}
    try:
        yield
    finally:
        for manager, names in current_names.items():
            for name in names:
                manager._instance_dict[name] = manager._instance_dict.pop(name)


@contextmanager
def silence_current_logger() -> Iterator[None]:
    """Discard what datasets and models log while they are built outside a runner."""
    with preserve_global_instances():
        MMLogger.get_instance(uuid.uuid4().hex, log_level='ERROR')
        yield
