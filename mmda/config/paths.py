"""Paths that are relative to the config file, so that its directory can be moved or copied."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmda.nesting import nested_dicts

CONFIG_DIR = '{config_dir}'
_PATH_KEYS = ('work_dir', 'load_from', 'path', 'exclude', 'pseudo_labels', 'extra_labels')


def resolve_config_paths(cfg: Any) -> None:
    """Replace a leading ``{config_dir}`` with the directory of ``cfg.filename``, in place."""
    directory = os.path.dirname(os.path.abspath(cfg.filename or 'config.py'))

    def resolve_path(path: str) -> str:
        if not path.startswith(CONFIG_DIR):
            return path
        return os.path.normpath(directory + path.removeprefix(CONFIG_DIR))

    _map_paths(cfg, resolve_path)


def relativize_config_paths(settings: dict, config_dir: Path, root: Path) -> None:
    """Make the absolute paths below ``root`` relative to ``config_dir``, in place."""

    def relativize_path(path: str) -> str:
        if not Path(path).is_relative_to(root):
            return path
        return Path(CONFIG_DIR, os.path.relpath(path, config_dir)).as_posix()

    _map_paths(settings, relativize_path)


def _map_paths(cfg: Any, function: Callable[[str], str]) -> None:
    loaders = [cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')]
    for settings in [cfg, *nested_dicts(loaders)]:
        for key in _PATH_KEYS:
            value = settings.get(key)
            if isinstance(value, str):
                settings[key] = function(value)
            elif isinstance(value, list):
                settings[key] = [function(v) if isinstance(v, str) else v for v in value]
