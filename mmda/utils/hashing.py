"""Content hashes of values and files."""

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

HASH_LENGTH = 16


def hash_value(value: Any) -> str:
    """Return the hash of ``value`` if it is bytes, and otherwise of its ``repr``."""
    data = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(data).hexdigest()[:HASH_LENGTH]


def hash_weights(weights: Mapping[str, Any]) -> str:
    """Return the hash of a state dict's floating-point tensors, on any device and in any layout."""
    tensors = {name: value for name, value in weights.items() if value.is_floating_point()}
    arrays = (tensors[name].detach().float().cpu().numpy() for name in sorted(tensors))
    return hash_value([hash_value(array.tobytes()) for array in arrays])


def hash_file(path: str | Path) -> str:
    """Return the hash of a file's bytes. A process reads an unmodified file only once."""
    status = os.stat(path)
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return _hash_file_version(os.path.abspath(path), version)


@cache
def _hash_file_version(path: str, version: tuple[int, ...]) -> str:
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()[:HASH_LENGTH]
