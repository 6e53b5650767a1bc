"""DETR, Deformable DETR, DINO and their kind."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from mmda.models.adapters.base import Adapter, HeadOutputs
from mmda.models.batch import Group
from mmda.models.boxes import BoxBatch
from mmda.models.layers import scale_gradient
from mmda.models.sizes import image_sizes
from mmda.models.step import RoIs
from mmda.models.tensors import full_precision, take


class DETRAdapter(Adapter):
    """For a ``DetectionTransformer``, whose decoder's queries stand in for RoIs.

    DINO makes denoising queries of the labels, so the transformer runs apart for each group. It
    runs in fp32, as its sampling points and boxes are fractions of the image.
    """

    @property
    def num_classes(self) -> int:
        return self.detector.bbox_head.num_classes

    def _decode(self, features: Sequence[Tensor], samples: SampleList) -> dict[str, Any]:
        return self.detector.forward_transformer([f.contiguous() for f in features], samples)

    @full_precision
    def _run(
        self, method: Any, features: Sequence[Tensor], samples: SampleList, **options: Any
    ) -> Any:
        return method(**self._decode(features, samples), batch_data_samples=samples, **options)

    def run_heads(self, features: Sequence[Tensor], samples: SampleList) -> HeadOutputs:
        return HeadOutputs(features, samples)

    def losses(self, heads: HeadOutputs, group: Group) -> dict:
        return self._run(self.detector.bbox_head.loss, heads.features, group.labelled_samples())

    def detect(
        self, features: Sequence[Tensor], samples: SampleList, threshold: float = 0
    ) -> BoxBatch:
        found = self._run(self.detector.bbox_head.predict, features, samples, rescale=False)
        return BoxBatch.of(found, features[0].device)

    def roi_sizes(self, features: Sequence[Tensor]) -> tuple[int, int]:
        return self.detector.embed_dims, self.detector.embed_dims

    @full_precision
    def _queries(self, features: Sequence[Tensor], metas: Sequence[dict]) -> Sequence[Tensor]:
        """The last layer's states, logits and boxes, each [B, Q, ...], with no label in play."""
        no_boxes = features[0].new_zeros(0, 4)
        nothing = InstanceData(bboxes=no_boxes, labels=no_boxes[:, 0].long())
        samples = [DetDataSample(metainfo=meta, gt_instances=nothing) for meta in metas]
        decoded = self._decode(features, samples)
        states = [decoded[key] for key in ('hidden_states', 'references') if key in decoded]
        return [layers[-1] for layers in (states[0], *self.detector.bbox_head(*states))]

    def read_rois(self, heads: HeadOutputs, count: int, gradient: float | Tensor = 1.0) -> RoIs:
        states, logits, boxes = self._queries(heads.features, heads.metas)
        if self.detector.bbox_head.loss_cls.use_sigmoid:
            classes = logits.detach().sigmoid()
            scores = torch.cat([classes, 1 - classes.amax(-1, keepdim=True)], -1)
        else:
            scores = logits.detach().softmax(-1)
        objectness, best = (1 - scores[..., -1]).topk(min(count, scores.shape[1]))
        sizes = image_sizes(heads.samples, boxes.device).repeat(1, 2)[:, None]
        corners = bbox_cxcywh_to_xyxy(take(boxes.detach(), best)) * sizes
        proposals = BoxBatch(corners, best >= 0, torch.zeros_like(best), objectness)
        embedding = scale_gradient(take(states, best), gradient)
        return RoIs(proposals, embedding[..., None, None], embedding, take(scores, best), corners)
