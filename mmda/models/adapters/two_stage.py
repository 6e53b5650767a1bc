"""Faster R-CNN, Mask R-CNN, Cascade R-CNN and their kind."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmda.models.adapters.base import Adapter, HeadOutputs
from mmda.models.adapters.dense import dense_boxes, dense_losses
from mmda.models.adapters.distillation import distil_rois, distil_rpn
from mmda.models.batch import Group
from mmda.models.boxes import BoxBatch, decode
from mmda.models.fast.roi_reader import first_stage, is_readable, read_rois
from mmda.models.fast.support import runs_batched, supports_boxes, supports_rpn
from mmda.models.layers import scale_gradient
from mmda.models.sizes import image_sizes
from mmda.models.step import RoIs
from mmda.models.tensors import full_precision, to_fp32


def _for_stock(features: Sequence[Tensor]) -> list[Tensor]:
    """Stock extractors cast boxes to the features' type, and mmcv wants them contiguous."""
    return [level.contiguous() for level in to_fp32(features)]


class TwoStageAdapter(Adapter):
    """For a ``TwoStageDetector``. A mask head is trained on true labels, unless it is frozen."""

    def __init__(self, detector: Any, layers: Sequence[str] = ()) -> None:
        super().__init__(detector, layers)
        self.rpn_head, self.roi_head = detector.rpn_head, detector.roi_head
        self.can_distil = supports_rpn(self.rpn_head) and supports_boxes(self.roi_head)

    @property
    def num_classes(self) -> int:
        return first_stage(self.roi_head)[1].num_classes

    @contextmanager
    def _masks(self, wanted: bool) -> Iterator[None]:
        """A RoI head runs its mask branch whenever it has one."""
        mask_head = getattr(self.roi_head, 'mask_head', None)
        if mask_head is None or (wanted and any(p.requires_grad for p in mask_head.parameters())):
            yield
            return
        self.roi_head.mask_head = None
        try:
            yield
        finally:
            self.roi_head.mask_head = mask_head

    def _propose(self, features: Sequence[Tensor], samples: SampleList, cfg: dict) -> HeadOutputs:
        heads = HeadOutputs(features, samples)
        if runs_batched(self.rpn_head, cfg):
            heads.proposals = self.rpn_head.propose(features, heads.samples, cfg)
        else:
            heads.dense = self.rpn_head(features)
            heads.proposals = dense_boxes(self.rpn_head, heads.dense, samples, cfg)
        return heads

    def run_heads(self, features: Sequence[Tensor], samples: SampleList) -> HeadOutputs:
        cfg = self.detector.train_cfg.get('rpn_proposal', self.detector.test_cfg.rpn)
        return self._propose(features, samples, cfg)

    def losses(self, heads: HeadOutputs, group: Group) -> dict:
        rpn, roi = self.rpn_head, self.roi_head
        if heads.dense is None:
            losses = rpn.batched_loss(heads.features, group.truth, heads.samples)
        else:
            losses = dense_losses(rpn, heads.dense, group.labelled_samples(), one_class=True)
            losses = {key if 'rpn' in key else f'rpn_{key}': value for key, value in losses.items()}
        with self._masks(wanted=not group.is_pseudo):
            if runs_batched(roi):
                return losses | roi.batched_loss(heads.features, heads.proposals, group.truth)
            features = _for_stock(heads.features)
            return losses | roi.loss(features, heads.proposals, group.labelled_samples())

    def detect(
        self, features: Sequence[Tensor], samples: SampleList, threshold: float = 0
    ) -> BoxBatch:
        cfg, roi = self.detector.test_cfg, self.roi_head
        heads = self._propose(features, samples, cfg.rpn)
        with self._masks(wanted=False):
            if runs_batched(roi, cfg.rcnn):
                # A box is only ever suppressed by a better one.
                rcnn = {**cfg.rcnn, 'score_thr': max(cfg.rcnn.score_thr, threshold - 1e-6)}
                return roi.detect(features, heads.proposals, samples, rcnn, rescale=False)
            proposals = list(heads.proposals or ())
            found = full_precision(roi.predict)(_for_stock(features), proposals, samples, False)
        return BoxBatch.of(found, features[0].device)

    def distil(self, heads: HeadOutputs, group: Group, teacher: Any, features: Any) -> dict:
        losses = distil_rpn(teacher.rpn_head, features, self.rpn_head, heads, group.truth)
        return losses | distil_rois(teacher.roi_head, features, self.roi_head, heads, group.truth)

    def roi_sizes(self, features: Sequence[Tensor]) -> tuple[int, int] | None:
        if not is_readable(self.roi_head):
            return None
        outputs = read_rois(self.roi_head, features, torch.tensor([[[0.0, 0.0, 64.0, 64.0]]]))
        return outputs.pooled.numel(), outputs.embedding.numel()

    def read_rois(self, heads: HeadOutputs, count: int, gradient: float | Tensor = 1.0) -> RoIs:
        assert heads.proposals is not None
        proposals = heads.proposals[:, :count]
        outputs = read_rois(self.roi_head, heads.features, proposals.boxes)
        # Confidences only weigh the necks' terms: with a gradient, lowering them would pay.
        scores = outputs.logits.detach().softmax(-1)
        deltas = outputs.deltas_of(scores[..., :-1].argmax(-1)).detach()
        coder = first_stage(self.roi_head)[1].bbox_coder
        return RoIs(
            proposals,
            pooled=scale_gradient(outputs.pooled, gradient),
            embedding=scale_gradient(outputs.embedding, gradient),
            scores=scores,
            refined=decode(
                coder, proposals.boxes, deltas, image_sizes(heads.samples, deltas.device)
            ),
        )
