from mmda.models.layers.attention import MemoryGuidedAttention
from mmda.models.layers.gradient import GradientReversal, scale_gradient
from mmda.models.layers.grouped_mlp import GroupedMLP
from mmda.models.layers.memory import CategoryMemory
from mmda.models.layers.proposal_graph import ProposalGraph

__all__ = [
    'CategoryMemory',
    'GroupedMLP',
    'GradientReversal',
    'MemoryGuidedAttention',
    'ProposalGraph',
    'scale_gradient',
]
