"""Makes sure that every ``--cfg-options`` key reaches something."""

import copy
import difflib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from mmengine import Config
from mmengine.hooks import CheckpointHook
from torch.utils.data import DataLoader

from mmda.config.plain import plain_values, reload_config
from mmda.errors import UserError
from mmda.nesting import nested_dicts

# The top-level keys that a runner or a command reads. Any other is a variable of the file.
READ_KEYS = (
    'activation_checkpointing', 'auto_scale_lr', 'compile', 'custom_hooks', 'data_preprocessor',
    'default_hooks', 'default_scope', 'efficient_conv_bn_eval', 'env_cfg', 'experiment_name',
    'find_unused_parameters', 'labeller', 'launcher', 'load_from', 'log_level', 'log_processor',
    'model', 'model_wrapper_cfg', 'optim_wrapper', 'param_scheduler', 'precision', 'randomness',
    'resume', 'runner_type', 'schedule_iters', 'scored_on_training_images', 'sync_bn', 'test_cfg',
    'test_dataloader', 'test_evaluator', 'train_cfg', 'train_dataloader', 'tta_model',
    'tta_pipeline', 'val_cfg', 'val_dataloader', 'val_evaluator', 'visualizer', 'work_dir',
    'output_classes', 'role', 'tiling',
)  # fmt: skip
_OF_THE_MODEL = {'adaptation', 'self_training'}
# An attribute of the Config object and not a key, so that it is copied but never saved.
_COMPLETED_ATTRIBUTE = '_has_completed_overrides'


def _arguments(function: Callable) -> str:
    return ' '.join(inspect.signature(function).parameters)


# A class refuses an argument that it does not know. These dicts would take any key, so each has
# the keys that it may gain.
_OPTIONAL = {
    'auto_scale_lr': 'enable base_batch_size',
    'randomness': 'seed deterministic diff_rank_seed',
    'env_cfg': 'cudnn_benchmark dist_cfg mp_cfg resource_limit',
    r'env_cfg\.mp_cfg': 'mp_start_method opencv_num_threads',
    r'default_hooks\.checkpoint': f'type priority {_arguments(CheckpointHook)}',
    r'optim_wrapper\.paramwise_cfg': 'custom_keys bias_lr_mult bias_decay_mult norm_decay_mult '
    'dwconv_decay_mult flat_decay_mult dcn_offset_lr_mult bypass_duplicate decay_rate decay_type '
    'num_layers',
    r'optim_wrapper\.paramwise_cfg\.custom_keys\.\w+': 'lr_mult decay_mult',
    r'\w+_dataloader': f'num_batch_per_epoch {_arguments(DataLoader)}',
    r'\w+_dataloader\..*metainfo': 'classes palette',
    r'model\.(train|test)_cfg(\.\w+)?': 'debug',
    r'model\.train_cfg.*\.sampler': 'neg_pos_ub add_gt_as_proposals floor_thr floor_fraction '
    'num_bins',
    r'model\.(train|test)_cfg.*\.nms': 'class_agnostic split_thr max_num score_threshold min_score '
    'sigma method',
}


def _child(node: Any, name: str) -> Any:
    if isinstance(node, list | tuple):
        return node[int(name)] if name.isdigit() and int(name) < len(node) else None
    return node.get(name) if isinstance(node, dict | Config) else None


def _refuse(key: str, name: str, known: Collection[str]) -> UserError:
    close = difflib.get_close_matches(name, known, n=1)
    fix = f'Did you mean {close[0]} for {name}?' if close else 'Name the setting itself.'
    return UserError(f'--cfg-options {key} would change nothing: nothing reads it. {fix}')


def _check_spelling(written: Config, key: str) -> None:
    names, node = key.split('.'), written
    for depth, name in enumerate(names):
        for pattern, optional in _OPTIONAL.items():
            if re.fullmatch(pattern, '.'.join(names[:depth])) and isinstance(node, dict | None):
                known = [*(node or ()), *optional.split(), '_delete_']
                if name not in known:
                    raise _refuse(key, name, known)
        node = _child(node, name)


