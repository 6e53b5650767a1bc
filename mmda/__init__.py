"""Domain-adaptive object detection for MMDetection.

Importing the package puts every component into MMDetection's own registries.
"""

import os
from importlib import import_module

from mmda.version import __version__

__all__ = ['__version__', 'register_all_modules']

_MODULES = (
    'compat',  # MMDetection's models do not import before it
    'datasets.sampler',
    'datasets.single_domain',
    'datasets.tiling',
    'datasets.transforms',
    'engine',
    'evaluation',
    'models',
    'reports',
    'workflows.pseudo_label_runner',
)


def register_all_modules() -> None:
    """Import all that configs can name. It takes seconds, most of them torch's."""
    for name in _MODULES:
        import_module(f'mmda.{name}')


if not os.environ.get('MMDA_DEFER_REGISTRATION'):  # set by the console script
    register_all_modules()
