"""Downloads one large file, and takes it up again after a break."""

from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from rich.progress import DownloadColumn, Progress

from mmda.errors import UserError


def download(url: str, path: Path) -> None:
    """Leave the whole of `url` at `path`, or what has arrived so far at `<path>.part`."""
    partial = path.with_name(f'{path.name}.part')
    try:
        _append_rest(url, partial)
    except (OSError, HTTPException) as error:
        raise UserError(
            f'Could not download {url}: {error}. Run the command again to go on, or get that file '
            'another way and name it with --from.'
        ) from error
    partial.replace(path)


def _append_rest(url: str, partial: Path) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    try:
        response = urlopen(Request(url, headers={'Range': f'bytes={start}-'}), timeout=60)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left to send.
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:  # The server starts from the first byte.
        start = 0
    total = start + response.length if response.length else None
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), transient=True)
    with response, bar, partial.open('ab' if start else 'wb') as file:
        task = bar.add_task('Downloading', completed=start, total=total)
        while chunk := response.read1(2**20):
            bar.advance(task, file.write(chunk))
        if response.length:
            raise ConnectionError('the connection was cut')
