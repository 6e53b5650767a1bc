"""Rejects data options that would have no effect on the data that is read."""

import os
from collections.abc import Sequence

from mmda.datasets.readers.description import FORMATS, Description, Options
from mmda.errors import UserError

_CITYSCAPES_FORMATS = ('cityscapes', 'foggy_cityscapes')
_FORMATS_BY_OPTION = dict(
    images=tuple(name for name in FORMATS if name not in (*_CITYSCAPES_FORMATS, 'sim10k')),
    names=('yolo',),
    fog_level=('foggy_cityscapes',),
    no_label_file=('voc', 'yolo', 'kitti', 'labelme', 'bdd100k', 'sim10k'),
    other_size=('coco', 'voc', 'labelme', 'bdd100k', 'sim10k'),
    pattern=(),
)
_BARE_IMAGE_OPTIONS = ('format', 'split', 'fog_level', 'pattern')


def validate_label_options(options: Options, descriptions: Sequence[Description]) -> None:
    """Raise UserError for an option that affects none of ``descriptions``."""
    for key, value in options.given().items():
        if not any(_has_effect(key, value, description) for description in descriptions):
            formats = dict.fromkeys(description.format for description in descriptions)
            raise build_no_effect_error(options, key, f'these {" and ".join(formats)} labels')


def validate_image_options(
    options: Options, benchmark_formats: Sequence[str] | None = None
) -> None:
    """Raise UserError for an option that does not affect which images are listed.

    Args:
        benchmark_formats: The formats of those paths that are a benchmark's official tree; None
            while they are not known yet.
    """
    for key in options.given():
        if key not in _BARE_IMAGE_OPTIONS:
            raise build_no_effect_error(options, key, 'unlabelled images')
    if benchmark_formats is None:
        return
    if options.fog_level is not None and 'foggy_cityscapes' not in benchmark_formats:
        raise build_no_effect_error(options, 'fog_level', "images other than Foggy Cityscapes'")
    # An official KITTI tree that has lists is read through those.
    if options.format not in (None, 'kitti') and not benchmark_formats:
        raise build_no_effect_error(options, 'format', 'unlabelled images')


def build_no_effect_error(options: Options, key: str, subject: str) -> UserError:
    option = options.spell(key, str(getattr(options, key)))
    return UserError(f'{option} has no effect on {subject}. Remove it.')


def _has_effect(key: str, value: object, description: Description) -> bool:
    if key == 'outside_boxes' and value == 'corners':
        return description.format == 'coco'
    if key == 'no_label_file' and description.format == 'bdd100k':
        return os.path.isdir(description.labels)  # One file for all images lists its images.
    return description.format in _FORMATS_BY_OPTION.get(key, FORMATS)
