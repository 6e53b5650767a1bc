"""An assigner for which an ignore region is never background."""

from typing import Any

from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData

DEFAULT_IGNORE_IOF_THRESHOLD = 0.5


@TASK_UTILS.register_module()
class IgnoreAwareMaxIoUAssigner(MaxIoUAssigner):
    """``MaxIoUAssigner``, which by itself skips the ignore regions of an image with no objects."""

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        result = super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        if len(gt_instances) or self.ignore_iof_thr <= 0 or not gt_instances_ignore:
            return result
        priors = get_box_tensor(pred_instances.priors)
        regions = get_box_tensor(gt_instances_ignore.bboxes)
        if self.ignore_wrt_candidates:
            overlaps = self.iou_calculator(priors, regions, mode='iof')
        else:
            overlaps = self.iou_calculator(regions, priors, mode='iof').T
        result.gt_inds[(overlaps > self.ignore_iof_thr).any(1)] = -1
        return result
