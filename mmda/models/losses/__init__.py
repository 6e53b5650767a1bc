from mmda.models.losses.contrastive import ClassReweightedContrastiveLoss
from mmda.models.losses.domain import FocalDomainLoss, LeastSquaresDomainLoss, domain_accuracy
from mmda.models.losses.memory import MemoryLoss, SimilarityLoss

__all__ = [
    'ClassReweightedContrastiveLoss',
    'FocalDomainLoss',
    'LeastSquaresDomainLoss',
    'MemoryLoss',
    'SimilarityLoss',
    'domain_accuracy',
]
