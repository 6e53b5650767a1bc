"""What happens between training steps: one hook a file."""

from mmda.engine.hooks.adaptation import BurnInHook, EMATeacherHook
from mmda.engine.hooks.attention_precision import AttentionPrecisionHook
from mmda.engine.hooks.checkpoint import SafeCheckpointHook
from mmda.engine.hooks.data_agreement import DataAgreementHook
from mmda.engine.hooks.divergence import DivergenceError, DivergenceGuardHook
from mmda.engine.hooks.metrics_file import MetricsFileHook
from mmda.engine.hooks.progress import ProgressHook
from mmda.engine.hooks.teacher_watch import TeacherWatchHook

__all__ = [
    'AttentionPrecisionHook',
    'BurnInHook',
    'DataAgreementHook',
    'DivergenceError',
    'DivergenceGuardHook',
    'EMATeacherHook',
    'MetricsFileHook',
    'ProgressHook',
    'SafeCheckpointHook',
    'TeacherWatchHook',
]
