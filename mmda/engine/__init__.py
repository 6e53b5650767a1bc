"""The runner, its loop and hooks, and its checkpoints."""

from mmda.engine.allocator import keep_freed_memory
from mmda.engine.checkpoint import Checkpoint, load_checkpoint, load_weights
from mmda.engine.device import describe_device
from mmda.engine.hooks import DivergenceError, ProgressHook, TeacherWatchHook
from mmda.engine.runner import AdaptationRunner
from mmda.engine.work_dir import checkpoint_to_resume, locked, saved_checkpoints, work_dir_of

__all__ = [
    'AdaptationRunner',
    'Checkpoint',
    'DivergenceError',
    'ProgressHook',
    'TeacherWatchHook',
    'checkpoint_to_resume',
    'describe_device',
    'keep_freed_memory',
    'load_checkpoint',
    'load_weights',
    'locked',
    'saved_checkpoints',
    'work_dir_of',
]
