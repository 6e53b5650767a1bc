"""The files of a download, whether it was unpacked or not."""

import os
import zipfile
from pathlib import Path

from mmda.datasets.paths import list_files
from mmda.datasets.readers.text import File
from mmda.errors import UserError


def files_in(path: Path) -> dict[str, File]:
    """Every file in a folder or a zip archive, or the one file, by its full path with slashes."""
    path = Path(os.path.abspath(path))
    if path.is_dir():
        return {file.as_posix(): file for file in map(Path, list_files(path))}
    if not path.exists():
        raise UserError(f'{path} does not exist.')
    if path.suffix != '.zip':
        return {path.as_posix(): path}
    try:
        names = (archive := zipfile.ZipFile(path)).namelist()
    except zipfile.BadZipFile as error:
        raise UserError(f'{path} is cut or damaged. Delete it and download it again.') from error
    root = zipfile.Path(archive)
    return {f'{path.as_posix()}/{name}': root / name for name in names}
