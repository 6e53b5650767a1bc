"""Fits a shipped method to a detector and to the length of a run, or reads the user's own."""

import math
from pathlib import Path

from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS

from mmda.config import load_config, shipped_root
from mmda.errors import UserError
from mmda.models import DomainAdaptiveDetector

# The shipped methods are set for this many steps, and name the light detector's maps.
SHIPPED_STEPS = 1000
FIRST_STRIDES = {'backbone': 4, 'neck': 8}
SLOWEST_DECAY = 0.9996
STRONG_BASELINE = 'strong_baseline'
PARTS = (
    'adaptation',
    'self_training',
    'labeller',
    'default_hooks',
    'custom_hooks',
    'custom_imports',
)
NOT_PARTS = ('model', 'train_cfg', 'train_dataloader', 'optim_wrapper', 'param_scheduler')


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_root().glob('configs/_base_/methods/*.py'))}


def method_names() -> list[str]:
    return [*_shipped(), STRONG_BASELINE]


def read_method(name: str) -> dict:
    """The ``PARTS`` that a shipped method or a file sets."""
    if name == STRONG_BASELINE:
        return dict(
            self_training=dict(read_method('mean_teacher')['self_training'], objective=None)
        )
    settings = load_config(_shipped().get(name, name)).to_dict()
    if others := [key for key in NOT_PARTS if key in settings]:
        raise UserError(
            f'{name}: sets {others[0]}, which is no part of a method. Set only {", ".join(PARTS)}; '
            'for the rest, edit the config that --dry-run writes.'
        )
    if not settings.get('adaptation') and settings.get('self_training') is None:
        raise UserError(f'{name}: sets neither adaptation nor self_training.')
    return {key: settings[key] for key in PARTS if settings.get(key) is not None}


def _counterpart(name: str, strides: dict[str, int]) -> str:
    """The map of the nearest stride, in the same part of the detector if that part exists."""
    part, _, level = name.partition('.')
    wanted = FIRST_STRIDES[part] * 2 ** int(level)
    return min(
        strides, key=lambda own: (not own.startswith(part), abs(math.log(strides[own] / wanted)))
    )


def fit_method(name: str, method: dict, detector: DomainAdaptiveDetector, steps: int) -> list[str]:
    """Change a shipped ``method`` in place, and return notes on what had to change."""
    spec, necks, notes = detector.adapter.describe(), method.get('adaptation', {}), []
    strides = spec.strides
    if isinstance(detector.student.backbone, ResNet):  # Its earlier stages can be tapped as well.
        strides = {'backbone.0': 4, 'backbone.1': 8, **strides}
    for key, neck in list(necks.items()):
        if getattr(MODELS.get(neck['type']), 'needs_rois', False) and not spec.roi_sizes:
            notes.append(
                f'Left out of {name}: {neck["type"]} ({key}), which needs RoI features that this '
                'detector does not give.'
            )
            del necks[key]
        if 'layers' in neck:
            neck['layers'] = list(dict.fromkeys(_counterpart(m, strides) for m in neck['layers']))
        if neck.get('consistent_with'):
            neck['consistent_with'] = _counterpart(neck['consistent_with'], strides)

    if teacher := method.get('self_training'):
        forgetting = (1 - teacher.get('decay', SLOWEST_DECAY)) * SHIPPED_STEPS / steps
        teacher['decay'] = round(min(max(1 - forgetting, 0.5), SLOWEST_DECAY), 5)
        if teacher.get('objective', 'soft') == 'soft' and not detector.adapter.can_distil:
            teacher['objective'] = 'hard'
            notes.append(
                "The teacher gives hard pseudo-labels: soft ones need Faster R-CNN's heads."
            )
    elif not necks:
        raise UserError(
            f'--method {name} needs RoI features, which this detector does not give. '
            'Use --method best or mean_teacher.'
        )
    return notes
