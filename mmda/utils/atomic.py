"""Writes that leave either the complete file or the previous one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mmda.errors import UserError


@contextmanager
def open_atomic(path: Path, sync: bool = True, shared: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces ``path`` when the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        sync: Flush to disk before the rename, so that the file survives a power failure.
        shared: Use a unique temporary name, because other processes may write ``path`` too.
            Otherwise the next write replaces the temporary file of a killed process.

    Raises:
        UserError: If the file cannot be written.
    """
    suffix = f'.{uuid.uuid4().hex}.partial' if shared else '.partial'
    temporary_path = path.with_name(path.name + suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open('wb') as file:
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:
        # torch.save reports a failed write as a RuntimeError raised while handling the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(
            f'{path} could not be written: {cause.strerror}. Existing files are intact.\n'
            'Check the free disk space and the permissions, then resume or repeat the command.'
        ) from error


def write_text_atomic(path: Path, text: str) -> None:
    """Write ``text`` as UTF-8. It may contain file names that are not valid UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode(errors='surrogateescape'))
