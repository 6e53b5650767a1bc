"""Finds and reads configs, and applies the top-level settings that mmda adds."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmda.config.migration import migrate_stored_config
from mmda.config.overrides import complete_overrides
from mmda.config.paths import resolve_config_paths
from mmda.config.plain import ordinary_config
from mmda.config.schedule import scale_schedule
from mmda.errors import UserError
from mmda.nesting import nested_dicts


def shipped_root() -> Path:
    """The folder with ``configs/`` and ``tools/``: the installed package, or the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package if (package / 'configs').is_dir() else package.parent


def find_config(path: str | Path) -> Path:
    """``path`` itself, or else the shipped config at that same path; never one by name alone."""
    path = Path(path).expanduser()
    for candidate in (path, shipped_root() / path):
        if candidate.is_file():
            return candidate
    root = shipped_root()
    namesakes = sorted(str(p.relative_to(root)) for p in root.glob('configs/*/*.py'))
    namesakes = [name for name in namesakes if Path(name).name == path.name]
    fix = f'Shipped: {", ".join(namesakes)}' if namesakes else '`mmda init` writes out ours.'
    raise UserError(f'{path}: no such config. {fix}')


def load_config(path: str | Path, options: dict[str, Any] | None = None) -> Config:
    """The config at ``path``, with ``options`` (dotted keys, as in ``--cfg-options``) merged in.

    Its step counts follow ``train_cfg.max_iters``, and an option that reaches nothing is refused.
    """
    path = find_config(path)
    try:
        cfg = ordinary_config(Config.fromfile(str(path)))
    except Exception as error:  # A config is the user's program, and can raise anything.
        raise UserError(
            f'{path}: the config does not load: {type(error).__name__}: {error}'
        ) from error
    migrate_stored_config(cfg)
    scale_schedule(cfg)
    options = options or {}
    try:
        cfg.merge_from_dict(options)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f'{path}: --cfg-options do not fit this config: {error}') from error
    complete_overrides(cfg, options)
    scale_schedule(cfg, options)
    resolve_config_paths(cfg)
    if cfg.get('role') not in (None, 'oracle'):
        raise UserError(f"{path}: role={cfg.role!r} is not supported. Use 'oracle' or None.")
    return cfg


def dataloader_settings(cfg: Config) -> Iterator[dict]:
    """Every dict inside the config's three data loaders."""
    return nested_dicts([cfg.get(f'{split}_dataloader') for split in ('train', 'val', 'test')])


def apply_fog_level(cfg: Config) -> None:
    """Hand a top-level ``fog_level`` to every data set that has that key, in place."""
    if 'fog_level' in cfg:
        for settings in dataloader_settings(cfg):
            if 'fog_level' in settings:
                settings['fog_level'] = cfg.fog_level


def seed_of(cfg: Config | Mapping[str, Any]) -> int:
    """``randomness.seed``; 0 where it is not set, so that every run can be repeated and resumed."""
    seed = (cfg.get('randomness') or {}).get('seed') or 0
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise UserError(f'randomness.seed is {seed!r}. Use a whole number from 0 to 2**32 - 1.')
    return seed
