"""What a user may say about a data set, and what is known of it once its path is resolved."""

import shlex
from dataclasses import asdict, dataclass
from typing import Any

from mmda.datasets.paths import is_below, short
from mmda.errors import UserError

FORMATS = (
    *('coco', 'voc', 'yolo', 'kitti', 'labelme', 'bdd100k'),
    *('sim10k', 'cityscapes', 'foggy_cityscapes'),
)
CHOICES = dict(
    format=FORMATS,
    no_label_file=('skip', 'empty'),
    outside_boxes=('cut', 'corners'),
    other_size=('stretch', 'ignore'),
)


@dataclass(frozen=True)
class Options:
    """The answers to what the data may leave open.

    Args:
        format: One of `FORMATS`. A benchmark's asks for its official tree.
        split: 'train', 'val' or 'test'; the name of any list, folder or label file; or 'all'.
        images: The image folder.
        names: The file of YOLO's class names.
        fog_level: Of Foggy Cityscapes: 0.005, 0.01, 0.02 (the default) or 'all'.
        pattern: A glob for the paths of bare images, in which ``*`` also matches ``/``.
        no_label_file: Images without a label file are left out ('skip') or 'empty' of objects.
        outside_boxes: Boxes past the image's edge are to be 'cut', or are there because COCO's
            ``bbox`` holds 'corners'.
        other_size: Where labels state a size of another shape than the image's, 'stretch' the
            boxes to the image, or 'ignore' that size.
        flag: What these begin with as flags (``--val-``), or None in a config.
    """

    format: str | None = None
    split: str | None = None
    images: str | None = None
    names: str | None = None
    fog_level: str | float | None = None
    pattern: str | None = None
    no_label_file: str | None = None
    outside_boxes: str | None = None
    other_size: str | None = None
    flag: str | None = None

    def __post_init__(self) -> None:
        for key, choices in CHOICES.items():
            if (value := getattr(self, key)) and value not in choices:
                raise UserError(f'There is no {key} {value!r}. Use one of {", ".join(choices)}.')

    def given(self) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None and k != 'flag'}

    def spell(self, key: str, value: str) -> str:
        """An option, or the 'path' itself, as the user would write it."""
        if self.flag is None:
            return f'{key}={value!r}'
        flag = self.flag.rstrip('-') if key == 'path' else self.flag + key.replace('_', '-')
        return f'{flag} {shlex.quote(short(value))}'.strip()


@dataclass(frozen=True)
class Description:
    """Exactly which files a reader takes. Paths are absolute.

    Args:
        labels: A label file, a folder of them, or the root of a benchmark's tree.
        images: The folder in which the labels' images are looked up.
        only: A list file or a folder that limits the images.
        without: Folders within these that belong to another split.
        names: The file of YOLO's class names.
        split: The part's name. Only in a benchmark's tree does it select anything.
    """

    format: str
    labels: str
    images: str
    only: str | None = None
    without: tuple[str, ...] = ()
    names: str | None = None
    split: str | None = None
    fog_level: str | None = None

    def as_config(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}

    def leaves_out(self, *paths: str) -> bool:
        return any(is_below(path, folder) for folder in self.without for path in paths)

    def __str__(self) -> str:
        fields = {**self.as_config(), 'without': ' and '.join(map(short, self.without))}
        del fields['format']
        return ', '.join(f'{key} {short(str(value))}' for key, value in fields.items() if value)
