"""One adapter for each family of detectors: the only code of a step that knows their heads."""

from mmda.models.adapters.base import Adapter, HeadOutputs
from mmda.models.adapters.dense import DenseAdapter
from mmda.models.adapters.detr import DETRAdapter
from mmda.models.adapters.two_stage import TwoStageAdapter

__all__ = ['Adapter', 'DETRAdapter', 'DenseAdapter', 'HeadOutputs', 'TwoStageAdapter']
