"""Labellers turn a ``WeakView`` of target images into the ``Supervision`` of the student."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn

from mmda.models.adapters import Adapter
from mmda.models.boxes import Supervision


@dataclass
class WeakView:
    """Unlabelled target ``images`` [T, 3, H, W] as their pipeline left them."""

    images: Tensor
    samples: SampleList
    teacher: Adapter

    @cached_property
    def features(self) -> tuple[Tensor, ...]:
        """The teacher's; its backbone runs only if they are asked for."""
        with torch.no_grad():
            return self.teacher.extract(self.images)[1]


@MODELS.register_module()
class TeacherLabeller(nn.Module):
    """The teacher's detections that score ``threshold`` or more."""

    def __init__(self, threshold: float = 0.8) -> None:
        super().__init__()
        self.threshold = threshold

    @torch.no_grad()
    def forward(self, weak: WeakView) -> Supervision:
        found = weak.teacher.detect(weak.features, weak.samples, self.threshold)
        objects = replace(found, valid=found.valid & (found.scores >= self.threshold))
        return Supervision(objects, replace(found, valid=torch.zeros_like(found.valid))[:, :1])
