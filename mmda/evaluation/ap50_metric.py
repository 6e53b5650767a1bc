"""AP at IoU 0.5, by domain and class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmda.errors import UserError
from mmda.evaluation.boxes import Detections, Truth
from mmda.evaluation.matching import IOU, match

VOC_MODES = {'voc': 'area', 'voc07': '11points'}
VARIANTS = ('coco', *VOC_MODES)


def _voc_ap(images: Sequence[tuple[Detections, Truth]], label: int, mode: str) -> float:
    """MMDetection's ``eval_map`` for one class, without its process pool."""
    outcomes, total = [], 0
    for found, truth in images:
        rows = np.column_stack([found.boxes, found.scores])[found.labels == label]
        objects, ignored = truth.of_class(label)
        outcomes.append(np.vstack([rows[:, 4], *tpfp_default(rows, objects, ignored, IOU)]))
        total += len(objects)
    if not total:
        return np.nan
    table = np.hstack(outcomes)
    hits, misses = table[1:, np.argsort(-table[0])].cumsum(axis=1)
    recall = hits.astype(np.float64) / total
    return 100 * float(average_precision(recall, hits / np.maximum(hits + misses, 1), mode))


def _truth(sample: dict) -> Truth:
    parts = [sample['gt_instances'], sample.get('ignored_instances', {})]
    parts = [part for part in parts if 'bboxes' in part]
    boxes = np.vstack([get_box_tensor(part['bboxes']).float().cpu() for part in parts])
    labels = np.hstack([part['labels'].cpu() for part in parts])
    return Truth(boxes, labels, np.arange(len(labels)) >= len(parts[0]['labels']))


@METRICS.register_module()
class AP50Metric(BaseMetric):
    """Returns ``<domain>/AP50`` and ``<domain>/AP50_<class>``, from 0 to 100.

    The truth comes from the data samples, at the original image size. Samples without a `domain`
    count as target. A class with no true box has no figure, and is left out of the mean.

    Args:
        variant: 'coco' (101 points), 'voc' (area) or 'voc07' (11 points).
    """

    default_prefix = ''  # the domain is the prefix

    def __init__(self, variant: str = 'coco') -> None:
        if variant not in VARIANTS:
            raise UserError(f'AP50Metric has no variant {variant!r}. Use {", ".join(VARIANTS)}.')
        # Despite its name, 'gpu' gathers over the process group, gloo included; 'cpu' would
        # need a folder that all nodes share.
        super().__init__(collect_device='gpu')
        self.variant = variant

    @property
    def protocol(self) -> dict[str, Any]:
        """What must be equal for two results to be comparable."""
        return dict(variant=self.variant, iou=IOU, **(self.dataset_meta or {}).get('protocol', {}))

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if 'bboxes' not in sample.get('gt_instances', {}):
                raise UserError(
                    'AP50Metric takes the true boxes from the samples, and these have none. '
                    'Put LoadAnnotations just before PackDetInputs in the val pipeline.'
                )
            # Exactly one result an image: that is how the ranks' padding is found and cut off.
            found = Detections.of(sample['pred_instances'])
            self.results.append((sample.get('domain', 'target'), found, _truth(sample)))

    def _by_class(self, images: Sequence[tuple[Detections, Truth]]) -> dict[str, float]:
        classes = self.dataset_meta['classes']
        if mode := VOC_MODES.get(self.variant):
            figures = [_voc_ap(images, label, mode) for label in range(len(classes))]
        else:
            figures = match(images, len(classes)).average_precision()[0].tolist()
        return {name: ap for name, ap in zip(classes, figures, strict=True) if not np.isnan(ap)}

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        protocol = ', '.join(f'{key} {value}' for key, value in self.protocol.items())
        metrics = {}
        for domain in ('target', 'source'):
            images = [(found, truth) for tag, found, truth in results if tag == domain]
            if not images:
                continue
            if not (by_class := self._by_class(images)):
                raise UserError(f'The {domain} val set has no box to score. Check its classes.')
            mean = sum(by_class.values()) / len(by_class)
            metrics[f'{domain}/AP50'] = mean
            metrics.update({f'{domain}/AP50_{name}': ap for name, ap in by_class.items()})
            print_log(f'{domain} AP50 {mean:.1f} on {len(images)} images ({protocol})', 'current')
        return metrics
