"""Where a run writes, and the rules that keep one run from overwriting another."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine import Config

from mmda.config.load import seed_of
from mmda.config.write import config_text
from mmda.errors import UserError
from mmda.utils.atomic import write_text_atomic

SAVED_CONFIG = b'# The whole config of this run, saved by mmda.\n'
# Seconds. The loader workers of a killed run can hold its lock for five more.
LOCK_WAIT = 6
_HELD = 'MMDA_LOCKED_WORK_DIRS'
_RANK_VARIABLES = ('RANK', 'OMPI_COMM_WORLD_RANK', 'SLURM_PROCID')


def default_work_dir(cfg: Config) -> Path:
    """``work_dirs/<path under configs>/seed<N>``; for a config elsewhere, its name alone."""
    path = Path(os.path.abspath(cfg.filename or 'config')).with_suffix('')
    configs = next((folder for folder in path.parents if folder.name == 'configs'), path.parent)
    return Path('work_dirs', path.relative_to(configs), f'seed{seed_of(cfg)}')


def work_dir_of(cfg: Config) -> Path:
    """The config's ``work_dir``, or the default."""
    # MMDetection's own scripts fill in this one, which all methods of a benchmark would share.
    by_name_alone = os.path.join('./work_dirs', Path(cfg.filename or '').stem)
    chosen = cfg.get('work_dir')
    return default_work_dir(cfg) if chosen in (None, by_name_alone) else Path(chosen)


def make_work_dir(work_dir: str | Path) -> None:
    try:
        Path(work_dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=work_dir).close()
    except OSError as error:
        raise UserError(f'{work_dir}: {error.strerror}. Choose another --work-dir.') from error


@contextmanager
def locked(work_dir: str | Path) -> Iterator[None]:
    """Keep other runs out of ``work_dir``. Its holder, and what that starts, may enter again."""
    held, place = os.environ.get(_HELD, ''), str(Path(work_dir).resolve())
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), '0')
    if place in held.split('\n') or rank != '0':
        yield
        return
    make_work_dir(work_dir)
    lock = FileLock(Path(place, '.lock'))
    try:
        lock.acquire(timeout=LOCK_WAIT)
    except Timeout:
        raise UserError(
            f'{work_dir} is in use by another run. Wait for it, or choose another --work-dir.'
        ) from None
    os.environ[_HELD] = f'{held}\n{place}'
    try:
        yield
    finally:
        os.environ[_HELD] = held
        lock.release()


def saved_checkpoints(work_dir: str | Path) -> list[Path]:
    """The ``iter_N.pth`` files of a run, oldest first."""
    steps = {
        int(match[1]): path
        for path in Path(work_dir).glob('iter_*.pth')
        if (match := re.fullmatch(r'iter_(\d+)', path.stem))
    }
    return [steps[step] for step in sorted(steps)]


def checkpoint_to_resume(cfg: Config) -> str | None:
    """The checkpoint that training goes on from, or None for a new run.

    ``resume='auto'`` takes the work dir's latest, if any; ``resume=True`` takes ``load_from``.
    Anything that would write over checkpoints in the work dir is refused.
    """
    work_dir = work_dir_of(cfg)
    latest = saved_checkpoints(work_dir)[-1:]
    resume = cfg.get('resume')
    named = cfg.get('load_from') if resume and resume != 'auto' else None
    if resume and latest and (not named or Path(named).resolve() == latest[0].resolve()):
        return str(latest[0])
    if held := latest or sorted(work_dir.glob('*.pth')):
        go_on = 'pass --resume with no path to go on with that run, ' if latest else ''
        raise UserError(
            f'{work_dir} already holds a checkpoint ({held[-1].name}), and is never overwritten.\n'
            f'Either {go_on}choose another --work-dir, or delete the folder.'
        )
    return named


def save_config(cfg: Config) -> None:
    """Write the whole config into its work dir, unless that is where it was read from."""
    source = Path(cfg.filename or 'config')
    copy = Path(cfg.work_dir, f'{source.stem}.py')
    if copy.resolve() != source.resolve():
        if copy.exists() and not copy.read_bytes().startswith(SAVED_CONFIG):
            raise UserError(f"{copy} is no run's config, and is kept. Choose another --work-dir.")
        write_text_atomic(copy, SAVED_CONFIG.decode() + config_text(cfg.to_dict()))
