"""The file in which a YOLO set lists its splits: Ultralytics' YAML, or Darknet's ``.data``."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import platformdirs

from mmda.datasets.readers.splits import Part, is_plain
from mmda.datasets.readers.text import read_lines, read_yaml
from mmda.errors import UserError

MANIFEST_SUFFIXES = ('.yaml', '.yml', '.data')
_NO_SPLITS = ('path', 'names', 'download', 'backup', 'results')
# At the top level, and `train` with a path: a trainer's settings have a `train` section or switch.
_NAMES_OR_TRAIN = re.compile(
    rb'(?mi)(^|\r)(\xef\xbb\xbf|\{)?"?(names"?\s*[:=]|train *[:=](\s*-)? *(?!true|false)[^\s#{])'
)


class Manifest(NamedTuple):
    """`parts` are folders of images or lists; one that was not found has its path as written."""

    root: Path
    parts: list[Part]
    names: Path | None


def is_manifest(file: str) -> bool:
    if not file.lower().endswith(MANIFEST_SUFFIXES):
        return False
    if os.path.basename(file).lower() == 'data.yaml':
        return True
    with open(file, 'rb') as stream:
        start = stream.read(2**20)
    return bool(_NAMES_OR_TRAIN.search(start))


def read_manifest(file: Path) -> Manifest:
    if file.suffix.lower() == '.data':
        pairs = (line.partition('=') for _, line in read_lines(file) if line[0] != '#')
        document: dict = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        document = read_yaml(file)
    entries = [
        (key, entry.replace('\\', '/'))
        for key, value in document.items()
        for entry in (value if isinstance(value, list) else [value])
        if key not in _NO_SPLITS and isinstance(entry, str) and entry not in ('', 'null', '~')
    ]
    root = _root(file, document.get('path'), [entry for key, entry in entries if is_plain(key)])
    parts = []
    for key, entry in entries:
        found = _locate(entry, root)
        if is_plain(key) or (found and (found.is_dir() or found.suffix.lower() == '.txt')):
            parts.append(Part(key, found or root / entry))
    names = document.get('names')
    if isinstance(names, str) and file.suffix.lower() == '.data':
        return Manifest(root, parts, _locate(names.replace('\\', '/'), root))
    return Manifest(root, parts, None if names is None else file)


def _root(file: Path, stated: object, entries: list[str]) -> Path:
    """Where `path:` leads: from the file, the current folder or Ultralytics' data folder."""
    if not (stated and isinstance(stated, str)):  # Darknet's entries start where it is run
        homes = file.parent.parent, Path.cwd()
        if any(_locate(entry, file.parent) for entry in entries):
            return file.parent
        return next((h for h in homes if any(os.path.exists(h / e) for e in entries)), file.parent)
    settings = platformdirs.user_config_path('Ultralytics', appauthor=False) / 'settings.json'
    datasets = read_yaml(settings).get('datasets_dir') if settings.is_file() else None
    bases = file.parent, Path.cwd(), Path(datasets or 'datasets'), Path('../datasets')
    roots = [
        Path(os.path.abspath(b / os.path.expanduser(stated.replace('\\', '/')))) for b in bases
    ]
    fitting = {
        os.path.realpath(root): root
        for root in roots
        if os.path.isdir(root) and any(os.path.exists(root / entry) for entry in entries)
    }
    if len(fitting) > 1:
        raise UserError(f'{file}: `path` could be {" or ".join(fitting)}. Write it in full.')
    return next(iter(fitting.values()), roots[0] if os.path.isdir(roots[0]) else file.parent)


def _locate(entry: str, root: Path) -> Path | None:
    """Roboflow's ``../train`` means ``train``, and ``D:/old/train`` what is left of it."""
    places = [root / entry.removeprefix('../'), root / os.path.expanduser(entry)]
    parts = [part for part in entry.split('/') if part.strip('.')]
    if parts and not os.path.exists(root / parts[0]):
        places += (root.joinpath(*parts[start:]) for start in range(1, len(parts)))
    return next((Path(os.path.abspath(place)) for place in places if os.path.exists(place)), None)
