"""The adaptive detector, and the necks, layers, losses and heads that it is built from."""

from mmda.models import backbones, fast, labellers, layers, losses, necks
from mmda.models.adaptive_detector import DomainAdaptiveDetector
from mmda.models.checkpoint_keys import TRAINING_ONLY
from mmda.models.families import (
    DomainAdaptiveDETR,
    DomainAdaptiveRCNN,
    DomainAdaptiveSingleStage,
)
from mmda.models.step import DetectorSpec, Step

__all__ = [
    'TRAINING_ONLY',
    'DetectorSpec',
    'DomainAdaptiveDETR',
    'DomainAdaptiveDetector',
    'DomainAdaptiveRCNN',
    'DomainAdaptiveSingleStage',
    'Step',
    'backbones',
    'fast',
    'labellers',
    'layers',
    'losses',
    'necks',
]
