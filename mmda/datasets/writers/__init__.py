"""Writing images with their boxes as a data set that labelling tools and `mmda check` read."""

from collections.abc import Sequence
from pathlib import Path

from mmda.datasets.writers.base import Writer
from mmda.datasets.writers.coco import CocoWriter
from mmda.datasets.writers.voc import VocWriter
from mmda.datasets.writers.yolo import YoloWriter
from mmda.errors import UserError

__all__ = ['WRITERS', 'Writer', 'open_writer']

WRITERS: dict[str, type[Writer]] = dict(coco=CocoWriter, yolo=YoloWriter, voc=VocWriter)


def open_writer(
    format: str, output_directory: str | Path, classes: Sequence[str], save_images: bool = True
) -> Writer:
    """Return a writer to use in a ``with`` block. ``output_directory`` must be new or empty."""
    if format not in WRITERS:
        raise UserError(f'There is no format {format!r}. Use one of {", ".join(WRITERS)}.')
    return WRITERS[format](Path(output_directory), classes, save_images)
