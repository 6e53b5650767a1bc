"""A bounded cache of decoded images on disk, shared by workers, ranks and runs."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmda.datasets.paths import cache_path
from mmda.errors import UserError
from mmda.utils.atomic import open_atomic

# Each shard keeps to its own share of the bound, so a write lists one small folder and no
# process has to keep a total or take a lock.
_SHARDS = 64
_KEEP_FREE_BYTES = 5 * 10**9  # checkpoints may need the same disk


class PixelCache:
    """Arrays by key. The oldest go first; a cache that cannot be used only costs time."""

    def __init__(self, gigabytes: float, name: str = 'pixels') -> None:
        self._folder = cache_path(name)
        self._shard_bytes = gigabytes * 10**9 / _SHARDS

    def get(self, key: str) -> np.ndarray | None:
        try:
            return np.load(self._file(key))
        except (OSError, ValueError, EOFError):
            return None

    def put(self, key: str, pixels: np.ndarray) -> None:
        if pixels.nbytes > self._shard_bytes:
            return
        file = self._file(key)
        with suppress(OSError, UserError):
            file.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(file.parent).free < _KEEP_FREE_BYTES:
                return
            with open_atomic(file, sync=False, shared=True) as stream:
                np.save(stream, pixels)
            self._trim(file.parent)

    def _file(self, key: str) -> Path:
        digest = hashlib.sha256(key.encode()).hexdigest()[:32]
        return self._folder / f'{int(digest, 16) % _SHARDS:02}' / f'{digest}.npy'

    def _trim(self, shard: Path) -> None:
        files = [(file.stat(), file) for file in shard.iterdir()]
        total = 0
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime_ns):
            total += status.st_size
            if total > self._shard_bytes:
                file.unlink(missing_ok=True)
