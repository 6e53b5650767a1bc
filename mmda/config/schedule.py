"""Keeps a config's step counts in proportion to ``train_cfg.max_iters``.

A config asks for this with ``schedule_iters``, the length that its step counts are written for.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from mmengine import Config

from mmda.config.plain import reload_config
from mmda.errors import UserError

_SAVING = 'default_hooks.checkpoint.interval'
_MAY_BE_ZERO = ('burn_in', 'ramp', 'begin')


def max_iters_of(cfg: Config) -> int | None:
    """``train_cfg.max_iters``; None for a run of epochs."""
    steps = (cfg.get('train_cfg') or {}).get('max_iters')
    if not isinstance(steps, int | None):
        raise UserError(f'train_cfg.max_iters = {steps!r}. Write it as a whole number.')
    return steps


def _places(cfg: Config) -> Iterator[tuple[str, Any, Any]]:
    """Each positive step count: its dotted key, the dict or list that holds it, and its index."""
    holders = [
        ('model', cfg.get('model'), ('burn_in', 'ramp')),
        ('train_cfg', cfg.get('train_cfg'), ('val_interval', 'val_begin')),
        (
            'default_hooks.checkpoint',
            (cfg.get('default_hooks') or {}).get('checkpoint'),
            ['interval'],
        ),
    ]
    schedulers = cfg.get('param_scheduler') or []
    for number, part in enumerate([schedulers] if isinstance(schedulers, dict) else schedulers):
        if not part.get('by_epoch', True):
            key = f'param_scheduler.{number}'
            holders.append((key, part, ('begin', 'end', 'T_max', 'step_size')))
            if isinstance(milestones := part.get('milestones'), list):
                yield from (
                    (f'{key}.milestones.{i}', milestones, i) for i in range(len(milestones))
                )
    for key, holder, names in holders:
        for name in names:
            if holder and isinstance(holder.get(name), int) and holder[name] > 0:
                yield f'{key}.{name}', holder, name


def _counts(cfg: Config) -> dict[str, int]:
    return {key: holder[index] for key, holder, index in _places(cfg)}


def _is_among(key: str, keys: Collection[str]) -> bool:
    return any(f'{key}.'.startswith(f'{other}.') for other in keys)


def _read_base_configs(cfg: Config) -> list[Config]:
    if not (cfg.filename and Path(cfg.filename).is_file()):
        return []
    paths = [Path(cfg.filename).parent / name for name in Config._get_base_files(cfg.filename)]
    return [Config.fromfile(path, import_custom_modules=False) for path in paths if path.is_file()]


def _get_reference_counts(cfg: Config, schedule_iters: int) -> dict[str, int]:
    """Return the step counts of a config file as they were before ``max_iters`` was changed."""
    counts = _counts(cfg)
    if max_iters_of(cfg) in (None, schedule_iters):
        return counts
    bases = _read_base_configs(cfg)
    if any(base.get('schedule_iters') == schedule_iters for base in bases):
        inherited_counts = {}
        for base in bases:
            inherited_counts.update(_get_reference_counts(base, schedule_iters))
        return inherited_counts
    if bases or 'type' not in (cfg.get('model') or {}):
        return counts
    # A complete config was edited in place. Its decay shows whether the counts were edited too.
    begins, ends = ({n for k, n in counts.items() if k.endswith(s)} for s in ('.begin', '.end'))
    if schedule_iters not in ends:
        return {}
    if counts.get('model.burn_in', 0) in {0, *begins}:
        return counts
    return {key: count for key, count in counts.items() if not key.startswith('model.')}


def _find_changed_counts(written: Config) -> set[str]:
    """Return the keys of the step counts that a config file changed along with ``max_iters``."""
    reference_counts = _get_reference_counts(written, written.schedule_iters)
    return {key for key, count in _counts(written).items() if count != reference_counts.get(key)}


def _scaled(written: Config, steps: int) -> dict[str, int]:
    """The step counts of a config's file, for a run of ``steps``."""
    counts, changed_keys = _counts(written), _find_changed_counts(written)
    interval, scaled = counts.get(_SAVING), {}
    for key, count in counts.items():
        length = written.train_cfg.max_iters if key in changed_keys else written.schedule_iters
        scaled[key] = count * steps // length
        # What fell on a checkpoint still does, so that a baseline saves its methods' burn-in.
        if interval and count % interval == 0 and count != length and interval * steps >= length:
            scaled[key] = count // interval * (interval * steps // length)
        if steps != length and not key.endswith(_MAY_BE_ZERO):
            # A warm-up that ends at step 1 would leave the learning rate at its start for good.
            scaled[key] = max(scaled[key], 2 if key.endswith('.end') else 1)
    return scaled


def scale_schedule(cfg: Config, given: Collection[str] = ()) -> None:
    """Fit the step counts to ``max_iters`` in place, but for those that the user set with it.

    Those are the dotted keys ``given``, and whatever was changed after the file was read.
    """
    steps, length = max_iters_of(cfg), cfg.get('schedule_iters')
    if not (steps and steps > 0 and length) or steps == length:
        return
    written = reload_config(cfg)
    written.setdefault('schedule_iters', length)
    before = _counts(written) if length == written.schedule_iters else _scaled(written, length)
    after = _scaled(written, steps)
    for key, holder, index in _places(cfg):
        if holder[index] == before.get(key) and not _is_among(key, given):
            holder[index] = after[key]
    cfg.schedule_iters = steps


def keep_elapsed_schedule(cfg: Config, saved: Config, step: int) -> None:
    """Undo, in place, the scaling of what a run had behind it when it saved at ``step``.

    A run that is extended thus never goes back into its burn-in or warm-up.
    """
    steps, old_steps = max_iters_of(cfg), max_iters_of(saved)
    if not (steps and old_steps and cfg.get('schedule_iters')):
        return
    if steps == old_steps and 'schedule_iters' in saved and not saved.get('keeps_schedule'):
        return
    written = reload_config(cfg)
    if written.get('keeps_schedule') and max_iters_of(written) == steps:
        return  # The extended run's own saved config.
    written.setdefault('schedule_iters', steps)
    old, defaults = _counts(saved), _scaled(written, steps)
    changed_keys = _find_changed_counts(written) if max_iters_of(written) == steps else ()
    for key, holder, index in _places(cfg):
        count = old.get(key, 0 if key.endswith(_MAY_BE_ZERO) else None)
        if key.startswith(('train_cfg', 'default_hooks')):  # Intervals change no result.
            continue
        if count is None or holder[index] != defaults.get(key) or key in changed_keys:
            continue
        reached = old.get('model.burn_in', 0) if key == 'model.ramp' else count
        if steps == old_steps or (reached <= step and count != old_steps):
            holder[index] = count
    cfg.keeps_schedule = True  # for when it is resumed again
