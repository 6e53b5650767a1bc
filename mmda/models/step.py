"""All that a neck is told: about the detector when it is built, and about each training step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mmda.errors import UserError
from mmda.models.boxes import BoxBatch


@dataclass(frozen=True)
class DetectorSpec:
    """The sizes that a neck builds itself to. ``channels`` and ``strides`` are by map name."""

    num_classes: int
    channels: dict[str, int]
    strides: dict[str, int]
    # The length of a flattened pooled map and of an embedding; None without readable RoIs.
    roi_sizes: tuple[int, int] | None = None

    def require_rois(self, neck: object) -> tuple[int, int]:
        if self.roi_sizes is None:
            raise UserError(
                f'{type(neck).__name__} needs RoI features, which this detector does not have. Use '
                'a two-stage detector whose box branches share their layers, or remove the neck.'
            )
        return self.roi_sizes


@dataclass
class FeatureMap:
    """``values`` [B, C, H, W], of which the cells in ``valid`` [B, H, W] are not padding."""

    values: Tensor
    valid: Tensor
    stride: int

    @classmethod
    def of(cls, values: Tensor, stride: int, sizes: Tensor) -> 'FeatureMap':
        """For images whose widths and heights are ``sizes`` [B, 2]."""
        y, x = (torch.arange(length, device=values.device) * stride for length in values.shape[2:])
        return cls(
            values, (y[:, None] < sizes[:, 1, None, None]) & (x < sizes[:, :1, None]), stride
        )

    @property
    def cells(self) -> Tensor:
        """The values as [B, H * W, C]; a view when they are channels-last."""
        return self.values.permute(0, 2, 3, 1).flatten(1, 2)

    def class_masks(self, objects: BoxBatch, num_classes: int) -> Tensor:
        """The cells [K, B, H, W] inside each class's boxes, for the images of ``objects``.

        A cell counts when its centre is in the box, and a box always gets its own centre's cell.
        """
        boxes = objects.boxes / self.stride

        def covered(axis: int, length: int) -> Tensor:
            start, end = boxes[..., axis, None], boxes[..., axis + 2, None]
            cell = torch.arange(length, device=boxes.device)
            return ((cell + 0.5 >= start) & (cell + 0.5 < end)) | (cell == (start + end) // 2)

        height, width = self.valid.shape[1:]
        classes = torch.arange(num_classes, device=boxes.device)[:, None, None]
        rows = ((objects.labels == classes) & objects.valid)[..., None] & covered(1, height)
        return (rows.float().mT @ covered(0, width).float() > 0) & self.valid[: len(objects)]

    def inside(self, regions: BoxBatch) -> Tensor:
        """The cells [B, H, W] inside any of ``regions``, whatever their labels."""
        return self.class_masks(replace(regions, labels=torch.zeros_like(regions.labels)), 1)[0]


@dataclass
class RoIs:
    """The best N proposals of every image, chosen without labels, and the box head's view of them.

    ``proposals.scores`` is the objectness. ``pooled`` is [B, N, C, h, w], ``embedding`` [B, N, D],
    and ``scores`` [B, N, K + 1], background last. ``refined`` [B, N, 4] are the boxes after
    regression for their likeliest class.
    """

    proposals: BoxBatch
    pooled: Tensor
    embedding: Tensor
    scores: Tensor
    refined: Tensor


@dataclass
class Step:
    """One batch: ``num_source`` source images, then target images, known by pixels alone."""

    num_source: int
    maps: dict[str, FeatureMap]
    source_objects: BoxBatch
    class_names: Sequence[str]
    # Read only if a neck sets `needs_rois`.
    rois: RoIs | None = None
    # Crowds and the like: neither objects nor background.
    source_ignored: BoxBatch | None = None
    _results: dict = field(default_factory=dict, init=False, repr=False)

    def once(self, function: Callable[['Step', str], Tensor], name: str) -> Tensor:
        """``function(self, name)``, computed for the first neck that asks and kept for the rest."""
        if (function, name) not in self._results:
            self._results[function, name] = function(self, name)
        return self._results[function, name]

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """``values`` [B, N, ...] as the source's rows and the target's, each [images * N, ...]."""
        source, target = values.split([self.num_source, len(values) - self.num_source])
        return source.flatten(0, 1), target.flatten(0, 1)

    def by_class(self, key: str, values: Tensor) -> dict[str, Tensor]:
        """The diagnostic ``values`` [K] as log entries named ``<key>.<class>``."""
        # MMEngine adds every entry whose name holds "loss" to the objective: think of "blossom".
        names = (name.replace('loss', 'Loss') for name in self.class_names)
        return {f'{key}.{name}': value for name, value in zip(names, values.detach(), strict=True)}