def _check_effect(cfg: Config, key: str) -> None:
    """Raise UserError if the config's method does not read the setting that ``key`` overrides."""
    model, labeller = cfg.get('model') or {}, cfg.get('labeller') or {}
    self_training, names = model.get('self_training') or {}, key.removeprefix('model.').split('.')
    unread: tuple[str, ...]
    if names[0] == 'self_training' and self_training.get('objective', 'soft') is None:
        unread, cause = ('threshold', 'labeller', 'weight', 'regress'), 'its objective is None'
    elif names[0] == 'labeller' and labeller.get('vit', 'auto') is None:
        unread, cause = ('steps', 'scale', 'cache_gb'), 'labeller.vit is None'
    else:
        return
    if names[1:] and names[1] in unread:
        raise UserError(f'--cfg-options {key} would change nothing, because {cause}.')


def _hand_on(cfg: Config, written: Config, name: str) -> bool:
    """Give a variable's new value to the settings that copied it. Are there any?"""
    old, found = written.get(name), False
    for settings in list(nested_dicts([cfg.get(key) for key in READ_KEYS])):
        for key, value in settings.items():
            # Any other setting may hold the same number or string by chance.
            is_copy = value in (old, cfg[name]) if isinstance(old, dict | list) else False
            if is_copy or key == name == 'fog_level':
                settings[key], found = copy.deepcopy(cfg[name]), True
    return found


def complete_overrides(cfg: Config, keys: Collection[str]) -> None:
    """Make the dotted ``keys``, which are merged into ``cfg``, take effect, or refuse them."""
    vars(cfg)[_COMPLETED_ATTRIBUTE] = True
    if not keys:
        return
    written = reload_config(cfg)
    imports = (cfg.get('custom_imports') or {}).get('imports', 'mmda')
    has_own_code = imports not in ('mmda', ['mmda'])  # which may read any variable
    for key in keys:
        name = key.partition('.')[0]
        _check_effect(cfg, key)
        if name in READ_KEYS or name not in cfg:
            _check_spelling(written, key)
        elif name in _OF_THE_MODEL and _child(cfg.get('model'), name) is not None:
            cfg.merge_from_dict({f'model.{key}': functools.reduce(_child, key.split('.'), cfg)})
        elif not _hand_on(cfg, written, name) and not (has_own_code and name in written):
            raise _refuse(key, name, () if name in written else READ_KEYS)
    for name in _OF_THE_MODEL - set(written):
        cfg.pop(name, None)


def _find_changed_keys(original: Any, value: Any, key: str) -> Iterator[str]:
    """Yield the dotted keys, at or below ``key``, at which ``value`` differs from ``original``."""
    if value == original:
        return
    if isinstance(value, dict) and value:
        original = original if isinstance(original, dict) else {}
        for name, item in value.items():
            if isinstance(name, str) and '.' not in name:  # No dotted key can address the others.
                yield from _find_changed_keys(original.get(name, ...), item, f'{key}.{name}')
    elif isinstance(value, list) and isinstance(original, list) and len(value) == len(original):
        for index, item in enumerate(value):
            yield from _find_changed_keys(original[index], item, f'{key}.{index}')
    else:
        yield key


def find_merged_overrides(cfg: Config) -> list[str]:
    """Return the keys that a script such as MMDetection's ``train.py`` merged into ``cfg``.

    Those are the keys whose values differ from its file, unless ``complete_overrides`` has already
    processed ``cfg``, as in ``load_config``.
    """
    if vars(cfg).get(_COMPLETED_ATTRIBUTE):
        return []
    original = plain_values(reload_config(cfg).to_dict())
    keys: list[str] = []
    for name, value in plain_values(cfg.to_dict()).items():
        keys += _find_changed_keys(original.get(name, ...), value, name)
    return keys
