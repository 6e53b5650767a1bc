"""Config files: loading them, writing them, and parsing them without running them."""

from mmda.config.load import apply_fog_level, find_config, load_config, shipped_root

__all__ = ['apply_fog_level', 'find_config', 'load_config', 'shipped_root']
