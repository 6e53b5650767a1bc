from mmda.models.necks.category_alignment import CategoryAlignmentNeck
from mmda.models.necks.global_alignment import GlobalAlignmentNeck
from mmda.models.necks.instance_alignment import InstanceAlignmentNeck
from mmda.models.necks.prototype_alignment import PrototypeAlignmentNeck

__all__ = [
    'CategoryAlignmentNeck',
    'GlobalAlignmentNeck',
    'InstanceAlignmentNeck',
    'PrototypeAlignmentNeck',
]
