"""Which run a config describes, told from its settings and never from its name.

It decides which checkpoints a run may resume, and which runs a table may compare.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from mmdet.registry import MODELS

from mmda.config.load import seed_of
from mmda.config.plain import plain_values
from mmda.nesting import nested_dicts

_METHOD_KEYS = ('adaptation', 'self_training', 'num_rois')
_SCHEDULE_KEYS = ('burn_in', 'ramp')
_UNTYPED = {'self_training': 'SelfTraining', 'memory': 'CategoryMemory'}
_NECK_WEIGHTS = ('adaptation', 'discriminator', 'attentions')
_RECIPE_KEYS = ('param_scheduler', 'auto_scale_lr', 'precision', 'val_evaluator')


def _text(*settings: Any) -> str:
    return json.dumps(plain_values(settings), sort_keys=True, default=str)


def _without_defaults(settings: Any, kind: str | None = None) -> Any:
    """A part's settings but those at their class's default: stating one makes no other run."""
    if not isinstance(settings, dict):
        return settings
    name = settings.get('type', kind)
    # A look-up in the registry itself would import any module that a checkpoint names.
    built = MODELS.module_dict.get(name) if isinstance(name, str) else None
    defaults = {k: p.default for k, p in signature(built).parameters.items()} if built else {}
    given = {k: _without_defaults(v, _UNTYPED.get(k)) for k, v in settings.items()}
    if given.get('memory') == {}:
        del given['memory']
    if given.get('objective', 'soft') is None:  # No pseudo-label is made.
        given.pop('threshold', None)
    return {k: v for k, v in given.items() if k not in defaults or v != defaults[k]}


def _split_optimizer(wrapper: Mapping[str, Any]) -> tuple[list, dict]:
    """The detector's settings, and the necks' own, which belong to the method."""
    shared = dict(wrapper)
    by_weight = dict(shared.pop('paramwise_cfg', None) or {})
    custom = dict(by_weight.pop('custom_keys', None) or {})
    of_necks = {key: custom.pop(key) for key in list(custom) if key.startswith(_NECK_WEIGHTS)}
    return [shared, by_weight, custom], of_necks


@dataclass(frozen=True)
class RunIdentity:
    """Equal for runs that differ only in their seed. The strings serve only to be compared.

    Attributes:
        recipe: The detector, initial weights, schedule, augmentation and the target's val set.
        source: The labelled training data.
        method: What is added to the recipe.
        teacher: The settings of self-training that act without target images; '' if there is none.
        adapts: Whether it is a method that trains on target images.
        is_oracle: Whether the config declares ``role = 'oracle'``. The role changes no training
            step, so equality ignores it, and ``adapts``, which depends on it.
        parts: What it trains beyond a source-only run, such as ``adaptation.image``.
        fixed: What may not change within a work dir, by name.
        fixed_without_paths: The same without the locations of the data and the labeller.
    """

    recipe: str
    source: str
    method: str
    teacher: str
    adapts: bool = field(compare=False)
    is_oracle: bool = field(compare=False)
    parts: frozenset[str]
    fixed: dict[str, Any] = field(compare=False)
    fixed_without_paths: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, cfg: Mapping[str, Any]) -> 'RunIdentity':
        """Of a training config, after ``apply_fog_level``."""
        detector, loader = dict(cfg['model']), cfg['train_dataloader']
        added = {key: detector.pop(key, None) for key in _METHOD_KEYS}
        added['labeller'] = cfg.get('labeller')
        schedule = [detector.pop(key, 0) for key in _SCHEDULE_KEYS]
        data, sampler = loader['dataset'], loader.get('sampler') or {}
        source, target = dict(data.get('source') or data), data.get('target') or {}
        val = (cfg.get('val_dataloader') or {}).get('dataset') or {}
        optimizer, neck_optimizer = _split_optimizer(cfg.get('optim_wrapper') or {})
        recipe = _text(
            detector,
            # With resume=True it is where the run went on from, such as a shared burn-in.
            cfg.get('first_load_from' if cfg.get('resume') is True else 'load_from'),
            [cfg['train_cfg'].get(key) for key in ('max_iters', 'max_epochs')],
            optimizer,
            [cfg.get(key) for key in _RECIPE_KEYS],
            cfg.get('world_size', 1),  # Several processes multiply the batch.
            sampler.get('num_source', loader.get('batch_size')),
            source.pop('pipeline', None),
            val.get('target', val),
        )
        parts = {f'adaptation.{name}' for name, neck in (added['adaptation'] or {}).items() if neck}
        teacher = ''
        if (options := added['self_training']) is not None:  # An empty dict is a teacher too.
            # Masks fall on the target alone.
            view = {k: v for k, v in (options.get('view') or {}).items() if k != 'mask_ratio'}
            teacher = _text(options.get('decay'), view) if options.get('in_burn_in', True) else ''
            if options.get('objective', 'soft'):
                parts.add('self_training on target images')
        if added['labeller']:
            parts.add('labeller')
        labelled = data.get('labelled') if sampler.get('num_labelled') else None
        is_oracle = cfg.get('role') == 'oracle'
        adapts = bool(parts or (labelled and not is_oracle))
        if labelled:
            parts.add('labelled target images')
        counts = [sampler.get(key, 0) for key in ('num_target', 'num_labelled')]
        added = _without_defaults(added)
        return cls(
            recipe,
            _text(source),
            _text(added, schedule, neck_optimizer, target, labelled, counts),
            teacher,
            adapts,
            is_oracle,
            parts=frozenset(parts | {'self_training'} if teacher else parts),
            fixed={
                'model': _text(detector, added),
                'training data': _text(data, sampler),
                'seed': seed_of(cfg),
            },
            fixed_without_paths={
                'model': _text(detector, {k: v for k, v in added.items() if k != 'labeller'}),
                'training data': _text(
                    [part['pipeline'] for part in nested_dicts(data) if 'pipeline' in part], sampler
                ),
                'seed': seed_of(cfg),
            },
        )

    @property
    def uses_target(self) -> bool:
        """Whether target images, labelled or not, join the source's after a burn-in."""
        return bool(self.parts - {'self_training'})

    def differences(self, other: 'RunIdentity', ignore_paths: bool = False) -> list[str]:
        """Return what keeps one run from resuming in the other's work dir. Schedules may change."""
        first, second = self.fixed, other.fixed
        if ignore_paths:
            first, second = self.fixed_without_paths, other.fixed_without_paths
        return [name for name, value in first.items() if second[name] != value]

    def is_reference_for(self, other: 'RunIdentity') -> bool:
        """Whether this is a baseline or an oracle to hold ``other`` against."""
        return (
            not self.adapts
            and self.recipe == other.recipe
            and (self.is_oracle or self.source == other.source)
            and (not self.teacher or bool(other.teacher))
        )

    def is_burn_in_of(self, other: 'RunIdentity') -> bool:
        """Whether this run's steps are exactly those that ``other`` takes before it adapts."""
        ours, theirs = ((each.recipe, each.source, each.teacher) for each in (self, other))
        return other.uses_target and not self.uses_target and ours == theirs
