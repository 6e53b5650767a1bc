"""The plain records that every format is read into."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mmda.errors import UserError

MIN_BOX_SIDE = 1.001  # boxes of a pixel or less give NaN losses; the rest allows for rounding


class Box(NamedTuple):
    """One object, in pixels of the upright image.

    An ignored box (a crowd, a group, a "difficult" object) neither trains nor scores. One with
    no name is a region that is ignored for every class.
    """

    name: str | None
    xyxy: tuple[float, ...]
    ignore: bool = False
    mask: Any = None  # COCO's polygons or run lengths, as written
    score: float | None = None  # the confidence of a prediction or pseudo-label


class ImageRecord(NamedTuple):
    path: str
    width: int
    height: int
    boxes: tuple[Box, ...] = ()


class Problem(NamedTuple):
    """Something dropped, doubtful or, if `fatal`, refused. `text` gives file, cause and fix."""

    kind: str
    text: str
    fatal: bool = False


@dataclass
class ImageSet:
    """What was read from one or more `paths`.

    Args:
        protocol: Settings to report beside a result.
        settings: The arguments of a dataset that reads exactly these images.
        notes: Lines on the files that were used, and counts of what was left out.
        unreadable: The labelled images that cannot be read. Each also has a problem.
    """

    format: str
    classes: tuple[str, ...] = ()
    images: list[ImageRecord] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    protocol: dict[str, str] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @classmethod
    def refused(cls, cause: object) -> 'ImageSet':
        return cls('unknown', problems=[Problem('refused', str(cause), fatal=True)])

    def box_counts(self) -> dict[str, int]:
        """How many boxes of each class train."""
        counts = Counter(box.name for image in self.images for box in image.boxes if not box.ignore)
        return {name: counts[name] for name in self.classes}

    def describe(self, title: str) -> str:
        """What was read and what was left out, as every command prints it."""
        head = f'{title}: {len(self.images):,} images'
        if self.classes:
            head += f', {sum(self.box_counts().values()):,} boxes ({self.format})'
        warnings = (f'warning: {text}' for text in summarise(self.problems))
        return '\n  '.join([head, *self.notes, *warnings])

    def dataset_config(self) -> dict[str, Any]:
        kind = 'LabelledDataset' if self.classes else 'ImageFolderDataset'
        return dict(type=kind, **copy.deepcopy(self.settings))


def summarise(problems: Iterable[Problem], examples: int = 3) -> list[str]:
    """The first few problems of each kind, and a count of the rest."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem.text)
    lines = []
    for kind, texts in by_kind.items():
        lines += texts[:examples]
        if len(texts) > examples:
            lines.append(f'... and {len(texts) - examples:,} more ({kind}); see `mmda check`.')
    return lines


def refuse_fatal(problems: Iterable[Problem]) -> None:
    if refused := summarise(problem for problem in problems if problem.fatal):
        raise UserError('\n'.join(refused))
