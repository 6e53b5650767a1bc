"""One labelled image, and the feature maps that an adaptive detector makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmda.models.batch import Batch
from mmda.models.boxes import BoxBatch
from mmda.models.step import FeatureMap


@dataclass
class Scene:
    """One image, ``rgb`` [H, W, 3], and its true ``objects``, at the detector's input size."""

    domain: str
    rgb: np.ndarray
    objects: BoxBatch
    samples: SampleList
    maps: dict[str, FeatureMap]
    features: Sequence[Tensor]

    @classmethod
    def of(cls, detector: Any, item: dict, domain: str, is_val: bool) -> 'Scene':
        batch = {key: [item[key]] for key in ('inputs', 'data_samples')}
        batch = detector.data_preprocessor(batch, False)
        images, samples = batch['inputs'], batch['data_samples']
        objects = BoxBatch.of([samples[0].gt_instances], images.device)
        if is_val:  # Val boxes are at the image's original size.
            scale = tuple(samples[0].get('scale_factor', (1, 1)))
            objects.boxes = objects.boxes * objects.boxes.new_tensor(scale * 2)
        maps, features = detector.adapter.extract(images)
        maps = detector.feature_maps(maps, Batch.of(images, samples).sizes)
        rgb = item['inputs'].flip(0).permute(1, 2, 0).to(torch.uint8).contiguous().numpy()
        return cls(domain, rgb, objects, samples, maps, features)

    @property
    def labels(self) -> list[int]:
        return self.objects[0].labels.tolist()
