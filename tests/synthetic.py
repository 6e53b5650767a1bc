"""Made-up batches, so that nothing has to be downloaded."""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor


def random_boxes(count: int, height: int, width: int, generator: torch.Generator) -> Tensor:
    """``count`` boxes inside the image, with sides from a sixteenth to a half of its short one."""
    scale, place = torch.rand(2, count, 2, generator=generator)
    size = min(height, width) / 16 * 8**scale
    corner = place * (torch.tensor([width, height]) - size)
    return torch.cat([corner, corner + size], 1)


def random_instances(
    count: int, height: int, width: int, num_classes: int, generator: torch.Generator
) -> InstanceData:
    return InstanceData(
        bboxes=random_boxes(count, height, width, generator),
        labels=torch.randint(num_classes, (count,), generator=generator),
    )


def random_batch(
    source: Sequence[tuple[int, int]],
    target: Sequence[tuple[int, int]] = (),
    num_boxes: int | Sequence[int] = 18,
    num_ignored: int = 1,
    num_classes: int = 8,
    seed: int = 0,
) -> dict[str, list]:
    """A data loader's batch of noise, with an image for each (height, width) of either domain.

    ``num_boxes`` is for every source image, or one count for each. Cityscapes has 18 on average.
    """
    generator = torch.Generator().manual_seed(seed)
    counts = [num_boxes] * len(source) if isinstance(num_boxes, int) else num_boxes
    plan = [('source', size, n, num_ignored) for size, n in zip(source, counts, strict=True)]
    plan += [('target', size, 0, 0) for size in target]
    images, samples = [], []
    for domain, size, objects, ignored in plan:
        images.append(torch.randint(256, (3, *size), dtype=torch.uint8, generator=generator))
        meta = {'img_shape': size, 'ori_shape': size, 'scale_factor': (1.0, 1.0), 'domain': domain}
        samples.append(
            DetDataSample(
                metainfo=meta,
                gt_instances=random_instances(objects, *size, num_classes, generator),
                ignored_instances=random_instances(ignored, *size, num_classes, generator),
            )
        )
    return {'inputs': images, 'data_samples': samples}
