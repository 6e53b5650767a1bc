"""Looking up the image that a label or a list means, however its path was written."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mmda.datasets.images import IMAGE_SUFFIXES
from mmda.datasets.readers.splits import split_of, words

IMAGE_FOLDERS = ('images', 'jpegimages', 'image_2')
LABEL_FOLDERS = ('labels', 'annotations', 'label_2')
# These only part images from labels: `train/labels/a` and `train/images/a` are one name.
_CONTAINERS = {*IMAGE_FOLDERS, *LABEL_FOLDERS, '', '.', '..'}
_DERIVED = re.compile(r'masks?|seg(mentation\w*)?|depth|previews?|thumb(nail)?s|vis|drawn')
_SUFFIXES = (*IMAGE_SUFFIXES, '.txt', '.xml', '.json')


class ImageFinder:
    """The images among `files`, by the longest ending that a name shares with their paths."""

    def __init__(self, root: str | Path, files: Iterable[str]) -> None:
        self.root = str(root)
        self.paths = [file for file in files if file.lower().endswith(IMAGE_SUFFIXES)]
        self._by_ending: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in self.paths:
            parts = _parts(self._relative(path))
            self._folders.update(parts[:-1])
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(path)

    def has(self, name: str) -> bool:
        return bool(self._matches(name)[0])

    def find(self, name: str, near: str = '') -> list[str]:
        """The best matches: none, one, or several. The words of the path `near` settle ties."""
        matches, _ = self._matches(name)
        if len(matches) < 2:
            return matches
        name = name.replace('\\', '/').removeprefix('./')

        def fit(path: str) -> tuple:
            relative = self._relative(path)
            return (
                name in (path, relative),
                _parts(relative) == _parts(name),
                _likeness(os.path.dirname(relative), self._relative(near)),
                os.path.basename(path) == name.rpartition('/')[2],
            )

        best = max(map(fit, matches))
        return [path for path in matches if fit(path) == best]

    def folder_of(self, names: Iterable[str], labels: str) -> str:
        """The one folder that holds the images which the file or folder `labels` names.

        A name is never sought elsewhere afterwards, so a missing image cannot be taken for its
        namesake in another split, or for its mask.
        """
        held: dict[str, set[str]] = defaultdict(set)
        for name in names:
            matches, depth = self._matches(name)
            for path in matches:
                held[_above(path, depth)].add(name)
        near = self._relative(labels)
        held = {f: held[f] for f in held if not is_derived(self._relative(f), near)} or held
        if (split := split_of(near)) and split in map(split_of, self._folders):
            for folder in [f for f in held if split_of(self._relative(f)) not in (None, split)]:
                if split != 'trainval':
                    del held[folder]
        closeness = {folder: len(os.path.commonpath([folder, labels])) for folder in held}
        closest = max(closeness.values(), default=0)
        ranks = defaultdict(list)
        for folder in held:
            if closeness[folder] == closest:
                ranks[_likeness(self._relative(folder), near)].append(folder)
        kept: list[str] = []
        taken: set[str] = set()
        for rank in sorted(ranks, reverse=True):
            kept += [folder for folder in ranks[rank] if taken.isdisjoint(held[folder])]
            taken.update(*(held[folder] for folder in ranks[rank]))
        return os.path.commonpath(kept) if kept else ''

    def _matches(self, name: str) -> tuple[list[str], int]:
        """The images with the longest ending of a name, and the number of its parts."""
        parts = _parts(name)
        for start in range(len(parts)):
            if matches := self._by_ending.get(parts[start:]):
                if start and parts[start - 1] in self._folders:
                    break  # its own folder is here and lacks it; these are namesakes
                return matches, len(parts) - start
        return [], 0

    def _relative(self, path: str) -> str:
        """A path without the root, whose own name says nothing of the data."""
        return os.path.join(path, '').removeprefix(os.path.join(self.root, '')).rstrip(os.sep)


def is_derived(folder: str, labels: str) -> bool:
    """Whether a folder is named for masks or previews, and the labels are not."""
    return any(map(_DERIVED.fullmatch, set(words(folder)) - set(words(labels))))


def _parts(name: str) -> tuple[str, ...]:
    """Folders and stem, free of what differs between systems: slash, case, accent encoding."""
    *folders, file = unicodedata.normalize('NFC', name).lower().replace('\\', '/').split('/')
    stem = file.rpartition('.')[0] if file.endswith(_SUFFIXES) else file
    return (*(folder for folder in folders if folder not in _CONTAINERS), stem)


def _above(path: str, depth: int) -> str:
    """The folder below which `depth` parts of a path are left."""
    while depth:
        path, name = os.path.split(path)
        depth -= name.lower() not in _CONTAINERS
    return path


def _likeness(folder: str, near: str) -> tuple[bool, int, int]:
    """Prefers ``fog_val/`` to ``day_val/`` near ``fog_val.json``, and ``images/`` to ``masks/``."""
    ours, theirs = set(words(folder)), set(words(near))
    return not is_derived(folder, near), -len(ours - theirs), len(ours & theirs)
