"""Keeps the evaluated detector at the top level of a state dict, as in a stock checkpoint."""

from typing import Any

from torch import Tensor

# The state dict's keys that a deployed detector does without.
TRAINING_ONLY = ('adaptation.', 'self_training.', 'student.')


def _evaluated(model: Any) -> str:
    return 'student.' if model.teacher is None else 'teacher.'


def to_checkpoint_keys(model: Any, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    """A state dict hook, which also puts those keys first."""
    inner = prefix + _evaluated(model)
    keys = [key for key in state if key.startswith(prefix)]
    for key in sorted(keys, key=lambda key: not key.startswith(inner)):
        state[key.replace(inner, prefix, 1) if key.startswith(inner) else key] = state.pop(key)


def from_checkpoint_keys(model: Any, state: dict[str, Tensor], prefix: str) -> None:
    """The reverse, in place. Without a student of its own, a checkpoint starts both alike."""
    for key in [key for key in state if key.startswith(prefix)]:
        name = key.removeprefix(prefix)
        if not name.startswith(TRAINING_ONLY):
            state.setdefault(f'{prefix}student.{name}', state[key])
            state[prefix + _evaluated(model) + name] = state.pop(key)


def report_checkpoint_keys(model: Any, incompatible: Any) -> None:
    """A hook after loading: names missing and unexpected keys as a checkpoint has them."""
    for keys in incompatible:
        keys[:] = [key.removeprefix(_evaluated(model)) for key in keys]
