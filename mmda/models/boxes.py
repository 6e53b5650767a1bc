"""Boxes of a whole batch in fixed-shape tensors, and their geometry."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures import SampleList
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmda.models.tensors import constant, take, upload

# MMDetection's bound on how far one delta may grow or shrink a box.
MAX_LOG_SCALE = math.log(1000 / 16)


@dataclass
class BoxBatch(Sequence):
    """``boxes`` [B, N, 4] padded to one length, with ``valid``, ``labels`` and ``scores`` [B, N].

    It also reads as MMDetection's list of ``InstanceData``, so stock heads accept it. Only that
    reading costs a host sync.
    """

    boxes: Tensor
    valid: Tensor
    labels: Tensor
    scores: Tensor

    @classmethod
    def of(cls, instances: Sequence[InstanceData], device: torch.device) -> 'BoxBatch':
        """Pad to the longest image's count, and to one row at least."""
        if isinstance(instances, BoxBatch):
            return instances
        filled = [item for item in instances if len(item)]
        counts = upload([len(item) for item in instances], device).long()
        slots = torch.arange(max([1, *map(len, filled)]), device=device)
        valid = slots < counts[:, None]
        # Row 0 of each concatenation is the padding.
        index = ((counts.cumsum(0) - counts)[:, None] + slots + 1) * valid

        def pad(field: str, padding: Tensor) -> Tensor:
            if not all(field in item for item in filled):
                return padding[torch.zeros_like(index)]
            return torch.cat([padding, *(get_box_tensor(item.get(field)) for item in filled)])[
                index
            ]

        return cls(
            boxes=pad('bboxes', torch.zeros(1, 4, device=device)),
            valid=valid,
            labels=pad('labels', counts.new_zeros(1)),
            scores=pad('scores', torch.ones(1, device=device)),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Any) -> Any:
        """One image's ``InstanceData`` for an integer; a ``BoxBatch`` for slices."""
        boxes, valid = self.boxes[index], self.valid[index]
        labels, scores = self.labels[index], self.scores[index]
        if isinstance(index, int):
            return InstanceData(bboxes=boxes[valid], labels=labels[valid], scores=scores[valid])
        return BoxBatch(boxes, valid, labels, scores)

    def take(self, index: Tensor, valid: Tensor) -> 'BoxBatch':
        """Rows ``index`` [B, S] of each image, of which ``valid`` [B, S] count."""
        boxes, labels = take(self.boxes, index), take(self.labels, index)
        return BoxBatch(boxes, valid, labels, take(self.scores, index))

    def join(self, other: 'BoxBatch') -> 'BoxBatch':
        """Each image's rows, then its rows in ``other``."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return BoxBatch(*(torch.cat(pair, 1) for pair in pairs))

    def padded(self, length: int) -> 'BoxBatch':
        """With ``length`` rows for each image, which is no fewer than it has."""
        extra = length - self.valid.shape[1]
        rest = (F.pad(field, (0, extra)) for field in (self.valid, self.labels, self.scores))
        return BoxBatch(F.pad(self.boxes, (0, 0, 0, extra)), *rest)


@dataclass
class Supervision:
    """What a head learns from: true or pseudo ``objects``, and regions that are ``ignored``."""

    objects: BoxBatch
    ignored: BoxBatch

    @classmethod
    def of(cls, samples: SampleList, device: torch.device) -> 'Supervision':
        ignored = [sample.get('ignored_instances', InstanceData()) for sample in samples]
        objects = [sample.gt_instances for sample in samples]
        return cls(BoxBatch.of(objects, device), BoxBatch.of(ignored, device))

    @property
    def length(self) -> int:
        return max(self.objects.valid.shape[1], self.ignored.valid.shape[1])

    def padded(self, length: int) -> 'Supervision':
        return Supervision(self.objects.padded(length), self.ignored.padded(length))


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(rows: Tensor, columns: Tensor) -> Tensor:
    """The shared areas [..., M, N] of boxes [..., M, 4] and [..., N, 4]."""
    # One coordinate at a time and contiguous: several times faster than [..., M, N, 2] corners.
    ax1, ay1, ax2, ay2 = rows[..., None, :].unbind(-1)
    bx1, by1, bx2, by2 = columns[..., None, :, :].movedim(-1, 0).contiguous()
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    return width.mul_(torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0))


def iou(rows: Tensor, columns: Tensor) -> Tensor:
    """Intersection over union [..., M, N]; 0 for boxes of no area. It passes no gradient."""
    rows, columns = rows.detach(), columns.detach()
    shared = intersection(rows, columns)
    union = (area(rows)[..., None] + area(columns)[..., None, :]).sub_(shared)
    return shared.div_(union.clamp_(min=1e-6))


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) * 0.5, boxes[..., 2:] - boxes[..., :2]


def encode(coder: DeltaXYWHBBoxCoder, priors: Tensor, boxes: Tensor) -> Tensor:
    """The deltas [..., 4] from ``priors`` to ``boxes``; the coder's own would sync."""
    (prior_centre, prior_size), (centre, size) = _centre_and_size(priors), _centre_and_size(boxes)
    deltas = torch.cat([(centre - prior_centre) / prior_size, (size / prior_size).log()], -1)
    means, stds = constant((tuple(coder.means), tuple(coder.stds)), priors.device)
    return (deltas - means) / stds


def decode(coder: DeltaXYWHBBoxCoder, priors: Tensor, deltas: Tensor, sizes: Tensor) -> Tensor:
    """``priors`` [B, N, 4] moved by ``deltas``, each clipped to its image's ``sizes`` [B, 2]."""
    means, stds = constant((tuple(coder.means), tuple(coder.stds)), priors.device)
    deltas = deltas * stds + means
    centre, size = _centre_and_size(priors)
    centre = centre + size * deltas[..., :2]
    half = size * deltas[..., 2:].clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp() * 0.5
    boxes = torch.cat([centre - half, centre + half], -1)
    return boxes.clamp(min=0).minimum(sizes.repeat(1, 2)[:, None]) if coder.clip_border else boxes
