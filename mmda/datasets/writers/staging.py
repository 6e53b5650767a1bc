"""A hidden directory in which a dataset is written until it is complete."""

import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from mmda.errors import UserError, first_few

# It marks the directory as mmda's, and is locked for as long as the writing process lives.
_LOCK_FILE = '.mmda.lock'


class StagingDirectory:
    """``.partial/`` in a new or empty ``output_directory``. That of a killed process is replaced.

    Raises:
        UserError: If ``output_directory`` holds anything else.
    """

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self.path = output_directory / '.partial'
        self._lock = FileLock(self.path / _LOCK_FILE)
        self._validate_empty()

    def create(self) -> None:
        self._validate_empty()
        self._is_output_new = not self.output_directory.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            self._delete_contents()
        except Timeout:
            raise UserError(
                f'{self.output_directory}: another process is writing to it. Wait for that '
                'process, or choose another output directory.'
            ) from None
        except OSError as error:
            raise UserError(
                f'{self.output_directory}: cannot be written ({error.strerror}).'
            ) from None

    def publish(self) -> None:
        """Move the contents into ``output_directory``."""
        for path in self._list_contents():
            path.rename(self.output_directory / path.name)

    def remove(self) -> None:
        """Delete the staging directory, and ``output_directory`` if it is new and empty."""
        self._delete_contents()
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)
        if self._is_output_new and not os.listdir(self.output_directory):
            self.output_directory.rmdir()

    def _validate_empty(self) -> None:
        if not self.output_directory.exists():
            return
        names = [self.output_directory.name]
        if self.output_directory.is_dir():
            names = sorted(os.listdir(self.output_directory))
        is_directory = self.path.is_dir() and not self.path.is_symlink()
        if is_directory and ((self.path / _LOCK_FILE).exists() or not os.listdir(self.path)):
            names.remove(self.path.name)
        if names:
            raise UserError(
                f'{self.output_directory}: is not an empty directory ({first_few(names)}), and is '
                'never overwritten. Choose another.'
            )

    def _list_contents(self) -> list[Path]:
        return [path for path in self.path.iterdir() if path.name != _LOCK_FILE]

    def _delete_contents(self) -> None:
        for path in self._list_contents():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
