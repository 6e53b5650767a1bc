"""Where data is read from, which files are there, and where caches are kept."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from mmda.errors import UserError

_LITTER = ('thumbs.db', 'desktop.ini')


def data_path(path: str | Path) -> Path:
    """Resolve a config's relative path under ``$MMDA_DATA``, by default ``data/``."""
    root = Path(os.environ.get('MMDA_DATA') or 'data').expanduser()
    return Path(os.path.abspath(root / Path(path).expanduser()))


def absolute_path(path: str | os.PathLike) -> str:
    """Return a path that the user gave as an absolute one. An empty path raises UserError."""
    if not os.fspath(path):
        raise UserError('A path is empty. Check the arguments.')
    return os.path.abspath(os.path.expanduser(path))


def cache_path(name: str) -> Path:
    """Name a cache under ``$MMDA_CACHE``: never the data folder, which may be read-only."""
    return Path(os.environ.get('MMDA_CACHE') or platformdirs.user_cache_dir('mmda')) / name


def fingerprint(path: str | Path) -> str:
    """A string that changes when the file does."""
    status = os.stat(path)
    return f'{os.path.realpath(path)!r} {status.st_size} {status.st_mtime_ns}'


def is_below(path: str | Path, top: str | Path) -> bool:
    """Whether an absolute path is `top` or lies within it."""
    return f'{path}{os.sep}'.startswith(f'{top}'.rstrip(os.sep) + os.sep)


def short(path: str | Path) -> str:
    """A path as the user would type it: from the current folder, if it lies there."""
    return str(path).removeprefix(os.path.join(os.getcwd(), ''))


def list_files(folder: str | Path, suffixes: tuple[str, ...] = ('',)) -> list[str]:
    """Sorted files below a folder with one of the suffixes, in any case; none that is hidden."""
    found: list[str] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back up the tree, or a second name for one folder
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(('.', '__MACOSX')))
        found.extend(
            os.path.join(parent, name)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith('.')
        )
    return sorted(found)


def other_files(files: Iterable[str], folder: str | Path, expected: tuple[str, ...]) -> list[str]:
    """A line that counts the files of other suffixes than the `expected`, if there are any."""
    names = (os.path.basename(file).lower() for file in files)
    counts = Counter(
        os.path.splitext(name)[1] or 'no suffix'
        for name in names
        if not name.endswith(expected) and name not in _LITTER
    )
    listing = ', '.join(f'{count:,} {suffix}' for suffix, count in counts.most_common(8))
    return (
        [f'other files in {short(folder)}, not read: {counts.total():,} ({listing})']
        if counts
        else []
    )
