"""Batched subclasses of MMDetection's parts, with the same weights and losses."""

from typing import Any

from mmda.models.fast.roi_head import FastRoIHead
from mmda.models.fast.rpn_head import FastRPNHead

__all__ = ['FAST_TYPES', 'FastRPNHead', 'FastRoIHead', 'swap_types']

FAST_TYPES = {
    'ResNet': 'FastResNet',
    'ResLayer': 'FastResLayer',
    'RPNHead': 'FastRPNHead',
    'StandardRoIHead': 'FastRoIHead',
}


def swap_types(config: Any, names: dict[str, str]) -> Any:
    """A copy of the nested ``config`` in which every ``type`` among ``names`` is replaced."""
    if isinstance(config, list):  # Cascade R-CNN has one train_cfg for each stage.
        return [swap_types(item, names) for item in config]
    if not isinstance(config, dict):
        return config
    swapped = type(config)({key: swap_types(value, names) for key, value in config.items()})
    if isinstance(name := swapped.get('type'), str):
        swapped['type'] = names.get(name.removeprefix('mmdet.'), name)
    return swapped
