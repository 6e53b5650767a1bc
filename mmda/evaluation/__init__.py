"""Metrics."""

from mmda.evaluation.ap50_metric import AP50Metric

__all__ = ['AP50Metric']
