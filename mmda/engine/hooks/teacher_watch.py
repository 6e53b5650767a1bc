"""Notices a teacher that has collapsed."""

from statistics import fmean
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

_VANISHED = (
    'The student is learning that the target holds no objects. Lower '
    'model.self_training.threshold, raise model.burn_in or set load_from so that the teacher '
    'starts better, and check that the target images do show these classes.'
)
_EXPLODED = (
    'Most are likely false, and the student is learning them. Raise '
    'model.self_training.threshold, bring model.self_training.decay closer to 1, or lower '
    'model.self_training.weight.'
)


@HOOKS.register_module()
class TeacherWatchHook(Hook):
    """Warns once if the pseudo-labels of a ``stretch`` of steps have vanished or exploded.

    It reads the last log line's values, which have left the device already.
    """

    def __init__(self, stretch: int = 200) -> None:
        self.stretch = stretch
        self._counts: list[tuple[float, float]] = []
        self._levels: list[float] = []
        self._has_warned = False

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        logged = runner.message_hub.log_scalars
        if self._has_warned or 'train/teacher.source_labels' not in logged:
            return
        found, true = (logged[f'train/teacher.{name}'] for name in ('labels', 'source_labels'))
        self._counts.append((found.current(), true.current()))
        if len(self._counts) == self.stretch:
            level, source_level = map(fmean, zip(*self._counts, strict=True))
            self._counts.clear()
            self._judge(runner, level, source_level)

    def _judge(self, runner: Runner, level: float, source_level: float) -> None:
        self._levels.append(level)
        first, peak = self._levels[0], max(self._levels)
        # Wide bounds: a target may truly be emptier or busier, and a good teacher finds ever more.
        if level < max(source_level / 50, peak / 10):
            event, before, advice = 'have all but vanished', peak, _VANISHED
        elif level > min(10 * source_level, 3 * max(first, source_level)):
            event, before, advice = 'have exploded', first, _EXPLODED
        else:
            return
        self._has_warned = True
        earlier = f' ({before:.2f} earlier)' if before != level else ''
        runner.logger.warning(
            f'The teacher may have collapsed: its pseudo-labels {event}. Over the last '
            f'{self.stretch} steps it gave {level:.2f} a target image{earlier}, where a source '
            f'image has {source_level:.2f} boxes. {advice}'
        )
