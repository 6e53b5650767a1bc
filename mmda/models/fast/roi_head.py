"""``StandardRoIHead`` with the same weights and losses, on a fixed number of RoIs."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmda.models.boxes import BoxBatch, Supervision, decode
from mmda.models.fast.nms import suppress
from mmda.models.fast.regression import regression_loss
from mmda.models.fast.roi_reader import read_rois
from mmda.models.fast.sampling import UNUSED, Samples, match, sample
from mmda.models.fast.support import runs_batched, supports_boxes
from mmda.models.sizes import image_sizes
from mmda.models.tensors import masked_mean, upload


def sample_rois(head: StandardRoIHead, proposals: BoxBatch, truth: Supervision) -> Samples:
    """The boxes that ``head`` trains on, drawn by its own assigner's and sampler's settings."""
    priors, objects = proposals.boxes, truth.objects
    matches = match(head.bbox_assigner, priors, proposals.valid, truth)
    if head.bbox_sampler.add_gt_as_proposals:
        rows = torch.arange(objects.valid.shape[1], device=priors.device)
        matches = torch.cat([torch.where(objects.valid, rows, UNUSED), matches], 1)
        priors = torch.cat([objects.boxes, priors], 1)
    return sample(head.bbox_sampler, priors, matches, objects)


@MODELS.register_module()
class FastRoIHead(StandardRoIHead):
    """A drop-in ``StandardRoIHead``. Masks, and settings it does not cover, train on stock code."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.covered = self.with_bbox and supports_boxes(self)

    def batched_loss(
        self, x: Sequence[Tensor], proposals: BoxBatch, truth: Supervision
    ) -> dict[str, Tensor]:
        head = self.bbox_head
        samples = sample_rois(self, proposals, truth)
        outputs = read_rois(self, x, samples.priors)
        logits, valid = outputs.logits.flatten(0, 1), samples.valid.flatten().float()
        labels = torch.where(samples.positive, samples.matched.labels, head.num_classes).flatten()
        count = valid.sum().clamp(min=1)
        deltas = outputs.deltas_of(samples.matched.labels)
        return {
            'loss_cls': head.loss_cls(logits, labels, valid, avg_factor=count),
            'acc': 100 * masked_mean(logits.argmax(1) == labels, valid),
            'loss_bbox': regression_loss(head, deltas, samples, count),
        }

    @torch.no_grad()
    def detect(
        self,
        x: Sequence[Tensor],
        proposals: BoxBatch,
        metas: Sequence[dict] | SampleList,
        cfg: dict,
        rescale: bool,
    ) -> BoxBatch:
        """Each image's ``cfg.max_per_img`` detections, best first."""
        head, device = self.bbox_head, x[0].device
        outputs = read_rois(self, x, proposals.boxes)
        priors = proposals.boxes[:, :, None].expand_as(outputs.deltas).flatten(1, 2)
        boxes = decode(
            head.bbox_coder, priors, outputs.deltas.flatten(1, 2), image_sizes(metas, device)
        )
        if rescale:
            factors = [[1 / factor for factor in meta['scale_factor']] * 2 for meta in metas]
            boxes = boxes * upload(factors, device).to(boxes.dtype)[:, None]
        scores = outputs.logits.softmax(-1)[..., :-1]
        valid = (scores > cfg['score_thr']) & proposals.valid[..., None]
        labels = torch.arange(head.num_classes, device=device).expand_as(scores)
        candidates = BoxBatch(boxes, valid.flatten(1), labels.flatten(1), scores.flatten(1))
        return suppress(candidates, cfg['nms']['iou_threshold'], cfg['max_per_img'])

    def loss(
        self,
        x: Sequence[Tensor],
        rpn_results_list: Sequence[InstanceData],
        batch_data_samples: SampleList,
    ) -> dict:
        if not runs_batched(self):
            return super().loss(x, rpn_results_list, batch_data_samples)
        device = x[0].device
        truth = Supervision.of(batch_data_samples, device)
        return self.batched_loss(x, BoxBatch.of(rpn_results_list, device), truth)

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: Sequence[InstanceData],
        rcnn_test_cfg: dict,
        rescale: bool = False,
    ) -> list[InstanceData]:
        if rcnn_test_cfg is None or not runs_batched(self, rcnn_test_cfg):
            return super().predict_bbox(
                x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale
            )
        proposals = BoxBatch.of(rpn_results_list, x[0].device)
        return list(self.detect(x, proposals, batch_img_metas, rcnn_test_cfg, rescale))
