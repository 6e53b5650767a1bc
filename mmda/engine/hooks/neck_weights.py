"""Finding a detector's necks, and giving them their weights outside training."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from mmda.engine.checkpoint import load_checkpoint, load_weights
from mmda.engine.distributed import detector_of
from mmda.errors import UserError, first_few


def necks_of(detector: nn.Module, kind: type = nn.Module) -> dict[str, Any]:
    """The necks of one ``kind``, by name. A stock detector has none."""
    necks = getattr(detector, 'adaptation', {})
    return {name: neck for name, neck in necks.items() if isinstance(neck, kind)}


class NeckHook(Hook):
    """A hook that looks at the necks, whose weights a test would otherwise leave unloaded."""

    _trained = False
    loaded_step = 0

    def before_train(self, runner: Runner) -> None:
        self._trained = True

    def load_necks(self, runner: Runner) -> None:
        if self._trained:
            return
        detector, checkpoint = detector_of(runner), load_checkpoint(runner.cfg.load_from)
        names = [key for key in detector.state_dict() if key.startswith('adaptation.')]
        if missing := [key for key in names if key not in checkpoint.state_dict]:
            raise UserError(
                f"{checkpoint.path} lacks weights of this config's necks: {first_few(missing)}.\n"
                'Give a checkpoint of this method as training saved it, not an export.'
            )
        load_weights(detector, checkpoint.state_dict, checkpoint.path)
        self.loaded_step = checkpoint.meta.get('iter') or 0
