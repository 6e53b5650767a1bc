"""What a training step asks of a detector, whatever its family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from mmda.models.adapters.feature_taps import tap_features
from mmda.models.batch import Group
from mmda.models.boxes import BoxBatch
from mmda.models.step import DetectorSpec, RoIs


def take_images(maps: Any, images: slice) -> Any:
    """Nested ``maps`` for some ``images``. Taking all of them adds no step to the graph."""

    def take_one(values: Tensor | None) -> Tensor | None:
        whole = values is None or images.indices(len(values)) == (0, len(values), 1)
        return values if values is None or whole else values[images]

    return tree_map(take_one, maps)


@dataclass
class HeadOutputs:
    """What the heads compute without labels: a dense head's outputs, an RPN's proposals."""

    features: Sequence[Tensor]
    samples: SampleList
    dense: tuple | None = None
    proposals: BoxBatch | None = None

    def __getitem__(self, images: slice) -> 'HeadOutputs':
        features, dense = take_images((self.features, self.dense), images)
        proposals = self.proposals and self.proposals[images]
        return HeadOutputs(features, self.samples[images], dense, proposals)

    @property
    def metas(self) -> list[dict]:
        return [sample.metainfo for sample in self.samples]


class Adapter:
    """Runs the parts of one stock ``detector``, whose maps ``layers`` the necks read."""

    can_distil = False

    def __init__(self, detector: Any, layers: Sequence[str] = ()) -> None:
        self.detector = detector
        self.layers = layers

    @property
    def num_classes(self) -> int:
        raise NotImplementedError

    def extract(self, images: Tensor) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
        """The feature maps by name, and the heads' input."""
        return tap_features(self.detector, images, self.layers)

    def run_heads(self, features: Sequence[Tensor], samples: SampleList) -> HeadOutputs:
        raise NotImplementedError

    def losses(self, heads: HeadOutputs, group: Group) -> dict:
        """The stock detector's losses."""
        raise NotImplementedError

    def detect(
        self, features: Sequence[Tensor], samples: SampleList, threshold: float = 0
    ) -> BoxBatch:
        """Detections at the input's scale. Those that score under ``threshold`` may be left out."""
        raise NotImplementedError

    def distil(self, heads: HeadOutputs, group: Group, teacher: Any, features: Any) -> dict:
        """Losses towards what the detector ``teacher`` makes of its own ``features``."""
        raise NotImplementedError

    def read_rois(self, heads: HeadOutputs, count: int, gradient: float | Tensor = 1.0) -> RoIs:
        """Each image's best ``count``, whose gradient into the detector is scaled."""
        raise NotImplementedError

    def roi_sizes(self, features: Sequence[Tensor]) -> tuple[int, int] | None:
        """See ``DetectorSpec``."""
        return None

    @torch.no_grad()
    def describe(self, side: int = 256) -> DetectorSpec:
        """Measure the detector on a blank image, so that no neck's config repeats its sizes."""
        modes = {module: module.training for module in self.detector.modules()}
        nn.Module.train(self.detector, False)
        maps, features = self.extract(torch.zeros(1, 3, side, side))
        spec = DetectorSpec(
            self.num_classes,
            channels={name: values.shape[1] for name, values in maps.items()},
            strides={name: round(side / values.shape[2]) for name, values in maps.items()},
            roi_sizes=self.roi_sizes(features),
        )
        for module, mode in modes.items():
            module.training = mode
        return spec
