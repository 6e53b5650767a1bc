"""Feature maps by name: ``backbone.<stage>`` and ``neck.<level>``."""

import re
from collections.abc import Sequence

from mmdet.models import BaseDetector
from torch import Tensor, nn

from mmda.errors import UserError


def _run_backbone(
    backbone: nn.Module, images: Tensor, extra: set[int]
) -> tuple[dict[int, Tensor], tuple[Tensor, ...]]:
    """The maps by stage, ``extra`` ones included, and the backbone's usual output."""
    own = getattr(backbone, 'out_indices', None)
    if not own or extra <= set(own):
        features = tuple(backbone(images))
        return dict(zip(sorted(own or range(len(features))), features, strict=False)), features
    wanted = vars(backbone)['out_indices'] = tuple(sorted({*own, *extra}))
    try:
        stages = dict(zip(wanted, backbone(images), strict=False))
    finally:
        backbone.out_indices = own
    return stages, tuple(stages[stage] for stage in sorted(own))


def tap_features(
    detector: BaseDetector, images: Tensor, names: Sequence[str]
) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
    """Every map by name, ``names`` among them, and the heads' input."""
    asked = [re.fullmatch(r'backbone\.(\d+)', name) for name in names]
    stages, features = _run_backbone(detector.backbone, images, {int(m[1]) for m in asked if m})
    maps = {f'backbone.{stage}': values for stage, values in stages.items()}
    if detector.with_neck:
        features = tuple(detector.neck(features))
        maps |= {f'neck.{level}': values for level, values in enumerate(features)}
    if unknown := [name for name in names if name not in maps]:
        raise UserError(
            f'This detector has no feature map {unknown[0]!r}. In `layers`, name an earlier '
            f'backbone stage or one of: {", ".join(maps)}.'
        )
    return maps, features
