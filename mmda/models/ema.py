"""The teacher as an exponential moving average (EMA) of the student."""

import torch
from torch import nn


@torch.no_grad()
def ema_update(teacher: nn.Module, student: nn.Module, share: float) -> None:
    """Move trained weights, and the statistics of norms that train, by ``share`` of the way."""
    averaged, current = [], []
    for ours, theirs in zip(teacher.modules(), student.modules(), strict=True):
        moving = [
            key
            for key, value in theirs._parameters.items()
            if value is not None and value.requires_grad
        ]
        if theirs.training and getattr(theirs, 'track_running_stats', False):
            moving += ['running_mean', 'running_var']
        averaged += [getattr(ours, key) for key in moving]
        current += [getattr(theirs, key) for key in moving]
    torch._foreach_lerp_(averaged, current, share)
