"""Labelled images in their authors' GitHub repository, at a pinned commit."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from mmda.datasets.readers.text import File
from mmda.errors import UserError
from mmda.workflows.data.files import files_in

_IMAGE = re.compile(r'(.*)/images/(train|val|test)/([^./][^/]*)\.(?:jpg|png)')


@dataclass(frozen=True)
class Repository:
    """A repository that has images/<split>/<name>, and labels/<split>/<name> beside it."""

    name: str
    commit: str
    label_suffix: str
    checksum: str

    @property
    def url(self) -> str:
        return f'https://github.com/{self.name}/archive/{self.commit}.zip'

    def read(self, copy: Path) -> list[tuple[File, File]]:
        """(image, label file) pairs by name, from a clone or its zip that has the checksum."""
        files = files_in(copy)
        pairs = []
        for path, image in files.items():
            if match := _IMAGE.fullmatch(path):
                parent, split, stem = match.groups()
                if label := files.get(f'{parent}/labels/{split}/{stem}{self.label_suffix}'):
                    pairs.append((image, label))
        pairs.sort(key=lambda pair: pair[0].name)
        if checksum(pairs) != self.checksum:
            raise UserError(
                f'{copy} is not {self.name} at commit {self.commit[:7]}: its {len(pairs):,} '
                f'labelled images fail the checksum. The right files are in {self.url}'
            )
        return pairs


def checksum(pairs: list[tuple[File, File]]) -> str:
    """SHA-256 of the files themselves, as GitHub does not keep an archive's bytes the same."""
    digest = hashlib.sha256()
    for image, label in pairs:
        digest.update(image.name.encode() + image.read_bytes())
        digest.update(label.read_bytes().replace(b'\r\n', b'\n'))  # As git may check it out.
    return digest.hexdigest()
