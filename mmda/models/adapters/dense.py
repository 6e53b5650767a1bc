"""RetinaNet, FCOS, RTMDet and their kind."""

from collections.abc import Sequence

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmda.models.adapters.base import Adapter, HeadOutputs
from mmda.models.batch import Group
from mmda.models.boxes import BoxBatch
from mmda.models.tensors import full_precision


@full_precision
def dense_losses(
    head: BaseDenseHead, dense: tuple, samples: SampleList, one_class: bool = False
) -> dict:
    """A stock dense head's losses, from outputs that may be in half precision."""
    objects = [sample.gt_instances for sample in samples]
    if one_class:
        objects = [
            InstanceData(bboxes=o.bboxes, labels=torch.zeros_like(o.labels)) for o in objects
        ]
    ignored = [sample.get('ignored_instances') for sample in samples]
    return head.loss_by_feat(*dense, objects, [sample.metainfo for sample in samples], ignored)


@torch.no_grad()
@full_precision
def dense_boxes(
    head: BaseDenseHead, dense: tuple, samples: SampleList, cfg: dict | None = None
) -> BoxBatch:
    """A stock dense head's boxes after NMS, from outputs that may be in half precision."""
    metas = [sample.metainfo for sample in samples]
    boxes = head.predict_by_feat(*dense, batch_img_metas=metas, cfg=cfg, rescale=False)
    return BoxBatch.of(boxes, dense[0][0].device)


class DenseAdapter(Adapter):
    """For a ``SingleStageDetector``, which has no RoIs."""

    @property
    def num_classes(self) -> int:
        return self.detector.bbox_head.num_classes

    def run_heads(self, features: Sequence[Tensor], samples: SampleList) -> HeadOutputs:
        return HeadOutputs(features, samples, dense=self.detector.bbox_head(features))

    def losses(self, heads: HeadOutputs, group: Group) -> dict:
        assert heads.dense is not None
        return dense_losses(self.detector.bbox_head, heads.dense, group.labelled_samples())

    def detect(
        self, features: Sequence[Tensor], samples: SampleList, threshold: float = 0
    ) -> BoxBatch:
        head = self.detector.bbox_head
        return dense_boxes(head, head(features), samples)
