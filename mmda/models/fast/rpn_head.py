"""``RPNHead`` with the same weights and losses, batched and with no host sync."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmda.models.boxes import BoxBatch, Supervision, decode
from mmda.models.fast.anchors import flat_anchors, map_shapes, read_anchors, sample_anchors
from mmda.models.fast.nms import suppress
from mmda.models.fast.regression import regression_loss
from mmda.models.fast.support import runs_batched, supports_rpn
from mmda.models.sizes import image_sizes
from mmda.models.tensors import take, to_fp32


@MODELS.register_module()
class FastRPNHead(RPNHead):
    """A drop-in ``RPNHead``. Settings that it does not cover run on the stock code."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.covered = supports_rpn(self)

    def batched_loss(
        self, x: Sequence[Tensor], truth: Supervision, data_samples: SampleList
    ) -> dict[str, Tensor]:
        samples = sample_anchors(self, x, truth, data_samples)
        logits, deltas = read_anchors(self, x, samples.index)
        positives, drawn = samples.positive.sum(1), samples.valid.sum(1)
        # The stock head counts one positive and one negative even where there is none.
        count = (positives.clamp(min=1) + (drawn - positives).clamp(min=1)).sum()
        return {
            'loss_rpn_cls': self.loss_cls(
                logits.view(-1, 1),
                samples.positive.view(-1, 1).float(),
                samples.valid.view(-1, 1).float(),
                avg_factor=count,
            ),
            'loss_rpn_bbox': regression_loss(self, deltas, samples, count),
        }

    @torch.no_grad()
    def propose(self, x: Sequence[Tensor], data_samples: SampleList, cfg: dict) -> BoxBatch:
        """Each image's ``cfg.max_per_img`` proposals, best first."""
        device, nms_pre = x[0].device, cfg.get('nms_pre', -1)
        dense, levels, first = self(x), [], 0
        # On older torch the loss would reuse these casts of the weights, which carry no gradient.
        torch.clear_autocast_cache()
        for level, (logits, deltas) in enumerate(zip(*dense, strict=True)):
            logits = to_fp32(logits.permute(0, 2, 3, 1).flatten(1))
            total = logits.shape[1]
            logits, index = logits.topk(nms_pre if 0 < nms_pre < total else total)
            deltas = take(deltas.permute(0, 2, 3, 1).reshape(len(index), total, 4), index)
            levels.append((logits, to_fp32(deltas), index + first, torch.full_like(index, level)))
            first += total
        logits, deltas, index, level_ids = (
            torch.cat(part, 1) for part in zip(*levels, strict=True)
        )
        anchors, _ = flat_anchors(self.prior_generator, map_shapes(x), device)
        boxes = decode(self.bbox_coder, anchors[index], deltas, image_sizes(data_samples, device))
        valid = (boxes[..., 2:] - boxes[..., :2] > cfg.get('min_bbox_size', -1)).all(-1)
        candidates = BoxBatch(boxes, valid, level_ids, logits.sigmoid())
        proposals = suppress(candidates, cfg['nms']['iou_threshold'], cfg['max_per_img'])
        return replace(proposals, labels=torch.zeros_like(proposals.labels))

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, proposal_cfg: dict | None = None
    ) -> tuple[dict, Sequence[InstanceData]]:
        cfg = proposal_cfg or self.test_cfg
        if not runs_batched(self, cfg):
            return super().loss_and_predict(x, batch_data_samples, proposal_cfg)
        truth = Supervision.of(batch_data_samples, x[0].device)
        losses = self.batched_loss(x, truth, batch_data_samples)
        return losses, self.propose(x, batch_data_samples, cfg)

    def predict(
        self, x: Sequence[Tensor], batch_data_samples: SampleList, rescale: bool = False
    ) -> Sequence[InstanceData]:
        if rescale or not runs_batched(self, self.test_cfg):
            return super().predict(x, batch_data_samples, rescale)
        return list(self.propose(x, batch_data_samples, self.test_cfg))
