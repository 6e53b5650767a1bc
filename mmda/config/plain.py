"""Turns the classes and functions of a pure-Python config into names that build them again."""

import os
from pathlib import Path
from typing import Any

import mmdet.registry
import numpy as np
from mmengine import Config, Registry
from mmengine.config.lazy import LazyAttr, LazyObject

# Importing mmda registers what these define. Any other module's class goes by its import path.
_LOADED = ('mmcv', 'mmda', 'mmdet', 'mmengine', 'torch')


def _name_of(definition: Any) -> str:
    if definition.__module__.partition('.')[0] in _LOADED:
        for registry in vars(mmdet.registry).values():
            if isinstance(registry, Registry) and registry.scope == 'mmdet':
                registry.import_from_location()
                for name, found in (registry.root.module_dict | registry.module_dict).items():
                    if found is definition:
                        return name
    if definition.__module__.startswith('mmcv.ops.'):  # MMDetection looks these up in mmcv.ops.
        return definition.__name__
    return f'{definition.__module__}.{definition.__qualname__}'


def plain_values(value: Any) -> Any:
    """A copy of nested settings in which all is a literal, as far as that can be."""
    if isinstance(value, LazyObject | LazyAttr):
        value = value.build()
    if isinstance(value, dict):
        return {key: plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(plain_values, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return _name_of(value) if hasattr(value, '__qualname__') else value


def ordinary_config(cfg: Config) -> Config:
    """``cfg`` itself, or for a pure-Python config the ordinary one that builds the same."""
    names = list(cfg.to_dict())  # without those that the file imports
    if len(names) == len(cfg):
        return cfg
    settings = plain_values({name: cfg[name] for name in names})
    settings['default_scope'] = settings.get('default_scope') or 'mmdet'
    return Config(settings, cfg.text, cfg.filename)


def reload_config(cfg: Config) -> Config:
    """Return the values in the file of ``cfg``, without overrides; ``cfg`` if it has no file."""
    if cfg.filename and Path(cfg.filename).is_file():
        return ordinary_config(Config.fromfile(cfg.filename, import_custom_modules=False))
    return cfg
