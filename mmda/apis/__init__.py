"""mmda's workflows as functions. They return typed results, and raise ``UserError`` for bad input.

They print nothing on stdout unless ``verbose=True``.
"""

from mmda.apis.adapt import adapt_detector
from mmda.apis.evaluate import ClassMetrics, EvaluationResult, evaluate_detector
from mmda.apis.export import ExportResult, export_detector
from mmda.apis.label import generate_pseudo_labels
from mmda.datasets import DataArgument
from mmda.deploy.prediction import Prediction
from mmda.deploy.predictor import Predictor
from mmda.errors import UserError
from mmda.workflows.adapt.run import AdaptationResult
from mmda.workflows.adapt.verdict import Verdict
from mmda.workflows.label import PseudoLabelResult

__all__ = [
    'AdaptationResult',
    'ClassMetrics',
    'DataArgument',
    'EvaluationResult',
    'ExportResult',
    'Prediction',
    'Predictor',
    'PseudoLabelResult',
    'UserError',
    'Verdict',
    'adapt_detector',
    'evaluate_detector',
    'export_detector',
    'generate_pseudo_labels',
]
