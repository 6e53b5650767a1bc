"""Completes an ordinary MMDetection config with what ``AdaptationRunner`` needs."""

import copy
import os

import torch
from mmengine import Config

from mmda.config.identity import RunIdentity
from mmda.config.load import apply_fog_level, seed_of
from mmda.config.migration import migrate_stored_config
from mmda.config.overrides import complete_overrides, find_merged_overrides
from mmda.config.paths import resolve_config_paths
from mmda.config.plain import ordinary_config, reload_config
from mmda.config.schedule import scale_schedule
from mmda.engine.work_dir import work_dir_of
from mmda.errors import UserError


def hook_settings(cfg: Config) -> dict:
    """The config's ``default_hooks``, with the runner's own among them."""
    hooks = dict(cfg.get('default_hooks') or {})
    logger = {'type': 'LoggerHook', 'interval': 50, **(hooks.get('logger') or {})}
    if max_iters := (cfg.get('train_cfg') or {}).get('max_iters'):
        logger.update(interval=min(logger['interval'], max_iters), log_metric_by_epoch=False)
    completed = {
        'teacher_watch': {},
        'data_agreement': {'type': 'mmdet.DataAgreementHook'},
        **hooks,
        'logger': logger,
        'runtime_info': {'type': 'mmdet.DivergenceGuardHook', 'interval': logger['interval']},
        'checkpoint': {**(hooks.get('checkpoint') or {}), 'type': 'mmdet.SafeCheckpointHook'},
        'metrics_file': {'type': 'mmdet.MetricsFileHook'},
    }
    if completed['teacher_watch'] is not None:
        completed['teacher_watch'] = {
            **completed['teacher_watch'],
            'type': 'mmdet.TeacherWatchHook',
        }
    # MMEngine takes None only for a hook of its own.
    own = ('timer', 'sampler_seed', 'param_scheduler')
    return {name: hook for name, hook in completed.items() if hook is not None or name in own}


def _warm_start_in_file(cfg: Config) -> str | None:
    written = reload_config(cfg)
    return written.get('load_from') if written.get('resume') in (None, False, 'auto') else None


def check_adapts(cfg: Config, steps: int | None) -> None:
    """Refuse a run of ``steps`` that would be a source-only one under a method's name."""
    burn_in = cfg.model.get('burn_in', 0)
    if steps and steps <= burn_in and RunIdentity.of(cfg).uses_target:
        raise UserError(
            f'This run of {steps} steps ends within model.burn_in = {burn_in}, so it would never '
            'adapt. Lower model.burn_in, or raise train_cfg.max_iters.'
        )


def runner_settings(given: Config | dict) -> Config:
    """A completed copy of ``given``."""
    given = ordinary_config(given) if isinstance(given, Config) else Config(given)
    # MMEngine prints the config several times at start-up, and yapf takes a second for each.
    cfg = Config(copy.deepcopy(given._cfg_dict), given.text, given.filename, None, False)
    complete_overrides(cfg, find_merged_overrides(given))
    migrate_stored_config(cfg)
    cfg.setdefault('role', None)  # A stored config without this key is of an earlier release.
    scale_schedule(cfg)
    apply_fog_level(cfg)
    validation = ('val_dataloader', 'val_cfg', 'val_evaluator')
    if any(key in cfg and cfg[key] is None for key in validation):
        cfg.update(dict.fromkeys(validation))  # MMEngine wants all three or none.
    cfg.work_dir = str(work_dir_of(cfg))
    cfg.randomness = {
        **(cfg.get('randomness') or {}),
        'seed': seed_of(cfg),
        'diff_rank_seed': False,
    }
    cfg.setdefault('default_scope', 'mmdet')
    if cfg.get('visualizer'):  # A generated config has no base file to inherit the type from.
        cfg.visualizer.setdefault('type', 'DetLocalVisualizer')
    if cfg.get('resume') is True and not cfg.get('load_from'):
        # MMDetection's train.py clears load_from on a bare --resume, even at a job's first launch.
        cfg.resume, cfg.load_from = 'auto', _warm_start_in_file(cfg)
    resolve_config_paths(cfg)
    if cfg.get('launcher', 'none') == 'none' and int(os.environ.get('WORLD_SIZE', 1)) > 1:
        cfg.launcher = 'pytorch'
    if torch.cuda.is_available() and cfg.get('train_dataloader'):
        cfg.train_dataloader.setdefault('pin_memory', True)
    return cfg
